"""The content of `report.json`. Accuracies and shares run from 0 to 1.

A private label is a column that the features should not give away, and its values are its classes. The floor is what
an attacker achieves from the tasks' true labels alone.
"""

from typing import Any, Literal

import msgspec

from cutlayer.formats.audits import Overview
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import Verdict
from cutlayer.training.auditor.reconstruction import Reconstruction
from cutlayer.training.tasks.metrics import Metric


class Score(msgspec.Struct, frozen=True):
    """Balanced accuracies in guessing a private label. `interval` is the 95% confidence interval of `excess`."""

    attack: float
    floor: float
    raw: float
    excess: float
    interval: tuple[float, float]
    verdict: Verdict
    classes: int
    samples: int


class Detection(msgspec.Struct, frozen=True):
    """How many samples an attacker picks out when it may raise only so many false alarms.

    Attributes:
        value: The value that is told from the rest, or None where every sample's own value is.
        false_positive_rate: The share of the samples without a value that are wrongly picked out for it.
        attack: The share of the samples with it that are picked out from the features.
        floor: The same share for the floor.
        samples: How many samples those two are shares of.
        exposed: How many more samples the features give away than the floor does.
        verdict: "fail" if the leak is over the limit, "pass" if a large leak is ruled out, and else "inconclusive".
    """

    value: str | None
    false_positive_rate: float
    attack: float
    floor: float
    samples: int
    exposed: int
    verdict: Verdict


class Leak(msgspec.Struct, frozen=True, kw_only=True):
    """What the features give away about one private label. The figures are None when no attacker ran.

    Attributes:
        verdict: The verdict that stands. It is "fail" while an earlier audit's fail stands, whatever the figures say.
        reason: Why, in whole sentences of plain words, with names and figures.
        decided_by: The test that gave the verdict: the "mean", the worst "value", the "surest" samples, the audit's
            "history", a "floor" whose head barely predicts its column, or a lack of "data". None for a pass.
        attack: The balanced accuracy of the best attacker on the features.
        floor: That of an attacker who knows only the tasks' true labels.
        raw: That of the best attacker on raw inputs, who can also run the extractor.
        excess: `attack` minus `floor`.
        interval: The 95% confidence interval of `excess`.
        ceiling: With 95% confidence no attacker at all does better than this. None unless features take few values.
        worst_value: The value that is picked out best, of those that are not too rare to judge.
        surest: The samples on which the attacker is surest. Its `exposed` says how many are given away.
        too_rare: The values with too few samples to judge.
        answer_reveals: Whether the floor is at least halfway from chance to certainty.
        classes: How many values were attacked. Chance is one over this.
        samples: How many samples were attacked.
        blank: How many samples were left out because their cell is empty.
        rare: How many samples have a value in `too_rare`.
        quartiles: The three edges between the classes, if a number was scored by its quartile.
        grouping: A sentence on what was guessed, if that was neither the exact value nor the quartile.
        cross_fitted_by: The unit that was kept whole: "sample", "group", "person", "recording" or "time block".
        units: How many such units were attacked.
        attackers: Each family's balanced accuracy.
        pooled: The figures for an attacker who adds up this many samples from one source, where the data has so many.
    """

    verdict: Verdict
    reason: str
    decided_by: Literal["mean", "value", "surest", "history", "floor", "data"] | None
    attack: float | None = None
    floor: float | None = None
    raw: float | None = None
    excess: float | None = None
    interval: tuple[float, float] | None = None
    ceiling: float | None = None
    worst_value: Detection | None = None
    surest: Detection | None = None
    too_rare: list[str] = []
    answer_reveals: bool = False
    classes: int = 0
    samples: int = 0
    blank: int = 0
    rare: int = 0
    quartiles: list[float] | None = None
    grouping: str | None = None
    cross_fitted_by: str | None = None
    units: int = 0
    attackers: dict[str, float] = {}
    pooled: dict[str, Score] = {}


class Task(msgspec.Struct, frozen=True):
    """How well one head does. The first four fields are None for tags and numbers, which have `metrics`.

    Attributes:
        accuracy: The share of samples that it gets right.
        balanced_accuracy: The mean of that share over the classes.
        chance: The balanced accuracy of a guess.
        commonest: The accuracy of always answering with the commonest class.
        beats_guess: Whether `balanced_accuracy` is clearly above `chance`, or the first metric above its baseline.
        column: The column of true labels that it was scored on. None if there were several.
        output: The kind of its answer.
        metrics: First the figure for all its tags or numbers, and then one for each.
    """

    accuracy: float | None
    balanced_accuracy: float | None
    chance: float | None
    commonest: float | None
    beats_guess: bool
    column: str | None = None
    output: str = "class"
    metrics: list[Metric] = []

    @staticmethod
    def of_metrics(metrics: list[Metric], output: str, columns: list[str]) -> "Task":
        column = columns[0] if len(columns) == 1 else None
        return Task(None, None, None, None, metrics[0].beats_baseline, column, output, metrics)

    @property
    def skill(self) -> float:
        """How far the head lies on the way from a guess, at 0, to certainty, at 1."""
        if self.balanced_accuracy is None or self.chance is None:
            return self.metrics[0].skill
        return max(0.0, self.balanced_accuracy - self.chance) / (1 - self.chance or 1)


class Samples(msgspec.Struct, frozen=True):
    """How many samples scored the heads, and how many were given to the attackers."""

    test: int
    attacked: int


class BundleCost(msgspec.Struct, frozen=True):
    """The bundle's size, and the median time to extract one sample on one core."""

    bytes: int
    extract_ms: float


class PastAudit(Overview, frozen=True):
    """One audit of this extractor.

    Attributes:
        private: The verdict of its own data for each private label.
        reconstruction: Its verdict on rebuilding, if that was tried.
    """

    private: dict[str, Verdict]
    reconstruction: Verdict | None


class StandingFail(msgspec.Struct, frozen=True):
    """An earlier audit's fail. `label` is None where the inputs were rebuilt."""

    label: str | None
    reason: str
    date: str | None
    data: str | None
    limit_points: float


class Findings(msgspec.Struct, frozen=True, kw_only=True):
    """The whole report.

    Attributes:
        format: The version of this file.
        extractor: The hash of the bundle that was audited.
        heads: The hash of each head's weights at the time.
        verdict: The verdict that stands, with the fails of earlier audits.
        limit_points: This audit's limit.
        accuracy: That of the first task. None when no head could be scored, or the first gives tags or numbers.
        bits: The most that one sample's features can hold.
        features: Their shape.
        input: The kind of input.
        tasks: By the name of the head.
        floor_tasks: The columns whose true labels make the floor.
        floor_heads: Where the data has none, the heads whose own answers make it. With neither, the floor is chance.
        new_people: For a gallery's extractor, how many of its classes were attacked, none of which trained it.
        attackers_ran: Whether any private label was attacked.
        private: By the name of the column.
        reconstruction: How well inputs were rebuilt. None when there were too few samples to try.
        standing_fails: The fails of earlier audits that still stand.
        cleared_fails: Those that a larger audit has cleared.
        history: Every audit of this extractor, oldest first. The last is this one.
        samples: How many samples were used.
        bundle: What the extractor costs a phone.
        training: How training went, for a release from `train`.
        cut: Where the model was cut and what that costs, for a release from `cut`.
        notes: What was left out or taken on trust.
    """

    format: Literal[1] = 1
    extractor: str
    heads: dict[str, str]
    verdict: Verdict
    limit_points: float
    accuracy: float | None
    bits: float
    features: FeatureSpec
    input: str
    tasks: dict[str, Task]
    floor_tasks: list[str]
    floor_heads: list[str] = []
    new_people: int | None
    attackers_ran: bool
    private: dict[str, Leak]
    reconstruction: Reconstruction | None
    standing_fails: list[StandingFail]
    cleared_fails: list[StandingFail] = []
    history: list[PastAudit]
    samples: Samples
    bundle: BundleCost
    training: dict[str, Any] | None
    cut: dict[str, Any] | None = None
    notes: list[str]
