"""Faster heads. No device imports this.

On a CPU, large linear layers run in ONNX Runtime, which packs their weights once where torch does so on every call.
A head published as fast runs those layers in int8, or on a GPU runs in 16 bits.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cutlayer import heads
from cutlayer.errors import InputError
from cutlayer.extractor import Graph
from cutlayer.release import HeadSpec, Release
from cutlayer.wire import Array, FeatureSpec

FEWEST_SAMPLES, LEAST_AGREEMENT, MOST_SCORE_ERROR = 100, 0.99, 0.02
# Below the first, the call costs more than it saves. Above the second, a second copy of the weights costs too much.
FEWEST_WEIGHTS, MOST_WEIGHTS = 1 << 16, 1 << 25

_FLOAT_LINEAR = """
<ir_version: 8, opset_import: ["" : 18]>
linear (float[rows, inputs] x) => (float[rows, outputs] y) { y = MatMul(x, weights) }
"""

# Each row has its own scale, so no caller's rows can change another's answer. Inputs use 7 bits, because x86
# processors without VNNI saturate on 8.
_INT8_LINEAR = """
<ir_version: 8, opset_import: ["" : 18]>
linear (float[rows, inputs] x) => (float[rows, outputs] y)
<int64[1] across = {1}, float steps = {127}, float tiny = {1e-30}, float one = {1}, uint8 zero = {0}> {
    low = ReduceMin(x, across)
    raised = Sub(x, low)
    range = ReduceMax(raised, across)
    safe = Max(range, tiny)
    step = Div(safe, steps)
    scaled = Div(raised, step)
    codes = QuantizeLinear(scaled, one, zero)
    sums = MatMulInteger(codes, weights)
    floats = Cast<to = 1>(sums)
    by_column = Mul(floats, scales)
    by_row = Mul(by_column, step)
    y = Gemm(low, totals, by_row)
}
"""


def _graph(weight: Tensor, int8: bool) -> Graph:
    matrix = weight.detach().numpy().T
    constants = {"weights": matrix}
    if int8:
        # Not torch's own int8 kernels, which are deprecated, or slower than float32 without AVX-512.
        scales = np.maximum(np.abs(matrix).max(0) / 127, 1e-30)
        constants = {"weights": (matrix / scales).round().astype("i1"), "scales": scales, "totals": matrix.sum(0)[None]}
    model = onnx.parser.parse_model(_INT8_LINEAR if int8 else _FLOAT_LINEAR)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return Graph(model.SerializeToString(), torch.get_num_threads())


class _Linears(TorchFunctionMode):
    """Catches linear layers as they are called, which works alike for built-in and exported heads."""

    def __init__(self, module: nn.Module, int8: bool) -> None:
        super().__init__()
        self.int8 = int8
        # A graph is built at first use, since not every matrix is a linear layer's.
        self.graphs: dict[int, Graph | None] = {
            id(weight): None
            for weight in module.parameters()
            if weight.ndim == 2 and weight.dtype == torch.float32 and FEWEST_WEIGHTS <= weight.numel() <= MOST_WEIGHTS
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_linear = func is nn.functional.linear or func is torch.ops.aten.linear.default
        if not is_linear or kwargs or id(args[1]) not in self.graphs or args[0].dtype != torch.float32:
            return func(*args, **(kwargs or {}))
        x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
        graph = self.graphs[id(weight)] = self.graphs[id(weight)] or _graph(weight, self.int8)
        y = torch.from_numpy(graph({"x": x.reshape(-1, x.shape[-1]).numpy()})).reshape(*x.shape[:-1], -1)
        return y if bias is None else y.add_(bias)


class OnCpu(nn.Module):
    def __init__(self, head: nn.Module, int8: bool) -> None:
        super().__init__()
        self.head = head
        self.linears = _Linears(head, int8)

    def forward(self, features: Tensor, k: int) -> Any:
        # torch packs nothing for one row, and is then the quicker of the two.
        if not self.linears.graphs or (len(features) == 1 and not self.linears.int8):
            return self.head(features, k)
        with self.linears:
            return self.head(features, k)


class InHalves(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        with torch.autocast(features.device.type, torch.float16):
            scores, indices = self.head(features, k)
        return scores.float(), indices


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> nn.Module:
    """Build a head as `heads.load` does, and speed it up for its device."""
    head, fast = heads.load(spec, weights, features, device), bool(spec.config.get("fast"))
    if device == "cpu":
        return OnCpu(head, int8=fast)
    return InHalves(head) if fast else head


def make_fast(release: Release, samples: Array) -> Release:
    """The release with its heads marked for lower precision, if both kinds agree with float32 on these features."""
    features = release.index.features
    rows = torch.from_numpy(features.decode(bytearray(features.encode(samples)))[:2048])
    if len(rows) < FEWEST_SAMPLES:
        raise InputError(f"Checking a faster head needs at least {FEWEST_SAMPLES} rows of features, not {len(rows)}.")
    specs = []
    for spec in release.index.heads:
        # A gallery has no linear layer, and its threshold was calibrated in float32.
        if spec.kind != "gallery":
            head = heads.load(spec, release.weights(spec), features)
            for name, lowered in (("int8", OnCpu(head, int8=True)), ("16 bits", InHalves(head))):
                _compare(head, lowered, rows, f'The head "{spec.name}" in {name}')
            spec = msgspec.structs.replace(spec, config={**spec.config, "fast": True})
        specs.append(spec)
    return Release(release.folder, msgspec.structs.replace(release.index, heads=specs))


def _compare(head: nn.Module, lowered: nn.Module, rows: Tensor, what: str) -> None:
    with torch.inference_mode():
        (scores, labels), (fast_scores, fast_labels) = head(rows, 1), lowered(rows, 1)
    agreement = float(((labels == fast_labels) & ((scores - fast_scores).abs() <= MOST_SCORE_ERROR)).float().mean())
    if agreement < LEAST_AGREEMENT:
        raise InputError(
            f"{what} gives float32's label, with a score within {MOST_SCORE_ERROR}, on {agreement:.1%} of the samples. "
            f"It needs {LEAST_AGREEMENT:.0%}. Publish without --fast."
        )
