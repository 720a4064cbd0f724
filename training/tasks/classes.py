"""Classes: one label out of several. Their floor is the class itself, `Floor.of_classes`."""

from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from cutlayer.formats.features import Array

_GAIN_OVER_A_GUESS = 0.03
# A model may give up some accuracy to find a rare class, but only for this much balanced accuracy.
_GAIN_WORTH_LOWER_ACCURACY = 0.1


class Scores(NamedTuple):
    """`findings.Task` describes these."""

    accuracy: float
    balanced_accuracy: float
    chance: float
    commonest: float
    beats_guess: bool


def loss(logits: Tensor, ids: Tensor, smoothing: float) -> Tensor:
    return F.cross_entropy(logits, ids, label_smoothing=smoothing)


def merits(logits: Tensor, ids: Tensor) -> Tensor:
    """1 for each row whose answer is right, and 0 for the others."""
    return (logits.argmax(1) == ids).double()


def score(given: Array, truth: Array, class_count: int) -> Scores:
    """How good the answers `given` are, from a head that knows this many classes."""
    right, (_, ids, counts) = given == truth, np.unique(truth, return_inverse=True, return_counts=True)
    accuracy, balanced = float(right.mean()), float(np.mean(np.bincount(ids, right) / counts))
    chance, commonest = 1 / class_count, float(counts.max() / len(truth))
    needed = _GAIN_OVER_A_GUESS if accuracy > commonest else _GAIN_WORTH_LOWER_ACCURACY
    beats_guess = balanced >= chance + needed
    return Scores(round(accuracy, 4), round(balanced, 4), round(chance, 4), round(commonest, 4), beats_guess)
