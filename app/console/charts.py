"""The geometry of the line charts, which `templates/parts.html` draws as SVG. Positions are in percent of the plot."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from cutlayer.app.console import wording
from cutlayer.service.ops.history import GAP_SECONDS, Period

MOST_KINDS_OF_REFUSAL = 3
_TICK_SECONDS = (300, 900, 1800, 3600, 7200)
_MOST_TICKS = 4

Measure = Callable[[Period], float | None]


class Line(NamedTuple):
    name: str
    colour: str
    path: str
    latest: str


class Tick(NamedTuple):
    position: float
    label: str


class Chart(NamedTuple):
    title: str
    unit: str
    lines: list[Line]
    value_ticks: list[Tick]
    time_ticks: list[Tick]


class Charts:
    """The first screen's charts, for the periods between two times."""

    def __init__(self, periods: Sequence[Period], start: float, end: float) -> None:
        self._periods = periods
        self._start = start
        self._end = end

    def all(self) -> list[Chart]:
        throughput: dict[tuple[str, str], Measure] = {
            ("Succeeded", "blue"): lambda period: period.succeeded,
            ("Failed or expired", "red"): lambda period: period.failed,
        }
        latency: dict[tuple[str, str], Measure] = {
            ("Median", "blue"): lambda period: period.median_latency,
            ("p99", "orange"): lambda period: period.p99_latency,
            ("Wait in the queue", "violet"): lambda period: period.mean_queue_time,
        }
        depth: dict[tuple[str, str], Measure] = {("Unfinished", "blue"): lambda period: period.most_unfinished}
        return [
            self._chart("Throughput", "jobs a second", throughput),
            self._chart("Latency", "of submissions", latency, wording.duration, least_top=0.01),
            self._chart("Queue depth", "jobs", depth, least_top=2),
            self._chart("Refusals", "requests a second", self._refusals()),
        ]

    def _refusals(self) -> dict[tuple[str, str], Measure]:
        """All refusals, and the commonest kinds."""

        def rate_of(kind: str) -> Measure:
            return lambda period: period.refusals.get(kind, 0)

        totals: Counter[str] = Counter()
        for period in self._periods:
            totals.update(period.refusals)
        kinds = [kind for kind, _ in totals.most_common(MOST_KINDS_OF_REFUSAL)]
        lines = {
            (kind, colour): rate_of(kind) for kind, colour in zip(kinds, ("red", "orange", "violet"), strict=False)
        }
        if 0 < len(totals) <= MOST_KINDS_OF_REFUSAL:
            return lines
        return {("All", "blue"): lambda period: sum(period.refusals.values()), **lines}

    def _chart(
        self,
        title: str,
        unit: str,
        measures: Mapping[tuple[str, str], Measure],
        write: Callable[[float | None], str] = wording.number,
        least_top: float = 1,
    ) -> Chart:
        series = {key: [measure(period) for period in self._periods] for key, measure in measures.items()}
        top = _round_up(max([least_top, *(value or 0 for values in series.values() for value in values)]))
        lines = [
            Line(name, colour, self._path(values, top), write(values[-1] if self._is_current() else None))
            for (name, colour), values in series.items()
        ]
        value_ticks = [Tick(0, write(top)), Tick(50, write(top / 2)), Tick(100, "0")]
        return Chart(title, unit, lines, value_ticks, self._time_ticks())

    def _is_current(self) -> bool:
        return bool(self._periods) and self._end - self._periods[-1].end < GAP_SECONDS

    def _path(self, values: Sequence[float | None], top: float) -> str:
        """A line that breaks where nothing was measured. Its round cap shows a lone value as a dot."""
        steps, last_end = [], None
        for period, value in zip(self._periods, values, strict=True):
            if value is not None:
                point = f"{self._x(period.end):.2f} {100 - 100 * value / top:.1f}"
                steps.append(f"L{point}" if period.start == last_end else f"M{point}h0")
                last_end = period.end
        return "".join(steps)

    def _time_ticks(self) -> list[Tick]:
        step = next(step for step in _TICK_SECONDS if (self._end - self._start) / step <= _MOST_TICKS)
        times = range(math.ceil(self._start / step) * step, math.ceil(self._end), step)
        ticks = [Tick(round(self._x(at), 1), f"{datetime.fromtimestamp(at, UTC):%H:%M}") for at in times]
        # A label at the very edge would be cut off.
        return [tick for tick in ticks if 3 < tick.position < 95]

    def _x(self, at: float) -> float:
        return 100 * (at - self._start) / (self._end - self._start)


def _round_up(value: float) -> float:
    """A round number for the top of an axis, whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= value * 0.999)
