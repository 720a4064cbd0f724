"""Features for a gallery, which must tell apart classes that training never saw."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.errors import InputError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.training import progress
from cutlayer.training.fit import loops
from cutlayer.training.fit.code_search import Candidate, Probe
from cutlayer.training.fit.encoder import Encoder
from cutlayer.training.fit.gallery_trials import Trials
from cutlayer.training.fit.targets import Targets
from cutlayer.training.models import bottlenecks
from cutlayer.training.options import Rule

SIZES = ((32, 2), (64, 2), (64, 4), (64, 16), (96, 16))
_FEWEST_CLASSES = 6
# With fewer held-out classes than this, the threshold must allow for so much doubt that it refuses many owners.
_WANTED_HELD_OUT = 10
_ENTRIES = 5
# The smallest size is chosen that makes at most this share more mistakes than the best, or negligibly more.
_MORE_MISTAKES = 0.1
_NEGLIGIBLE = 0.002


class Sphere(nn.Module):
    """A linear map onto a sphere, sized so that values fill the codes' range of -1 to 1."""

    def __init__(self, mean: Tensor, directions: Tensor, levels: int | None) -> None:
        super().__init__()
        inputs, dim = directions.shape
        self.linear = nn.Linear(inputs, dim)
        # The sphere discards scale, so this only puts the weights where the learning rate suits them.
        directions = directions / directions.square().mean().sqrt() / inputs**0.5
        self.linear.weight.data, self.linear.bias.data = directions.T.contiguous(), -mean @ directions
        # The best clipping point for a normal variable grows about like this with the number of levels.
        self.radius = dim**0.5 / (0.35 + 0.55 * float(np.log2(levels))) if levels else 1.0

    def forward(self, embedding: Tensor) -> Tensor:
        return F.normalize(self.linear(embedding)) * self.radius


def held_out(ids: Array, units: Array, seed: int) -> Array:
    """Marks the samples of a quarter of the classes, or of up to half where there are few."""
    classes_of_units = np.unique(np.stack([ids, units])[:, units >= 0], axis=1)[0]
    classes = np.flatnonzero(np.bincount(classes_of_units) >= 2)
    if len(classes) < _FEWEST_CLASSES:
        raise InputError(
            f"--gallery learns from some classes and validates on others, so it needs {_FEWEST_CLASSES} or more "
            f"with several different samples each. There are {len(classes)}."
        )
    count = max(len(classes) // 4, min(len(classes) // 2, _WANTED_HELD_OUT))
    return np.isin(ids, np.random.default_rng(seed).permutation(classes)[:count])


def search(
    encoder: Encoder, targets: Targets, trials: Trials, rule: Rule, leaks: Probe, size: FeatureSpec | None
) -> tuple[Candidate, list[Candidate]]:
    """The chosen candidate, and all that were tried. `trials` are of `encoder.val`, which is held out."""
    mean, directions = _directions(encoder.train, targets.joint)
    tried = []
    sizes = [size] if size else [FeatureSpec(dim, "uint8", levels) for dim, levels in SIZES]
    for features in progress.track(sizes, "Training the codes", len(sizes)):
        # A random rotation spreads the strong directions over all codes, since each code is equally coarse.
        kept = directions[:, : features.dim]
        rotation = torch.linalg.qr(torch.randn(features.dim, features.dim)).Q[: kept.shape[1]].to(kept.device)
        bottleneck = bottlenecks.Projection(Sphere(mean, kept @ rotation, features.levels), features, 1.0).to(
            kept.device
        )
        typical = torch.pdist(loops.send(bottleneck, encoder.train[:: len(encoder.train) // 500 + 1])).mean()
        bottleneck.step = 1.2 * rule.margin / max(float(typical), 1e-6)
        # The rate is low, because fitting the known classes closely would lose the directions that new ones need.
        outcome = loops.fit_bottleneck(bottleneck, encoder.train, targets, rule, rate=2e-5)
        sent = loops.send(bottleneck, encoder.val).cpu().numpy()
        right = max((trials.right(sent, features, match, _ENTRIES) for match in ("mean", "entry")), key=np.mean)
        tried.append(Candidate(bottleneck, outcome, [], right[:, None], leaks(sent, features)))
    best = max(candidate.accuracy for candidate in tried)
    enough = best - max(_NEGLIGIBLE, _MORE_MISTAKES * (1 - best))
    return next(candidate for candidate in tried if candidate.accuracy >= enough), tried


def _directions(embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and principal directions after damping those in which samples of one class differ."""
    mean = embeddings.mean(0)
    x = (embeddings - mean).double()
    # Summed on the CPU, because a GPU adds in no fixed order and the same seed would give another release.
    sums = torch.zeros(int(labels.max()) + 1, x.shape[1], dtype=x.dtype).index_add(0, labels.cpu(), x.cpu())
    within = x - (sums.to(x.device) / labels.bincount()[:, None])[labels]
    strengths, axes = torch.linalg.eigh(within.T @ within / len(x))
    damped = axes / (strengths.clamp(min=0) + strengths.mean() + 1e-12).sqrt()
    y = x @ damped
    return mean, (damped @ torch.linalg.eigh(y.T @ y).eigenvectors.flip(1)).float()
