"""Faster heads: linear layers in int8 on a CPU, and 16 bits on a GPU. No device imports this."""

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
# Below this many weights, the call costs more than int8 saves.
FEWEST_WEIGHTS = 1 << 16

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


def _int8_graph(weight: Tensor) -> Graph:
    matrix = weight.detach().numpy().T
    scales = np.maximum(np.abs(matrix).max(0) / 127, 1e-30)
    model = onnx.parser.parse_model(_INT8_LINEAR)
    constants = {"weights": (matrix / scales).round().astype("i1"), "scales": scales, "totals": matrix.sum(0)[None]}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    # torch's own int8 kernels are deprecated, or slower than float32 without AVX-512.
    return Graph(model.SerializeToString(), torch.get_num_threads())


class _Int8Linears(TorchFunctionMode):
    """Catches linear layers as they are called, which works alike for built-in and exported heads."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        weights = [weight for weight in module.parameters() if weight.ndim == 2 and weight.dtype == torch.float32]
        self.graphs = {id(weight): _int8_graph(weight) for weight in weights if weight.numel() >= FEWEST_WEIGHTS}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        is_linear = func is nn.functional.linear or func is torch.ops.aten.linear.default
        if not is_linear or kwargs or not (graph := self.graphs.get(id(args[1]))):
            return func(*args, **(kwargs or {}))
        x, bias = args[0], args[2] if len(args) > 2 else None
        y = torch.from_numpy(graph({"x": x.reshape(-1, x.shape[-1]).numpy()})).reshape(*x.shape[:-1], -1)
        return y if bias is None else y.add_(bias)


class Lowered(nn.Module):
    def __init__(self, head: nn.Module, device: str, half: bool) -> None:
        super().__init__()
        self.head = head
        self.device_type = torch.device(device).type
        self.int8 = None if half else _Int8Linears(head)

    def forward(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        with self.int8 or torch.autocast(self.device_type, torch.float16):
            scores, indices = self.head(features, k)
        return scores.float(), indices


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> nn.Module:
    """Build a head as `heads.load` does, in the lower precision if it was published with that."""
    head = heads.load(spec, weights, features, device)
    return Lowered(head, device, half=device != "cpu") if spec.config.get("fast") else head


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
            for name, half in (("int8", False), ("16 bits", True)):
                _compare(head, Lowered(head, "cpu", half), rows, f'The head "{spec.name}" in {name}')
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
