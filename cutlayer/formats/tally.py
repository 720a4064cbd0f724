"""How often a head gave each label and each level of score. The audit and the ledger count alike, to show drift."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import msgspec

from cutlayer.errors import FormatError
from cutlayer.files import write_atomically
from cutlayer.formats.release import Release

# In a release's folder: the tallies of its heads on the samples that they were tested on.
FILE = "tested_answers.json"
SCORE_LEVELS = 10
# A gallery's labels are often people's names, so only whether it found one is counted.
_GALLERY_LABELS = {True: "match", False: "no match"}
_NO_TAG = ""


class _Tag(msgspec.Struct, gc=False):
    label: str


class Counted(msgspec.Struct, gc=False):
    """The part of a `Result` that a tally needs, which is quicker to decode."""

    label: str | None = None
    score: float | None = None
    tags: list[_Tag] | None = None
    match: bool | None = None
    heads: "dict[str, Counted] | None" = None


class Tally(msgspec.Struct):
    """Counts of labels, and of best scores by their first decimal. Numbers have neither."""

    labels: dict[str, int] = {}
    scores: dict[str, int] = {}

    @staticmethod
    def of(results: Iterable[Counted]) -> "Tally":
        labels: list[str] = []
        levels: list[int] = []
        for result in results:
            if result.match is not None:
                labels.append(_GALLERY_LABELS[result.match])
            elif result.tags is not None:
                labels += [tag.label for tag in result.tags] or [_NO_TAG]
            elif result.label is not None:
                labels.append(result.label)
            else:
                continue
            if result.score:
                levels.append(min(int(result.score * SCORE_LEVELS), SCORE_LEVELS - 1))
        return Tally(dict(Counter(labels)), {str(level): count for level, count in Counter(levels).items()})


decode_results = msgspec.json.Decoder(list[Counted]).decode


class _Stored(msgspec.Struct):
    format: Literal[1]
    extractor: str
    # By the head's id.
    heads: dict[str, Tally]


def read(release: Release) -> dict[str, Tally]:
    """The tallies of those of the release's heads that have been tested, by their ids."""
    path = release.folder / FILE
    if not path.is_file():
        return {}
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"{path} is damaged: {error}. Delete it, and run `cutlayer audit` again.") from None
    if stored.extractor != release.index.extractor:
        return {}
    return {head.id: stored.heads[head.id] for head in release.index.heads if head.id in stored.heads}


def write(release: Release, tallies: dict[str, Tally]) -> None:
    stored = _Stored(1, release.index.extractor, tallies)
    write_atomically(release.folder / FILE, msgspec.json.encode(stored), mode=0o644)
