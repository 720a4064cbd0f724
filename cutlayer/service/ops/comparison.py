"""A model's versions side by side: how right they are, how quick, and how far their answers have drifted."""

import time
from typing import Literal

import msgspec
from sqlalchemy import Connection

from cutlayer.formats.tally import Tally
from cutlayer.service import estimates
from cutlayer.service.ledger import feedback, version_counts
from cutlayer.service.redis.connection import Client
from cutlayer.service.registry import baselines
from cutlayer.service.registry.models import Model, Version

DEFAULT_DAYS = 7

# By version and head.
Baselines = dict[tuple[int, str], Tally]


class Standing(msgspec.Struct):
    """One head of one version, over the days compared.

    Attributes:
        version: The version's number.
        state: As `cutlayer models list` shows it.
        head: The head's name.
        jobs: Its ended jobs.
        failed: Those of them that failed.
        median_ms: The median time from accepting a job to its result.
        p99_ms: The time within which 99% of them had a result.
        measure: What `grade` is: the share of right answers or, for numbers, their mean absolute error.
        answers: The rows that callers gave feedback on.
        grade: The measure with its 95% interval, once there is enough feedback.
        difference: Its grade less the current version's.
        verdict: What that difference shows.
        label_drift: How far its labels are from those in its audit, if it has one.
        score_drift: Likewise for its scores.
    """

    version: int
    state: str
    head: str
    jobs: int
    failed: int
    median_ms: float | None
    p99_ms: float | None
    measure: feedback.Measure
    answers: int
    grade: estimates.Estimate | None
    label_drift: estimates.Drift | None
    score_drift: estimates.Drift | None
    difference: estimates.Estimate | None = None
    verdict: Literal["better", "worse", "cannot tell"] | None = None

    def describe_grade(self) -> str:
        if not self.grade:
            return "too little feedback" if self.answers else "no feedback"
        value, low, high = msgspec.structs.astuple(self.grade)
        if self.measure == "error":
            return f"off by {value:.4g} ({low:.4g} to {high:.4g})"
        return f"{value:.1%} right ({low:.1%} to {high:.1%})"

    def describe_difference(self) -> str:
        if not self.difference:
            return ""
        value, low, high = msgspec.structs.astuple(self.difference)
        if self.measure == "error":
            return f"{self.verdict}: {value:+.3g} ({low:+.3g} to {high:+.3g})"
        return f"{self.verdict}: {100 * value:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"


def describe_drift(drift: estimates.Drift | None) -> str:
    if drift is None:
        return ""
    return f"{drift.moved:.0%}, {'more than' if drift.is_real else 'within'} chance's {drift.by_chance:.0%}"


def read_baselines(client: Client, model: Model) -> Baselines:
    """Read apart from `compare`, which the web process calls in a thread that must not use Redis."""
    return {
        (version.number, head): tally
        for version in model.versions
        for head, head_id in version.head_ids.items()
        if (tally := baselines.read(client, version.extractor, head_id))
    }


def compare(connection: Connection, model: Model, audited: Baselines, days: int = DEFAULT_DAYS) -> list[Standing]:
    """Each head of the current version, of the canary, and of any version that had a job in these last days."""
    since = int(time.time() * 1000) - days * version_counts.DAY_MILLISECONDS
    counts = version_counts.read(connection, model.name, since)
    always_shown = {model.current.number, model.canary.version if model.canary else None}

    def standing(version: Version, head: str) -> Standing:
        measures, baseline = counts[version.number, head], audited.get((version.number, head), Tally())
        measure: feedback.Measure = "error" if version.output(head).kind == "numbers" else "accuracy"
        graded = feedback.mean_grade(connection, model.name, version.number, head, since, measure)
        return Standing(
            version=version.number,
            state=model.state_of(version),
            head=head,
            jobs=sum(measures["status"].values()),
            failed=measures["status"].get("failed", 0),
            median_ms=version_counts.milliseconds_within(measures["time"], 0.5),
            p99_ms=version_counts.milliseconds_within(measures["time"], 0.99),
            measure=measure,
            answers=graded.answers,
            grade=graded.mean,
            label_drift=estimates.drift(version_counts.as_stored(baseline.labels), measures["label"]),
            score_drift=estimates.drift(baseline.scores, measures["score"]),
        )

    standings = [
        standing(version, head)
        for version in model.versions
        for head in version.heads
        if version.number in always_shown or (version.number, head) in counts
    ]
    current = {each.head: each for each in standings if each.version == model.current.number}
    for each in standings:
        if (reference := current.get(each.head)) and reference is not each:
            _judge(each, reference)
    return sorted(standings, key=lambda each: (each.head, each.version))


def _judge(standing: Standing, current: Standing) -> None:
    if standing.grade and current.grade and standing.measure == current.measure:
        difference = standing.difference = standing.grade.minus(current.grade)
        if difference.low <= 0 <= difference.high:
            standing.verdict = "cannot tell"
        else:
            standing.verdict = "better" if (difference.value > 0) == (standing.measure == "accuracy") else "worse"
