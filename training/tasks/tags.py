"""Tags: any number of labels at once, each with a score of its own."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.outputs import TagsOutput
from cutlayer.formats.outputs.tags import THRESHOLD
from cutlayer.formats.release import HeadSpec, digest
from cutlayer.training.data import vector_labels
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.tasks import metrics, priors
from cutlayer.training.tasks.metrics import Metric, ratio
from cutlayer.training.tasks.task import Floor, VectorTask

_FEWEST_SAMPLES = 3
_SAMPLES_PER_SET = 10
_MOST_IN_FLOOR = 128
# How far calibration expects the logarithm of a factor, and an offset, to lie from 0: for all tags, and for one.
_SHARED_SPREADS = (1.0, 2.0)
_OWN_FACTOR_SPREAD = 0.3
_OWN_OFFSET_SPREAD = 0.7


@dataclass(frozen=True)
class Tags(VectorTask):
    output = "tags"
    measure = "F1"
    loss_weight = 2.0

    @classmethod
    def read(cls, data: Dataset, columns: list[str], names: list[str] | None = None) -> Self:
        found = vector_labels.tags(data.table, columns, names)
        if names is not None:
            return cls(columns, names, found.values[:, found.order_of(names)], found.notes)
        counts = found.values.sum(axis=0)
        is_kept = counts >= _FEWEST_SAMPLES
        if not (is_kept & (counts < len(data))).any():
            raise InputError(
                f"No tag of {listed(columns)} is on {_FEWEST_SAMPLES} or more samples and missing from another, "
                "so there is nothing to learn. Separate the tags in a cell with | or ; or a comma."
            )
        all_names, notes = np.array(found.names), list(found.notes)
        if rare := all_names[~is_kept].tolist():
            notes.append(f"Left out the tags that fewer than {_FEWEST_SAMPLES} samples have: {listed(rare, 10)}.")
        return cls(columns, all_names[is_kept].tolist(), found.values[:, is_kept], notes)

    def describe(self) -> str:
        entries = (f"{name} ({count:,})" for name, count in zip(self.names, self.truth.sum(axis=0), strict=True))
        untagged = np.sum(~self.truth.any(axis=1))
        return f"The tags are: {listed(entries, 40)}. Samples with none: {untagged:,}."

    def strata(self) -> Array:
        """Each sample's rarest tag, so that rare tags reach every part."""
        rarity = np.argsort(self.truth.sum(axis=0), kind="stable")
        return np.where(self.truth.any(axis=1), self.truth[:, rarity].argmax(axis=1) + 1, 0)

    def scaling(self, train: Array) -> tuple[Array, Array]:
        return np.zeros(len(self.names)), np.ones(len(self.names))

    @staticmethod
    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs, targets, reduction="sum") / len(targets)

    @staticmethod
    def merits(outputs: Tensor, targets: Tensor) -> Tensor:
        answered, truth = outputs > 0, targets > 0
        return 1 - (answered != truth).sum(1) * len(truth) / (answered.sum() + truth.sum()).clamp(min=1)

    @staticmethod
    def pair_labels(targets: Tensor) -> Tensor:
        """Two samples have the same label when they have the same tags."""
        sets: Tensor = targets.unique(dim=0, return_inverse=True)[1]
        return sets

    @staticmethod
    def calibrate(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Platt's scaling for each tag. A tag with few held-out samples stays near the scaling that all share."""
        tags = outputs.shape[1]

        def factors_and_offsets(numbers: Tensor) -> tuple[Tensor, Tensor]:
            return (numbers[0] + numbers[2 : 2 + tags]).exp(), numbers[1] + numbers[2 + tags :]

        def loss(numbers: Tensor) -> Tensor:
            factors, offsets = factors_and_offsets(numbers)
            return F.binary_cross_entropy_with_logits(factors * outputs + offsets, targets, reduction="sum")

        spreads = outputs.new_tensor([*_SHARED_SPREADS, *[_OWN_FACTOR_SPREAD] * tags, *[_OWN_OFFSET_SPREAD] * tags])
        return factors_and_offsets(priors.minimize(loss, spreads))

    def head_spec(self, name: str, kind: str, weights: bytes, config: dict[str, Any]) -> HeadSpec:
        return HeadSpec(
            name, kind, self.names, digest(weights), {**config, "columns": self.columns}, output=TagsOutput()
        )

    def score(self, given: Array, index: Array, units: Array) -> list[Metric]:
        truth, answered = self.truth[index], given > THRESHOLD
        commonest = np.argsort(-truth.sum(axis=0), kind="stable")
        # The best constant answer is some number of the commonest tags.
        found = truth.sum(axis=0)[commonest].cumsum()
        always = commonest[: 1 + np.argmax(found / (len(truth) * np.arange(1, len(found) + 1) + found[-1]))]
        constant = np.broadcast_to(np.isin(np.arange(len(self.names)), always), truth.shape)

        def f1(of: str | None, answers: Array, baseline: Array, wanted: Array) -> Metric:
            terms, baseline_terms = _counts(answers, wanted), _counts(baseline, wanted)
            return metrics.estimate("F1", of, _f1, terms, baseline_terms, units, worst=0, best=1)

        everywhere = np.ones((len(truth), 1), bool)
        listed_tags = [tag for tag in commonest[: metrics.MOST_LISTED] if truth[:, tag].any()]
        each = (f1(self.names[tag], answered[:, [tag]], everywhere, truth[:, [tag]]) for tag in listed_tags)
        return [f1(None, answered, constant, truth), *each]

    @staticmethod
    def floor(answers: Array) -> Floor:
        """Only which tags a sample has. A head's scores could carry anything in their digits."""
        tags = answers > THRESHOLD
        _, sets, counts = np.unique(tags, axis=0, return_inverse=True, return_counts=True)
        classes = np.where(counts[sets] >= _SAMPLES_PER_SET, sets + 1, 0)
        commonest = np.argsort(-tags.sum(axis=0), kind="stable")[:_MOST_IN_FLOOR]
        return Floor(classes, tags[:, commonest].astype(np.float32))


def _counts(answered: Array, truth: Array) -> Array:
    """For each sample, how many tags were rightly given, and how many were given or true."""
    return np.stack([(answered & truth).sum(axis=1), answered.sum(axis=1) + truth.sum(axis=1)], axis=1)


def _f1(sums: Array) -> Array:
    return ratio(2 * sums[..., 0], sums[..., 1])
