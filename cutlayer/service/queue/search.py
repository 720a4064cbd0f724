"""Finds jobs in Redis by going through all of them. With a ledger they are few: the unfinished, and the just ended."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from cutlayer.formats.jobs import JobStatus
from cutlayer.service.hashes import short_hash
from cutlayer.service.queue.records import Job
from cutlayer.service.redis.connection import Client, call, script


class JobFilter(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each field that is given must match. A subject needs a key."""

    key: str | None = None
    subject: str | None = None
    model: str | None = None
    status: JobStatus | None = None
    reference: str | None = None
    version: int | None = None


class Position(NamedTuple):
    """A job's place in a list, which runs from the highest to the lowest."""

    created: int
    id_hash: int

    @staticmethod
    def of(job: Job) -> "Position":
        return Position(job.created, short_hash(job.id))


START = Position(1 << 52, 0)


def search_in_steps(client: Client, wanted: JobFilter, after: Position, limit: int) -> Iterator[list[Job]]:
    """After each call to Redis, yield the first jobs of those found so far. They have no results."""
    place = b""
    first: list[Job] = []
    while True:
        earliest = first[-1].created if len(first) == limit else 0
        command = script("job_search", place, msgspec.json.encode(wanted), earliest, after.created)
        place, found = call(client, command)[0]
        first = first_of([*first, *(Job.decode(*job) for job in found)], after, limit)
        yield first
        if not place:
            return


def first_of(jobs: list[Job], after: Position, limit: int) -> list[Job]:
    """The jobs that follow a position, in order. Of two copies of a job, the later in `jobs` is kept."""
    by_position = {Position.of(job): job for job in jobs}
    return [by_position[position] for position in sorted(by_position, reverse=True) if position < after][:limit]
