"""Erases jobs and subjects from the ledger.

Erase from Redis first. The mover reads Redis only while it is the ledger's one writer, so whatever it has read by then
is committed before a deletion here begins, and nothing comes back.
"""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, select

from cutlayer.service.hashes import owner_hash, short_hash
from cutlayer.service.ledger import delivery_rows, features, job_rows
from cutlayer.service.ledger.database import upsert
from cutlayer.service.ledger.tables import deliveries, erasures, job_kinds, jobs
from cutlayer.service.queue.records import Job
from cutlayer.service.webhooks.deliveries import delivery_of

ROWS_AT_ONCE = 500


def record(connection: Connection, key: str, subject: str, erased: int) -> None:
    """Note when a subject was erased, for `is_erased_since`."""
    insert = upsert(connection, erasures).values(subject_hash=owner_hash(key, subject), erased=erased)
    is_later = erasures.c.erased < erased
    connection.execute(
        insert.on_conflict_do_update(index_elements=["subject_hash"], set_={"erased": erased}, where=is_later)
    )


def is_erased_since(connection: Connection, key: str, subject: str, last_erasure: int) -> bool:
    """A write that a token authorised asks this, so that it cannot bring a subject back.

    `last_erasure` is the token's: the subject's last erasure before it was made, or 0.
    """
    erased = connection.scalar(select(erasures.c.erased).where(erasures.c.subject_hash == owner_hash(key, subject)))
    return erased is not None and erased > last_erasure


def forget_before(connection: Connection, time: int) -> None:
    connection.execute(delete(erasures).where(erasures.c.erased < time))


def erase_job(connection: Connection, job: Job) -> None:
    job_rows.remove(connection, (jobs.c.id_hash == short_hash(job.id)) & (jobs.c.created == job.created), 1)
    erase_delivery(connection, delivery_of(job))
    tell_features(connection, [job.id])


def erase_delivery(connection: Connection, delivery_id: str) -> None:
    delivery_rows.remove(connection, delivery_rows.having_ids([delivery_id]), 1)


def tell_features(connection: Connection, erased_job_ids: Sequence[str]) -> None:
    for hook in features.ON_JOBS_ERASED:
        hook(connection, erased_job_ids)


def erase_some(connection: Connection, key: str, subject: str) -> bool:
    """Erase a subject in short transactions. Returns whether nothing is left."""
    subject_hash = owner_hash(key, subject)
    theirs = job_rows.BODIES.add_columns(jobs.c.number).where(
        jobs.c.subject_hash == subject_hash, job_kinds.c.key == key
    )
    if rows := connection.execute(theirs.limit(ROWS_AT_ONCE)).all():
        tell_features(connection, [job_rows.decode(row.dictionary, row.body, with_results=False).id for row in rows])
        job_rows.remove(connection, jobs.c.number.in_([row.number for row in rows]), ROWS_AT_ONCE)
        return False
    if delivery_rows.remove(
        connection, (deliveries.c.subject_hash == subject_hash) & (deliveries.c.key == key), ROWS_AT_ONCE
    ):
        return False
    for hook in features.ON_SUBJECT_ERASED:
        hook(connection, key, subject)
    return True
