"""A large live gallery in a worker's memory, which follows the ledger's changes in place."""

import threading

from cutlayer.formats.features import Array
from cutlayer.matching import Entries, Gallery, Matcher, Matches
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.galleries import reading
from cutlayer.service.ledger.galleries.revisions import Revision

# Each page is a query of its own, since a long read would keep SQLite from emptying its log.
PAGE_ENTRIES = 10_000


class LargeGallery:
    """Any thread may use it."""

    def __init__(self, gallery_id: int, matcher: Matcher) -> None:
        self.id = gallery_id
        # The revision that it holds every change of. None until it has been read.
        self.revision: Revision | None = None
        self._gallery = Gallery(matcher)
        # The number of the last entry that it has read, which is ahead of `revision` after an interrupted update.
        self._last_number = 0
        # A search waits for one page to be added, and never for a whole update.
        self._updating, self._using = threading.Lock(), threading.Lock()

    @property
    def nbytes(self) -> int:
        return self._gallery.nbytes

    def search(self, matcher: Matcher, rows: Array, k: int) -> Matches:
        with self._using:
            # Versions that share an extractor share its entries, but each has its own thresholds.
            self._gallery.matcher = matcher
            return self._gallery.search(rows, max(1, min(k, len(self._gallery))))

    def entries_of(self, label: str) -> Entries:
        with self._using:
            return self._gallery.entries_of(label)

    def update(self, ledger: Ledger, most_entries: int | None = None) -> bool:
        """Take up every change so far. If that means reading more than `most_entries`, do nothing and return False."""
        with self._updating, ledger.read() as connection:
            # Read under the lock, so that the revisions which two threads apply cannot be out of order.
            old, new = self.revision, reading.revision_of(connection, self.id)
            if old == new:
                return True
            removed = reading.removed_between(connection, old, new) if old and new else None
            last_number = 0 if removed is None else self._last_number
            if new and most_entries is not None and min(new.size, new.last_number - last_number) > most_entries:
                return False

            # Without the log of changes it is read again, beside the one that searches still use.
            gallery = Gallery(self._gallery.matcher) if removed is None else self._gallery
            if removed:
                with self._using:
                    gallery.remove(removed)
            while new and (page := reading.page_after(connection, new, last_number, PAGE_ENTRIES)):
                with self._using:
                    gallery.add(page.numbers, page.labels, gallery.matcher.features.decode(page.features))
                last_number = page.numbers[-1]
                if gallery is self._gallery:
                    self._last_number = last_number
            with self._using:
                self._gallery, self._last_number, self.revision = gallery, last_number, new
            return True
