"""The kinds of sample that come as one file each: images and recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cutlayer.device.inputs import audio, image


@dataclass(frozen=True)
class Medium:
    """`kind` is the input's, as --kind takes it, and `noun` is what messages call one file."""

    kind: str
    noun: str
    suffixes: frozenset[str]

    def among(self, files: Sequence[Path]) -> list[Path]:
        return [path for path in files if path.suffix.lower() in self.suffixes]


IMAGES = Medium("image", "image", image.SUFFIXES)
RECORDINGS = Medium("audio", "recording", audio.SUFFIXES)
ALL = (IMAGES, RECORDINGS)


def fitting(kind: str | None) -> list[Medium]:
    """The media that an input of this kind may come from. None stands for any kind."""
    return [medium for medium in ALL if kind in (None, medium.kind)]


def commonest(files: Sequence[Path], kind: str | None) -> Medium:
    """The medium of this kind of input, or else that of most of the files."""
    return max(fitting(kind) or [IMAGES], key=lambda medium: len(medium.among(files)))
