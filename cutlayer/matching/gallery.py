"""A gallery that stays in memory, and gains and loses entries in place."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from cutlayer.formats.features import Array
from cutlayer.matching import search
from cutlayer.matching.matcher import Entries, Matcher, Matches

# About what Python takes for a short label and its place in a dictionary.
_BYTES_OF_A_NAME = 150


class _Table:
    """Named columns of equal length, with room to grow. Rows have no fixed order."""

    def __init__(self, **columns: Array) -> None:
        self._columns = columns
        self.size = 0

    def __getitem__(self, name: str) -> Array:
        return self._columns[name][: self.size]

    @property
    def nbytes(self) -> int:
        return sum(self[name].nbytes for name in self._columns)

    def append(self, count: int, **values: Array | Sequence[int | str] | int) -> None:
        end = self.size + count
        for name, column in self._columns.items():
            if end > len(column):
                self._columns[name] = np.empty((2 * end, *column.shape[1:]), column.dtype, order=_order(column))
                self._columns[name][: self.size] = column[: self.size]
            self._columns[name][self.size : end] = values[name]
        self.size = end

    def delete(self, rows: Array) -> tuple[Array, Array]:
        """Delete some distinct rows by moving the last ones into their places. Returns from where, and to where."""
        size = self.size - len(rows)
        sources, holes = np.setdiff1d(np.arange(size, self.size), rows), rows[rows < size]
        for column in self._columns.values():
            column[holes] = column[sources]
            # What was erased must not stay in memory.
            column[size : self.size] = 0
        self.size = size
        return sources, holes


def _order(column: Array) -> Literal["C", "F"]:
    """Vectors are stored a dimension at a time, because one query then scans them a fifth faster."""
    return "F" if column.dtype == np.float32 else "C"


class Gallery:
    """Adding takes time for the new entries only, and removing one pass over the ids. It is not safe across threads."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self._by_mean = matcher.calibration.match == "mean"
        no_vectors, no_numbers = np.empty((0, matcher.features.dim), np.float32), np.empty(0, np.int64)
        # A label's number is its row. Where means are matched, `mean` times `length` is the sum of its entries.
        of_labels = {"mean": no_vectors, "length": np.empty(0, np.float32)} if self._by_mean else {}
        of_entries = {} if self._by_mean else {"vector": no_vectors}
        self._labels = _Table(name=np.empty(0, object), entries=no_numbers, **of_labels)
        self._entries = _Table(
            id=no_numbers, owner=no_numbers, features=no_vectors.astype(matcher.features.dtype), **of_entries
        )
        self._numbers: dict[str, int] = {}
        self._sizes: Counter[int] = Counter()

    def __len__(self) -> int:
        return self._entries.size

    @property
    def nbytes(self) -> int:
        return self._entries.nbytes + self._labels.nbytes + _BYTES_OF_A_NAME * self._labels.size

    def add(self, ids: Sequence[int] | Array, labels: Sequence[str], rows: Array) -> None:
        """Add an entry for each row of features. An id must not be in the gallery already."""
        new = [label for label in dict.fromkeys(labels) if label not in self._numbers]
        self._numbers.update((label, number) for number, label in enumerate(new, self._labels.size))
        self._labels.append(len(new), name=new, entries=0, mean=0, length=0)
        owners = np.array([self._numbers[label] for label in labels], np.int64)
        vectors = self.matcher.directions(rows)
        self._entries.append(len(owners), id=ids, owner=owners, features=rows, vector=vectors)
        self._count(*np.unique(owners, return_counts=True))
        if self._by_mean:
            changed, added = search.sums(vectors, owners)
            self._set_means(changed, self._labels["mean"][changed] * self._labels["length"][changed, None] + added)

    def remove(self, ids: Sequence[int] | Array) -> None:
        """Remove entries. Ids that the gallery does not hold are ignored."""
        (rows,) = np.isin(self._entries["id"], ids).nonzero()
        if not len(rows):
            return
        changed, lost = np.unique(self._entries["owner"][rows], return_counts=True)
        self._entries.delete(rows)
        self._count(changed, -lost)
        if self._by_mean:
            # Summed afresh, since subtracting would leave a trace of what was removed.
            (left,) = np.isin(self._entries["owner"], changed).nonzero()
            vectors = self.matcher.directions(self._entries["features"][left])
            self._set_means(*search.sums(vectors, self._entries["owner"][left]))
        self._delete_labels(changed[self._labels["entries"][changed] == 0])

    def search(self, rows: Array, k: int) -> Matches:
        if self._by_mean:
            vectors, owners = self._labels["mean"], None
        else:
            vectors, owners = self._entries["vector"], self._entries["owner"]
        scores, found = search.nearest(self.matcher.directions(rows), vectors, owners, k)
        labels = np.full(found.shape, None, object)
        labels[found != search.NO_LABEL] = self._labels["name"][found[found != search.NO_LABEL]]
        return Matches(scores, labels, np.full(len(rows), self.matcher.threshold(self._sizes)))

    def entries_of(self, label: str) -> Entries:
        """One label's entries, to verify against. An unknown label has none."""
        rows = self._entries["features"][self._entries["owner"] == self._numbers.get(label, search.NO_LABEL)]
        return Entries([label] * len(rows), self.matcher.features.encode(rows) if len(rows) else b"")

    def _count(self, labels: Array, gained: Array) -> None:
        before = self._labels["entries"][labels]
        self._labels["entries"][labels] = after = before + gained
        self._sizes += Counter(after[after > 0].tolist())
        self._sizes -= Counter(before[before > 0].tolist())

    def _set_means(self, labels: Array, totals: Array) -> None:
        self._labels["mean"][labels] = search.normalize(totals)
        self._labels["length"][labels] = search.lengths(totals)

    def _delete_labels(self, labels: Array) -> None:
        if not len(labels):
            return
        for name in self._labels["name"][labels]:
            del self._numbers[name]
        renumbered = np.arange(self._labels.size)
        sources, holes = self._labels.delete(labels)
        renumbered[sources] = holes
        self._entries["owner"][:] = renumbered[self._entries["owner"]]
        self._numbers.update(zip(self._labels["name"][holes], holes.tolist(), strict=True))
