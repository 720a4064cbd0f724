"""Chooses the features: the fewest bits that do the job on validation data."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cutlayer.errors import InputError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.heads.modules import Mlp
from cutlayer.training import progress
from cutlayer.training.fit import loops
from cutlayer.training.fit.encoder import Encoder
from cutlayer.training.fit.loops import Outcome
from cutlayer.training.fit.targets import AnyTargets, Targets
from cutlayer.training.models import bottlenecks, networks
from cutlayer.training.options import Rule

# Takes the validation samples' features, and gives each private label's leak over the floor.
Probe = Callable[[Array, FeatureSpec], dict[str, float]]
TOLERANCE = 0.005
FLOATS = FeatureSpec(loops.FLOATS, "float32")


@dataclass(frozen=True)
class Candidate:
    """One size of features, trained. `declustered` means that it was also trained against the private labels."""

    bottleneck: bottlenecks.Bottleneck
    outcome: Outcome
    heads: list[tuple[Mlp, Outcome]]
    # On validation data: how right each answer was [rows, tasks], and each private label's excess.
    right: Array
    leaks: dict[str, float]
    declustered: bool = False

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    def matches(self, other: "Candidate") -> bool:
        """Whether every task is within half a point of `other`, or too close to it for so few samples to tell."""
        lost = other.right.astype(float) - self.right
        noise = 2 * lost.std(axis=0) / math.sqrt(len(lost))
        return bool((lost.mean(axis=0) <= np.maximum(TOLERANCE, noise)).all())


@dataclass(frozen=True)
class Start:
    """An untrained bottleneck, the learning rate that suits it, and what its loop trains toward."""

    bottleneck: bottlenecks.Bottleneck
    rate: float
    targets: AnyTargets


@dataclass(frozen=True)
class Search:
    """For each head, `targets` has the training samples' answers, and `truth` those of the validation samples."""

    encoder: Encoder
    start: Callable[[FeatureSpec], Start]
    targets: Sequence[AnyTargets]
    truth: Sequence[AnyTargets]
    rule: Rule
    private: Tensor | None
    leaks: Probe

    def run(self, sizes: Sequence[FeatureSpec], with_floats: bool) -> tuple[Candidate, list[Candidate]]:
        """The chosen candidate, and all that were tried."""
        tried = [self.fit(size) for size in progress.track(sizes, "Training the codes", len(sizes))]
        chosen = fewest_bits(tried)
        if self.private is not None and max(chosen.leaks.values(), default=0) > TOLERANCE:
            rival = self.fit(chosen.bottleneck.features, self.private)
            tried.append(rival)
            if max(rival.leaks.values()) < max(chosen.leaks.values()) - TOLERANCE and all(map(rival.matches, tried)):
                chosen = rival
        if with_floats:
            # Floats are never chosen unasked. They show what the contrastive loss alone would give away.
            tried.append(self.fit(FLOATS))
        return chosen, tried

    def fit(self, size: FeatureSpec, private: Tensor | None = None) -> Candidate:
        start = self.start(size)
        bottleneck = start.bottleneck.to(self.encoder.train.device)
        outcome = loops.fit_bottleneck(bottleneck, self.encoder.train, start.targets, self.rule, start.rate, private)
        sent, val = loops.send(bottleneck, self.encoder.train), loops.send(bottleneck, self.encoder.val)
        heads = [loops.fit_head(sent, size, targets, self.rule.t3) for targets in self.targets]
        with torch.no_grad():
            right = torch.cat([truth.merits(head(val)) for (head, _), truth in zip(heads, self.truth, strict=True)], 1)
        leaks = self.leaks(val.cpu().numpy(), size)
        return Candidate(bottleneck, outcome, heads, right.cpu().numpy(), leaks, private is not None)


def class_sizes(classes: Sequence[int]) -> list[FeatureSpec]:
    least = bottlenecks.smallest(classes)
    bits = math.ceil(least.bits)
    return [least, FeatureSpec(2 * bits + 2, "uint8", 2), FeatureSpec(2 * bits + 8, "uint8", 4)]


def class_start(encoder: Encoder, targets: Targets, margin: float, size: FeatureSpec) -> Start:
    """The number of each task's class, if `size` has just the codes for that, and otherwise a projection."""
    classes = targets.classes
    if encoder.classifier and size.levels and size.dim == sum(bottlenecks.digits(k, size.levels) for k in classes):
        return Start(bottlenecks.ClassCode(copy.deepcopy(encoder.classifier), classes, size, margin), 1e-3, targets)
    return projection(encoder, targets, size, int(targets.joint.max()) + 1, margin)


def projection(encoder: Encoder, targets: AnyTargets, size: FeatureSpec, labels: int, margin: float) -> Start:
    """A bottleneck of any size, in which this many different labels can lie a margin apart."""
    scale = networks.Standardize(encoder.train, [0, 1])
    layers = nn.Sequential(scale, nn.Linear(encoder.train.shape[1], 128), nn.ReLU(), nn.Linear(128, size.dim))
    # Well inside the most that is reachable, since training will not find the best packing of the labels.
    step = margin / max(1.0, 0.9 * bottlenecks.reach(size, labels))
    return Start(bottlenecks.Projection(layers, size, step), 5e-3, targets)


def fewest_bits(candidates: Sequence[Candidate]) -> Candidate:
    """The smallest candidate that is about as accurate as the best."""
    best = max(candidates, key=lambda candidate: candidate.accuracy)
    return min((c for c in candidates if c.matches(best)), key=lambda candidate: candidate.bottleneck.features.bits)


def check_size(size: FeatureSpec, classes: Sequence[int]) -> None:
    if size.bits < (needed := math.log2(math.prod(classes))) - 1e-9:
        raise InputError(f"Telling the labels apart takes {needed:.3g} bits, but --bits gives {size.bits:.3g}.")
