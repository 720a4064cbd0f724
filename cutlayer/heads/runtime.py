"""Heads as workers run them: on a CPU as one ONNX graph, and on a GPU in torch.

One published as fast runs in int8 on a CPU and in float16 on a GPU, where each was seen to keep its answers.
"""

from collections.abc import Callable

import numpy as np
import onnx
import torch
from torch import fx, nn

from cutlayer.device.graph import Graph
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import graph_repairs, graphs, int8, modules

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
    module = modules.build(spec, weights, features, device)
    return in_float16(module, device) if "float16" in precisions and device != "cpu" else in_torch(module, device)


def in_onnx(model: onnx.ModelProto) -> Head:
    serialized = model.SerializeToString()
    threads = torch.get_num_threads() if len(serialized) > _THREADED_BYTES else 1
    # With an arena, each head would keep its largest batch's memory.
    graph = Graph(serialized, threads, arena=False)
    return lambda rows: graph({graphs.INPUT: rows.astype(np.float32, copy=False)})


def in_torch(module: nn.Module, device: str = "cpu") -> Head:
    def run(rows: Array) -> Array:
        # Codes are copied to the device as bytes, which are a quarter of their floats.
        features = torch.from_numpy(rows).to(device).float()
        with torch.inference_mode():
            outputs: Array = module(features).float().cpu().numpy()
        return outputs

    return run


def in_float16(module: nn.Module, device: str) -> Head:
    """The module, which this changes, with its matrix products and convolutions in float16."""
    if isinstance(module, fx.GraphModule):
        graph_repairs.allow_autocast(module)
    exact = in_torch(module, device)

    def run(rows: Array) -> Array:
        with torch.autocast(torch.device(device).type, torch.float16):
            return exact(rows)

    return run
