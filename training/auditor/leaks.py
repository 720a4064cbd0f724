"""Runs the attackers on one private label, so that each sample is guessed by one that never saw it.

In turn one fold is scored, the next chooses among the families of attackers, and the other three fit them.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from cutlayer.formats.features import Array
from cutlayer.training.auditor import attackers, map_attackers
from cutlayer.training.auditor.intervals import balanced, hits
from cutlayer.training.auditor.plans import FOLDS, Plan
from cutlayer.training.auditor.shapes import Maps
from cutlayer.training.tasks.task import Floor

_SAMPLES_PER_SHORT_CODE = 20
_MOST_ONE_HOT = 256
# A value's own samples choose its attacker, together with this many imagined ones that stand for all values.
_IMAGINED_SAMPLES = 3


@dataclass(frozen=True)
class Guesses:
    """What the attackers made of a plan's samples. The arrays have a row for each sample and a column for each value.

    Attributes:
        probabilities: From the family that is right most often.
        suspicion: From the family that is best at picking out that value. Only its order within a column has meaning.
        families: Each family's own balanced accuracy.
    """

    probabilities: Array
    suspicion: Array
    families: dict[str, float]


def one_hot(task: Array) -> Array:
    """The true labels as an attacker's input. Very many classes get random bits, which tell them apart as well."""
    _, ids = np.unique(task, return_inverse=True)
    count = int(ids.max()) + 1
    codes = np.eye(count) if count <= _MOST_ONE_HOT else np.random.default_rng(0).integers(2, size=(count, 128))
    return attackers.standardize(codes.astype(np.float32)[ids])


def floor_view(floor: Floor) -> Array:
    """The answers as an attacker's input."""
    return np.hstack([one_hot(floor.classes), attackers.standardize(floor.rounded)])


def attack(
    x: Array,
    plan: Plan,
    families: tuple[str, ...] = tuple(attackers.FAMILIES),
    *,
    search: bool = False,
    maps: Maps | None = None,
) -> Guesses:
    """Attack `x`, which has a row for each audited sample.

    `search` adds the attackers that search its columns, and `maps` those that use the features' layout.
    """
    probabilities = np.full((len(plan.y), len(plan.names)), 1 / len(plan.names), np.float32)
    suspicion = np.zeros(probabilities.shape)
    code_count = len(np.unique(attackers.code_ids(x)[plan.rows]))
    if code_count == 1:
        return Guesses(probabilities, suspicion, {})

    # The attackers index `x` as it is, because a copy of wide features would double the memory.
    y = np.zeros(len(x), int)
    y[plan.rows] = plan.y
    right: dict[str, Array] = defaultdict(lambda: np.zeros(len(plan.y)))
    summaries = None if maps is None else map_attackers.pooled(maps)
    for fold in range(FOLDS):
        scored, choosing = plan.folds == fold, plan.folds == (fold + 1) % FOLDS
        fit, ask = plan.rows[~scored & ~choosing], np.r_[plan.rows[scored], plan.rows[choosing]]
        guesses = attackers.guess(families, x, y, fit, ask, seed=fold)
        if search:
            guesses |= attackers.guess_by_search(x, y, fit, ask, seed=fold)
        if maps is not None and summaries is not None:
            guesses |= map_attackers.guess(maps, summaries, y, fit, ask, seed=fold)
        on_scored = {family: guess[: scored.sum()] for family, guess in guesses.items()}
        on_choosing = {family: guess[scored.sum() :] for family, guess in guesses.items()}

        truth = plan.y[choosing]
        merit = {family: balanced(hits(guess, truth), truth) for family, guess in on_choosing.items()}
        if _SAMPLES_PER_SHORT_CODE * code_count <= len(plan.y):
            # A lookup table can express any attack on a few codes, so another family must beat it by more than luck.
            merit["neighbours"] += 1 / np.sqrt(max(1, len(np.unique(plan.units[choosing]))))
            suspicion[scored] = on_scored["neighbours"]
        else:
            suspicion[scored] = _suspicion(list(on_scored.values()), list(on_choosing.values()), truth)
        probabilities[scored] = on_scored[max(merit, key=merit.__getitem__)]
        for family, guess in on_scored.items():
            right[family][scored] = hits(guess, plan.y[scored])
    accuracies = {family: round(balanced(right[family], plan.y), 4) for family in right}
    return Guesses(probabilities, suspicion, accuracies)


def _suspicion(on_scored: list[Array], on_choosing: list[Array], truth: Array) -> Array:
    """Score each value by the family that picks it out best in the choosing fold.

    Accuracy cannot choose that family, since a leak of a few samples moves it by less than luck does.
    """
    value_count = on_scored[0].shape[1]
    # A true sample earns minus the log of the share of other samples that look as suspect, so sure hits count most.
    earned = np.zeros((len(on_choosing), value_count))
    for family, guess in enumerate(on_choosing):
        for value in np.unique(truth):
            own, others = guess[truth == value, value], guess[truth != value, value]
            earned[family, value] = -np.log(1 - _share_below(own, others)).sum()
    typical = earned.sum(axis=1, keepdims=True) / max(1, len(truth))
    chosen = (earned + _IMAGINED_SAMPLES * typical).argmax(axis=0)

    suspicion = np.zeros(on_scored[0].shape)
    for value, family in enumerate(chosen):
        scores, others = on_scored[family][:, value], on_choosing[family][truth != value, value]
        # Folds may choose different families, whose probabilities compare badly. Ranks compare, so these come first.
        # Samples that are beyond all the others share the top rank in every fold.
        ranks = np.searchsorted(np.sort(others), scores) / max(1, len(others))
        suspicion[:, value] = ranks + 1e-6 * scores
    return suspicion


def _share_below(scores: Array, others: Array) -> Array:
    """The share of `others` that lie below each score, which never reaches 1. A tie counts half."""
    ordered = np.sort(others)
    below = (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / 2
    return np.asarray(below / (len(others) + 1))


def quick(x: Array, plan: Plan) -> float:
    """A cheaper attack's balanced accuracy, for comparing candidates on validation data."""
    return balanced(hits(attack(x, plan, attackers.QUICK).probabilities, plan.y), plan.y)
