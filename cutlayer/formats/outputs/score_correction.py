"""Turns a trained head's own scores into the chance that its answer is right.

Training draws rare classes more often, so that they are found. A head therefore gives a rare class more readily than
its chance alone would warrant, and overrates it. The correction keeps the answer and changes only the scores.
"""

import msgspec
import numpy as np

from cutlayer.formats.features import Array

_LEAST_DOUBT = 1e-6


class Correction(msgspec.Struct, frozen=True):
    """The answer's log-odds are multiplied by `slope`, and its label's item of `offsets` is added."""

    slope: float
    offsets: list[float]


def log_odds(scores: Array) -> Array:
    clipped = scores.astype(np.float64).clip(_LEAST_DOUBT, 1 - _LEAST_DOUBT)
    return np.asarray(np.log(clipped / (1 - clipped)))


def correct(scores: Array, indices: Array, slope: float, offsets: Array) -> Array:
    """Corrected scores for rows of ranked labels. The other labels share what is left, but none passes the answer."""
    before = scores[:, :1]
    after = 1 / (1 + np.exp(-slope * log_odds(before) - offsets[indices[:, :1]]))
    others = scores[:, 1:] * (1 - after) / np.maximum(1 - before, _LEAST_DOUBT)
    return np.concatenate([after, np.minimum(others, np.minimum(after, 1 - after))], axis=1)
