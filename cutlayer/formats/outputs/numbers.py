"""`numbers`: a regression, an embedding or a small tensor. The head's outputs are the result."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from cutlayer.formats.features import Array
from cutlayer.formats.limits import MAX_JOB_SCORES, NUMBERS_PER_SCORE
from cutlayer.formats.outputs.base import MIN_AGREEMENT, Agreement, Answers, DescribedHead, OutputKind, Reader

MAX_VALUES = MAX_JOB_SCORES * NUMBERS_PER_SCORE
# Two runs agree on a row if they differ by no more than this share of how far the rows differ from each other.
MAX_RELATIVE_ERROR = 0.05

_Length = Annotated[int, msgspec.Meta(ge=1)]


class _Values(msgspec.Struct, gc=False):
    """A `Result` without a label, so that a client that knows only labels refuses it rather than report no match."""

    values: list[Any]


class NumbersOutput(OutputKind, frozen=True, tag="numbers"):
    """Its one answer is the head's flat outputs. Such a head has no labels.

    If its config has `bounds`, those are a list of each number's least value, and one of its greatest.

    Attributes:
        shape: The shape of a result's `values`.
        names: What each number is, if they lie on one axis and have names.
    """

    shape: Annotated[tuple[_Length, ...], msgspec.Meta(min_length=1, max_length=8)]
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if math.prod(self.shape) > MAX_VALUES:
            raise ValueError(f"a result may hold {MAX_VALUES:,} numbers, and this one has {math.prod(self.shape):,}")
        if self.names and tuple(self.shape) != (len(self.names),):
            raise ValueError(f"there are {len(self.names)} names for numbers of the shape {list(self.shape)}")

    def width(self, labels: int) -> int:
        return math.prod(self.shape)

    def result_size(self, labels: int, top_k: int) -> int:
        return math.ceil(math.prod(self.shape) / NUMBERS_PER_SCORE)

    def reader(self, head: DescribedHead) -> Reader:
        if "bounds" not in head.config:
            return lambda outputs, _: (outputs,)
        least, most = np.array(head.config["bounds"], np.float32)
        # An infinite output is left, so that it fails its job.
        return lambda outputs, _: (np.where(np.isfinite(outputs), outputs.clip(least, most), outputs),)

    def results(self, head: DescribedHead, answers: Answers, top_ks: Sequence[int]) -> list[_Values]:
        return list(map(_Values, _short_decimals(answers[0]).reshape(-1, *self.shape).tolist()))

    def compare(self, exact: Answers, other: Answers) -> Agreement:
        values, other_values = exact[0].astype(np.float64), other[0]
        # Each number has its own unit. One that varies only by float32's rounding is held to its size instead.
        deviations, sizes = values.std(axis=0), abs(values).mean(axis=0)
        spreads = np.where(deviations > 1e-6 * sizes, deviations, 1e-2 * sizes) + 1e-12
        errors = np.sqrt((((other_values - values) / spreads) ** 2).mean(axis=1))
        share = float(np.mean(errors <= MAX_RELATIVE_ERROR))
        finding = (
            f"gives numbers within {MAX_RELATIVE_ERROR:.0%} of their spread on {share:.1%} of the samples, "
            f"and {errors.mean():.1%} of it apart on average"
        )
        return Agreement(share >= MIN_AGREEMENT, finding)


def _short_decimals(values: Array) -> Array:
    """Doubles that print in few digits and still give these float32 values back, such as 0.1 for 0.10000000149."""
    exact = values.astype(np.float64)
    with np.errstate(all="ignore"):
        unit = 10 ** (6 - np.floor(np.log10(np.where(exact == 0, 1, abs(exact)))))
        # Nine digits always suffice, and seven usually look like the number that was meant.
        seven, nine = np.rint(exact * unit) / unit, np.rint(exact * (100 * unit)) / (100 * unit)
        return np.asarray(np.where(seven.astype(np.float32) == values, seven, nine))
