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

_BLOCK_ENTRIES = 16_384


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


class Gallery(nn.Module):
    """Ranks labels by their nearest entry. A score runs from 0 to 1 with the cosine between centred features.

    `entries` lie in the order of their labels, and `counts` says how many each label has.
    """

    entries: Tensor
    owners: Tensor

    def __init__(self, features: FeatureSpec, entries: Tensor, counts: Tensor) -> None:
        super().__init__()
        self.middle = features.middle
        self.register_buffer("entries", self.directions(entries))
        self.register_buffer("owners", torch.repeat_interleave(counts))
        # Blocks of whole labels, small enough that their scores stay in the processor's cache.
        starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        firsts = [*self.owners[::_BLOCK_ENTRIES].unique().tolist(), len(counts)]
        self.blocks = [
            (first, last, int(starts[first]), int(starts[last])) for first, last in itertools.pairwise(firsts)
        ]

    def directions(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features.float() - self.middle)

    def forward(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        parts = [self._nearest(rows, k) for rows in self.directions(features).split(64)]
        cosines, labels = (torch.cat(part) for part in zip(*parts, strict=True))
        return ((cosines + 1) / 2).clamp(0, 1), labels

    def _nearest(self, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
        scores, labels = [], []
        for first, last, start, end in self.blocks:
            cosines = rows @ self.entries[start:end].T
            if last - first < end - start:
                owners = (self.owners[start:end] - first).expand_as(cosines)
                cosines = cosines.new_full((len(rows), last - first), -2).scatter_reduce_(1, owners, cosines, "amax")
            best = cosines.topk(min(k, last - first))
            scores.append(best.values)
            labels.append(best.indices + first)
        best = torch.cat(scores, 1).topk(k)
        return best.values, torch.cat(labels, 1).gather(1, best.indices)


def load_gallery(weights: bytes, features: FeatureSpec, device: str = "cpu") -> Gallery:
    stored = safetensors.torch.load(weights)
    return Gallery(features, stored["entries"], stored["counts"]).to(device)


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
