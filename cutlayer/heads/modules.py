"""Heads as torch modules. Training writes them and workers run them; no device imports this."""

import io
import itertools
from collections.abc import Sequence

import safetensors.torch
import torch
from torch import Tensor, fx, nn

from cutlayer.errors import FormatError
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import graph_repairs


class Mlp(nn.Module):
    """The built-in head: features as sent go in, and logits come out."""

    def __init__(self, features: FeatureSpec, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.middle = features.middle
        sizes = [features.dim, *hidden, outputs]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(sizes))

    def forward(self, features: Tensor) -> Tensor:
        # Codes are scaled to between -1 and 1.
        x = features / self.middle - 1 if self.middle else features
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu()
        logits: Tensor = last(x)
        return logits


def build(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str = "cpu") -> nn.Module:
    """A head's module, from rows of float32 features to its outputs.

    An `exported` head can run code while it loads, so the caller must trust its weights.
    """
    if spec.kind == "mlp":
        mlp = Mlp(features, spec.config["hidden"], spec.width)
        mlp.load_state_dict(safetensors.torch.load(weights))
        return mlp.eval().to(device)
    if spec.kind == "exported":
        return _exported(weights, device)
    raise FormatError(
        f'Head "{spec.name}" is of the kind "{spec.kind}", which this cutlayer does not know. Upgrade it.'
    )


def _exported(archive: bytes, device: str) -> fx.GraphModule:
    from torch.export.passes import move_to_device_pass

    module = move_to_device_pass(torch.export.load(io.BytesIO(archive)), device).module(check_guards=False)
    graph_repairs.repair(module)
    # The bare graph. torch's checks of the input take longer than a small head does, and features are already checked.
    graph = module.graph
    graph.set_codegen(fx.graph.CodeGen())
    (output,) = graph.find_nodes(op="output")
    output.args = (output.args[0][0],)
    return fx.GraphModule(module, graph)
