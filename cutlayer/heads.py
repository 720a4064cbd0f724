"""Heads as torch modules. Training writes them and workers run them; no device imports this."""

import io
import itertools
from collections.abc import Sequence

import safetensors.torch
import torch
from torch import Tensor, nn

from cutlayer.errors import FormatError
from cutlayer.release import HeadSpec
from cutlayer.wire import FeatureSpec


class Mlp(nn.Module):
    """The built-in head: features as sent go in, and logits come out."""

    def __init__(self, features: FeatureSpec, hidden: Sequence[int], labels: int) -> None:
        super().__init__()
        self.levels = features.levels
        sizes = [features.dim, *hidden, labels]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(sizes))

    def forward(self, features: Tensor) -> Tensor:
        x = features * (2 / (self.levels - 1)) - 1 if self.levels else features
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu()
        logits: Tensor = last(x)
        return logits


class Classifier(nn.Module):
    """Ranks the labels of a module that returns logits."""

    def __init__(self, logits: nn.Module) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        scores, indices = self.logits(features).float().softmax(1).topk(k)
        return scores, indices


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str = "cpu") -> nn.Module:
    """Build a head. Called with rows of features and k, it returns each row's k best scores and label indices.

    An `exported` head can run code while it loads, so the caller must trust its weights.
    """
    if spec.kind == "mlp":
        mlp = Mlp(features, spec.config["hidden"], len(spec.labels))
        mlp.load_state_dict(safetensors.torch.load(weights))
        return Classifier(mlp.eval().to(device))
    if spec.kind == "exported":
        from torch.export.passes import move_to_device_pass

        return Classifier(move_to_device_pass(torch.export.load(io.BytesIO(weights)), device).module())
    raise FormatError(f'Head "{spec.name}" is of the kind "{spec.kind}", which this cutlayer does not know. Upgrade it.')
