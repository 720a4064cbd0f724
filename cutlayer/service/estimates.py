"""Means with 95% intervals, and whether two sets of counts differ by more than chance."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np

Z_95 = 1.96
_SIMULATIONS = 200


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float
    high: float

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference between two independent estimates, by Newcombe's method."""
        value = self.value - other.value
        below = math.hypot(self.value - self.low, other.high - other.value)
        above = math.hypot(self.high - self.value, other.value - other.low)
        return Estimate(value, value - below, value + above)


class Drift(msgspec.Struct, frozen=True):
    """`moved` is the share of answers that must change for two tallies to match. Chance moves up to `by_chance`."""

    moved: float
    by_chance: float

    @property
    def is_real(self) -> bool:
        return self.moved > self.by_chance


def proportion(share: float, trials: float, z: float = Z_95) -> Estimate:
    """Wilson's interval."""
    pull = z * z / trials
    middle = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    return Estimate(share, max(0.0, middle - half), min(1.0, middle + half))


def students_t(units: int) -> float:
    """What stands for `Z_95` when the spread is itself estimated, from at least two independent units."""
    freedom = units - 1
    # A series in 1 / freedom, with its last term fitted to the exact 12.71 for one degree of freedom.
    return Z_95 + 2.372 / freedom + 2.823 / freedom**2 + 5.551 / freedom**3


def drift(before: Mapping[str, int], after: Mapping[str, int]) -> Drift | None:
    """The total variation distance, beside the distance that equal sources pass once in a hundred times."""
    if not before or not after:
        return None
    counts = np.array([[each.get(name, 0) for name in sorted({*before, *after})] for each in (before, after)])
    sizes, pooled = counts.sum(1), counts.sum(0) / counts.sum()
    random = np.random.default_rng(0)
    first, second = (random.multinomial(size, pooled, _SIMULATIONS) / size for size in sizes)
    moved = np.abs(counts[0] / sizes[0] - counts[1] / sizes[1]).sum() / 2
    return Drift(float(moved), float(np.quantile(np.abs(first - second).sum(1) / 2, 0.99)))
