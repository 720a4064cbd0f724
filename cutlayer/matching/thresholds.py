"""What a release stores about its extractor's errors, and the threshold that follows for a gallery of any size.

A stranger has a chance to match each label, so the more labels a gallery has, the higher its threshold must be.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from cutlayer.errors import FormatError
from cutlayer.formats.features import Array
from cutlayer.formats.release import HeadSpec
from cutlayer.matching.search import Match

NOT_CALIBRATED = (
    "This release has no measured error rates, so a live gallery would not know which matches to refuse. "
    "Train it with --gallery, or run `cutlayer gallery calibrate DIR` on it, and publish it again."
)
# Above every score. It is the threshold where even the highest would let too many strangers in.
ACCEPTS_NOBODY = 1.01
# Above the 0 that stands for no label.
ACCEPTS_ALL = 1e-6
_SMALLEST_RATE = 1e-30

# For each number of entries, how many labels of a gallery have that many.
Sizes = Mapping[int, int]


class Rate(NamedTuple):
    """A share as measured, and its 95% interval."""

    measured: float
    low: float
    high: float


class Rates(msgspec.Struct, frozen=True):
    """A `Rate` at each of the calibration's scores."""

    measured: list[float]
    low: list[float]
    high: list[float]


class Curve(msgspec.Struct, frozen=True):
    """The shares of strangers' and of owners' samples that reach each score, against one label of so many entries."""

    entries: int
    strangers: Rates
    owners: Rates


class Calibration(msgspec.Struct, frozen=True):
    """An extractor's errors on classes that did not train it. A gallery head keeps it in its `config`.

    Attributes:
        false_accepts: The most strangers that a whole gallery may accept, as a share.
        match: What a query is compared with.
        classes: How many classes were measured.
        scores: The thresholds at which the curves are given, in ascending order.
        curves: By ascending number of entries.
    """

    format: Literal[1]
    false_accepts: float
    match: Match
    classes: int
    scores: list[float]
    curves: list[Curve]

    @staticmethod
    def of(heads: Iterable[HeadSpec]) -> "Calibration | None":
        """That of the first gallery among a release's heads that has one."""
        for head in heads:
            if head.kind == "gallery" and "calibration" in head.config:
                try:
                    return msgspec.convert(head.config["calibration"], Calibration)
                except msgspec.ValidationError as error:
                    raise FormatError(
                        f'The calibration of "{head.name}" is damaged, or from a newer cutlayer: {error}.'
                    ) from None
        return None

    def threshold(self, sizes: Sizes) -> float:
        """The lowest score at which the whole interval of the strangers' rate is within `false_accepts`."""
        if self.false_accepts == 1:
            return ACCEPTS_ALL
        most = self._strangers(sizes, "high")
        if not sizes or most[-1] > self.false_accepts:
            return ACCEPTS_NOBODY
        return self._score_at(np.log(self.false_accepts), np.log(most))

    def threshold_keeping(self, sizes: Sizes, recall: float) -> float:
        """The score that this share of owners' samples reaches, however many strangers do too."""
        owners = self._owners(sizes, "measured")
        return ACCEPTS_ALL if recall >= owners[0] else self._score_at(recall, owners)

    def strangers_accepted(self, sizes: Sizes, threshold: float) -> Rate:
        """The share of strangers' samples that match some label of such a gallery.

        One that matches two labels counts twice, so a high rate is overstated.
        """
        curves = (np.log(self._strangers(sizes, part)) for part in Rate._fields)
        return Rate(*(min(1.0, float(np.exp(self._at(threshold, curve, 0, -np.inf)))) for curve in curves))

    def owners_accepted(self, sizes: Sizes, threshold: float) -> Rate:
        """The share of owners' samples that reach the threshold with their own label, as a mean over the labels."""
        return Rate(*(self._at(threshold, self._owners(sizes, part), 1, 0) for part in Rate._fields))

    def classes_needed(self, sizes: Sizes) -> int:
        """With fewer, not even one pair of classes is expected to match falsely, so the rate cannot be observed."""
        return math.ceil(math.sqrt(2 * sum(sizes.values()) / self.false_accepts) + 0.5)

    def _owners(self, sizes: Sizes, part: str) -> Array:
        shares = np.array(list(sizes.values())) @ self._curve_weights(sizes) / sum(sizes.values())
        return np.asarray(shares @ [getattr(curve.owners, part) for curve in self.curves])

    def _strangers(self, sizes: Sizes, part: str) -> Array:
        """One part of the strangers' rate at each score, summed over the labels."""
        most_measured = self.curves[-1].entries
        # A label with more entries than were measured counts as several. That is an upper bound where each entry is a
        # chance to match. A mean only loses what noise it had left, which is little unless few entries were measured.
        counts_as = np.maximum(1, np.array(list(sizes)) / most_measured)
        if self.match == "mean":
            counts_as = np.minimum(counts_as, 1 + 4 / most_measured)
        labels = (np.array(list(sizes.values())) * counts_as) @ self._curve_weights(sizes)
        rates: Array = labels @ [getattr(curve.strangers, part) for curve in self.curves]
        return rates.clip(min=_SMALLEST_RATE)

    def _curve_weights(self, sizes: Sizes) -> Array:
        """As [sizes, curves]. A number of entries between two that were measured takes a part of each one's curve."""
        measured = np.log([curve.entries for curve in self.curves])
        return np.stack([np.interp(np.log(list(sizes)), measured, one) for one in np.eye(len(measured))], axis=1)

    def _at(self, threshold: float, curve: Array, for_all: float, for_nobody: float) -> float:
        if threshold > 1:
            return for_nobody
        if threshold < self.scores[0]:
            return for_all
        return float(np.interp(_log_odds([threshold])[0], _log_odds(self.scores), curve))

    def _score_at(self, value: float, falling_curve: Array) -> float:
        log_odds = np.interp(value, falling_curve[::-1], _log_odds(self.scores)[::-1])
        return round(float(1 / (1 + np.exp(-log_odds))), 6)


def _log_odds(scores: list[float]) -> Array:
    """The scale on which curves are interpolated, since rates change fastest near a score of 1."""
    return np.asarray(np.log(scores) - np.log1p(-np.array(scores)))
