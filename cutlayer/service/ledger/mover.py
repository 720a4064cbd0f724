"""Moves ended jobs and their webhooks from Redis to the ledger, in batches.

A batch leaves Redis only when the next is taken, by a mover that has read the first one's token in the ledger. So a
mover may die at any moment, and any number may run at once.
"""

import logging
from collections.abc import Sequence

from sqlalchemy import Connection, exc, select, update

from cutlayer.service.hashes import short_hash
from cutlayer.service.ledger import delivery_rows, features, job_rows, usage
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.job_rows import Ended
from cutlayer.service.ledger.tables import progress
from cutlayer.service.queue.ended import EndedJobs, Entry, EntryKind
from cutlayer.service.queue.records import Job
from cutlayer.service.redis.connection import Client
from cutlayer.service.webhooks.deliveries import Deliveries

log = logging.getLogger(__name__)


class Mover:
    def __init__(self, client: Client, ledger: Ledger) -> None:
        self.ledger = ledger
        self.ended = EndedJobs(client)
        self.deliveries = Deliveries(client)

    def move_batch(self) -> bool:
        """Returns whether more waits."""
        with self.ledger.write() as connection:
            number, token = connection.execute(select(progress.c.batch, progress.c.token)).one()
            batch = self.ended.take(token, number)
            if batch.last_moved > number:
                log.error("Problem: The ledger is older than Redis, or is another one. It lacks some ended jobs")
            elif not batch.entries:
                return False
            self._add_jobs(connection, [entry for entry in batch.entries if entry.kind == EntryKind.JOB])
            self._add_deliveries(connection, [entry for entry in batch.entries if entry.kind != EntryKind.JOB])
            connection.execute(update(progress).values(batch=max(number, batch.last_moved) + 1, token=batch.token))
        return batch.behind > 0

    def move_all(self) -> None:
        """Move all that has ended by now, and drop it from Redis."""
        while not self.ended.adopt_some():
            pass
        while self.move_batch():
            pass
        self.move_batch()

    def _add_jobs(self, connection: Connection, entries: Sequence[Entry]) -> None:
        stored_jobs = self.ended.stored_jobs([entry.id for entry in entries])
        id_hashes = [short_hash(entry.id) for entry in entries]
        # The ledger can have a job already: after a restore, or when the first mover listed it a second time.
        # A job is then known by when it was created, or by when it expires if Redis no longer has its record.
        known = set()
        for id_hash, created, expires in job_rows.times(connection, id_hashes):
            known |= {(id_hash, created), (id_hash, expires)}

        counted, added = [], []
        for entry, id_hash, stored in zip(entries, id_hashes, stored_jobs, strict=True):
            job = Job.decode(stored) if stored else None
            # Otherwise it has expired or been erased, and its id may be a new job's.
            if job and stored and job.ended == entry.ended:
                if (id_hash, job.created) in known:
                    continue
                known.add((id_hash, job.created))
                added.append(Ended(job, id_hash, stored))
            elif (id_hash, entry.expires) in known:
                continue
            counted.append(entry)

        usage.add(connection, counted)
        if added:
            job_rows.add(connection, added)
            _tell_features(connection, [one.job for one in added])

    def _add_deliveries(self, connection: Connection, entries: Sequence[Entry]) -> None:
        if moved := self.deliveries.movable(list({entry.id for entry in entries})):
            delivery_rows.replace(connection, moved)


def _tell_features(connection: Connection, jobs: Sequence[Job]) -> None:
    """A batch is tried until it commits, so one result that a feature cannot read would hold up every later job."""
    for hook in features.ON_JOBS_ENDED:
        try:
            with connection.begin_nested():
                hook(connection, jobs)
        except exc.OperationalError:
            raise
        except Exception as error:
            # Not the error's text, which can quote a result.
            log.error("%s left out %d jobs: %s", hook.__module__, len(jobs), type(error).__name__)
