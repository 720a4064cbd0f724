"""The contrastive loss, and the rule that ends the extractor's loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cutlayer.training.options import Rule

_SAMPLE = 2048
# This many pairs are compared at a time, so that they stay in the processor's cache.
_BLOCK = 1 << 17
_NEAR = 0.1
_FAR = 1.0


def relation(labels: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `labels` and each of `others`, whether they are the same label, and whether they are different ones.

    Labels are ids, or rows of numbers whose unit is their standard deviation. Rows that are neither near nor far from
    each other are no pair of either kind, since a border between them would be arbitrary.
    """
    if labels.ndim == 1:
        same = labels[:, None] == others
        return same, ~same
    gaps = torch.cdist(labels, others)
    return gaps <= _NEAR, gaps >= _FAR


def loss(features: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The mean of d² over same-label pairs, plus the mean of max(0, margin − d)² over different-label pairs."""
    squared = squared_distances(features)
    same, different = relation(labels, labels)
    # The clamp keeps the square root's gradient finite where two samples coincide.
    apart = (margin - squared.clamp(min=1e-12).sqrt()).relu().square()
    return mean(squared, same.triu(1)) + mean(apart, different)


def clustering(features: Tensor, labels: Tensor, private: Tensor) -> Tensor:
    """How much closer same-label samples are when they also share a private value."""
    squared = squared_distances(features)
    same = (relation(labels, labels)[0] & (private[:, None] >= 0) & (private >= 0)).triu(1)
    shared = private[:, None] == private
    return (mean(squared, same & ~shared) - mean(squared, same & shared)).relu() * (same & shared).any()


def squared_distances(features: Tensor) -> Tensor:
    norms = features.square().sum(1)
    return (norms[:, None] + norms - 2 * features @ features.T).clamp(min=0)


def mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


@dataclass(frozen=True)
class Shares:
    """The share of same-label pairs within t1, and of different-label pairs at least t2 apart."""

    same: float
    different: float

    def hold(self, rule: Rule) -> bool:
        return min(self.same, self.different) >= rule.share


def pairs(features: Tensor, labels: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Every pair of two samples, a block at a time: distances, whether labels match, and how many such pairs.

    Equal samples are counted rather than compared, so short codes cost almost nothing at any number of samples.
    """
    rows, counts = torch.column_stack([features.double(), labels]).unique(dim=0, return_counts=True)
    points = rows[:, : features.shape[1]].contiguous()
    classes = rows[:, features.shape[1] :].reshape(-1, *labels.shape[1:]).contiguous()
    step = max(8, _BLOCK // len(rows))
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        distances = torch.cdist(points[block], points[start:])
        weights = (counts[block, None] * counts[start:]).triu_()
        distances.diagonal().zero_()
        weights.diagonal().copy_(counts[block] * (counts[block] - 1) // 2)
        same, different = relation(classes[block], classes[start:])
        yield distances, same, weights * (same | different)


def shares(features: Tensor, labels: Tensor, rule: Rule) -> Shares:
    totals = torch.zeros(4, dtype=torch.long, device=features.device)
    # Codes sit at exact distances, which rounding must not push over a threshold.
    slack = 1e-6 * rule.margin
    for distances, same, weights in pairs(features, labels):
        masks = (same & (distances <= rule.t1 + slack), same, ~same & (distances >= rule.t2 - slack), ~same)
        totals += torch.stack([(weights * mask).sum() for mask in masks])
    near, alike, far, unlike = totals.tolist()
    return Shares(near / alike if alike else 1.0, far / unlike if unlike else 1.0)


def check(extract: Callable[[Tensor], Tensor], samples: Tensor, labels: Tensor, rule: Rule) -> Shares:
    """Check a sample of the pairs, and all of them once that passes."""
    some = torch.randperm(len(samples))[:_SAMPLE]
    result = shares(extract(samples[some]), labels[some], rule)
    return shares(extract(samples), labels, rule) if result.hold(rule) and len(samples) > _SAMPLE else result


def histograms(features: Tensor, labels: Tensor, margin: float, bins: int = 24) -> dict[str, list[float]]:
    """The share of each kind of pair by distance. The last bin takes all beyond twice the margin."""
    step = max(1, len(features) // _SAMPLE)
    counts = torch.zeros(2, bins + 1, dtype=torch.double)
    for distances, same, weights in pairs(features[::step].cpu(), labels[::step].cpu()):
        index = (distances * bins / (2 * margin) + 1e-4).long().clamp(max=bins)
        for row, mask in enumerate((same, ~same)):
            counts[row] += index[mask].bincount(weights[mask].double(), minlength=bins + 1)
    same_shares, different_shares = (counts / counts.sum(1, keepdim=True).clamp(min=1)).round(decimals=5).tolist()
    return {"same": same_shares, "different": different_shares}
