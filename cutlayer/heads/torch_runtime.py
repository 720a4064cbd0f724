"""Runs a head's module in torch: on a GPU, or on a CPU if the head has no ONNX graph."""

from collections.abc import Callable

import torch
from torch import fx, nn

from cutlayer.formats.features import Array
from cutlayer.heads import graph_repairs


def in_torch(module: nn.Module, device: str = "cpu") -> Callable[[Array], Array]:
    def run(rows: Array) -> Array:
        # Codes are copied to the device as bytes, which are a quarter of their floats.
        features = torch.from_numpy(rows).to(device).float()
        with torch.inference_mode():
            outputs: Array = module(features).float().cpu().numpy()
        return outputs

    return run


def in_float16(module: nn.Module, device: str) -> Callable[[Array], Array]:
    """The module, which this changes, with its matrix products and convolutions in float16."""
    if isinstance(module, fx.GraphModule):
        graph_repairs.allow_autocast(module)
    exact = in_torch(module, device)

    def run(rows: Array) -> Array:
        with torch.autocast(torch.device(device).type, torch.float16):
            return exact(rows)

    return run
