"""Gets a batch of searches ready to run. A slow or absent ledger holds up searches, but not the jobs of heads."""

import logging
import threading
import time
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from cutlayer.errors import FormatError
from cutlayer.formats.release import Index
from cutlayer.matching import NOT_CALIBRATED, Calibration, Matcher
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.galleries.names import Place
from cutlayer.service.queue.jobs import Batch
from cutlayer.service.queue.lanes import HeadName
from cutlayer.service.queue.non_matches import NonMatches
from cutlayer.service.settings import Settings
from cutlayer.workers.inference.batch_size import BatchSize, fixed_rows
from cutlayer.workers.inference.gallery_cache import GalleryCache, Missing
from cutlayer.workers.inference.gallery_search import GallerySearch
from cutlayer.workers.inference.head_cache import HeadCache, explain

log = logging.getLogger(__name__)

# How long a batch waits for the ledger, and how long searches are left to other workers after it has failed.
FETCH_WAIT_SECONDS = 1
RETRY_SECONDS = 1
# The pause after a batch whose galleries were all still loading.
LOADING_SECONDS = 0.005
MOST_VERSIONS = 64


@dataclass
class _Searches:
    """What a worker knows of one version's searches."""

    release: str
    extractor: str
    size: BatchSize
    matcher: Matcher | None = None
    # None are claimed before this time on the monotonic clock, nor while a fetch that took too long goes on.
    paused_until: float = 0
    late_fetch: Future[GallerySearch] | None = None

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self.paused_until or (self.late_fetch is not None and not self.late_fetch.done())


class LiveGalleries:
    def __init__(self, head_cache: HeadCache, settings: Settings, non_matches: NonMatches) -> None:
        self.head_cache = head_cache
        self.settings = settings
        self.non_matches = non_matches
        # One for each of the batch loop's threads.
        self._fetchers = ThreadPoolExecutor(2, "gallery-fetcher")
        self._lock = threading.Lock()
        self._cache: GalleryCache | None = None
        self._versions: OrderedDict[HeadName, _Searches] = OrderedDict()

    def limits(self) -> dict[str, tuple[int, float]]:
        """What to claim for each version's searches, as in `BatchLimits.heads`."""
        with self._lock:
            return {
                lane.text: (0 if searches.is_paused else searches.size.rows, searches.size.last_seconds)
                for lane, searches in self._versions.items()
            }

    def get(self, batch: Batch) -> GallerySearch | None:
        """The batch's search, or None if its galleries cannot be read now. Its jobs then wait."""
        searches = self._searches(batch.head)
        fetch = self._fetchers.submit(self._fetch, batch, searches)
        if not wait([fetch], FETCH_WAIT_SECONDS).done:
            log.warning("The galleries of %s are slow to read, so their searches wait", batch.head.model)
            searches.late_fetch = fetch
            return None
        if error := fetch.exception():
            log.error("The galleries of %s cannot be read: %s", batch.head.model, explain(error))
            searches.paused_until = time.monotonic() + RETRY_SECONDS
            return None
        search = fetch.result()
        if all(found is Missing.LOADING for found in search.galleries.values()):
            time.sleep(LOADING_SECONDS)
            # The queue shares out time by this, so other heads get their turns.
            searches.size.last_seconds = LOADING_SECONDS
            return None
        return search

    def _searches(self, lane: HeadName) -> _Searches:
        if searches := self._versions.get(lane):
            return searches
        version = self.head_cache.version(lane)
        size = BatchSize(fixed_rows(self.settings, lane.model, lane.head))
        size.start(0)
        with self._lock:
            if len(self._versions) >= MOST_VERSIONS:
                self._versions.popitem(last=False)
            return self._versions.setdefault(lane, _Searches(version.release, version.extractor, size))

    def _fetch(self, batch: Batch, searches: _Searches) -> GallerySearch:
        matcher = searches.matcher = searches.matcher or self._matcher(searches.release)
        with self._lock:
            if self._cache is None:
                ledger = Ledger.require(self.settings, "A live gallery")
                self._cache = GalleryCache(ledger, self.settings.max_gallery_bytes)
        addresses = {job.id: Place.of(job.key, job.model, job.gallery or "", job.subject).address for job in batch.jobs}
        found = self._cache.fetch(set(addresses.values()), searches.extractor, matcher)
        galleries = {job_id: found[address] for job_id, address in addresses.items()}
        return GallerySearch(galleries, matcher, searches.size, self.non_matches)

    def _matcher(self, release: str) -> Matcher:
        index = Index.read(self.head_cache.memory.store.read(release))
        if not (calibration := Calibration.of(index.heads)):
            raise FormatError(NOT_CALIBRATED)
        return Matcher(index.features, calibration)
