"""Finds the head for a batch, and loads heads in the background while the others go on serving."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from cutlayer.errors import CutlayerError
from cutlayer.formats.statement import Signed
from cutlayer.service.queue.jobs import BatchLimits
from cutlayer.service.queue.lanes import HeadName
from cutlayer.service.queue.worker_reports import Staged
from cutlayer.service.redis.connection import Client
from cutlayer.service.registry.models import Model, Models, Version
from cutlayer.service.settings import Settings
from cutlayer.workers.inference import batch_size
from cutlayer.workers.inference.devices import DeviceLost
from cutlayer.workers.inference.head_memory import HeadMemory, Source
from cutlayer.workers.inference.head_runner import HeadRunner
from cutlayer.workers.inference.watchdog import end_process

log = logging.getLogger(__name__)

# A slow store must not keep this worker from the heads that it has, so a batch waits for its head only briefly.
LOAD_WAIT_SECONDS = 0.2
# After a head has failed to load: when it is tried again, and for how long that is reported.
RETRY_SECONDS = 5
REPORT_SECONDS = 30
# How long heads are held for a job that still waits for another of its heads. Another worker may have taken that job.
HOLD_SECONDS = 60


class VersionGone(CutlayerError):
    """The version that a job was accepted for is not the one that now has its number."""


class _Fault(NamedTuple):
    at: float
    reason: str


class _Held(NamedTuple):
    until: float
    runners: dict[str, HeadRunner]


def explain(error: BaseException) -> str:
    text = str(error) if isinstance(error, CutlayerError | OSError) else f"{type(error).__name__}: {error}"
    return text[:500]


class HeadCache:
    def __init__(self, client: Client, settings: Settings, device: str) -> None:
        self.models = Models(client)
        self.memory = HeadMemory(settings, device)
        self.device = device
        self.loader = ThreadPoolExecutor(1, "loader")
        self._lock = threading.Lock()
        self._sources: dict[HeadName, Source] = {}
        self._loading: dict[HeadName, Future[None]] = {}
        self._faults: dict[HeadName, _Fault] = {}
        # The lanes of jobs that ask several heads, each with the heads that its last batch found if it lacked another.
        self._several: dict[HeadName, _Held] = {}

    def limits(self) -> BatchLimits:
        """What to claim for each head. One that is loading, or would not load, is skipped for now."""
        heads = {"": (batch_size.UNTIMED_ROWS, batch_size.QUICK_SECONDS)}
        with self._lock:
            runners = self.memory.runners()
            self._sources = {name: source for name, source in self._sources.items() if source in runners}
            for name, source in self._sources.items():
                heads[name.text] = (runners[source].size.rows, runners[source].size.last_seconds)
            failed = [name for name, fault in self._faults.items() if time.monotonic() - fault.at < RETRY_SECONDS]
            for name in [*self._loading, *failed]:
                heads[name.text] = (0, 0)
            for lane in list(self._several):
                self._limit_several(lane, heads)
        return BatchLimits(heads, batch_size.MOST_BYTES)

    def _limit_several(self, lane: HeadName, heads: dict[str, tuple[int, float]]) -> None:
        """Give a lane of several heads as many rows as all its version's heads run in the time of one head's batch."""
        names = {name for name in (*self._sources, *self._loading, *self._faults) if name[:-1] == lane[:-1]}
        limits = [heads[name.text] for name in names if name.text in heads]
        if self._several[lane].until < time.monotonic():
            self._several[lane].runners.clear()
            if not limits:
                del self._several[lane]
        if limits:
            all_ready = all(rows for rows, _ in limits)
            most_rows = max(1, round(1 / sum(1 / rows for rows, _ in limits))) if all_ready else 0
            heads[lane.text] = (most_rows, sum(seconds for _, seconds in limits))

    def faults(self) -> dict[str, str]:
        """The heads that have lately failed to load, with the reason."""
        with self._lock:
            oldest = time.monotonic() - REPORT_SECONDS
            self._faults = {name: fault for name, fault in self._faults.items() if fault.at > oldest}
            return {str(name): fault.reason for name, fault in self._faults.items()}

    def get(self, name: HeadName) -> HeadRunner | None:
        """The head, or None if it is not ready here. Its jobs then wait, for this worker or another."""
        if (source := self._sources.get(name)) and (runner := self.memory.use(source)):
            return runner
        version = self.version(name)
        source = Source(name.model, version.release, name.head)
        if runner := self.memory.use(source):
            # It was loaded while it was being published, before its version had a number.
            self._note_loaded(name, source)
            return runner
        wait([self._start_loading(name, version, for_job=True)], LOAD_WAIT_SECONDS)
        return self.memory.use(source)

    def get_several(self, lane: HeadName, heads: Sequence[str]) -> dict[str, HeadRunner] | None:
        """These heads of the lane's version, or None if one is not ready here."""
        with self._lock:
            held = dict(self._several[lane].runners) if lane in self._several else {}
        runners = {}
        for head in heads:
            if (runner := held.get(head) or self.get(lane._replace(head=head))) is None:
                break
            runners[head] = runner
        all_found = len(runners) == len(heads)
        with self._lock:
            # Where the heads do not all fit in the allowance, each load would otherwise evict one that is still needed.
            self._several[lane] = _Held(time.monotonic() + HOLD_SECONDS, {} if all_found else runners)
        return runners if all_found else None

    def preload(self, model: Model) -> None:
        """Load a model before its first job, so that a fault shows at once."""
        version = model.current
        for head in version.heads:
            name = HeadName.of(model.name, version.number, version.release, head)
            self._start_loading(name, version, for_job=False)

    def stage(self, staged: Staged) -> Future[None]:
        """Load every head of a release that is about to be published."""

        def load_all() -> None:
            for spec in self.memory.index(staged.release).heads:
                self._load(Source(staged.model, staged.release, spec.name), staged.signed, for_job=False)

        return self.loader.submit(load_all)

    def version(self, name: HeadName) -> Version:
        model = self.models.get(name.model)
        for version in model.versions if model else []:
            if version.number == name.version and version.release.startswith(name.release):
                return version
        raise VersionGone(
            f'The service no longer has the version of "{name.model}" that this job was sent to. Submit it again.'
        )

    def _start_loading(self, name: HeadName, version: Version, for_job: bool) -> Future[None]:
        with self._lock:
            if name not in self._loading:
                self._loading[name] = self.loader.submit(self._load_and_note, name, version, for_job)
            return self._loading[name]

    def _load_and_note(self, name: HeadName, version: Version, for_job: bool) -> None:
        source = Source(name.model, version.release, name.head)
        try:
            self._load(source, version.signed, for_job)
            self._note_loaded(name, source)
        except Exception as error:
            self._note_fault(name, error)
        with self._lock:
            del self._loading[name]

    def _load(self, source: Source, signed: Signed, for_job: bool) -> None:
        try:
            self.memory.load(source, signed, for_job)
        except DeviceLost as error:
            end_process(str(error))

    def _note_loaded(self, name: HeadName, source: Source) -> None:
        with self._lock:
            self._sources[name] = source
            self._faults.pop(name, None)

    def _note_fault(self, name: HeadName, error: Exception) -> None:
        log.error("The head %s will not load: %s", name, explain(error))
        with self._lock:
            self._faults[name] = _Fault(time.monotonic(), explain(error))
