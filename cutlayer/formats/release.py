"""A release on disk: the bundle, the heads, and `release.json`, which names each by its SHA-256."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cutlayer.errors import FormatError
from cutlayer.files import write_atomically
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.outputs import ClassOutput, MatchOutput, Output

INDEX = "release.json"
BUNDLE = "extractor.bundle"
REPORT = "report.json"

Verdict = Literal["pass", "fail", "inconclusive", "unmeasured"]
Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_digest(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{64}", text) is not None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _replace(path: Path, data: bytes) -> None:
    # Readable by others, since a release is often published from another account or a container.
    write_atomically(path, data, mode=0o644)


class HeadSpec(msgspec.Struct, frozen=True):
    """The description of one head. `cutlayer.heads.modules` builds the module from this and the weights."""

    name: str
    kind: str
    labels: list[str]
    weights: Digest
    config: dict[str, Any] = {}
    # When the best score is lower than this, the result's label is null: no match.
    threshold: float | None = None
    # What the head's outputs mean. A numbers head has no labels.
    output: Output = msgspec.field(default_factory=ClassOutput)

    def __post_init__(self) -> None:
        # Format 1 does not require this field, because a head's kind then settles it.
        if self.kind == "gallery":
            msgspec.structs.force_setattr(self, "output", MatchOutput())

    @property
    def width(self) -> int:
        """How many values the head returns for a row."""
        return self.output.width(len(self.labels))

    @property
    def id(self) -> str:
        """A short name for these weights. A job carries it, so that a client can tell which head answered."""
        return self.weights[:12]

    @property
    def file(self) -> str:
        return f"heads/{self.weights}"


class Index(msgspec.Struct, frozen=True):
    """The content of `release.json`. A job that names no head gets the first."""

    format: Literal[1, 2]
    extractor: Digest
    features: FeatureSpec
    heads: Annotated[list[HeadSpec], msgspec.Meta(min_length=1)]

    @staticmethod
    def of(extractor: str, features: FeatureSpec, heads: list[HeadSpec]) -> "Index":
        """The index in the lowest format that can express it."""
        return Index(max([features.format, *(head.output.format for head in heads)]), extractor, features, heads)

    @staticmethod
    def read(data: bytes) -> "Index":
        try:
            return msgspec.json.decode(data, type=Index)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise FormatError(f"{INDEX} is damaged, or from a newer cutlayer: {error}.") from None


@dataclass(frozen=True)
class Release:
    folder: Path
    index: Index

    @staticmethod
    def open(folder: str | Path) -> "Release":
        path = Path(folder) / INDEX
        if not path.is_file():
            raise FormatError(f"{folder} is not a release: it has no {INDEX}. `cutlayer train --out DIR` makes one.")
        return Release(Path(folder), Index.read(path.read_bytes()))

    @staticmethod
    def write(
        folder: str | Path, bundle: bytes, features: FeatureSpec, heads: Sequence[tuple[HeadSpec, bytes]]
    ) -> "Release":
        """Write a release. The index goes last, so an interrupted write never passes for a whole one."""
        folder = Path(folder)
        (folder / "heads").mkdir(parents=True, exist_ok=True)
        _replace(folder / BUNDLE, bundle)
        for spec, weights in heads:
            _replace(folder / spec.file, weights)
        index = Index.of(digest(bundle), features, [spec for spec, _ in heads])
        _replace(folder / INDEX, msgspec.json.format(msgspec.json.encode(index)))
        in_use = {spec.weights for spec in index.heads}
        for path in (folder / "heads").iterdir():
            if is_digest(path.name) and path.name not in in_use:
                path.unlink()
        return Release(folder, index)

    def with_head(self, spec: HeadSpec, weights: bytes) -> "Release":
        """Add a head, or replace the one with its name. The extractor and its report stay as they are."""
        heads = {head.name: (head, self.weights(head)) for head in self.index.heads} | {spec.name: (spec, weights)}
        return Release.write(self.folder, self.bundle(), self.index.features, list(heads.values()))

    def bundle(self) -> bytes:
        return self._read(BUNDLE, self.index.extractor)

    def weights(self, head: HeadSpec) -> bytes:
        return self._read(head.file, head.weights)

    def checked_files(self) -> dict[str, Path]:
        """The bundle's file and each head's, by SHA-256. They are checked without being held in memory."""
        files = {self.index.extractor: self.folder / BUNDLE}
        files |= {head.weights: self.folder / head.file for head in self.index.heads}
        for expected, path in files.items():
            if not path.is_file() or file_digest(path) != expected:
                raise _changed(path)
        return files

    def _read(self, name: str, expected: str) -> bytes:
        path = self.folder / name
        if not path.is_file() or digest(data := path.read_bytes()) != expected:
            raise _changed(path)
        return data


def _changed(path: Path) -> FormatError:
    return FormatError(f"{path} is missing or has changed since the release was written. Write it again.")
