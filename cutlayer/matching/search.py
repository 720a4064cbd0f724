"""Exact search by cosine. A label may own several vectors, and its score is that of its nearest."""

from typing import Literal, NamedTuple

import numpy as np

from cutlayer.formats.features import Array, FeatureSpec

# A query is compared with the mean of a label's entries, or with each entry.
Match = Literal["mean", "entry"]

NO_LABEL = -1
# Queries and vectors are compared in blocks of about this many pairs, which stay in the processor's cache.
_BLOCK_PAIRS = 1 << 17
_BLOCK_QUERIES = 256
_FIRST_BLOCK = 64
_FEW_QUERIES = 3


class Pairs(NamedTuple):
    """Comparisons: for each, the number of the query, the number of the label, and their cosine."""

    queries: Array
    owners: Array
    cosines: Array

    @staticmethod
    def join(parts: "list[Pairs]") -> "Pairs":
        return Pairs(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, index: Array) -> "Pairs":
        return Pairs(self.queries[index], self.owners[index], self.cosines[index])


def directions(rows: Array, features: FeatureSpec) -> Array:
    """Rows of features as vectors of length 1, with codes centred on zero."""
    return normalize(rows.astype(np.float32) - np.float32(features.middle))


def lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))


def normalize(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(lengths(vectors), 1e-12)[..., None])


def sums(vectors: Array, owners: Array) -> tuple[Array, Array]:
    """The distinct owners in ascending order, and the sum of each one's vectors."""
    order = np.argsort(owners, kind="stable")
    starts = _run_starts(owners[order])
    return owners[order[starts]], np.add.reduceat(vectors[order], starts)


def label_vectors(entries: Array, owners: Array, match: Match) -> tuple[Array, Array]:
    """What queries are compared with, given the entries' directions: vectors, and their owners in ascending order."""
    if match == "entry":
        order = np.argsort(owners, kind="stable")
        return entries[order], owners[order]
    distinct, totals = sums(entries, owners)
    return normalize(totals), distinct


def score_of(cosines: Array) -> Array:
    return np.asarray(((cosines + 1) / 2).clip(0, 1))


def all_scores(queries: Array, vectors: Array, owners: Array) -> Array:
    """Each query's score for each label, as [queries, labels]. `owners` must be in ascending order."""
    return score_of(np.maximum.reduceat(queries @ vectors.T, _run_starts(owners), axis=1))


def nearest(queries: Array, vectors: Array, owners: Array | None, k: int) -> tuple[Array, Array]:
    """The scores and the numbers of each query's k best labels, laid out as `ranked` does.

    Without `owners`, each vector is a label of its own.
    """
    starts = range(0, len(queries), _BLOCK_QUERIES)
    parts = [_nearest(queries[start : start + _BLOCK_QUERIES], vectors, owners, k) for start in starts]
    return np.concatenate([scores for scores, _ in parts]), np.concatenate([labels for _, labels in parts])


def _nearest(queries: Array, vectors: Array, owners: Array | None, k: int) -> tuple[Array, Array]:
    """Keeps only the pairs that beat their query's k-th best label so far, which soon leaves out nearly all."""
    kept = [Pairs(np.empty(0, int), np.empty(0, int), np.empty(0, np.float32))]
    floors = np.full(len(queries), -np.inf, np.float32)
    start = waiting = 0
    while start < len(vectors):
        # The first blocks are small, because there are no floors yet and all their pairs are kept.
        end = start + min(_BLOCK_PAIRS // len(queries), max(_FIRST_BLOCK, 3 * start))
        cosines = _cosines(queries, vectors[start:end])
        (improved,) = (cosines.max(axis=1) > floors).nonzero()
        if len(improved):
            cosines = cosines[improved]
            above = np.flatnonzero(cosines > floors[improved, None])
            rows, columns = np.divmod(above, cosines.shape[1])
            labels = start + columns if owners is None else owners[start + columns]
            kept.append(Pairs(improved[rows], labels, cosines.ravel()[above]))
            waiting += len(above)
        if waiting >= k * len(queries) and end < len(vectors):
            best, ranks = _best(Pairs.join(kept), k)
            floors[best.queries[ranks == k - 1]] = best.cosines[ranks == k - 1]
            kept, waiting = [best], 0
        start = end
    return ranked(Pairs.join(kept), len(queries), k)


def _cosines(queries: Array, vectors: Array) -> Array:
    # BLAS copies both matrices before it multiplies them, which does not pay for so few queries.
    if len(queries) <= _FEW_QUERIES:
        return np.stack([vectors @ query for query in queries])
    return np.asarray(queries @ vectors.T)


def ranked(pairs: Pairs, queries: int, k: int) -> tuple[Array, Array]:
    """The scores and the numbers of each query's k best labels, both as [queries, k] with the best first.

    Where a query has fewer labels, the rest of its row holds the score 0 and `NO_LABEL`.
    """
    scores, labels = np.zeros((queries, k), np.float32), np.full((queries, k), NO_LABEL)
    if len(pairs.queries):
        best, ranks = _best(pairs, k)
        scores[best.queries, ranks] = score_of(best.cosines)
        labels[best.queries, ranks] = best.owners
    return scores, labels


def _best(pairs: Pairs, k: int) -> tuple[Pairs, Array]:
    """One pair for each of a query's k best labels, and each pair's rank from 0."""
    query_and_label = pairs.queries.astype(np.int64) << 32 | pairs.owners
    order = np.argsort(query_and_label, kind="stable")
    starts = _run_starts(query_and_label[order])
    labels = pairs.take(order[starts])._replace(cosines=np.maximum.reduceat(pairs.cosines[order], starts))
    # Cosines span less than 4, so this sorts by query and then from the best label to the worst.
    labels = labels.take(np.argsort(4.0 * labels.queries - labels.cosines, kind="stable"))
    ranks = np.arange(len(starts)) - np.searchsorted(labels.queries, labels.queries)
    return labels.take(ranks < k), ranks[ranks < k]


def _run_starts(values: Array) -> Array:
    """Where each run of equal values starts."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start.nonzero()[0]
