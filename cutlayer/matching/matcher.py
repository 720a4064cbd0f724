"""One release's way of matching, and the search of many small galleries at once."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.matching import search
from cutlayer.matching.thresholds import Calibration, Sizes

_CACHED_THRESHOLDS = 4096
# A gallery that needs more multiplications than this is searched by itself, as a product of matrices.
_MOST_PRODUCTS = 1 << 16


class Entries(NamedTuple):
    """A small gallery: the label of each entry, and the entries' features as they were sent, joined."""

    labels: Sequence[str]
    features: bytes


class Matches(NamedTuple):
    """Each row's k best labels, best first. Where a gallery has fewer, the label is None and the score 0."""

    scores: Array
    labels: Array
    # One for each row.
    thresholds: Array

    @property
    def accepted(self) -> Array:
        """Which of the labels match, as [rows, k]."""
        return np.asarray(self.scores >= self.thresholds[:, None])


class Matcher:
    def __init__(self, features: FeatureSpec, calibration: Calibration) -> None:
        self.features = features
        self.calibration = calibration
        self._threshold = functools.lru_cache(_CACHED_THRESHOLDS)(lambda sizes: calibration.threshold(dict(sizes)))

    def threshold(self, sizes: Sizes) -> float:
        return self._threshold(frozenset(sizes.items()))

    def search_each(self, galleries: Sequence[Entries], rows: Array, counts: Sequence[int], k: int) -> Matches:
        """Search the first `counts[0]` of the rows in the first gallery, the next `counts[1]` in the second, and so on.

        To verify a claimed label, pass only that label's entries.
        """
        # Labels are numbered through all the galleries, so each gallery's vectors lie together.
        names: list[str | None] = []
        owners: list[int] = []
        first_labels, thresholds = [0], []
        for gallery in galleries:
            entries_of = Counter(gallery.labels)
            numbers = {label: number for number, label in enumerate(entries_of, len(names))}
            names += entries_of
            owners += map(numbers.__getitem__, gallery.labels)
            first_labels.append(len(names))
            thresholds.append(self.threshold(Counter(entries_of.values())))

        entries = self.directions(self.features.decode(b"".join(gallery.features for gallery in galleries)))
        vectors, vector_owners = search.label_vectors(entries, np.array(owners, int), self.calibration.match)
        bounds = np.searchsorted(vector_owners, first_labels)
        scores, found = _search_ranges(self.directions(rows), np.array(counts), vectors, vector_owners, bounds, k)
        # `NO_LABEL` is -1, and so takes the None at the end.
        return Matches(scores, np.array([*names, None], object)[found], np.repeat(thresholds, counts))

    def directions(self, rows: Array) -> Array:
        return search.directions(rows, self.features)


def _search_ranges(
    queries: Array, counts: Array, vectors: Array, owners: Array, bounds: Array, k: int
) -> tuple[Array, Array]:
    """Search gallery i's `counts[i]` queries among the vectors from `bounds[i]` up to `bounds[i + 1]`."""
    sizes = np.diff(bounds)
    is_large = counts * sizes * vectors.shape[1] > _MOST_PRODUCTS

    pairs_of_query = np.where(is_large, 0, sizes).repeat(counts)
    query = np.arange(len(queries)).repeat(pairs_of_query)
    first_pairs = pairs_of_query.cumsum() - pairs_of_query
    vector = np.arange(len(query)) + (bounds[:-1].repeat(counts) - first_pairs)[query]
    cosines = np.einsum("ij,ij->i", queries[query], vectors[vector])
    scores, found = search.ranked(search.Pairs(query, owners[vector], cosines), len(queries), k)

    ends = counts.cumsum()
    for i in is_large.nonzero()[0]:
        asked, held = slice(ends[i] - counts[i], ends[i]), slice(bounds[i], bounds[i + 1])
        scores[asked], found[asked] = search.nearest(queries[asked], vectors[held], owners[held], k)
    return scores, found
