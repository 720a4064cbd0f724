"""The sizes of code to try for tags and for numbers, and the bottleneck that each starts as."""

import copy
import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from cutlayer.formats.features import FeatureSpec
from cutlayer.training.fit.code_search import Start
from cutlayer.training.fit.encoder import Encoder
from cutlayer.training.fit.targets import Targets, VectorTargets
from cutlayer.training.models import bottlenecks
from cutlayer.training.models.answer_code import AnswerCode

# The scores are trained already, so the loop should only adjust them.
_RATE = 2e-4
_MOST_SETS = 256
# Numbered sets cannot express a new combination of tags, which is worth it only at this share of the bits.
_WORTHWHILE = 0.75
# The codes of a tag cover this many logits, around the 0 at which it is given.
_LOGIT_SPAN = 8
_LEVELS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)
# Rounding may add this share to a number's squared error, which adds 2% to its typical error.
_ADDED_ERROR = 0.04
_ROWS = 2000
_STEPS_TRIED = 24


@dataclass(frozen=True)
class TagCodes:
    """A code for each tag or, where few sets of tags occur, the number of the set."""

    encoder: Encoder
    targets: VectorTargets
    margin: float

    def sizes(self) -> list[FeatureSpec]:
        for_each_tag = [FeatureSpec.of([self.targets.width], levels) for levels in (2, 4)]
        return [self._numbering, *for_each_tag] if self._numbering else for_each_tag

    def start(self, size: FeatureSpec) -> Start | None:
        """None for a size that cannot hold the tags in either way."""
        classifier, tags = self.encoder.classifier, self.targets.width
        assert classifier is not None
        if size == self._numbering:
            # A set is as likely as its tags are together, so its score is the sum of their logits.
            scores = nn.Linear(classifier.in_features, len(self._sets))
            scores.load_state_dict({name: self._sets @ value for name, value in classifier.state_dict().items()})
            code = bottlenecks.ClassCode(scores, [len(self._sets)], size, self.margin)
            return Start(code, _RATE, Targets(self.targets.joint[:, None], [len(self._sets)]))
        if size.dim != tags or not size.levels:
            return None
        mix, step = torch.eye(tags) * size.levels / _LOGIT_SPAN, self.margin / (size.levels - 1)
        return Start(AnswerCode(copy.deepcopy(classifier), torch.zeros(tags), mix, size, step), _RATE, self.targets)

    @cached_property
    def _sets(self) -> Tensor:
        sets: Tensor = self.targets.values.unique(dim=0)
        return sets

    @cached_property
    def _numbering(self) -> FeatureSpec | None:
        """The size that numbers the training samples' sets of tags, if that is well under a bit for each tag."""
        if len(self._sets) > _MOST_SETS:
            return None
        size = bottlenecks.smallest([len(self._sets)])
        return FeatureSpec.of([size.dim], size.levels) if size.bits <= _WORTHWHILE * self.targets.width else None


class NumberCodes:
    """The predicted numbers, rounded to steps that are small beside the model's own error.

    Finer steps would add nothing to the answer, and would carry other things about the sample. Each number is measured
    in its typical error on validation samples. Several numbers are sent as their leading principal components.
    """

    def __init__(self, encoder: Encoder, targets: VectorTargets, truth: VectorTargets, margin: float) -> None:
        assert encoder.classifier is not None
        self._classifier, self._targets, self._margin = encoder.classifier, targets, margin
        with torch.no_grad():
            self._errors = (encoder.classifier(encoder.val) - truth.values).square().mean(0).sqrt().clamp(min=1e-4)
            predicted = encoder.classifier(encoder.train[:: math.ceil(len(encoder.train) / _ROWS)])
        self._mean = predicted.mean(0)
        self._values = (predicted - self._mean) / self._errors
        self._axes = torch.linalg.svd(self._values, full_matrices=False).Vh.T

    def sizes(self) -> list[FeatureSpec]:
        """The fewest bits whose rounding adds little to any number's error, and a finer size to check that against."""
        most = self._axes.shape[1]
        dims = sorted({min(most, math.ceil(1.3**power)) for power in range(40)})
        # Leaving components out is an error that no number of levels makes up for.
        dims = [dim for dim in dims if dim == most or self._added_error(self._components(dim)) <= _ADDED_ERROR]
        ascending = sorted(itertools.product(dims, _LEVELS), key=lambda size: size[0] * math.log2(size[1]))
        enough = (size for size in ascending if self._added_error(self._rounded(*size)) <= _ADDED_ERROR)
        dim, levels = next(enough, ascending[-1])
        return [FeatureSpec.of([dim], each) for each in sorted({levels, min(_LEVELS[-1], 4 * levels)})]

    def start(self, size: FeatureSpec) -> Start | None:
        """None for a size that has more codes than there are numbers, or has floats."""
        if size.dim > self._axes.shape[1] or not size.levels:
            return None
        middle, step = self._grid(size.dim, size.levels)
        axes = self._axes[:, : size.dim]
        centre, mix = self._mean + middle @ axes.T * self._errors, axes / self._errors[:, None] / step
        # Numbers that are one standard deviation apart count as different labels, and so lie a margin apart.
        distance = self._margin * step * float(self._errors.square().mean().sqrt()) / math.sqrt(len(self._errors))
        return Start(AnswerCode(copy.deepcopy(self._classifier), centre, mix, size, distance), _RATE, self._targets)

    def _components(self, dim: int) -> Tensor:
        return torch.matmul(self._values, self._axes[:, :dim])

    def _added_error(self, components: Tensor) -> float:
        """The largest squared error that any number gets when these components stand for all."""
        restored = components @ self._axes[:, : components.shape[1]].T
        return float((restored - self._values).square().mean(0).max())

    def _rounded(self, dim: int, levels: int) -> Tensor:
        return _round(self._components(dim), *self._grid(dim, levels), levels)

    def _grid(self, dim: int, levels: int) -> tuple[Tensor, float]:
        """The middle of each component's codes, and their common step, that round with the least error."""
        components = self._components(dim)
        low, high = components.amin(0), components.amax(0)
        widest = float((high - low).max()) / (levels - 1) + 1e-9
        # Few levels are best spent around the mean, which is 0, and many on the whole range.
        middles = [share * (low + high) / 2 for share in (0, 0.5, 1)]
        steps: list[float] = [widest * 0.9**power for power in range(_STEPS_TRIED)]

        def error(grid: tuple[Tensor, float]) -> float:
            middle, step = grid
            return float((_round(components, middle, step, levels) - components).square().sum())

        return min(itertools.product(middles, steps), key=error)


def _round(values: Tensor, middle: Tensor, step: float, levels: int) -> Tensor:
    half = (levels - 1) / 2
    return (((values - middle) / step + half).round().clamp(0, levels - 1) - half) * step + middle
