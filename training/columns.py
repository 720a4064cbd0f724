"""The part that each column of a data set plays: task, private label, input and so on."""

from typing import Literal

import msgspec

from cutlayer.errors import InputError

Kind = Literal["array", "window", "image", "audio", "text", "table"]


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
    # The column that names entries to enrol. Its spellings are never merged, because two may be two people's ids.
    identity: str | None = None

    def __post_init__(self) -> None:
        if (self.window is not None and self.window < 2) or (self.stride is not None and self.stride < 1):
            raise InputError("--window needs 2 or more steps, and --stride 1 or more.")
        if self.window is None and (self.stride or self.recording):
            raise InputError("--stride and --recording say how to cut windows, so they need --window.")

    @property
    def named(self) -> list[str]:
        """Every column that describes a sample and so is not part of it."""
        return [*self.labels, *self.private, *self.recording, *filter(None, (self.split, self.group))]
