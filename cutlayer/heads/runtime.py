"""Heads as workers run them: on a CPU as one ONNX graph, and on a GPU in torch.

One published as fast runs in int8 on a CPU, and in 16 bits on a GPU.
"""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import onnx
import torch
from torch import nn

from cutlayer.device.graph import Graph
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import graphs, int8, modules

# Takes rows of features, of any number type, and returns the module's output for them in float32.
Head = Callable[[Array], Array]

# A smaller graph gains nothing from a second thread, and a worker holds many.
_THREADED_BYTES = 1 << 18


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> Head:
    """Build a head for its device. An `exported` head can run code while it loads, so its weights must be trusted."""
    fast = bool(spec.config.get("fast"))
    if device == "cpu" and (graph := graphs.graph_of(spec, weights, features)):
        if fast:
            int8.quantize(graph, spec.config.get("ranges", {}))
        return in_onnx(graph)
    return in_torch(modules.build(spec, weights, features, device), device, float16=fast and device != "cpu")


def in_onnx(model: onnx.ModelProto) -> Head:
    serialized = model.SerializeToString()
    threads = torch.get_num_threads() if len(serialized) > _THREADED_BYTES else 1
    # With an arena, each head would keep its largest batch's memory.
    graph = Graph(serialized, threads, arena=False)
    return lambda rows: graph({graphs.INPUT: rows.astype(np.float32, copy=False)})


def in_torch(module: nn.Module, device: str = "cpu", float16: bool = False) -> Head:
    def run(rows: Array) -> Array:
        # Codes are copied to the device as bytes, which are a quarter of their floats.
        features = torch.from_numpy(rows).to(device).float()
        precision = torch.autocast(features.device.type, torch.float16) if float16 else nullcontext()
        with torch.inference_mode(), precision:
            outputs: Array = module(features).float().cpu().numpy()
        return outputs

    return run
