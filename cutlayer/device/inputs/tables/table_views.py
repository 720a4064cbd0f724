"""A table seen as a sequence of samples, with no object kept for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from cutlayer.device.inputs.rows import NULL_MARKERS, Row, category, fold
from cutlayer.device.inputs.tables.findings import Findings
from cutlayer.device.inputs.tables.table import Table
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import TableInput

_NO_TEXT = rf"(?i)^\s*({'|'.join(map(pl.escape_regex, sorted(NULL_MARKERS)))})\s*$"


class Texts(Sequence[str]):
    """A column's cells as samples. They stay in UTF-8, since one emoji makes a Python string four times as large."""

    def __init__(self, table: Table, column: str) -> None:
        table.check_cells(column)
        self._cells = table.texts(column)
        # Marks the rows that have no text.
        self.blank: Array = self._cells.str.contains(_NO_TEXT).to_numpy()

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        return [self._cells[i] for i in found] if isinstance(found, range) else self._cells[found]


class Rows(Sequence[Row]):
    """A table's rows as samples for the extractor that takes `spec`.

    They are encoded a column at a time, while a bad cell can still be named by its line.
    """

    def __init__(self, table: Table, spec: TableInput) -> None:
        self.spec = spec
        self._table = table = table.with_inputs([column.name for column in spec.columns])
        self._columns: dict[str, Array] = {}
        self._is_numeric = {column.name: column.categories is None for column in spec.columns}
        count = table.row_count
        self.encoded: Array = np.empty((count, len(spec.columns)), np.float32)
        # Marks the rows that have no value in any input column.
        self.blank: Array = np.ones(count, bool)
        findings = Findings()
        for i, column in enumerate(spec.columns):
            if column.categories is None:
                numbers = table.parse_strictly(column.name)
                findings.add_numbers(table, column.name, numbers)
                self.encoded[:, i] = np.where(numbers.unreadable, np.nan, numbers.values)
                self.blank &= np.isnan(numbers.values)
            else:
                table.check_cells(column.name)
                cells = table.texts(column.name)
                indices = {value: index for index, value in enumerate(column.categories)}
                codes = {cell: category(indices, fold(cell)) for cell in cells.unique()}
                self.encoded[:, i] = cells.replace_strict(codes, return_dtype=pl.Int32).to_numpy()
                self.blank &= (cells == "").to_numpy()
        self.notes = findings.notes()

    def column(self, name: str) -> Array:
        """One input column's numbers, or its categories as they were written."""
        if name not in self._columns:
            self._columns[name] = self._table.numbers(name) if self._is_numeric[name] else self._table[name]
        return self._columns[name]

    def __len__(self) -> int:
        return len(self.encoded)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        return [Row(self, i) for i in found] if isinstance(found, range) else Row(self, found)


@dataclass(frozen=True)
class Selection(Sequence[Any]):
    """Some items of a sequence."""

    items: Sequence[Any]
    kept: Array

    def __len__(self) -> int:
        return len(self.kept)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Selection(self.items, self.kept[index])
        return self.items[self.kept[index]]
