"""The choices that `train` takes. The command line offers the same ones."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import msgspec

from cutlayer.errors import InputError

if TYPE_CHECKING:
    from cutlayer.wire import FeatureSpec

Kind = Literal["array", "window", "image", "text", "table"]
Names = str | Sequence[str]
LIMIT = 5.0
MAX_CODES = 4096


class Columns(msgspec.Struct, frozen=True):
    """How to read a data set: which columns play which part."""

    labels: list[str] = []
    private: list[str] = []
    split: str | None = None
    group: str | None = None
    inputs: list[str] = []
    ignore: list[str] = []
    kind: Kind | None = None
    window: int | None = None
    stride: int | None = None
    recording: list[str] = []

    def __post_init__(self) -> None:
        if (self.window is not None and self.window < 2) or (self.stride is not None and self.stride < 1):
            raise InputError("--window needs 2 or more steps, and --stride 1 or more.")
        if self.window is None and (self.stride or self.recording):
            raise InputError("--stride and --recording say how to cut windows, so they need --window.")

    @property
    def named(self) -> list[str]:
        """Every column that describes a sample and so is not part of it."""
        return [*self.labels, *self.private, *self.recording, *filter(None, (self.split, self.group))]


class Rule(msgspec.Struct, frozen=True):
    """When the two loops stop.

    The extractor's stops once `share` of the same-label pairs are within `t1`, and `share` of the different-label
    pairs at least `t2` apart. The head's stops once its loss is at most `t3`.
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
    return [columns] if isinstance(columns, str) else list(columns)


def parse_bits(bits: str | int) -> "FeatureSpec":
    # Every command imports this module for its defaults, and most have no use for numpy.
    from cutlayer.wire import FeatureSpec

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
