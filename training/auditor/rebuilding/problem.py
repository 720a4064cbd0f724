"""What every rebuilding attacker is given, and the regression that several of them share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, stats
from sklearn.utils.extmath import randomized_svd

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.training.auditor import attackers, float_bits

_PENALTIES = (1e-4, 1e-2, 0.3, 5.0)
_BLOCK = 2048
_MOST_TELLING = 4096
_COMPACT = 256


@dataclass(frozen=True)
class Problem:
    """An attacker learns from the rows `fit`, may tune itself on `choose`, and guesses the rows `asked`.

    `asked` is `choose` followed by the rows that are scored. The values of those are not in `known`, which holds
    zeros in their place, so that no attacker can read them by mistake. Attackers are told each row's answer: its
    class in `labels`, and in `answers` any tags or numbers, as columns that need not be centred.
    """

    features: Array
    spec: FeatureSpec
    labels: Array
    answers: Array
    known: Array
    fit: Array
    choose: Array
    asked: Array
    seed: int

    def error(self, guess: Array) -> Array:
        """Each value's squared error on `choose`, for a guess at `asked`."""
        return np.asarray(np.square(guess[: len(self.choose)] - self.known[self.choose]).sum(axis=0))

    def label_means(self, values: Array) -> Array:
        """For each row, what its answer says of `values`: the mean for its label, and a linear term in `answers`."""
        means = self._cell_means(values)
        if not self.answers.shape[1]:
            return means
        x = self.answers - self._cell_means(self.answers)
        # The small penalty steadies the weight of a tag that few of the fitted rows have.
        products = x[self.fit].T @ x[self.fit] + np.eye(x.shape[1], dtype=np.float32)
        return np.asarray(means + x @ np.linalg.solve(products, x[self.fit].T @ (values - means)[self.fit]))

    def _cell_means(self, values: Array) -> Array:
        mean = values[self.fit].mean(axis=0)
        return np.asarray(mean + cell_means(values[self.fit] - mean, self.labels, self.fit))

    @cached_property
    def from_label(self) -> Array:
        return self.label_means(self.known)

    @cached_property
    def x(self) -> Array:
        """Every feature column, standardised."""
        return standardize(self.features)

    @cached_property
    def telling(self) -> Array:
        """The columns that depend on what the label leaves unknown, the most telling first.

        A few columns that leak would otherwise be lost among thousands that do not. Each bit of a code, or of a
        float on a grid, is tried as a column too, since a leak may sit in the lowest.
        """
        unknown = (self.known - self.from_label)[self.fit]
        rank = max(1, min(128, len(self.fit) // 4, unknown.shape[1]))
        directions = randomized_svd(unknown, rank, n_iter=2, random_state=0)[0]
        planes = (self.spec.levels - 1).bit_length() if self.spec.levels and self.spec.levels > 2 else 0
        # Where there are few columns, all are kept: two may tell together what neither tells alone.
        keep_all = self.spec.dim <= _COMPACT // 2
        threshold = stats.chi2.isf(1 / (self.spec.dim * (planes + 2) + 100), rank)
        kept, strengths = np.zeros((len(self.features), 0), np.float32), np.zeros(0)
        for block, is_bit in self._blocks(planes):
            fitted = block[self.fit]
            strength = np.square(directions.T @ fitted).sum(axis=0)
            if not is_bit:
                curved = np.square(directions.T @ standardize(np.abs(fitted))).sum(axis=0)
                strength = np.maximum(strength, curved)
            keep = (strength > threshold) | (keep_all and not is_bit)
            kept, strengths = np.hstack([kept, block[:, keep]]), np.r_[strengths, strength[keep]]
            if len(strengths) > _MOST_TELLING:
                best = np.argsort(-strengths)[:_MOST_TELLING]
                kept, strengths = kept[:, best], strengths[best]
        return kept[:, np.argsort(-strengths)] if len(strengths) else self.x[:, :_COMPACT]

    def _blocks(self, planes: int) -> Iterator[tuple[Array, bool]]:
        for start in range(0, self.spec.dim, _BLOCK):
            yield self.x[:, start : start + _BLOCK], False
            for plane in range(planes):
                yield standardize(self.features[:, start : start + _BLOCK] >> plane & 1), True
        if not self.spec.levels and (bits := float_bits.bits(self.features)).size:
            yield standardize(bits), True

    @cached_property
    def compact(self) -> Array:
        """The telling columns, or their principal components where they are too many for a small network."""
        return attackers.compress(self.telling, _COMPACT)


def standardize(x: Array, copy: bool = True) -> Array:
    """Give each column mean 0 and variance 1, with no temporary array of the same size."""
    x = x.astype(np.float32, copy=copy)
    # Shrunk first, because the square of a large float32 overflows.
    x /= np.maximum(np.maximum(x.max(axis=0), -x.min(axis=0)), 1e-30)
    x -= x.mean(axis=0, dtype=np.float64).astype(np.float32)
    x /= np.maximum(np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)), 1e-7)
    return x


def cell_means(values: Array, cells: Array, rows: Array, shrink: float = 0.0) -> Array:
    """For each of `cells`, the mean of the `values` of those `rows` that share it, or 0 where none does.

    `values` has a row for each of `rows`. `shrink` draws each mean towards 0, as that many rows of zeros would.
    """
    counts = np.bincount(cells[rows], minlength=cells.max() + 1)
    weights = (1 / (counts[cells[rows]] + shrink)).astype(np.float32)
    members = sparse.csr_array((weights, (cells[rows], np.arange(len(rows)))), shape=(len(counts), len(rows)))
    return np.asarray((members @ values)[cells])


def ridge(x: Array, y: Array, x_choose: Array, y_choose: Array) -> Callable[[Array], Array]:
    """Linear regression through the origin, with the penalty that does best on the rows given for choosing."""
    wide = x.shape[1] > len(x)
    gram = (x @ x.T if wide else x.T @ x).astype(np.float64)
    right = y if wide else x.T @ y
    unit = (gram.trace() / len(gram) or 1.0) * np.eye(len(gram))

    def project(rows: Array) -> Array:
        return rows @ x.T if wide else rows

    some = slice(None, None, 1 + y.shape[1] // 256)
    projected = project(x_choose)
    errors = [
        np.square(projected @ np.linalg.solve(gram + penalty * unit, right[:, some]) - y_choose[:, some]).sum()
        for penalty in _PENALTIES
    ]
    weights = np.linalg.solve(gram + _PENALTIES[int(np.argmin(errors))] * unit, right).astype(np.float32)
    return lambda rows: np.asarray(project(rows) @ weights)
