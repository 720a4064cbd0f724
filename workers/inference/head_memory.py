"""The heads in a device's memory. Room is made before one is loaded, and heads with equal weights share them."""

import functools
import threading
import time
from collections import OrderedDict
from typing import NamedTuple

import msgspec

from cutlayer.errors import TrustError
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import HeadSpec, Index
from cutlayer.formats.statement import Signed, verify
from cutlayer.heads import served
from cutlayer.service.registry.release_store import ReleaseStore
from cutlayer.service.registry.trust import trusted_publishers
from cutlayer.service.settings import Settings
from cutlayer.workers.inference import devices
from cutlayer.workers.inference.batch_size import fixed_rows
from cutlayer.workers.inference.head_runner import HeadRunner

# Unless CUTLAYER_MAX_HEAD_BYTES is set, heads' files may add up to this share of the memory. Batches need the rest.
MEMORY_SHARE = 0.5
# How long a head that was loaded for a waiting job is kept for it. Another worker may have taken that job.
FIRST_USE_SECONDS = 5


class Source(NamedTuple):
    """Where a head comes from. `release` is a digest, so a source always means the same weights."""

    model: str
    release: str
    head: str


class _Loaded(NamedTuple):
    runner: HeadRunner
    # Equal for heads that can share one module.
    module_key: bytes
    file_bytes: int
    # It is not evicted before it has been used, or else before this time on the monotonic clock.
    used: threading.Event
    kept_until: float


class HeadMemory:
    """`load` is called from one thread only. The other methods may be called from any."""

    def __init__(self, settings: Settings, device: str) -> None:
        self.settings = settings
        self.device = device
        self.store = ReleaseStore(settings)
        self.most_bytes = settings.max_head_bytes or int(devices.memory_bytes(device) * MEMORY_SHARE)
        # A release's heads are loaded one after another.
        self.index = functools.lru_cache(1)(lambda release: Index.read(self.store.read(release)))
        self._lock = threading.Lock()
        # Least recently used first.
        self._heads: OrderedDict[Source, _Loaded] = OrderedDict()

    def runners(self) -> dict[Source, HeadRunner]:
        with self._lock:
            return {source: loaded.runner for source, loaded in self._heads.items()}

    def use(self, source: Source) -> HeadRunner | None:
        """The head if it is in memory. It becomes the last to be evicted."""
        with self._lock:
            if source not in self._heads:
                return None
            self._heads.move_to_end(source)
            self._heads[source].used.set()
            return self._heads[source].runner

    def load(self, source: Source, signed: Signed, for_job: bool) -> None:
        """Check, load and warm a head, unless it is in memory."""
        index = self.index(source.release)
        spec = next(spec for spec in index.heads if spec.name == source.head)
        self._require_trust(spec, source, signed)
        while not self.use(source):
            try:
                self._add(source, spec, index.features, FIRST_USE_SECONDS if for_job else 0)
                return
            except Exception as error:
                devices.require_usable(self.device, error)
                if not devices.is_out_of_memory(error) or not self._heads:
                    raise
            # Outside the handler, whose traceback keeps the half-loaded weights alive.
            self._evict_one()

    def _require_trust(self, spec: HeadSpec, source: Source, signed: Signed) -> None:
        """An exported head can run code as it loads. The statement names the release, and that names the head."""
        if spec.kind != "exported":
            return
        trusted = trusted_publishers(self.settings)
        if not trusted:
            raise TrustError("A package() head can run code, so this worker needs CUTLAYER_PUBLISHER to check it.")
        if verify(signed, trusted, source.model).release != source.release:
            raise TrustError("The publisher's signature is for another release.")

    def _add(self, source: Source, spec: HeadSpec, features: FeatureSpec, keep_seconds: float) -> None:
        module_key = msgspec.json.encode(
            [spec.weights, spec.kind, spec.config, len(spec.labels), spec.output, features]
        )
        file_bytes = self.store.path(spec.weights).stat().st_size
        head = self._shared_module(module_key)
        # A head that is larger than the whole allowance is loaded alone.
        while self._heads and not self._has_room(module_key, file_bytes):
            self._evict_one()
        if head is None:
            head = served.load(spec, self.store.read(spec.weights), features, self.device)
        runner = HeadRunner(head, spec, features, self.device, fixed_rows(self.settings, source.model, source.head))
        runner.warm()
        kept_until = time.monotonic() + keep_seconds
        with self._lock:
            self._heads[source] = _Loaded(runner, module_key, file_bytes, threading.Event(), kept_until)

    def _shared_module(self, module_key: bytes) -> served.ServedHead | None:
        with self._lock:
            return next((each.runner.head for each in self._heads.values() if each.module_key == module_key), None)

    def _has_room(self, module_key: bytes, file_bytes: int) -> bool:
        with self._lock:
            sizes = {each.module_key: each.file_bytes for each in self._heads.values()} | {module_key: file_bytes}
            return len(self._heads) < self.settings.max_heads and sum(sizes.values()) <= self.most_bytes

    def _wait_for_first_use(self) -> None:
        """Where few heads fit, each load would otherwise evict the one before, and no job would ever run."""
        with self._lock:
            oldest = next(iter(self._heads.values()))
        oldest.used.wait(max(0, oldest.kept_until - time.monotonic()))

    def _evict_one(self) -> None:
        self._wait_for_first_use()
        with self._lock:
            self._heads.popitem(last=False)
        devices.free_unused_memory(self.device)
