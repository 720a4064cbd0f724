"""`publish --fast`: marks a release's heads for lower precision, once they are seen to keep their answers."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from cutlayer.errors import FormatError, InputError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.outputs import Answers
from cutlayer.formats.outputs.base import MAX_SCORE_ERROR, MIN_AGREEMENT
from cutlayer.formats.release import HeadSpec, Release
from cutlayer.heads import graph_repairs, graphs, int8, modules, runtime, served, torch_runtime

MIN_SAMPLES = 100
_MAX_SAMPLES = 2048
_BATCH_ROWS = 32
_WHERE = {"int8": "on a CPU", "float16": "on a GPU"}


def make_fast(release: Release, samples: Array, say: Callable[[str], None] = lambda _: None) -> Release:
    """The release with each head marked for the precisions that agree with float32 on these features."""
    features = release.index.features
    rows = features.decode(bytearray(features.encode(samples)))
    if len(rows) < MIN_SAMPLES:
        raise InputError(f"Checking a faster head needs at least {MIN_SAMPLES} rows of features, not {len(rows)}.")
    # Shuffled, because a file is often in the order of its labels.
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_SAMPLES]
    # A gallery has no layers, and its threshold was calibrated in float32.
    specs = [
        spec if spec.kind == "gallery" else _fast_spec(spec, release.weights(spec), features, rows, say)
        for spec in release.index.heads
    ]
    if not any(spec.config.get("precisions") for spec in specs):
        raise InputError(
            f"A lower precision needs float32's answer on {MIN_AGREEMENT:.0%} of the samples, with scores within "
            f"{MAX_SCORE_ERROR} on average, and no head has one. Publish without --fast."
        )
    return Release(release.folder, msgspec.structs.replace(release.index, heads=specs))


def _fast_spec(
    spec: HeadSpec, weights: bytes, features: FeatureSpec, rows: Array, say: Callable[[str], None]
) -> HeadSpec:
    graph = graphs.graph_of(spec, weights, features)
    ranges = int8.measure_ranges(graph, rows[: len(rows) // 4]) if graph else {}
    if ranges:
        # The rows that gave the ranges would hide how often others fall outside them.
        rows = rows[len(rows) // 4 :]
    exact = _answers(runtime.load(spec, weights, features, "cpu"), spec, rows)
    heads = {"float16": _Float16OnCpu().wrap(torch_runtime.in_float16(modules.build(spec, weights, features), "cpu"))}
    if graph:
        int8.quantize(graph, ranges)
        heads["int8"] = runtime.in_onnx(graph)
    else:
        say(f'The head "{spec.name}" has no ONNX graph, so it stays in float32 on a CPU.')

    precisions = []
    for precision, head in heads.items():
        try:
            agrees, finding = spec.output.compare(exact, _answers(head, spec, rows))
        except (RuntimeError, FormatError) as error:
            agrees, finding = False, f"fails: {str(error).splitlines()[0].rstrip('.')}"
        outcome = "will run so" if agrees else "stays in float32"
        say(f'The head "{spec.name}" in {precision} {finding}. It {outcome} {_WHERE[precision]}.')
        if agrees:
            precisions.append(precision)
    return msgspec.structs.replace(spec, config={**spec.config, "precisions": precisions, "ranges": ranges})


def _answers(head: runtime.Head, spec: HeadSpec, rows: Array) -> Answers:
    answer = served.serve(head, spec)
    parts = [answer(rows[start : start + _BATCH_ROWS], 1) for start in range(0, len(rows), _BATCH_ROWS)]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


class _Float16OnCpu(TorchFunctionMode):
    """Rounds as a GPU does, but adds up in float32 kernels. A CPU's float16 kernels can be fifty times slower."""

    LAYERS = (torch.ops.aten.linear.default, torch.ops.aten.conv1d.default, torch.ops.aten.conv2d.default)

    def wrap(self, head: runtime.Head) -> runtime.Head:
        def run(rows: Array) -> Array:
            with self:
                return head(rows)

        return run

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func not in self.LAYERS + graph_repairs.RECURRENT:
            return func(*args, **kwargs or {})
        rounded = [each.half().float() if isinstance(each, torch.Tensor) else each for each in args]
        with torch.autocast("cpu", enabled=False):
            result = func(*rounded, **kwargs or {})
        return tuple(each.half() for each in result) if isinstance(result, tuple) else result.half()
