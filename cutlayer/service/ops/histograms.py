"""Histograms that workers add to and the web process reports. Redis keeps their counts, as fields of one hash."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 5, 30, 300)
HISTOGRAMS: dict[str, tuple[str, tuple[float, ...]]] = {
    "batch_rows": ("Rows in each batch.", (1, 4, 16, 64, 256, 1024, 4096)),
    "queue_seconds": ("How long the oldest job of each batch had waited.", _SECONDS),
    "head_seconds": ("Time in the head, for each batch.", _SECONDS),
    "encode_seconds": ("Time spent writing results, for each batch.", _SECONDS),
}


class Histograms:
    def __init__(self) -> None:
        self.counts: defaultdict[str, float] = defaultdict(float)

    def observe(self, pool: str, **values: float) -> None:
        for name, value in values.items():
            self.counts[f"{name}:{pool}:{bisect.bisect_left(HISTOGRAMS[name][1], value)}"] += 1
            self.counts[f"{name}:{pool}:sum"] += value

    def take(self) -> dict[str, float]:
        counts, self.counts = self.counts, defaultdict(float)
        return dict(counts)


def histogram(counts: Mapping[str, float], name: str, pool: str) -> tuple[list[tuple[str, float]], float]:
    """Cumulative buckets and the sum, as Prometheus wants them."""
    bounds = HISTOGRAMS[name][1]
    buckets = [counts.get(f"{name}:{pool}:{index}", 0) for index in range(len(bounds) + 1)]
    return cumulative(bounds, buckets), counts.get(f"{name}:{pool}:sum", 0)


def cumulative(bounds: Sequence[float], buckets: Sequence[float]) -> list[tuple[str, float]]:
    """Each bound with the count of values up to it. The last bucket holds those above every bound."""
    return list(zip([*map(str, bounds), "+Inf"], itertools.accumulate(buckets), strict=True))


def quantile(bounds: Sequence[float], buckets: Sequence[float], share: float) -> float | None:
    """The value that this share of the counted ones stay under, taking each bucket to be evenly filled."""
    rank = share * sum(buckets)
    if not rank:
        return None
    for (low, high), count in zip(itertools.pairwise([0, *bounds]), buckets, strict=False):
        if rank <= count:
            return low + (high - low) * rank / count
        rank -= count
    return bounds[-1]
