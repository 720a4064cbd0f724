"""The choices that `train` takes. The command line offers the same ones."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import msgspec

from cutlayer.errors import InputError

if TYPE_CHECKING:
    from cutlayer.formats.features import FeatureSpec

Drawing = Literal["digit", "symbol"]
Output = Literal["class", "tags", "numbers"]
Names = str | Sequence[str]
LIMIT = 5.0
FALSE_ACCEPTS = 0.01
MAX_CODES = 4096


class Rule(msgspec.Struct, frozen=True):
    """When the two loops stop.

    Distances are between two samples' features, scaled so that `margin` can be reached at any size of features.

    Attributes:
        margin: How far apart the contrastive loss pushes samples of different labels.
        t1: The extractor's loop stops only once `share` of the same-label pairs are within this distance.
        t2: It also needs `share` of the different-label pairs to be at least this far apart.
        t3: A head's loop stops once its loss is at most this.
        share: From above 0 to 1, where 1 means every pair.

    Raises:
        InputError: The values do not keep to 0 <= t1 < t2 <= margin, or `share` or `t3` is out of range.
    """

    margin: float = 1.0
    t1: float = 0.25
    t2: float = 0.75
    t3: float = 0.02
    share: float = 0.99

    def __post_init__(self) -> None:
        if not 0 <= self.t1 < self.t2 <= self.margin < float("inf"):
            raise InputError(f"The rule needs 0 <= t1 < t2 <= margin, but has {self.t1}, {self.t2} and {self.margin}.")
        if not (0 < self.share <= 1 and self.t3 >= 0):
            raise InputError("The rule's share must be above 0 and at most 1, and t3 must not be negative.")


def names(columns: Names) -> list[str]:
    """One name or several, as a list."""
    return [columns] if isinstance(columns, str) else list(columns)


def parse_bits(bits: str | int) -> "FeatureSpec":
    # Every command imports this module for its defaults, and most have no use for numpy.
    from cutlayer.formats.features import FeatureSpec

    if found := re.fullmatch(r"(\d+)(?:x(\d+|float))?", str(bits).lower()):
        dim, levels = int(found[1]), found[2] or "2"
        if 1 <= dim <= MAX_CODES and levels == "float":
            return FeatureSpec(dim, "float32")
        if 1 <= dim <= MAX_CODES and 2 <= int(levels) <= 256:
            return FeatureSpec(dim, "uint8", int(levels))
    raise InputError(
        f'--bits is "{bits}". Write 8 for 8 codes of 2 levels, 8x4 for 8 codes of 4 levels, or 8xfloat. '
        f"There can be up to {MAX_CODES} codes of up to 256 levels."
    )


def check_limit(limit: float) -> None:
    if not 0 <= limit <= 100:
        raise InputError(f"The limit is in points of balanced accuracy, from 0 to 100, not {limit}.")


def check_false_accepts(share: float) -> None:
    if not 0 < share <= 1:
        raise InputError(f"--false-accepts is a share, above 0 and at most 1, not {share:g}. For 1%, write 0.01.")
