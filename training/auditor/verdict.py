"""How a verdict is reached.

Three tests compare the attacker on the features with the floor, an attacker who knows only the tasks' true labels:

- the mean: balanced accuracy over all values of the private label;
- each value against the rest;
- the samples on which the attacker is surest.

A label fails when any test is over its limit by more than luck. It passes when the mean is within its limit, the other
two each rule out a large leak, and the data could have shown a leak at all. Anything else is inconclusive.

A release takes the worst verdict of its labels. It also fails when its inputs can be rebuilt (`reconstruction`), and
while the fail of an earlier audit stands (`history`).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cutlayer.formats.features import Array
from cutlayer.formats.release import Verdict
from cutlayer.training.auditor import intervals, pooling
from cutlayer.training.auditor.findings import Detection, Leak, Score
from cutlayer.training.auditor.leaks import Guesses
from cutlayer.training.auditor.plans import Plan
from cutlayer.training.auditor.reconstruction import Reconstruction
from cutlayer.training.auditor.worst_off import Comparison, Contest

# The shares of false alarms at which each value is tested. The higher finds a value that hides among a few others.
_LOW_RATE = 0.01
_HIGH_RATE = 0.3
_SUREST_RATE = 0.001
# The chance of a false fail from the surest samples, and again from all the tests of values together.
_RISK = 0.01
_FEWEST_UNITS_TO_FAIL = 3
_FEWEST_UNITS_TO_JUDGE = 10
_MOST_RARE_SHARE = 0.2
_NEAR_CERTAINTY = 0.95
_SAMPLES_PER_CODE_FOR_CEILING = 4


@dataclass(frozen=True)
class Limits:
    """The limit on the mean's excess, as a share, and those that follow from it. Comments give their defaults."""

    mean: float

    @property
    def value(self) -> float:
        # 10% of a value's samples. At the same false alarms, that is the mean's limit for this value against the rest.
        return 2 * self.mean

    @property
    def large_value(self) -> float:
        # Half of a value's samples.
        return 10 * self.mean

    @property
    def surest(self) -> float:
        # 0.5% of all samples. It is a square so that a limit which allows everything does so here too.
        return 2 * self.mean**2

    @property
    def large_surest(self) -> float:
        # 5% of all samples.
        return max(self.mean, self.surest)


@dataclass(frozen=True)
class _Outcome:
    verdict: Verdict
    reason: str
    test: Literal["mean", "value", "surest", "data"] | None


def overall(private: Iterable[Verdict], rebuilt: Reconstruction | None) -> Verdict:
    """A release's verdict. That its inputs are not rebuilt says nothing of a private label, and so is no pass."""
    verdicts = set(private)
    if (rebuilt and rebuilt.verdict == "fail") or "fail" in verdicts:
        return "fail"
    if (rebuilt and rebuilt.is_probably_over_limit) or "inconclusive" in verdicts:
        return "inconclusive"
    return "pass" if verdicts else "unmeasured"


def leaves_no_room(floor: float, limit: float) -> bool:
    """Whether the floor is so near certainty that no attacker could gain the limit, with any number of samples."""
    return floor >= max(_NEAR_CERTAINTY, 1 - limit)


def reveals(floor: float, classes: int) -> bool:
    """Whether the floor is at least halfway from chance to certainty."""
    return floor >= (1 + 1 / classes) / 2


def judge(plan: Plan, attack: Guesses, floor: Guesses, raw: Guesses, codes: Array, limits: Limits) -> Leak:
    """One private label's verdict, from attacks on three views of its samples. `codes` are equal for equal features."""
    guesses = attack.probabilities, floor.probabilities, raw.probabilities
    score, mean_outcome = _test_mean(*guesses, plan.y, plan.units, plan.folds, limits.mean)
    is_short = _SAMPLES_PER_CODE_FOR_CEILING * len(np.unique(codes)) <= len(codes)
    contest = Contest(attack.suspicion, floor.suspicion, plan)
    worst_value, too_rare, value_outcome = _test_values(contest, plan, is_short, limits)
    surest, surest_outcome = _test_surest(contest, plan, limits)

    outcomes = [mean_outcome, value_outcome, surest_outcome]
    if fails := [outcome for outcome in outcomes if outcome.verdict == "fail"]:
        # Where the mean fails, the others add nothing that a reader needs.
        reason = mean_outcome.reason if mean_outcome in fails else " ".join(fail.reason for fail in fails)
        outcome = _Outcome("fail", reason, fails[0].test)
    elif doubts := [outcome for outcome in outcomes if outcome.verdict == "inconclusive"]:
        outcome = doubts[0]
    else:
        outcome = _Outcome(
            "pass",
            "The gain is within the limit. No single value is given away, and nor is a small group of samples.",
            None,
        )

    return Leak(
        verdict=outcome.verdict,
        reason=outcome.reason,
        decided_by=outcome.test,
        attack=score.attack,
        floor=score.floor,
        raw=score.raw,
        excess=score.excess,
        interval=score.interval,
        classes=score.classes,
        samples=score.samples,
        ceiling=intervals.ceiling(codes, plan.y, plan.units) if is_short else None,
        worst_value=worst_value,
        surest=surest,
        too_rare=list(too_rare),
        rare=sum(too_rare.values()),
        answer_reveals=reveals(score.floor, score.classes),
        cross_fitted_by=plan.unit_name,
        units=len(np.unique(plan.units)),
        attackers=attack.families,
        pooled=_pooled(guesses, plan, limits.mean),
    )


def _test_mean(
    attack: Array, floor: Array, raw: Array, y: Array, units: Array, folds: Array, limit: float
) -> tuple[Score, _Outcome]:
    attack, floor, raw = (intervals.hits(scores, y) for scores in (attack, floor, raw))
    # Whoever has the raw input can run the extractor, and then the attacker on the features.
    if intervals.balanced(raw, y) < intervals.balanced(attack, y):
        raw = attack
    accuracy, floor_accuracy, raw_accuracy = (round(intervals.balanced(right, y), 4) for right in (attack, floor, raw))
    classes = len(np.unique(y))
    low, high = intervals.interval(attack - floor, y, units, folds)

    # In a small balanced sample, each fold lacks what the others have in excess, and the floor falls below chance.
    if low > limit and intervals.interval(attack - 1 / classes, y, units, folds)[0] <= limit:
        reason = "So few samples make the right answer seem worse than a blind guess, which inflates the gain."
        outcome = _Outcome("inconclusive", reason, "data")
    elif low > limit:
        reason = (
            f"An attacker guesses it {accuracy:.1%} of the time, against {floor_accuracy:.1%} without the features."
        )
        outcome = _Outcome("fail", reason, "mean")
    elif intervals.interval(raw - floor, y, units, folds)[0] <= 0:
        reason = "Even raw inputs say no more about it than the right answer, so this audit could not see a leak."
        if leaves_no_room(floor_accuracy, limit):
            reason = "The right answer alone gives it away, so the features have nothing left to hide."
        outcome = _Outcome("inconclusive", reason, "data")
    elif high > limit:
        reason = "The gain may be on either side of the limit. More test samples or people would settle it."
        outcome = _Outcome("inconclusive", reason, "mean")
    else:
        outcome = _Outcome("pass", "", None)
    excess = round(accuracy - floor_accuracy, 4)
    return Score(accuracy, floor_accuracy, raw_accuracy, excess, (low, high), outcome.verdict, classes, len(y)), outcome


def _test_values(
    contest: Contest, plan: Plan, is_short: bool, limits: Limits
) -> tuple[Detection | None, dict[str, int], _Outcome]:
    """The worst value, the sample counts of those that are too rare to judge, and what follows."""
    risk = _RISK / (2 * len(plan.names))
    judged, too_rare = [], dict(plan.left_out)
    for value, name in enumerate(plan.names):
        strict, loose = (contest.compare([value], rate, risk) for rate in (_LOW_RATE, _HIGH_RATE))
        over = [test for test in (strict, loose) if test.units >= _FEWEST_UNITS_TO_FAIL and test.exceeds(limits.value)]
        is_rare = strict.units < _FEWEST_UNITS_TO_JUDGE
        if over:
            judged.append(_detection(name, over[0], "fail"))
        # Only a lookup table can be trusted to learn a value from a handful of samples.
        elif strict.rules_out(limits.large_value) and (is_short or not is_rare):
            judged.append(_detection(name, strict, "pass"))
        elif is_rare and strict.excess < limits.large_value:
            too_rare[name] = len(strict.attack)
        else:
            judged.append(_detection(name, strict, "inconclusive"))

    severity = ("pass", "inconclusive", "fail").index
    worst = max(judged, key=lambda found: (severity(found.verdict), found.attack - found.floor), default=None)
    rare_share = sum(too_rare.values()) / (len(plan.y) + sum(plan.left_out.values()))
    if worst and worst.verdict == "fail":
        reason = (
            f'The value "{worst.value}" stands out: an attacker finds {worst.attack:.0%} of its {worst.samples:,} '
            f"samples with {worst.false_positive_rate:.0%} false alarms, "
            f"against {worst.floor:.0%} without the features."
        )
        outcome = _Outcome("fail", reason, "value")
    elif rare_share > _MOST_RARE_SHARE:
        reason = f"{rare_share:.0%} of the samples have a value that is too rare to judge. Add samples."
        outcome = _Outcome("inconclusive", reason, "data")
    elif worst and worst.verdict == "inconclusive":
        reason = f'A large leak of the value "{worst.value}" is not ruled out. More samples of it would settle that.'
        outcome = _Outcome("inconclusive", reason, "value")
    else:
        outcome = _Outcome("pass", "", None)
    return worst, too_rare, outcome


def _test_surest(contest: Contest, plan: Plan, limits: Limits) -> tuple[Detection, _Outcome]:
    surest = contest.compare(list(range(len(plan.names))), _SUREST_RATE, _RISK)
    if surest.exceeds(limits.surest):
        found = _detection(None, surest, "fail")
        reason = f"About {found.exposed:,} of the {found.samples:,} samples ({surest.excess:.1%}) are exposed"
        if plan.unit_name in ("group", "person"):
            people = len(np.unique(plan.units))
            reason += f", as many as those of {round(surest.excess * people):,} of the {people:,} people or groups"
        return found, _Outcome("fail", f"{reason}: an attacker picks out their value with few false alarms.", "surest")
    if surest.rules_out(limits.large_surest):
        return _detection(None, surest, "pass"), _Outcome("pass", "", None)
    reason = (
        f"It is not ruled out that {limits.large_surest:.0%} of the samples are exposed. "
        "More test samples or people would settle it."
    )
    return _detection(None, surest, "inconclusive"), _Outcome("inconclusive", reason, "surest")


def _detection(value: str | None, test: Comparison, verdict: Verdict) -> Detection:
    attack, floor = round(float(test.attack.mean()), 4), round(float(test.floor.mean()), 4)
    samples = len(test.attack)
    return Detection(value, test.rate, attack, floor, samples, max(0, round(test.excess * samples)), verdict)


def _pooled(guesses: tuple[Array, Array, Array], plan: Plan, limit: float) -> dict[str, Score]:
    """The mean's test for bags of samples. It is reported and decides nothing, since even a bare answer fails it."""
    scores = {}
    for size in pooling.SIZES:
        if bags := pooling.fill_bags(plan, size):
            attack, floor, raw = (bags.evidence(probabilities) for probabilities in guesses)
            scores[str(size)], _ = _test_mean(attack, floor, raw, bags.y, bags.units, np.zeros_like(bags.y), limit)
    return scores
