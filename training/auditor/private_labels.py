"""Attacks each private label from three views of the same samples: features, true labels and raw inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from cutlayer.formats.features import Array
from cutlayer.training.auditor import groupings, intervals, leaks, plans, verdict
from cutlayer.training.auditor.findings import Leak
from cutlayer.training.auditor.leaks import Guesses
from cutlayer.training.auditor.plans import Plan, Secret
from cutlayer.training.auditor.shapes import Maps
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.tasks.task import Floor

_TOO_FEW = "No attacker ran, because fewer than two of its values have enough unseen samples to learn from."
# A head with less skill than this barely predicts its column.
_LOW_SKILL = 0.2


@dataclass(frozen=True)
class Audited:
    """The samples that are attacked.

    Attributes:
        data: The whole data set.
        fingerprints: Those of the whole data set.
        index: The samples' places in it. `floor` and `people` have an item for each.
        floor: What the answers tell without the features.
        people: Each sample's class, if the features are a gallery's.
        seed: Decides the folds.
        floor_skill: How well the floor's best head predicts its column, from 0 for chance to 1 for certainty.
        has_own_floor: Whether the floor is a head's own answers, for want of true ones.
    """

    data: Dataset
    fingerprints: Array
    index: Array
    floor: Floor
    people: Array | None
    seed: int
    floor_skill: float = 1.0
    has_own_floor: bool = False


@dataclass(frozen=True)
class Views:
    """What the attackers get, with a row for each audited sample.

    Attributes:
        features: From `attackers.view`.
        codes: From `attackers.code_ids`.
        raw: From `raw_inputs.view`.
        maps: The features in their layout, if they have one.
    """

    features: Array
    codes: Array
    raw: Array
    maps: Maps | None = None


def measure(
    audited: Audited, views: Views | None, column: str, limits: verdict.Limits, failed: Sequence[Array] = ()
) -> Leak:
    """The findings for one private label. `views` is None when the samples are too few to attack.

    A label fails if it leaks in any grouping of its values. Otherwise the findings are those of the first grouping that
    can be attacked. Each mask in `failed` marks the audited samples of a standing fail.
    """
    main = plans.secrets(audited.data, column, audited.index)
    if views is None:
        return _untried(main[0])
    further = groupings.further_secrets(audited.data, column, audited.index, audited.floor.classes)
    found: list[Leak] = []
    for place, secret in enumerate([*main, *further]):
        if place >= len(main) and any(leak.verdict == "fail" for leak in found):
            break
        leak = _measure(audited, views, secret, limits, failed, is_first=not found)
        # That nobody can tell the blank or rare values from the others says nothing of the values themselves.
        if leak and (found or secret.can_pass or leak.verdict == "fail"):
            found.append(leak)
    if not found:
        return _untried(main[0])
    if fails := [leak for leak in found if leak.verdict == "fail"]:
        return max(fails, key=lambda leak: leak.excess or 0)
    if repeated := [leak for leak in found if leak.decided_by == "history"]:
        return repeated[0]
    if audited.has_own_floor:
        return _doubt_own_floor(found[0])
    return _doubt_weak_floor(found[0], audited.floor_skill, limits)


def answer_reveals(audited: Audited, column: str) -> bool:
    """Whether the floor by itself gets at least halfway from chance to certainty about a private label."""
    for secret in plans.secrets(audited.data, column, audited.index):
        if plan := _plan(audited, secret):
            guesses = leaks.attack(leaks.floor_view(audited.floor), plan).probabilities
            if verdict.reveals(intervals.balanced(intervals.hits(guesses, plan.y), plan.y), len(plan.names)):
                return True
    return False


def _plan(audited: Audited, secret: Secret) -> Plan | None:
    classes = audited.floor.classes
    return plans.plan(audited.data, secret, audited.index, classes, audited.seed, audited.fingerprints, audited.people)


def _untried(secret: Secret) -> Leak:
    values, counts = np.unique(secret.ids[secret.ids >= 0], return_counts=True)
    too_rare = [secret.names[value] for value in values[counts < plans.FEWEST_SAMPLES]]
    return _described(Leak(verdict="inconclusive", reason=_TOO_FEW, decided_by="data", too_rare=too_rare), secret)


def _described(leak: Leak, secret: Secret) -> Leak:
    blank = int(np.sum(secret.ids < 0))
    # The history repeats a fail's reason, so that must say by itself what was guessed.
    reason = f"{leak.reason} {secret.grouping}" if secret.grouping and leak.verdict == "fail" else leak.reason
    return msgspec.structs.replace(leak, reason=reason, blank=blank, quartiles=secret.edges, grouping=secret.grouping)


def _measure(
    audited: Audited, views: Views, secret: Secret, limits: verdict.Limits, failed: Sequence[Array], is_first: bool
) -> Leak | None:
    plan = _plan(audited, secret)
    if plan is None:
        return None
    attack = leaks.attack(views.features, plan, search=True, maps=views.maps)
    floor = leaks.attack(leaks.floor_view(audited.floor), plan)
    codes = views.codes[plan.rows]
    # Raw inputs play no part in a fail, so they are attacked only for findings that may be reported.
    leak = None if is_first else verdict.judge(plan, attack, floor, attack, codes, limits)
    if leak is None or leak.verdict == "fail" or failed:
        leak = verdict.judge(plan, attack, floor, leaks.attack(views.raw, plan), codes, limits)
    if leak.verdict != "fail" and any(
        _fail_alone(mask[plan.rows], plan, attack, floor, codes, limits) for mask in failed
    ):
        reason = "The samples that failed then still fail by themselves, however many others are added."
        leak = msgspec.structs.replace(leak, verdict="inconclusive", reason=reason, decided_by="history")
    return _described(leak, secret)


def _fail_alone(kept: Array, plan: Plan, attack: Guesses, floor: Guesses, codes: Array, limits: verdict.Limits) -> bool:
    """Whether the plan's samples in the mask `kept` fail by themselves, on the guesses of the whole audit."""
    values, y = np.unique(plan.y[kept], return_inverse=True)
    if len(values) < 2:
        return False
    part = replace(
        plan,
        rows=plan.rows[kept],
        y=y,
        names=[plan.names[value] for value in values],
        units=plan.units[kept],
        folds=plan.folds[kept],
        sources=plan.sources[kept],
    )
    cells = np.ix_(kept, values)
    attack, floor = (Guesses(whole.probabilities[cells], whole.suspicion[cells], {}) for whole in (attack, floor))
    return verdict.judge(part, attack, floor, attack, codes[kept], limits).verdict == "fail"


def _doubt_own_floor(leak: Leak) -> Leak:
    """Without true labels, nothing shows that a right answer would reveal what the model's answer does."""
    if leak.verdict != "pass" or not leak.answer_reveals:
        return leak
    reason = (
        f"The model's own answer gives it away: it is guessed {leak.floor:.1%} of the time from that alone. "
        "Audit with `--label` to show whether a right answer would too."
    )
    return msgspec.structs.replace(leak, verdict="inconclusive", reason=reason, decided_by="floor")


def _doubt_weak_floor(leak: Leak, skill: float, limits: verdict.Limits) -> Leak:
    """A head that barely predicts its column reveals little of it, so that column cannot excuse a large gain."""
    if leak.verdict != "pass" or skill >= _LOW_SKILL:
        return leak
    assert leak.attack is not None and leak.floor is not None
    chance = 1 / leak.classes
    if leak.attack - chance - skill * max(0.0, leak.floor - chance) <= limits.mean:
        return leak
    reason = (
        f"An attacker guesses it {leak.attack:.1%} of the time. The right answer would excuse that, but the model "
        "seldom does better than a guess at it. Check that `--label` names the model's task."
    )
    return msgspec.structs.replace(leak, verdict="inconclusive", reason=reason, decided_by="floor")
