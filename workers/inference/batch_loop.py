"""The loop that a wake-up task starts: claim a batch, run its head, complete it, and wait a little for the next.

The main thread runs it until the queue has been empty for a while. A second thread runs it too while the worker is
busy, so that one batch is in the head while the other is being fetched or stored.
"""

import contextlib
import logging
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import redis

from cutlayer.service.queue.jobs import Batch, Done, Jobs
from cutlayer.service.queue.lanes import LIVE_GALLERIES, SEVERAL_HEADS
from cutlayer.service.queue.non_matches import NonMatches
from cutlayer.service.queue.records import Job
from cutlayer.service.settings import Settings
from cutlayer.workers.inference.batch_size import QUICK_SECONDS
from cutlayer.workers.inference.devices import DeviceLost
from cutlayer.workers.inference.disclosure import GalleryHead
from cutlayer.workers.inference.head_cache import HeadCache, VersionGone
from cutlayer.workers.inference.head_runner import HeadRunner, Outcomes
from cutlayer.workers.inference.live_galleries import LiveGalleries
from cutlayer.workers.inference.several_heads import SeveralHeads, heads_asked
from cutlayer.workers.inference.watchdog import Watchdog, end_process

log = logging.getLogger(__name__)
Reply = TypeVar("Reply")
Ran = TypeVar("Ran")

# How long one claim waits for a job, and how long the loop goes on without one.
CLAIM_WAIT_SECONDS = 0.25
IDLE_SECONDS = 5
# The wake-up task returns after this long, well before Celery would take it for lost.
TASK_SECONDS = 60
# How long a stopping worker goes on trying to reach Redis.
LAST_TRIES_SECONDS = 2
BUSY_ROWS = 64


class Runner(Protocol[Ran]):
    """What answers a batch. Only `run` needs the device, so another batch can have it during `encode`."""

    def run_seconds(self, settings: Settings) -> float: ...

    def run(self, jobs: Sequence[Job], features: Sequence[bytes]) -> Ran: ...

    def encode(self, parts: Ran) -> Outcomes: ...


class Finished(NamedTuple):
    batch: Batch
    head_seconds: float
    encode_seconds: float


class BatchLoop:
    def __init__(self, jobs: Jobs, head_cache: HeadCache, pools: Sequence[str]) -> None:
        self.jobs = jobs
        self.head_cache = head_cache
        self.non_matches = NonMatches(jobs.client, jobs.settings)
        self.live_galleries = LiveGalleries(head_cache, jobs.settings, self.non_matches)
        self.pools = deque(pools)
        self.watchdog = Watchdog(jobs)
        # Logged and counted by another thread, so that no result waits for that.
        self.finished: deque[Finished] = deque()
        self.stopping = threading.Event()
        # Each thread holds its lock while it is in the loop.
        self.main_thread = threading.Lock()
        self.second_thread = threading.Lock()
        # A GPU runs one batch at a time. On a CPU the two threads' batches run side by side, on cores of their own.
        self.device = contextlib.nullcontext() if head_cache.device == "cpu" else threading.Lock()
        # Set while batches are large or slow, or more wait.
        self.busy = threading.Event()
        # The tokens of the leases to renew.
        self.held: set[str] = set()

    def drain(self) -> None:
        """Run the loop as the main thread. If jobs still wait when it returns, so does another wake-up task."""
        with self.main_thread:
            started = time.monotonic()

            def goes_on(idle_seconds: float) -> bool:
                return idle_seconds < IDLE_SECONDS and time.monotonic() - started < TASK_SECONDS

            try:
                self._serve(goes_on, is_main=True)
            finally:
                self.busy.clear()

    def assist(self) -> None:
        """Run the loop as the second thread, if the worker is busy or becomes so within a second."""
        if self.stopping.is_set():
            time.sleep(CLAIM_WAIT_SECONDS)
        elif self.busy.wait(1):
            with self.second_thread:
                self._serve(lambda _: self.busy.is_set(), is_main=False)

    def check_running_batches(self) -> None:
        if self.watchdog.check(list(self.held)) > QUICK_SECONDS and self.main_thread.locked():
            self.busy.set()

    def _serve(self, goes_on: Callable[[float], bool], is_main: bool) -> None:
        batch: Batch | None = None
        done: Done | None = None
        token, idle_seconds, wait_seconds = "", 0.0, 0.0
        try:
            while not self.stopping.is_set() and goes_on(idle_seconds):
                # The process's id shows whoever looks at Redis which worker holds a lease.
                last_token, token = token, f"{os.getpid()}-{secrets.token_hex(8)}"
                self.held.add(token)
                # One process runs one suspect at a time, and lets other jobs go between two of them.
                suspects = is_main and not (batch and batch.suspect)
                try:
                    batch = self._claim(token, suspects, wait_seconds, done)
                finally:
                    self.held.discard(last_token)
                if is_main:
                    self._set_busy(batch)
                done = self._run(batch) if batch else None
                idle_seconds = 0 if batch else idle_seconds + CLAIM_WAIT_SECONDS
                passed_over_suspects = is_main and not suspects
                wait_seconds = 0 if passed_over_suspects or (batch and batch.more) else CLAIM_WAIT_SECONDS
            if last := done:
                self._through_outages(lambda: self.jobs.complete(last))
        finally:
            self.held.discard(token)

    def _claim(self, token: str, suspects: bool, wait_seconds: float, after: Done | None) -> Batch | None:
        self.pools.rotate()
        pools, limits = list(self.pools), self.head_cache.limits()
        limits = limits._replace(heads={**limits.heads, **self.live_galleries.limits()})
        return self._through_outages(
            lambda: self.jobs.claim(token, pools, limits, suspects=suspects, wait_seconds=wait_seconds, after=after)
        )

    def _set_busy(self, batch: Batch | None) -> None:
        # A suspect may stop the process, and would take the second thread's batch with it.
        if batch and not batch.suspect and (batch.more or batch.rows >= BUSY_ROWS):
            self.busy.set()
        else:
            self.busy.clear()

    def _run(self, batch: Batch) -> Done:
        try:
            head = self._through_outages(lambda: self._head_for(batch))
        except VersionGone as error:
            return Done(batch.token, {job.id: str(error) for job in batch.jobs})
        if head is None or not batch.jobs:
            return Done(batch.token, {})
        with self.device, self.watchdog.watching(batch, head.run_seconds(self.jobs.settings)):
            started = time.monotonic()
            try:
                parts = head.run(batch.jobs, batch.features)
            except DeviceLost as error:
                end_process(str(error))
        ran = time.monotonic()
        outcomes = self._through_outages(lambda: head.encode(parts)) or {}
        batch.features.clear()
        self.finished.append(Finished(batch, ran - started, time.monotonic() - ran))
        return Done(batch.token, outcomes, seconds_per_row=(ran - started) / batch.rows)

    def _head_for(self, batch: Batch) -> Runner[Any] | None:
        if batch.head.head == LIVE_GALLERIES:
            return self.live_galleries.get(batch)
        if batch.head.head != SEVERAL_HEADS:
            runner = self.head_cache.get(batch.head)
            return self._guarded(runner) if runner else None
        runners = self.head_cache.get_several(batch.head, heads_asked(batch.jobs))
        return SeveralHeads({name: self._guarded(runner) for name, runner in runners.items()}) if runners else None

    def _guarded(self, runner: HeadRunner) -> HeadRunner | GalleryHead:
        return GalleryHead(runner, self.non_matches) if runner.spec.kind == "gallery" else runner

    def _through_outages(self, call: Callable[[], Reply]) -> Reply | None:
        """Repeat a call until Redis answers, so that finished work is not thrown away. Gives up only when stopping."""
        started, logged = time.monotonic(), False
        while True:
            try:
                return call()
            except redis.RedisError as error:
                if not logged:
                    log.warning("Redis failed, and will be tried again: %s", error)
                logged = True
                if self.stopping.is_set() and time.monotonic() - started > LAST_TRIES_SECONDS:
                    return None
                time.sleep(0.2)
