"""Where requests submit jobs and wait for them. Waiting holds no connection: one subscriber serves the process."""

import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import gevent
import redis
from gevent.event import AsyncResult

from cutlayer.app.runtime.coalescer import Coalescer
from cutlayer.app.runtime.kept_jobs import NOT_LOOKED_UP, KeptJobs
from cutlayer.service.ledger.errors import LedgerUnavailable
from cutlayer.service.logs import fields
from cutlayer.service.queue.jobs import Jobs, Refusal, Submission
from cutlayer.service.queue.records import Job
from cutlayer.service.redis.keyspace import CATALOG_CHANNEL, ENDED_CHANNEL

log = logging.getLogger(__name__)

MOST_LOOKS = 10
# A waiter gets the ended job, or None when a message may have been missed.
Waiter: TypeAlias = "AsyncResult[Job | None]"


class JobWaiter:
    def __init__(self, jobs: Jobs, kept_jobs: KeptJobs, on_catalog_change: Callable[[], None]) -> None:
        self.jobs = jobs
        self.kept_jobs = kept_jobs
        self.on_catalog_change = on_catalog_change
        self.name = secrets.token_hex(6)
        self.waiters: dict[str, list[Waiter]] = {}
        self._submit = Coalescer(self._store, size=lambda submission: len(submission.features))
        self._read = Coalescer(jobs.read)
        # Probes need no key, so a burst of them must not open a connection each.
        self.ready: Coalescer[None, bool] = Coalescer(lambda probes: [jobs.ready()] * len(probes))
        self._watch: Coalescer[str, Job | None] = Coalescer(lambda ids: jobs.read(ids, self.name))

    def submit(self, submission: Submission) -> Job | Refusal:
        """The answer is the job, or the one that already has its id."""
        job = submission.job
        if not job.digest:
            return self._submit(submission)
        # Redis refuses the job if others have moved since the look in the ledger, as its twin could be among them.
        for _ in range(MOST_LOOKS):
            presence = self.kept_jobs.presence(job.id)
            if presence.is_possible and (earlier := self.read(job.id)) and earlier.ended:
                return earlier
            submission.ledger_batch = presence.last_batch
            if (answer := self._submit(submission)) is not Refusal.LOOK_AGAIN:
                return answer
            if presence is NOT_LOOKED_UP:
                break
        raise LedgerUnavailable("The ledger did not tell whether it has a job with this idempotency key.")

    def read(self, job_id: str) -> Job | None:
        return self._read(job_id) or self.kept_jobs.read_moved(job_id)

    @contextlib.contextmanager
    def expecting(self, job_id: str) -> Iterator[Waiter]:
        """Enter this before the job is stored or read, so that its end cannot fall between the two."""
        waiters = self.waiters.setdefault(job_id, [])
        waiter: Waiter = AsyncResult()
        waiters.append(waiter)
        try:
            yield waiter
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self.waiters[job_id]

    def wait(self, job_id: str, seconds: float) -> Job | None:
        with self.expecting(job_id) as waiter:
            job = self._watch(job_id) or self.kept_jobs.read_moved(job_id)
            return job and self.wait_on(job, waiter, seconds)

    def listen(self) -> None:
        """Pass ended jobs to their waiters until the connection fails."""
        pool = self.jobs.client.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_command("SUBSCRIBE", ENDED_CHANNEL + self.name, CATALOG_CHANNEL)
            while True:
                try:
                    self._dispatch(*connection.read_response(disconnect_on_error=False))
                except redis.TimeoutError:
                    # A dead connection is silent too, so make Redis say something.
                    connection.send_command("PING")
                    self._dispatch(*connection.read_response())
        finally:
            connection.disconnect()
            pool.release(connection)

    def _dispatch(self, kind: bytes, channel: bytes, data: bytes = b"") -> None:
        if kind == b"subscribe":
            # Any message may have been missed while there was no connection, and Redis may even be another one.
            self.on_catalog_change()
            for waiters in self.waiters.values():
                for waiter in waiters:
                    waiter.set(None)
        elif kind == b"message" and channel.decode() == CATALOG_CHANNEL:
            self.on_catalog_change()
        elif kind == b"message":
            for job in map(Job.decode, data.split(b"\0")):
                for waiter in self.waiters.get(job.id, ()):
                    waiter.set(job)
            # The answers leave before the next read is set up.
            gevent.sleep()

    def _store(self, submissions: Sequence[Submission]) -> list[Job | Refusal]:
        answers = self.jobs.submit(submissions)
        if accepted := [new.job.id for new, answer in zip(submissions, answers, strict=True) if answer is new.job]:
            log.info("accepted", extra=fields(jobs=accepted))
        return answers

    def wait_on(self, job: Job, waiter: Waiter, seconds: float) -> Job | None:
        """Wait for a job that names this process among its watchers."""
        if job.ended:
            return job
        deadline = time.monotonic() + seconds
        if ended := waiter.wait(seconds):
            return ended
        # The time is up, or the subscriber has reconnected. The job is safely stored, so a failed read is no error.
        while True:
            left = deadline - time.monotonic()
            with contextlib.suppress(redis.RedisError, LedgerUnavailable):
                return self.wait(job.id, left) if left > 0 else self.read(job.id)
            if left <= 0:
                return job
            gevent.sleep(min(left, 0.2))
