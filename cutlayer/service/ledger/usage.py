"""Usage: what each key has asked of each model on each day. It names no subject, and outlasts the jobs."""

from collections.abc import Iterable
from datetime import date, timedelta

import msgspec
from sqlalchemy import Connection, select

from cutlayer.service.ledger.database import upsert
from cutlayer.service.ledger.tables import usage
from cutlayer.service.queue.ended import Entry

DAY_MILLISECONDS = 24 * 3600 * 1000
COUNTS = ("jobs", "succeeded", "rows", "feature_bytes", "result_bytes", "head_seconds")


class Usage(msgspec.Struct):
    # The day in UTC on which the jobs ended.
    day: date
    # The server key's id.
    key: str
    model: str
    # Jobs that ended in any way, and those of them that succeeded.
    jobs: int = 0
    succeeded: int = 0
    # The rows that got a result.
    rows: int = 0
    feature_bytes: int = 0
    result_bytes: int = 0
    # The jobs' shares of their batches' time in the head, by rows.
    head_seconds: float = 0


def add(connection: Connection, entries: Iterable[Entry]) -> None:
    groups: dict[tuple[float, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.ended // DAY_MILLISECONDS, entry.names), []).append(entry)
    sums: dict[tuple[float, str, str], Usage] = {}
    for (days, names), group in groups.items():
        key, model, status = names.split(" ")
        total = sums.setdefault((days, key, model), Usage(date(1970, 1, 1) + timedelta(days), key, model))
        total.jobs += len(group)
        total.feature_bytes += sum(entry.feature_bytes for entry in group)
        total.head_seconds += sum(entry.head_seconds for entry in group)
        if status == "succeeded":
            total.succeeded += len(group)
            total.rows += sum(entry.rows for entry in group)
            total.result_bytes += sum(entry.result_bytes for entry in group)
    if sums:
        insert = upsert(connection, usage)
        added = {name: usage.c[name] + insert.excluded[name] for name in COUNTS}
        statement = insert.on_conflict_do_update(index_elements=["day", "key", "model"], set_=added)
        connection.execute(statement, [msgspec.structs.asdict(total) for total in sums.values()])


def read(connection: Connection, first_day: date, last_day: date, key: str | None = None) -> list[Usage]:
    """By day, key and model. Both days are included."""
    query = select(usage).where(usage.c.day.between(first_day, last_day)).order_by(*usage.primary_key)
    return [Usage(**row) for row in connection.execute(query.where(usage.c.key == key) if key else query).mappings()]
