"""For each head of each version, by day: how often it gave each label and score, and how long its jobs took."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import BigInteger, Column, Connection, Integer, LargeBinary, String, Table, delete, func, select

from cutlayer.formats import tally
from cutlayer.service.ledger.database import upsert
from cutlayer.service.ledger.tables import metadata
from cutlayer.service.queue.records import Job

DAY_MILLISECONDS = 86_400_000
KEPT_DAYS = 90
# Times are counted in steps of 9%.
_STEPS_TO_DOUBLE = 8

version_counts = Table(
    "cutlayer_version_counts",
    metadata,
    # Days since the epoch.
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("model", String, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("head", LargeBinary, primary_key=True),
    # "label", "score", "time" or "status".
    Column("measure", String, primary_key=True),
    Column("value", LargeBinary, primary_key=True),
    Column("count", BigInteger, nullable=False),
)
_KEY = [column.name for column in version_counts.primary_key]
# PostgreSQL cannot index a long value.
_LONGEST_LABEL = 200

# Counts by measure, and then by value.
Measures = dict[str, dict[str, int]]


def add(connection: Connection, jobs: Sequence[Job]) -> None:
    groups: dict[tuple[int, str, int, tuple[str, ...]], list[Job]] = defaultdict(list)
    for job in jobs:
        groups[(job.ended or 0) // DAY_MILLISECONDS, job.model, job.version, tuple(job.heads or [job.head])].append(job)
    counts: Counter[tuple[object, ...]] = Counter()
    for (day, model, version, heads), group in groups.items():
        for head, measure, values in _measure(heads, group):
            for value, count in as_stored(values).items():
                counts[day, model, version, head.encode(), measure, value.encode()] += count
    if counts:
        insert = upsert(connection, version_counts)
        total = version_counts.c["count"] + insert.excluded["count"]
        connection.execute(
            insert.on_conflict_do_update(index_elements=_KEY, set_={"count": total}),
            [{**dict(zip(_KEY, key, strict=True)), "count": count} for key, count in counts.items()],
        )


def as_stored(counts: dict[str, int]) -> Counter[str]:
    """The counts with long labels cut short. What is compared with stored counts must be cut in the same way."""
    stored: Counter[str] = Counter()
    for value, count in counts.items():
        stored[value[:_LONGEST_LABEL]] += count
    return stored


def _measure(heads: Sequence[str], jobs: Sequence[Job]) -> Iterator[tuple[str, str, dict[str, int]]]:
    succeeded = [job for job in jobs if job.status == "succeeded"]
    statuses: dict[str, int] = Counter(job.status for job in jobs)
    times: Counter[str] = Counter()
    for milliseconds, count in Counter((job.ended or 0) - job.created for job in succeeded).items():
        times[str(round(_STEPS_TO_DOUBLE * math.log2(1 + max(0, milliseconds))))] += count
    results = [result for job in succeeded for result in tally.decode_results(job.results)]
    for head in heads:
        counted = tally.Tally.of(result.heads[head] if result.heads else result for result in results)
        yield head, "status", statuses
        yield head, "time", times
        yield head, "label", counted.labels
        yield head, "score", counted.scores


def read(connection: Connection, model: str, since: int) -> dict[tuple[int, str], Measures]:
    """The counts by version and head, from the day that holds this time on."""
    columns = version_counts.c
    group = (columns.version, columns.head, columns.measure, columns.value)
    query = select(*group, func.sum(columns["count"]))
    query = query.where(columns.model == model, columns.day >= since // DAY_MILLISECONDS).group_by(*group)
    found: dict[tuple[int, str], Measures] = defaultdict(lambda: defaultdict(dict))
    for version, head, measure, value, count in connection.execute(query):
        found[version, head.decode()][measure][value.decode()] = int(count)
    return found


def milliseconds_within(times: dict[str, int], share: float) -> float | None:
    """The time within which this share of the jobs ended, from the counts of the measure "time"."""
    left = share * sum(times.values())
    for step in sorted(times, key=int):
        left -= times[step]
        if left <= 0:
            return round(math.pow(2, int(step) / _STEPS_TO_DOUBLE) - 1, 1)
    return None


def expire(connection: Connection, now: int) -> None:
    connection.execute(delete(version_counts).where(version_counts.c.day < now // DAY_MILLISECONDS - KEPT_DAYS))


def forget(connection: Connection, model: str, version: int) -> None:
    """For a deleted version, whose labels may be people's names."""
    connection.execute(
        delete(version_counts).where(version_counts.c.model == model, version_counts.c.version == version)
    )
