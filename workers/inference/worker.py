"""One worker process: its batch loop, and the periodic tasks that run beside it."""

import contextlib
import functools
import logging
import os
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

import redis

from cutlayer.service.logs import fields
from cutlayer.service.ops.histograms import Histograms
from cutlayer.service.periodic import SWEEP_SECONDS, repeat
from cutlayer.service.queue.jobs import Jobs
from cutlayer.service.queue.worker_reports import WorkerReport, WorkerReports
from cutlayer.service.redis.connection import connect
from cutlayer.service.redis.durability import require_durable
from cutlayer.service.settings import Settings
from cutlayer.workers.inference import devices, watchdog
from cutlayer.workers.inference.batch_loop import BatchLoop
from cutlayer.workers.inference.head_cache import HeadCache, explain

log = logging.getLogger(__name__)

# A report goes out once a second, and sooner when a publisher is waiting for it.
REPORT_SECONDS = 1
STAGED_CHECK_SECONDS = 0.25


class Worker:
    def __init__(self, settings: Settings, pools: Sequence[str]) -> None:
        self.settings = settings
        self.pools = list(pools)
        self.name = f"{socket.gethostname()}-{os.getpid()}"
        # Half each for the batch loop's two threads. More would starve the other roles. torch reads this as it loads.
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, devices.core_count() // 2)))
        self.device = devices.choose(settings.device)[0]
        # A batch's features then come in a few reads.
        self.client = connect(settings, read_bytes=512 << 10)
        self.jobs = Jobs(self.client, settings)
        self.reports = WorkerReports(self.client)
        self.head_cache = HeadCache(self.client, settings, self.device)
        self.batch_loop = BatchLoop(self.jobs, self.head_cache, pools)
        self.closed = threading.Event()
        # The loads that publishers have asked for, by the request's id.
        self.staged_loads: dict[str, Future[None]] = {}
        self.histograms = Histograms()
        self.rows_per_second: dict[str, float] = {}
        self.reported_at = time.monotonic()
        self.jobs_were_waiting = False

    def start(self) -> None:
        with contextlib.suppress(redis.RedisError):
            require_durable(self.client, self.settings)
            served = [model for model in self.head_cache.models.all() if model.pool in self.pools]
            for model in served[: self.settings.max_heads]:
                self.head_cache.preload(model)
        periodic_tasks = [
            (self.renew_leases, self.settings.lease_seconds / 5),
            (self.batch_loop.check_running_batches, watchdog.CHECK_SECONDS),
            (self.jobs.sweep, SWEEP_SECONDS),
            (self.report, STAGED_CHECK_SECONDS),
            (self.drain_if_not_woken, 0.5),
            (self.batch_loop.assist, 0),
        ]
        for task, seconds in periodic_tasks:
            pause = functools.partial(self.closed.wait, seconds)
            threading.Thread(target=repeat, args=(task, pause), name=task.__name__, daemon=True).start()
        log.info("started", extra=fields(worker=self.name, device=self.device, pools=self.pools))

    def close(self) -> None:
        self.batch_loop.stopping.set()
        # Leases are renewed until both threads have completed their batches.
        with self.batch_loop.main_thread, self.batch_loop.second_thread:
            self.closed.set()
        self.head_cache.loader.shutdown(wait=False, cancel_futures=True)
        with contextlib.suppress(redis.RedisError):
            self._record_finished_batches()
            self.reports.add_measures(self.histograms.take())
            self.reports.leave(self.name)

    def renew_leases(self) -> None:
        if tokens := list(self.batch_loop.held):
            self.jobs.renew(tokens)

    def drain_if_not_woken(self) -> None:
        """Serve jobs that go on waiting: a full Redis refuses wake-up tasks, and Celery is slow to reconnect."""
        waiting = not self.batch_loop.main_thread.locked() and self.jobs.waiting(self.pools)
        if waiting and self.jobs_were_waiting:
            self.jobs_were_waiting = False
            self.batch_loop.drain()
        else:
            self.jobs_were_waiting = waiting

    def report(self) -> None:
        if self.batch_loop.stopping.is_set():
            return
        self._record_finished_batches()
        warmed = self._load_staged_releases()
        elapsed = time.monotonic() - self.reported_at
        is_first_report = not self.rows_per_second
        if elapsed < REPORT_SECONDS and not warmed and not is_first_report:
            return
        self.reported_at += elapsed
        counts = self.histograms.take()
        for pool in self.pools:
            latest = counts.get(f"batch_rows:{pool}:sum", 0) / max(elapsed, STAGED_CHECK_SECONDS)
            self.rows_per_second[pool] = round(0.6 * self.rows_per_second.get(pool, 0) + 0.4 * latest, 2)
        self.reports.add_measures(counts)
        faults = self.head_cache.faults()
        self.reports.report(WorkerReport(self.name, self.pools, self.device, self.rows_per_second, warmed, faults))

    def _record_finished_batches(self) -> None:
        while self.batch_loop.finished:
            batch, head_seconds, encode_seconds = self.batch_loop.finished.popleft()
            self.histograms.observe(
                batch.pool,
                batch_rows=batch.rows,
                queue_seconds=batch.waited_seconds,
                head_seconds=head_seconds,
                encode_seconds=encode_seconds,
            )
            log.info("ran", extra=fields(model=batch.head.model, rows=batch.rows, jobs=[job.id for job in batch.jobs]))

    def _load_staged_releases(self) -> dict[str, str]:
        """Start the loads that publishers ask for. For each that has ended, return "" or why it failed."""
        self.staged_loads = {
            request.id: self.staged_loads.get(request.id) or self.head_cache.stage(request)
            for request in self.reports.staged()
            if request.pool in self.pools
        }
        errors = {request_id: load.exception() for request_id, load in self.staged_loads.items() if load.done()}
        return {request_id: explain(error) if error else "" for request_id, error in errors.items()}
