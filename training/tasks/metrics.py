"""A figure of merit with its confidence interval, beside that of a model which ignores its input."""

from collections.abc import Callable

import msgspec
import numpy as np
from scipy import sparse, stats

from cutlayer.formats.features import Array

# From sums over samples, as [..., terms], to a figure for each row of sums.
Statistic = Callable[[Array], Array]
# A head's metrics are given one by one for at most this many of its tags or numbers.
MOST_LISTED = 50


class Metric(msgspec.Struct, frozen=True):
    """How well a head of tags or numbers does.

    Attributes:
        name: "F1", "R²" or "mean absolute error".
        of: The tag or the number that it is for. None if it is for all together.
        value: The head's figure.
        interval: Its 95% confidence interval.
        baseline: The figure of the best answer that is the same for every sample.
        beats_baseline: Whether the head is better than that by more than luck.
    """

    name: str
    of: str | None
    value: float
    interval: tuple[float, float]
    baseline: float
    beats_baseline: bool

    @property
    def skill(self) -> float:
        """For a figure whose best is 1, how far it lies on the way there from the baseline."""
        return max(0.0, self.value - self.baseline) / (1 - self.baseline or 1)


def estimate(
    name: str,
    of: str | None,
    statistic: Statistic,
    terms: Array,
    baseline_terms: Array,
    units: Array,
    *,
    worst: float,
    best: float,
) -> Metric:
    """Measure a statistic of the sums of `terms`, which have a row for each sample.

    The interval is the jackknife's, which leaves out one unit at a time. With a single unit it leaves out samples.
    """
    unit = np.unique(units, return_inverse=True)[1] if len(np.unique(units)) > 1 else np.arange(len(units))
    count = int(unit.max()) + 1
    members = sparse.csr_array((np.ones(len(unit)), (unit, np.arange(len(unit)))))

    def figures(rows: Array) -> tuple[float, Array]:
        """The figure of all samples, and those without each unit."""
        total = rows.sum(axis=0, dtype=np.float64)
        return float(statistic(total)), statistic(total - members @ rows)

    def half_width(without_each: Array) -> float:
        return float(stats.t.ppf(0.975, max(1, count - 1)) * np.sqrt((count - 1) * without_each.var()))

    (value, spread), (baseline, baseline_spread) = figures(terms), figures(baseline_terms)
    low, high = np.clip([value - half_width(spread), value + half_width(spread)], min(worst, best), max(worst, best))
    gain = value - baseline if best > worst else baseline - value
    beats_baseline = count > 1 and gain > half_width(spread - baseline_spread)
    return Metric(name, of, _rounded(value), (_rounded(low), _rounded(high)), _rounded(baseline), beats_baseline)


def ratio(above: Array, below: Array) -> Array:
    """`above / below`, and 0 where `below` is not positive."""
    return np.asarray(np.where(below > 0, above, 0) / np.where(below > 0, below, 1))


def describe(metric: Metric) -> str:
    """As in "F1 0.81 (likely 0.78 to 0.84), against 0.35 from always giving the commonest tags"."""
    value, low, high, baseline = map(figure, (metric.value, *metric.interval, metric.baseline))
    answer = "the commonest tags" if metric.name == "F1" else "the mean"
    return f"{metric.name} {value} (likely {low} to {high}), against {baseline} from always giving {answer}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value + 0.0:.3g}"


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
