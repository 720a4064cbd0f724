"""Notes on what was found in a table's columns. `train` and `predict` word them alike."""

from collections import defaultdict

import numpy as np

from cutlayer.device.inputs.tables.numerals import Numbers
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.wording import counted, listed


class Findings:
    """Columns by what was found in them, so that a wide table gets one note for each finding."""

    def __init__(self) -> None:
        self._columns: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, finding: str, column: str) -> None:
        self._columns[finding].append(column)

    def add_numbers(self, table: Table, name: str, numbers: Numbers) -> None:
        if (row := numbers.rewritten) is not None:
            example = f'"{table.texts(name)[row]}" is {numbers.values[row]:.10g}'
            self.add("Read with decimal commas or marks of thousands", f"{name} ({example})")
        missing = np.isnan(numbers.values) & ~numbers.unreadable
        # A row that could not be read has an error of its own, and its cells are only a guess.
        missing[list(table.faults or ())] = False
        if missing.any():
            spellings = table.texts(name).filter(missing).unique(maintain_order=True)
            written = listed((f'"{cell}"' if cell else "empty" for cell in spellings), 5)
            self.add("Missing numbers", f"{name} ({counted(int(missing.sum()), 'row')}: {written})")

    def notes(self) -> list[str]:
        return [f"{finding}: {listed(columns)}." for finding, columns in self._columns.items()]


def number_notes(table: Table, names: list[str]) -> list[str]:
    """Notes on the input columns in which a number was not written plainly, or is missing."""
    table = table.with_inputs(names)
    findings = Findings()
    for name in names:
        findings.add_numbers(table, name, table.parse_strictly(name))
    return findings.notes()
