"""Numbers: a regression on one or several values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any, Self

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.outputs import NumbersOutput
from cutlayer.formats.release import HeadSpec, digest
from cutlayer.training.data import vector_labels
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.tasks import metrics
from cutlayer.training.tasks.metrics import Metric, ratio
from cutlayer.training.tasks.task import Floor, VectorTask

_MOST_RANGES = 8
_SAMPLES_PER_RANGE = 25
_STEPS_PER_DEVIATION = 32
_FACTOR_SPREAD = 0.3
_LARGEST_FACTOR = 1.2


@dataclass(frozen=True)
class Numbers(VectorTask):
    output = "numbers"
    measure = "R²"
    loss_weight = 10.0

    @classmethod
    def read(cls, data: Dataset, columns: list[str], names: list[str] | None = None) -> Self:
        found = vector_labels.numbers(data.table, columns)
        if names is not None:
            return cls(columns, names, found.values[:, found.order_of(names)], [])
        for name, values in zip(found.names, found.values.T, strict=True):
            if values.min() == values.max():
                raise InputError(
                    f'"{name}" is {values[0]:g} in every sample, so there is nothing to learn. Leave it out.'
                )
        return cls(columns, found.names, found.values, [])

    def describe(self) -> str:
        figures = zip(self.names, self.truth.min(axis=0), self.truth.max(axis=0), strict=True)
        ranges = (f'"{name}" from {metrics.figure(low)} to {metrics.figure(high)}' for name, low, high in figures)
        return f"The numbers to predict are {listed(ranges, 10)}."

    def strata(self) -> Array:
        first = self.truth[:, 0]
        return np.unique(first > np.median(first), return_inverse=True)[1]

    def scaling(self, train: Array) -> tuple[Array, Array]:
        spread = self.truth[train].std(axis=0)
        return self.truth[train].mean(axis=0), np.where(spread > 0, spread, 1)

    @staticmethod
    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        # The root keeps its pull as the error shrinks, so the contrastive loss does not take over near the end.
        return ((outputs - targets).square().mean() + 1e-12).sqrt()

    @staticmethod
    def merits(outputs: Tensor, targets: Tensor) -> Tensor:
        # The guess to beat is the training samples' mean, which is 0 in these units.
        return 1 - (outputs - targets).square().mean(1) / (targets.square().mean().item() or 1)

    @staticmethod
    def pair_labels(targets: Tensor) -> Tensor:
        # Rounding lets the rule count equal rows instead of comparing them.
        return (targets * _STEPS_PER_DEVIATION).round() / (_STEPS_PER_DEVIATION * math.sqrt(targets.shape[1]))

    @staticmethod
    def calibrate(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A network is too sure on the samples that it learned, so its answers are drawn toward the mean."""
        # The factor is pulled toward 1, as by this much evidence that the answers are right as they stand.
        pull = (outputs - targets).square().mean(0) / _FACTOR_SPREAD**2 + 1e-9
        factors = (((outputs * targets).sum(0) + pull) / (outputs.square().sum(0) + pull)).clamp(0, _LARGEST_FACTOR)
        return factors, torch.zeros_like(factors)

    def bounds(self, train: Array) -> list[list[float]]:
        """So a price is never negative. They have one digit each, since an exact extreme is one sample's value."""
        down, up = (Context(prec=1, rounding=way) for way in (ROUND_FLOOR, ROUND_CEILING))
        least = [float(down.create_decimal(str(value))) for value in self.truth[train].min(axis=0)]
        most = [float(up.create_decimal(str(value))) for value in self.truth[train].max(axis=0)]
        return [least, most]

    def head_spec(self, name: str, kind: str, weights: bytes, config: dict[str, Any]) -> HeadSpec:
        output = NumbersOutput((len(self.names),), tuple(self.names))
        return HeadSpec(name, kind, [], digest(weights), {**config, "columns": self.columns}, output=output)

    def score(self, given: Array, index: Array, units: Array) -> list[Metric]:
        truth = self.truth[index]
        missed, from_mean = given - truth, truth.mean(axis=0) - truth
        # Each number counts alike, whatever its unit.
        variance = truth.var(axis=0)
        left, total = (ratio(np.square(error), variance).sum(axis=1) for error in (missed, from_mean))
        terms, baseline_terms = np.c_[left, total], np.c_[total, total]
        explained = metrics.estimate("R²", None, _explained, terms, baseline_terms, units, worst=-np.inf, best=1)
        return [explained, *self._absolute_errors(missed, from_mean, units)]

    def _absolute_errors(self, missed: Array, from_mean: Array, units: Array) -> Iterator[Metric]:
        ones = np.ones(len(missed))
        for i, name in enumerate(self.names[: metrics.MOST_LISTED]):
            terms, baseline_terms = (np.c_[np.abs(error[:, i]), ones] for error in (missed, from_mean))
            yield metrics.estimate(
                "mean absolute error", name, _mean, terms, baseline_terms, units, worst=np.inf, best=0
            )

    @staticmethod
    def floor(answers: Array) -> Floor:
        values = ratio(answers - answers.mean(axis=0), answers.std(axis=0)).astype(np.float32)
        floor = Floor(np.zeros(len(values), int), values)
        ranges = min(_MOST_RANGES, len(values) // _SAMPLES_PER_RANGE, len(np.unique(floor.rounded, axis=0)))
        if ranges < 2:
            return floor
        return Floor(KMeans(ranges, n_init=1, random_state=0).fit_predict(floor.rounded), values)


def _explained(sums: Array) -> Array:
    return ratio(sums[..., 1] - sums[..., 0], sums[..., 1])


def _mean(sums: Array) -> Array:
    return ratio(sums[..., 0], sums[..., 1])
