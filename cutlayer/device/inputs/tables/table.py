"""A table in memory, kept by column."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from cutlayer.device.inputs.rows import LARGEST, fold
from cutlayer.device.inputs.tables import numerals
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array

# What stands for a workbook's formula that has no saved result.
UNCALCULATED = "#UNCALCULATED!"
# #N/A and #NULL! are left out, since they are spellings of a missing value.
SPREADSHEET_ERROR = rf"^(#(DIV/0|REF|VALUE|NUM|SPILL|CALC)!|#NAME\?|{UNCALCULATED})$"
# Why a column of short lists is no input. Its cells are those lists as JSON, so that it can still give tags.
LISTS = "holds lists. Drop it, pass --ignore for it, or save it as files or an .npz"
_LARGE_COLUMN_BYTES = 1 << 23


class PackedColumns(Mapping[str, Array]):
    """Columns of text that take no more memory than their file. A column is unpacked each time that it is used.

    Each is a list of blocks, and a block is UTF-8 cells joined by NUL. An object for each cell would take up to
    thirty times the file, and a polars string for each cell eight times.
    """

    def __init__(self, blocks: dict[str, list[bytes]]) -> None:
        self._blocks = blocks

    @staticmethod
    def pack(cells: Sequence[str]) -> bytes:
        return "\0".join(cells).encode()

    def texts(self, name: str) -> pl.Series:
        blocks = self._blocks[name]
        # Splitting copies its input, so a large column is split a block at a time.
        batches = [[block] for block in blocks] if sum(map(len, blocks)) > _LARGE_COLUMN_BYTES else [blocks]
        parts = [pl.Series(batch, dtype=pl.Binary).cast(pl.String).str.split("\0").explode() for batch in batches]
        return pl.concat(parts, rechunk=False)

    def cells(self, name: str) -> Iterator[str]:
        return (cell for block in self._blocks[name] for cell in block.decode().split("\0"))

    def __getitem__(self, name: str) -> Array:
        # Equal cells share one object.
        shared: dict[str, str] = {}
        return np.fromiter((shared.setdefault(cell, cell) for cell in self.cells(name)), object)

    def __contains__(self, name: object) -> bool:
        return name in self._blocks

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)


@dataclass(frozen=True)
class Table:
    """Columns of equal length, found by name in any letter case.

    Attributes:
        name: The file's name, for messages.
        columns: Each column's cells, as numbers or as text.
        lines: Each row's line in its file, from 1, for messages.
        row_numbers: Each row's position under the header, from 0, counting the rows that were left out.
        separator: The separator of a text file's cells. It is None for other formats.
        notes: What reading left out or had to decide.
        unusable: The columns that could not be read, each with the reason. They are refused only if they are used.
        inputs: The columns that the model takes. Only they can show the decimal mark of another column.
        has_gaps: Whether rows of the file were left out.
        faults: In a table that is read leniently, what is wrong with each bad row. Otherwise a bad row is an error.
        marks: In a part of a table, each column's decimal mark. The first part that decides one does so for the rest.
    """

    name: str
    columns: Mapping[str, Array]
    lines: Array | None = None
    row_numbers: Array | None = None
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    unusable: Mapping[str, str] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    has_gaps: bool = False
    faults: dict[int, str] | None = None
    marks: dict[str, str] | None = None

    def refuse(self, rows: Array, cause: Callable[[int], str]) -> None:
        """Raise for the first of these rows or, in a table that is read leniently, note each one's first fault."""
        for row in rows.tolist():
            message = f"{self.place(row)}: {cause(row)}"
            if self.faults is None:
                raise InputError(message)
            self.faults.setdefault(row, message)

    def with_inputs(self, names: Sequence[str]) -> "Table":
        """The table as a model that takes these columns reads it."""
        for name in names:
            self._check_usable(name)
        return replace(self, inputs=names)

    def check_cells(self, name: str) -> None:
        """Raise if a column could not be read, or holds a spreadsheet's error such as #REF!."""
        self._check_usable(name)
        if not self.is_text(name):
            return
        cells = self.texts(name)

        def cause(row: int) -> str:
            if cells[row] == UNCALCULATED:
                return f'column "{name}" holds a formula with no result. Open the file in a spreadsheet and save it.'
            return f'column "{name}" holds "{cells[row]}", which is an error. Correct the cell, or empty it.'

        self.refuse(cells.str.contains(SPREADSHEET_ERROR).arg_true().to_numpy(), cause)

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if name in self.columns:
            return name
        if name not in self:
            raise InputError(f'{self.name} has no column "{name}". Its columns are: {listed(self.columns)}.')
        return self._spellings[fold(name)]

    def __getitem__(self, name: str) -> Array:
        return self.columns[self.find(name)]

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._spellings

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values())) if self.lines is None else self.lines)

    def take(self, name: str, rows: Array) -> Array:
        """Some cells of a column, without unpacking the rest into objects."""
        if isinstance(self.columns, PackedColumns):
            return self.texts(name).gather(rows).to_numpy()
        return self[name][rows]

    def place(self, row: int) -> str:
        if self.lines is None:
            return f"{self.name}, row {row + 1}"
        return f"{self.name}, line {self.lines[row]}"

    def is_text(self, name: str) -> bool:
        """Whether a column's cells are stored as text, whatever they spell."""
        return isinstance(self.columns, PackedColumns) or self[name].dtype.kind not in "buif"

    def has_one_value_per_row(self, name: str) -> bool:
        """An .npz can also hold a vector for each row."""
        return isinstance(self.columns, PackedColumns) or self[name].ndim == 1

    def holds_lists(self, name: str) -> bool:
        return self.unusable.get(self.find(name)) == LISTS

    def texts(self, name: str) -> pl.Series:
        """A column's cells as text."""
        if isinstance(self.columns, PackedColumns):
            return self.columns.texts(self.find(name))
        return pl.Series([_text(cell) for cell in self[name].ravel().tolist()], dtype=pl.String)

    def top(self, name: str, count: int) -> list[str]:
        """A column's first cells as text."""
        if isinstance(self.columns, PackedColumns):
            return list(itertools.islice(self.columns.cells(self.find(name)), count))
        return [_text(cell) for cell in self[name][:count].tolist()]

    def parse(self, name: str) -> numerals.Numbers:
        """A column as numbers, with the cells that are not numbers marked."""
        if not self.is_text(name):
            values = self[name].astype(np.float64)
            return numerals.Numbers(values, np.abs(values) > LARGEST)
        cells = self.texts(name)
        mark = (self.marks or {}).get(name) or self._decimal_mark(name, cells)
        if mark and self.marks is not None:
            self.marks[name] = mark
        return numerals.parse(cells, mark or numerals.POINT)

    def parse_strictly(self, name: str) -> numerals.Numbers:
        """A column as numbers. A cell that is neither a number nor missing is an error."""
        try:
            numbers = self.parse(name)
        except AmbiguousNumber:
            if self.faults is None:
                raise
            numbers = self._parse_all_but_ambiguous(name)
        if numbers.unreadable.any():
            self.check_cells(name)
            cells = self.texts(name)
            self.refuse(
                np.flatnonzero(numbers.unreadable),
                lambda row: (
                    f'column "{name}" holds "{cells[row]}", which is not a plain number like the others. '
                    "Correct the cell, or empty it if its value is missing."
                ),
            )
        return numbers

    def numbers(self, name: str) -> Array:
        """A column as float64, with NaN where a value is missing."""
        return self.parse_strictly(name).values

    def signal(self, channels: list[str]) -> Array:
        """Columns side by side, as float32 [steps, channels]."""
        table = self.with_inputs(channels)
        signal = np.empty((self.row_count, len(channels)), np.float32)
        for i, name in enumerate(channels):
            signal[:, i] = table._channel(name)
        return signal

    def _channel(self, name: str) -> Array:
        values = self.numbers(name)
        missing = ~(np.abs(values) <= LARGEST)
        self.refuse(np.flatnonzero(missing), lambda _: f'channel "{name}" has no value. Fill or drop the step.')
        return np.where(missing, 0, values)

    def _parse_all_but_ambiguous(self, name: str) -> numerals.Numbers:
        """The column shows no decimal mark, so its other numbers read the same with either."""
        cells = self.texts(name)
        rows = numerals.ambiguous_rows(cells)
        self.refuse(rows, lambda row: _ambiguity(name, cells[row]))
        numbers = numerals.parse(cells.clone().scatter(rows, "?"), numerals.POINT)
        numbers.unreadable[rows] = True
        return numbers

    def _check_usable(self, name: str) -> None:
        if reason := self.unusable.get(self.find(name)):
            raise InputError(f'"{name}" in {self.name} {reason}.')

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {fold(name): name for name in reversed(list(self.columns))}

    @cached_property
    def _shown_marks(self) -> set[str]:
        marks = (numerals.shown_mark(self.texts(name)) for name in self.inputs if self.is_text(name))
        return {mark for mark in marks if mark}

    def _decimal_mark(self, name: str, cells: pl.Series) -> str | None:
        """The mark that the column shows, if it needs one. For numbers such as 1.200 alone, the other inputs decide."""
        if mark := numerals.shown_mark(cells):
            return mark
        ambiguous = numerals.ambiguous_rows(cells)
        if not len(ambiguous):
            return None
        row = int(ambiguous[0])
        if len(self._shown_marks) == 1:
            (mark,) = self._shown_marks
            # Another column may hold codes such as 1,2. It cannot make thousands of this separator's usual decimals.
            usual = {",": numerals.POINT, ";": numerals.COMMA}.get(self.separator or "", mark)
            if mark == usual or usual not in cells[row]:
                return mark
            raise self._ambiguous(name, row, cells[row])
        # Semicolons are what programs write where the decimal mark is a comma.
        comma_is_likely = self.separator == ";" or (self.separator != "," and numerals.COMMA in self._shown_marks)
        if numerals.POINT in cells[row] and not comma_is_likely and not numerals.could_be_thousands(cells):
            return numerals.POINT
        raise self._ambiguous(name, row, cells[row])

    def _ambiguous(self, name: str, row: int, cell: str) -> "AmbiguousNumber":
        return AmbiguousNumber(f"{self.place(row)}: {_ambiguity(name, cell)}")


def _ambiguity(name: str, cell: str) -> str:
    thousands, decimal = cell.replace(".", "").replace(",", ""), cell.replace(",", ".")
    return (
        f'column "{name}" holds "{cell}", and nothing in the inputs shows for sure whether that is {thousands} or a '
        f"fraction. Write it as {thousands} or as {decimal}0."
    )


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return "" if np.isnan(cell) else fold(cell)
    # A file's name can hold bytes that are not text.
    return str(cell).encode(errors="replace").decode()


class AmbiguousNumber(InputError):
    """A number such as 1.200 stands in a table that does not show its decimal mark."""
