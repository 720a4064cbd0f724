"""Ended jobs in the ledger: adding, finding and deleting them. `job_lists` lists them."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import zstandard
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, null, select, tuple_, union_all

from cutlayer.service.hashes import owner_hash, short_hash
from cutlayer.service.ledger import holdings
from cutlayer.service.ledger.database import insert_many
from cutlayer.service.ledger.tables import job_kinds, jobs, progress
from cutlayer.service.queue.records import Job

# What most stored jobs have beside their record's own fields, for the dictionary.
_COMMON_TEXT = (
    b',"subject":"","reference":"","webhook":"https://","receiver":"","digest":"","rows":1,"top_k":5,"created":%d,'
    b'"status":"%s","ended":%d,"expires":%d}\n[{"label":"","score":0.9,"top":[{"label":"","score":0.0},{"label":"'
)
_KIND_COLUMNS = (job_kinds.c.key, job_kinds.c.model, job_kinds.c.version, job_kinds.c.status)
_ADDED_COLUMNS = ("id_hash", "kind", "created", "expires", "subject_hash", "reference_hash", "body")
_HAS_ID = jobs.c.id_hash.in_(bindparam("hashes", expanding=True))
# One statement, so that the batch's number and the jobs are of the same moment.
_PRESENT = union_all(select(progress.c.batch, null()), select(null(), jobs.c.id_hash).where(_HAS_ID))
BODIES = select(job_kinds.c.dictionary, jobs.c.body).join_from(jobs, job_kinds, jobs.c.kind == job_kinds.c.id)
_FIND = BODIES.where(_HAS_ID).order_by(jobs.c.number)
_TIMES = select(jobs.c.id_hash, jobs.c.created, jobs.c.expires).where(_HAS_ID)


class Ended(NamedTuple):
    job: Job
    id_hash: int
    # The job as Redis stored it.
    stored: bytes


class Presence(NamedTuple):
    # Whether a job may have the id. It may also have expired, or have another id with the same hash.
    is_possible: bool
    last_batch: int


def add(connection: Connection, ended: Sequence[Ended]) -> None:
    by_kind: dict[tuple[str, str, int, str], list[Ended]] = {}
    for one in ended:
        job = one.job
        by_kind.setdefault((job.key, job.model, job.version, job.status), []).append(one)
    kinds = connection.execute(select(job_kinds).where(tuple_(*_KIND_COLUMNS).in_(by_kind)))
    known = {(kind.key, kind.model, kind.version, kind.status): (kind.id, kind.dictionary) for kind in kinds}

    rows: list[tuple[object, ...]] = []
    changes = holdings.Changes()
    for names, group in by_kind.items():
        kind, dictionary = known.get(names) or _add_kind(connection, group[0].job)
        compress = zstandard.ZstdCompressor(1, _loaded(dictionary), write_dict_id=False).compress
        for job, id_hash, stored in group:
            body = compress(stored)
            subject_hash = None if job.subject is None else owner_hash(job.key, job.subject)
            changes.add(job.key, subject_hash, len(body), 1)
            reference_hash = None if job.reference is None else short_hash(job.reference)
            rows.append((id_hash, kind, job.created, job.expires, subject_hash, reference_hash, body))
    insert_many(connection, jobs, _ADDED_COLUMNS, rows)
    changes.write(connection)


def _add_kind(connection: Connection, job: Job) -> tuple[int, bytes]:
    shared = Job(job.format, "", "queued", job.key, job.model, job.version, job.head, job.extractor, job.head_id)
    dictionary = msgspec.json.encode(shared)[:-1]
    dictionary += _COMMON_TEXT % (job.created, job.status.encode(), job.ended or 0, job.expires or 0)
    values = {"key": job.key, "model": job.model, "version": job.version, "status": job.status}
    added = connection.execute(insert(job_kinds).values(dictionary=dictionary, **values).returning(job_kinds.c.id))
    return added.scalar_one(), dictionary


@functools.lru_cache(1024)
def _loaded(dictionary: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT)


def decode(dictionary: bytes, body: bytes, with_results: bool = True) -> Job:
    stored = zstandard.ZstdDecompressor(_loaded(dictionary)).decompress(body)
    return Job.decode(stored if with_results else stored.partition(b"\n")[0])


def presence(connection: Connection, ids: Sequence[str]) -> list[Presence]:
    hashes = list(map(short_hash, ids))
    rows = connection.execute(_PRESENT, {"hashes": hashes}).all()
    last_batch = next(batch for batch, _ in rows if batch is not None)
    present = {id_hash for _, id_hash in rows}
    return [Presence(id_hash in present, last_batch) for id_hash in hashes]


def find(connection: Connection, ids: Sequence[str], now: int) -> list[Job | None]:
    """Each id's job, unless it has expired."""
    rows = connection.execute(_FIND, {"hashes": list(set(map(short_hash, ids)))})
    found = {job.id: job for job in (decode(*row) for row in rows) if job.expires and job.expires >= now}
    return [found.get(job_id) for job_id in ids]


def times(connection: Connection, id_hashes: Sequence[int]) -> Iterable[tuple[int, int, int]]:
    """For each row with one of these hashes: the hash, and when it was created and expires."""
    return connection.execute(_TIMES, {"hashes": id_hashes}).all()


def remove(connection: Connection, condition: ColumnElement[bool], most: int) -> int:
    """Delete some of the jobs that meet a condition, and return how many."""
    chosen = select(jobs.c.number).where(condition).limit(most)
    deletion = delete(jobs).where(jobs.c.number.in_(chosen))
    removed = connection.execute(deletion.returning(jobs.c.kind, jobs.c.subject_hash, func.length(jobs.c.body))).all()
    if not removed:
        return 0
    kinds = select(job_kinds.c.id, job_kinds.c.key).where(job_kinds.c.id.in_({kind for kind, _, _ in removed}))
    keys = dict(connection.execute(kinds).all())
    changes = holdings.Changes()
    for kind, subject_hash, body_bytes in removed:
        changes.add(keys[kind], subject_hash, body_bytes, -1)
    changes.write(connection)
    return len(removed)
