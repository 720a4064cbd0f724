"""Each row's best labels, for the kinds of output that rank them."""

from collections.abc import Sequence

import numpy as np

from cutlayer.formats.features import Array
from cutlayer.formats.outputs.base import Agreement, Answers
from cutlayer.formats.outputs.results import Scored

# Up to this many scores in all, one sort is quicker than a partition and a shorter sort.
_SORTED_WHOLE = 1024


def best(scores: Array, k: int) -> tuple[Array, Array]:
    """Each row's k best scores, and their columns."""
    rows = np.arange(len(scores))[:, None]
    if k == 1:
        columns = scores.argmax(axis=1)[:, None]
    elif scores.size <= _SORTED_WHOLE or k >= scores.shape[1]:
        columns = (-scores).argsort(axis=1, kind="stable")[:, :k]
    else:
        # Sorted by column, so that equal scores keep the order of their labels.
        columns = np.sort(scores.argpartition(-k, axis=1)[:, -k:], axis=1)
        columns = columns[rows, (-scores[rows, columns]).argsort(axis=1, kind="stable")]
    return scores[rows, columns], columns


def scored(labels: Sequence[str], scores: Array, columns: Array) -> list[Scored]:
    """The labels of these columns with their scores, in one flat list, which is cheaper than a list for each row."""
    names = map(labels.__getitem__, columns.ravel().tolist())
    return list(map(Scored, names, scores.astype(np.float64).round(6).ravel().tolist()))


def tops(labels: Sequence[str], ranked: Answers, top_ks: Sequence[int]) -> list[list[Scored]]:
    """Each row's ranking, as long as that row asks."""
    scores, columns = ranked
    flat, width = scored(labels, scores, columns), scores.shape[1]
    return [flat[at : at + top_k] for at, top_k in zip(range(0, len(flat), width), top_ks, strict=True)]


def compare_best(exact: Answers, other: Answers) -> Agreement:
    (scores, columns), (other_scores, other_columns) = exact, other
    return Agreement.of_scores("label", columns[:, 0] == other_columns[:, 0], abs(scores[:, 0] - other_scores[:, 0]))
