"""A data set in memory: samples as a device would get them, and the columns that describe them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cutlayer.device.extractor import Extractor
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.tables.table_views import Rows
from cutlayer.device.inputs.tables.totals import SUMMARY
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import ArrayInput, Input, TextInput
from cutlayer.training import progress
from cutlayer.training.columns import Columns
from cutlayer.training.data import labels
from cutlayer.training.data.labels import Labels

__all__ = ["Dataset", "Labels", "joint", "kind", "layout"]


@dataclass(frozen=True)
class Dataset:
    """Samples for the extractor that takes `spec`. `table` has a row for each, and `notes` say what reading decided."""

    spec: Input
    samples: Sequence[Any] | Array
    table: Table
    columns: Columns
    # For windows in time order: each one's recording, and how many of the next windows overlap it.
    recordings: Array | None = None
    overlap: int = 0
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.samples)

    def take(self, index: Array) -> Iterator[Any]:
        return (self.samples[i] for i in index.tolist())

    def by_length(self, index: Array) -> Array:
        """An order for `index` in which texts of like length are neighbours, so that batches need little padding."""
        if not isinstance(self.spec, TextInput):
            return np.arange(len(index))
        return np.argsort([len(text) for text in self.take(index)], kind="stable")

    def extract(self, extractor: Extractor, index: Array) -> Array:
        """The features of these samples, exactly as a phone would send them."""
        order = self.by_length(index)
        samples = progress.track(self.take(index[order]), f"Extracting {len(index):,} samples", len(index))
        return np.asarray(extractor.extract(samples)[np.argsort(order)])

    def labels(self, column: str, required: bool = True) -> Labels:
        """A column as classes. With `required`, a sample without one is an error."""
        found = labels.read(self.table, column, as_written=column == self.columns.identity)
        if required and (found.ids < 0).any():
            row = int(found.ids.argmin())
            cell = self.table.texts(column)[row]
            problem = f'holds "{cell}", which means a missing value' if cell else "is empty"
            raise InputError(f'{self.table.place(row)}: "{column}" {problem}. Fill it or drop the row.')
        return found

    def task(self, column: str) -> Labels:
        """A column as the classes of a task, which needs two or more that samples share."""
        found = self.labels(column)
        if len(found.names) < 2:
            raise InputError(f'"{column}" has only one class, "{found.names[0]}". A task needs two or more.')
        if len(found.names) > len(self) / 2:
            raise InputError(
                f'"{column}" has {len(found.names):,} values in {len(self):,} samples. '
                "A label must be a class that several samples share, not an id. "
                "For a measurement, pass --output numbers."
            )
        for i in np.flatnonzero(np.bincount(found.ids) == 1):
            if self.table.row_numbers is not None and SUMMARY.fullmatch(found.names[i]):
                place = self.table.place(int(np.argmax(found.ids == i)))
                raise InputError(
                    f'{place}: the only row of the class "{found.names[i]}" looks like a summary. Drop it.'
                )
        return found

    def holds_vectors(self, column: str) -> bool:
        """Whether the file's format itself gives each sample several values in this column, so that it is no class."""
        return not self.table.has_one_value_per_row(column) or self.table.holds_lists(column)

    def without_labels(self) -> "Dataset":
        """For what takes every label to be a class, where they are tags or numbers."""
        data = self.without_class_notes(self.columns.labels)
        return replace(data, columns=msgspec.structs.replace(self.columns, labels=[]))

    def without_class_notes(self, columns: Sequence[str]) -> "Dataset":
        """Reading describes each label as classes, which is untrue of the columns that hold tags or numbers."""
        read_as_classes = [column for column in columns if not self.holds_vectors(column)]
        untrue = {note for column in read_as_classes for note in self.labels(column, required=False).notes}
        return replace(self, notes=[note for note in self.notes if note not in untrue])

    def groups(self) -> Array | None:
        return self.labels(self.columns.group).ids if self.columns.group else None

    def sources(self) -> Array:
        """The same id for samples that are not independent of each other: their group, or else their recording."""
        groups = self.groups()
        if groups is not None:
            return groups
        return np.arange(len(self)) if self.recordings is None else self.recordings

    def fingerprints(self) -> Array:
        """A 64-bit hash of each sample, by which a later audit knows the ones that training used."""
        contents: Iterator[bytes]
        if isinstance(self.samples, Rows):
            x = self.samples.encoded
        elif isinstance(self.spec, ArrayInput) and len(self.spec.shape) == 1:
            x = np.asarray(self.samples, np.float32).reshape(len(self), -1)
        else:
            return _hashes(map(_content, self.samples))
        contents = (row.tobytes() for row in x)
        # Where every column has few values, different people have equal rows, and only the nth copy is the same sample.
        if all(len(np.unique(column)) <= 100 for column in x.T):
            contents = _numbered(contents)
        return _hashes(contents)


def kind(spec: Input) -> str:
    """The name of an input's kind, as --kind takes it."""
    return str(spec.__struct_config__.tag)


def joint(columns: Sequence[Array]) -> Array:
    """One id for each combination of ids."""
    return np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)[1].reshape(-1)


def layout(shape: Sequence[int]) -> tuple[str, bool]:
    """What an array of this shape most likely is, "image", "window" or "vector", and whether channels come first."""
    if len(shape) == 3 and min(shape[0], shape[2]) <= 4:
        return "image", shape[2] > 4
    if len(shape) == 2 and max(shape) >= 8:
        is_narrow = min(shape) < 8 or max(shape) >= 3 * min(shape)
        return ("window" if is_narrow else "image"), shape[0] < shape[1]
    return "vector", False


def _content(sample: Any) -> bytes:
    if isinstance(sample, Path):
        return sample.read_bytes()
    return sample.encode(errors="ignore") if isinstance(sample, str) else np.asarray(sample, np.float32).tobytes()


def _numbered(contents: Iterator[bytes]) -> Iterator[bytes]:
    seen: Counter[bytes] = Counter()
    for content in contents:
        digest = hashlib.sha256(content).digest()
        seen[digest] += 1
        # The first copy hashes as it does unnumbered, so that a part of a file is known whichever way it is hashed.
        yield content if seen[digest] == 1 else digest + b"%d" % seen[digest]


def _hashes(contents: Iterator[bytes]) -> Array:
    return np.frombuffer(b"".join(hashlib.sha256(content).digest()[:8] for content in contents), "<u8")
