"""Where requests hand in jobs and wait for them. Waiting holds no connection: one subscriber serves the process."""

import contextlib
import logging
import secrets
import time
from collections.abc import Callable, Sequence

import gevent
import redis
from gevent.event import AsyncResult

from cutlayer.app.funnel import Funnel
from cutlayer.service.catalog import CHANGED_CHANNEL
from cutlayer.service.jobs import ENDED_CHANNEL, Jobs, Refusal
from cutlayer.service.logs import fields
from cutlayer.service.records import Job

log = logging.getLogger(__name__)


class Desk:
    def __init__(self, jobs: Jobs, on_catalog_change: Callable[[], None]) -> None:
        self.jobs = jobs
        self.on_catalog_change = on_catalog_change
        self.channel = secrets.token_hex(6)
        # A waiter gets the ended job, or None when a message may have been missed.
        self.waiters: dict[str, list[AsyncResult[Job | None]]] = {}
        self._submit = Funnel(self._store)
        self._read = Funnel(jobs.read)

    def submit(self, job: Job, features: bytes, wait: float) -> Job | Refusal:
        """Store a job, and wait for its end. If its id is taken, the answer is the job that has it."""
        if not wait:
            return self._submit((job, features))
        job.watchers = (self.channel,)
        waiter = self._register(job.id)
        try:
            stored = self._submit((job, features))
            if isinstance(stored, Refusal) or stored.digest != job.digest:
                return stored
            return self._wait(stored, waiter, wait) or stored
        finally:
            self._forget(job.id, waiter)

    def read(self, job_id: str) -> Job | None:
        return self._read((job_id, ""))

    def wait(self, job_id: str, seconds: float) -> Job | None:
        waiter = self._register(job_id)
        try:
            job = self._read((job_id, self.channel))
            return job and self._wait(job, waiter, seconds)
        finally:
            self._forget(job_id, waiter)

    def listen(self) -> None:
        """Pass ended jobs to their waiters until the connection fails."""
        with contextlib.closing(self.jobs.client.pubsub()) as subscription:
            subscription.subscribe(ENDED_CHANNEL + self.channel, CHANGED_CHANNEL)
            while True:
                message = subscription.get_message(timeout=5)
                if message is None:
                    # A dead connection is silent too, so make Redis say something.
                    subscription.ping()
                    if (message := subscription.get_message(timeout=5)) is None:
                        raise redis.TimeoutError("The subscription went silent.")
                self._dispatch(message["type"], message["channel"], message["data"])

    def _dispatch(self, kind: str, channel: bytes, data: bytes) -> None:
        if kind == "subscribe":
            for waiters in self.waiters.values():
                for waiter in waiters:
                    waiter.set(None)
        elif kind == "message" and channel.decode() == CHANGED_CHANNEL:
            self.on_catalog_change()
        elif kind == "message":
            for job in map(Job.decode, data.split(b"\0")):
                for waiter in self.waiters.get(job.id, ()):
                    waiter.set(job)

    def _store(self, submissions: Sequence[tuple[Job, bytes]]) -> list[Job | Refusal]:
        answers = self.jobs.submit(submissions)
        if accepted := [job.id for (job, _), answer in zip(submissions, answers, strict=True) if answer is job]:
            log.info("accepted", extra=fields(jobs=accepted))
        return answers

    def _register(self, job_id: str) -> "AsyncResult[Job | None]":
        # Before the job is stored or read, so that its end cannot fall between the two.
        waiter: AsyncResult[Job | None] = AsyncResult()
        self.waiters.setdefault(job_id, []).append(waiter)
        return waiter

    def _forget(self, job_id: str, waiter: "AsyncResult[Job | None]") -> None:
        waiters = self.waiters[job_id]
        waiters.remove(waiter)
        if not waiters:
            del self.waiters[job_id]

    def _wait(self, job: Job, waiter: "AsyncResult[Job | None]", seconds: float) -> Job | None:
        if job.ended:
            return job
        deadline = time.monotonic() + seconds
        if ended := waiter.wait(seconds):
            return ended
        # The time is up, or the subscriber has reconnected. The job is safely stored, so a failed read is no error.
        while True:
            left = deadline - time.monotonic()
            with contextlib.suppress(redis.RedisError):
                return self.wait(job.id, left) if left > 0 else self.read(job.id)
            if left <= 0:
                return job
            gevent.sleep(min(left, 0.2))
