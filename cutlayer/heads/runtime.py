"""Heads as workers run them: on a CPU as one ONNX graph, and on a GPU in torch.

One published as fast runs in int8 on a CPU and in float16 on a GPU, where each was seen to keep its answers.
"""

import os
from collections.abc import Callable

import numpy as np
import onnx

from cutlayer.device.graph import Graph
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import graphs, int8

# Takes rows of features, of any number type, and returns the module's output for them in float32.
Head = Callable[[Array], Array]

# A smaller graph gains nothing from a second thread, and a worker holds many.
_THREADED_BYTES = 1 << 18


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> Head:
    """Build a head for its device. An `exported` head can run code while it loads, so its weights must be trusted."""
    # cutlayer 0.1 stored only `fast`, which meant both.
    precisions = spec.config.get("precisions", ["int8", "float16"] if spec.config.get("fast") else [])
    if device == "cpu" and (graph := graphs.graph_of(spec, weights, features)):
        if "int8" in precisions:
            int8.quantize(graph, spec.config.get("ranges", {}))
        return in_onnx(graph)
    # Imported late, because torch takes seconds and most CPU workers never need it.
    from cutlayer.heads import modules, torch_runtime

    module = modules.build(spec, weights, features, device)
    if "float16" in precisions and device != "cpu":
        return torch_runtime.in_float16(module, device)
    return torch_runtime.in_torch(module, device)


def in_onnx(model: onnx.ModelProto) -> Head:
    serialized = model.SerializeToString()
    # The variable that limits torch limits this too. 0 means every core.
    threads = int(os.environ.get("OMP_NUM_THREADS") or 0) if len(serialized) > _THREADED_BYTES else 1
    # With an arena, each head would keep its largest batch's memory.
    graph = Graph(serialized, threads, arena=False)
    return lambda rows: graph({graphs.INPUT: rows.astype(np.float32, copy=False)})
