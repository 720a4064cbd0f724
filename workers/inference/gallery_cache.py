"""The live galleries in a worker's memory. Each batch checks its galleries' stamps in the ledger, so none is stale."""

import enum
import logging
import threading
from collections import OrderedDict
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from cutlayer.matching import Entries, Matcher
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.galleries import reading
from cutlayer.service.ledger.galleries.revisions import SMALL, Revision
from cutlayer.workers.inference.large_gallery import LargeGallery

log = logging.getLogger(__name__)

# More entries than this are read in the background, while other jobs go on.
MOST_READ_FOR_A_BATCH = 10_000
# About what Python takes for a small gallery, and for each of its entries besides the label's letters and the features.
GALLERY_BYTES, ENTRY_BYTES = 500, 60
EMPTY = Entries([], b"")


class Missing(enum.Enum):
    """Why a place cannot be searched."""

    LOADING = enum.auto()
    # It has entries, but none from the job's extractor.
    OUTDATED = enum.auto()


Found = Entries | LargeGallery | Missing
# A gallery's id and, for a large one, what its queries are compared with.
_Key = tuple[int, str]


class _Kept(NamedTuple):
    gallery: Entries | LargeGallery
    stamp: int
    nbytes: int


class GalleryCache:
    """Any thread may use it. Beyond `most_bytes`, the galleries that were searched longest ago are dropped."""

    def __init__(self, ledger: Ledger, most_bytes: int) -> None:
        self.ledger = ledger
        self.most_bytes = most_bytes
        self.nbytes = 0
        self.loader = ThreadPoolExecutor(1, "gallery-loader")
        self._lock = threading.Lock()
        self._kept: OrderedDict[_Key, _Kept] = OrderedDict()
        self._loading: dict[_Key, Future[LargeGallery]] = {}

    def fetch(self, addresses: Collection[bytes], extractor: str, matcher: Matcher) -> dict[bytes, Found]:
        """The gallery at each address, with every change that was acknowledged before this call."""
        found: dict[bytes, Found] = dict.fromkeys(addresses, EMPTY)
        with self.ledger.read() as connection:
            revisions = reading.revisions_at(connection, addresses)
            found |= {each.address: Missing.OUTDATED for each in revisions}
            revisions = [each for each in revisions if each.extractor == extractor]
            small = {each.id: self._use((each.id, ""), each.stamp) for each in revisions if each.size <= SMALL}
            unread = [gallery_id for gallery_id, gallery in small.items() if gallery is None]
            read = reading.whole_galleries(connection, unread) if unread else {}
        for revision in revisions:
            if revision.id in read:
                found[revision.address] = self._keep_small(revision, *read[revision.id])
            else:
                found[revision.address] = small.get(revision.id) or self._large(revision, matcher)
        return found

    def _keep_small(self, revision: Revision, labels: list[str], features: list[bytes]) -> Entries:
        gallery = Entries(labels, b"".join(features))
        nbytes = GALLERY_BYTES + ENTRY_BYTES * len(labels) + sum(map(len, labels)) + len(gallery.features)
        self._keep((revision.id, ""), _Kept(gallery, revision.stamp, nbytes))
        return gallery

    def _large(self, revision: Revision, matcher: Matcher) -> LargeGallery | Missing:
        key = (revision.id, matcher.calibration.match)
        with self._lock:
            loading = self._loading.get(key)
            if loading and not loading.done():
                return Missing.LOADING
            self._loading.pop(key, None)
        # A load holds its gallery until now, so that the jobs that waited for it run however little room there is.
        gallery = loading.result() if loading else self._use(key)
        if not isinstance(gallery, LargeGallery):
            gallery = LargeGallery(revision.id, matcher)
        if gallery.revision == revision or gallery.update(self.ledger, MOST_READ_FOR_A_BATCH):
            self._keep(key, _Kept(gallery, revision.stamp, gallery.nbytes))
            return gallery
        with self._lock:
            if key not in self._loading:
                self._loading[key] = self.loader.submit(self._load, key, gallery)
        return Missing.LOADING

    def _load(self, key: _Key, gallery: LargeGallery) -> LargeGallery:
        gallery.update(self.ledger)
        if gallery.nbytes > self.most_bytes:
            log.warning(
                "A gallery takes %d bytes, and will be read again and again. Raise CUTLAYER_MAX_GALLERY_BYTES",
                gallery.nbytes,
            )
        with self._lock:
            # Another worker has run the jobs that these were loaded for.
            self._loading = {other: load for other, load in self._loading.items() if not load.done()}
        self._keep(key, _Kept(gallery, 0, gallery.nbytes))
        return gallery

    def _use(self, key: _Key, stamp: int | None = None) -> Entries | LargeGallery | None:
        """The gallery if it is kept, and has this stamp if one is given. It becomes the last to be dropped."""
        with self._lock:
            kept = self._kept.get(key)
            if kept is None or stamp not in (None, kept.stamp):
                return None
            self._kept.move_to_end(key)
            return kept.gallery

    def _keep(self, key: _Key, new: _Kept) -> None:
        with self._lock:
            if old := self._kept.pop(key, None):
                self.nbytes -= old.nbytes
            while self._kept and self.nbytes + new.nbytes > self.most_bytes:
                self.nbytes -= self._kept.popitem(last=False)[1].nbytes
            self._kept[key] = new
            self.nbytes += new.nbytes
