"""The two error rates that a gallery of some size is expected to have, as figures and in words."""

import itertools

import msgspec

from cutlayer.formats.release import HeadSpec
from cutlayer.matching.thresholds import ACCEPTS_NOBODY, Calibration, Rate, Sizes

_EXAMPLE_LABELS = (1, 10, 100)
_EXAMPLE_ENTRIES = 5


class Share(msgspec.Struct, frozen=True):
    """A share as measured, and its 95% interval."""

    measured: float
    low: float
    high: float

    @staticmethod
    def of(rate: Rate) -> "Share":
        return Share(*(round(value, 6) for value in rate))

    def __str__(self) -> str:
        digits = 2 if self.measured < 0.1 else 0
        return f"{self.measured:.{digits}%} ({self.low:.{digits}%} to {self.high:.{digits}%})"


class Errors(msgspec.Struct, frozen=True):
    """`enough_classes` is false where too few were measured to observe so rare a false match."""

    labels: int
    threshold: float
    strangers_accepted: Share
    owners_accepted: Share
    enough_classes: bool
    classes_needed: int

    def __str__(self) -> str:
        if self.threshold == ACCEPTS_NOBODY:
            return "accepts nobody, because no score is high enough to keep strangers out"
        return (
            f"accepts {self.strangers_accepted} of strangers and {self.owners_accepted} of owners, "
            f"from a score of {self.threshold:.3f}"
        )


def expected(calibration: Calibration, sizes: Sizes, recall: float | None = None) -> Errors:
    threshold = calibration.threshold(sizes) if recall is None else calibration.threshold_keeping(sizes, recall)
    strangers, owners = calibration.strangers_accepted(sizes, threshold), calibration.owners_accepted(sizes, threshold)
    needed = calibration.classes_needed(sizes)
    enough = calibration.classes >= needed or recall is not None
    return Errors(sum(sizes.values()), threshold, Share.of(strangers), Share.of(owners), enough, needed)


def examples(calibration: Calibration) -> list[Errors]:
    return [expected(calibration, {_EXAMPLE_ENTRIES: labels}) for labels in _EXAMPLE_LABELS]


def describe(head: HeadSpec, with_examples: bool = False) -> list[str]:
    """Sentences on a gallery head's errors, and optionally on those of live galleries of a few sizes."""
    calibration = Calibration.of([head])
    if calibration is None:
        rule = "always answers" if head.threshold is None else f"accepts scores from {head.threshold}"
        return [f'Gallery "{head.name}" {rule}, and its errors are not known. `cutlayer gallery calibrate` finds them.']
    own = msgspec.convert(head.config["errors"], Errors)
    others = examples(calibration) if with_examples else []
    sentences = [
        f"Errors were measured on {calibration.classes:,} classes that did not train the extractor. "
        "Brackets give 95% intervals.",
        *(f"A gallery of {_labels(each)} with {_EXAMPLE_ENTRIES} entries a label {each}." for each in others),
        f'Gallery "{head.name}", of {_labels(own)}, {own}.',
    ]
    if not all(errors.enough_classes for errors in (own, *others)):
        smallest = _smallest_unsure(calibration)
        sentences.append(
            f"The data is too small to tell the strangers' rate at {_labels(smallest)} or more, which takes "
            f"{smallest.classes_needed:,} classes. There the threshold is a cautious estimate, which refuses more "
            "owners. `cutlayer gallery calibrate` measures again on more classes."
        )
    if own.owners_accepted.measured < 0.5:
        sentences.append("Where a false match costs little, a higher --false-accepts lets more owners in.")
    return sentences


def _smallest_unsure(calibration: Calibration) -> Errors:
    """The errors of the smallest gallery whose false matches are too rare for the measured classes to show."""
    labels = next(n for n in itertools.count(1) if calibration.classes_needed({1: n}) > calibration.classes)
    return expected(calibration, {_EXAMPLE_ENTRIES: labels})


def _labels(errors: Errors) -> str:
    return "1 label" if errors.labels == 1 else f"{errors.labels:,} labels"
