"""Fresh attackers, each of which guesses a private label from rows of numbers."""

import hashlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.utils.extmath import randomized_svd

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.training.auditor import float_bits, wide

_FIT_ROWS = 6000
# Up to this many columns, a forest finds a leak in any one of them, and fitting on all rows is cheap.
_NARROW = 16
# Beyond this many, the four families get the principal components and the most telling columns.
_WIDE = 1024
_TELLING = 256
_COMPONENTS = 96
_VOTES = 7


class Neighbours:
    """Votes among the nearest samples. Where many samples share a code, this is the best possible lookup table."""

    def fit(self, x: Array, y: Array, sample_weight: Array) -> "Neighbours":
        points, point = distinct(x)
        self.classes_, column = np.unique(y, return_inverse=True)
        self._votes = np.zeros((len(points), len(self.classes_)), np.float32)
        np.add.at(self._votes, (point, column), sample_weight)
        self._index = NearestNeighbors(n_neighbors=min(_VOTES, len(points)), algorithm="brute").fit(points)
        return self

    def predict_proba(self, x: Array) -> Array:
        distances, nearest = self._index.kneighbors(x)
        votes = np.zeros((len(x), len(self.classes_)))
        for distance, point in zip(distances.T, nearest.T, strict=True):
            votes += self._votes[point] * ((votes.sum(axis=1) < _VOTES) / (distance + 0.1))[:, None]
        # Half a vote spread over all classes, so that one unseen case cannot veto a class in a pool of samples.
        votes = votes * (distances[:, :1] + 0.1) + 0.5 / votes.shape[1]
        return np.asarray(votes / votes.sum(axis=1, keepdims=True))


def _forest(rows: int, classes: int, seed: int) -> ExtraTreesClassifier:
    return ExtraTreesClassifier(
        48,
        min_weight_fraction_leaf=min(0.01, 2 / rows),
        # Each tree allocates and clears room for this many leaves, however few it grows.
        max_leaf_nodes=min(rows + 1, max(64, 200_000 // classes)),
        random_state=seed,
    )


def _network(rows: int, classes: int, seed: int) -> MLPClassifier:
    batches = math.ceil(rows / 200)
    epochs = min(100, math.ceil(400 / batches))
    return MLPClassifier((64,), alpha=0.05, learning_rate_init=0.01, max_iter=epochs, random_state=seed)


# Each is given the number of distinct rows, the number of classes and a seed. The first wins a tie.
FAMILIES: dict[str, Callable[[int, int, int], Any]] = {
    "neighbours": lambda rows, classes, seed: Neighbours(),
    "linear": lambda rows, classes, seed: LogisticRegression(max_iter=60, C=0.3),
    "forest": _forest,
    "network": _network,
}
QUICK = ("neighbours", "linear")


def distinct(x: Array) -> tuple[Array, Array]:
    """The distinct rows, and which of them each row is."""
    packed = np.ascontiguousarray(x).view(np.dtype((np.void, x.itemsize * x.shape[1]))).ravel()
    _, first, inverse = np.unique(packed, return_index=True, return_inverse=True)
    return x[first], inverse


def code_ids(features: Array) -> Array:
    """The same id for equal rows. Unlike `distinct` this copies nothing, and so suits rows of any width."""
    digests = [hashlib.blake2b(row.tobytes(), digest_size=16).hexdigest() for row in features]
    return np.unique(digests, return_inverse=True)[1]


def standardize(x: Array, out: Array | None = None) -> Array:
    """Give each column a mean of 0 and a spread of 1, as float32."""
    out = np.empty(x.shape, np.float32) if out is None else out
    for block in wide.column_blocks(x):
        columns = x[:, block].astype(np.float64)
        spread = columns.std(axis=0)
        out[:, block] = (columns - columns.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return out


def compress(x: Array, components: int = _COMPONENTS) -> Array:
    """The principal components of columns whose means are 0."""
    if min(x.shape) <= components or not x.any():
        return x
    left, strengths, _ = randomized_svd(x, components, n_iter=2, random_state=0)
    # Halfway to white: the leading directions still count most, but do not drown the rest.
    scores = left * np.sqrt(strengths)
    return np.asarray(scores / scores.std(), np.float32)


def view_width(spec: FeatureSpec) -> int:
    """How many columns of `view` come straight from the features."""
    return spec.dim * (1 + _bit_count(spec))


def _bit_count(spec: FeatureSpec) -> int:
    return (spec.levels - 1).bit_length() if spec.levels and spec.levels > 2 else 0


def view(features: Array, spec: FeatureSpec) -> Array:
    """Features as attackers get them: each code's value, and also its bits, since a leak may sit in the lowest.

    Floats that lie on a grid count as codes. Wide features are preceded by their principal components.
    """
    bits = [(features.astype(np.uint8) >> bit) & 1 for bit in range(_bit_count(spec))]
    parts = [features, *bits] if spec.levels else [features, float_bits.bits(features)]
    width = sum(part.shape[1] for part in parts)
    has_components = width > _WIDE and len(features) > _COMPONENTS
    start = _COMPONENTS if has_components else 0
    x = np.zeros((len(features), start + width), np.float32)
    edges = start + np.cumsum([0, *(part.shape[1] for part in parts)])
    for part, left, right in zip(parts, edges[:-1], edges[1:], strict=True):
        standardize(part, out=x[:, left:right])
    if has_components and x.any():
        x[:, :start] = standardize(compress(x))
    return x


def guess(families: tuple[str, ...], x: Array, y: Array, fit: Array, ask: Array, seed: int) -> dict[str, Array]:
    """Fit each family on the rows `fit`, with classes weighted equally, and give its probabilities for `ask`."""
    if not can_learn(y, fit, ask):
        return {family: np.zeros((len(ask), y.max() + 1), np.float32) for family in families}
    if x.shape[1] > _WIDE:
        x = x[:, np.union1d(np.arange(_COMPONENTS), wide.rank_columns(x, y, fit)[:_TELLING])]
    if x.shape[1] > _NARROW:
        fit = _thinned(y, fit, seed)

    classes = int(y.max()) + 1
    counts = np.bincount(y[fit], minlength=classes)
    # Short codes repeat, and a weighted row does the work of its copies.
    points, point = distinct(x[fit])
    pairs, copies = np.unique(point * classes + y[fit], return_counts=True)
    pair_points, pair_classes = np.divmod(pairs, classes)
    weights = copies * len(fit) / (np.count_nonzero(counts) * counts[pair_classes])
    questions, question = distinct(x[ask])
    results = {family: np.zeros((len(ask), classes), np.float32) for family in families}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", UserWarning)
        for family in families:
            model = FAMILIES[family](len(pairs), classes, seed)
            model.fit(points[pair_points], pair_classes, sample_weight=weights)
            results[family][:, model.classes_] = model.predict_proba(questions)[question]
    return results


def guess_by_search(x: Array, y: Array, fit: Array, ask: Array, seed: int) -> dict[str, Array]:
    """As `guess`, for the attackers that search every column for a leak that the rest would drown."""
    if x.shape[1] <= _NARROW or not can_learn(y, fit, ask):
        return {}
    best = x[:, wide.best_columns(x, y, fit)]
    results = {"best_columns": guess(("forest",), best, y, fit, ask, seed)["forest"]}
    if x.shape[1] > _WIDE:
        results |= wide.ridge(x, y, _thinned(y, fit, seed), ask)
    return results


def can_learn(y: Array, fit: Array, ask: Array) -> bool:
    return len(ask) > 0 and len(np.unique(y[fit])) > 1


def _thinned(y: Array, fit: Array, seed: int) -> Array:
    """At most `_FIT_ROWS` of the rows `fit`. The common classes are thinned out, and the rare ones kept whole."""
    if len(fit) <= _FIT_ROWS:
        return fit
    keys = np.random.default_rng(seed).random(len(fit)) * np.bincount(y[fit])[y[fit]]
    return np.asarray(fit[np.argsort(keys)[:_FIT_ROWS]])
