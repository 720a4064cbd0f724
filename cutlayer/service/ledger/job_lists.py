"""Lists the ledger's jobs, newest first. A page costs about the same however many jobs there are."""

from sqlalchemy import ColumnElement, Connection, Row, func, select, tuple_

from cutlayer.service.hashes import owner_hash, short_hash
from cutlayer.service.ledger import job_rows
from cutlayer.service.ledger.tables import job_kinds, jobs
from cutlayer.service.queue.records import Job
from cutlayer.service.queue.search import JobFilter, Position

# When a job was created, its id's hash, and its row's number.
Found = Row[int, int, int]


def newest(connection: Connection, wanted: JobFilter, after: Position, limit: int, now: int) -> list[Job]:
    """The first jobs that follow a position, without their results."""
    of_kind = [
        job_kinds.c[name] == value for name in ("key", "model", "version", "status") if (value := getattr(wanted, name))
    ]
    named = []
    if wanted.key and wanted.subject is not None:
        named.append(jobs.c.subject_hash == owner_hash(wanted.key, wanted.subject))
    if wanted.reference is not None:
        named.append(jobs.c.reference_hash == short_hash(wanted.reference))

    def first(*conditions: ColumnElement[bool]) -> list[Found]:
        follows = tuple_(jobs.c.created, jobs.c.id_hash) < tuple_(*after)
        # Adding 0 keeps a database from choosing that column's index, which would read far more.
        query = select(jobs.c.created, jobs.c.id_hash, jobs.c.number).where(
            *conditions, jobs.c.created <= after.created, follows, jobs.c.expires + 0 >= now
        )
        return list(connection.execute(query.order_by(jobs.c.created.desc(), jobs.c.id_hash.desc()).limit(limit)))

    if named:
        found = first(*named, (jobs.c.kind + 0).in_(select(job_kinds.c.id).where(*of_kind)))
    else:
        found = []
        for kind, latest in _kinds_by_latest_job(connection, of_kind, after):
            if len(found) == limit and latest < found[-1].created:
                break
            found = sorted([*found, *first(jobs.c.kind == kind)], reverse=True)[:limit]

    bodies = job_rows.BODIES.where(jobs.c.number.in_([row.number for row in found]))
    listed = (job_rows.decode(*row, with_results=False) for row in connection.execute(bodies))
    # Two names may have the same hash.
    matching = [
        job for job in listed if wanted.subject in (None, job.subject) and wanted.reference in (None, job.reference)
    ]
    return sorted(matching, key=Position.of, reverse=True)


def _kinds_by_latest_job(
    connection: Connection, conditions: list[ColumnElement[bool]], after: Position
) -> list[tuple[int, int]]:
    latest = select(func.max(jobs.c.created)).where(jobs.c.kind == job_kinds.c.id, jobs.c.created <= after.created)
    kinds = connection.execute(select(job_kinds.c.id, latest.scalar_subquery()).where(*conditions))
    return sorted(((kind, time) for kind, time in kinds if time is not None), key=lambda pair: -pair[1])
