"""Finds the header among a sheet's or a text file's rows, and tells data from the other rows that people add."""

import itertools
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cutlayer.device.inputs.rows import MISSING, fold
from cutlayer.device.inputs.tables.numerals import is_number
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.device.inputs.tables.table import SPREADSHEET_ERROR, PackedColumns, Table
from cutlayer.device.inputs.tables.totals import Totals
from cutlayer.device.inputs.wording import counted, listed
from cutlayer.errors import InputError

# The layout is judged from this many rows at the top.
TOP_ROWS = 100
# Rows are packed once there are this many, and this many cells.
_BLOCK_ROWS = 64
_BLOCK_CELLS = 50_000
# Such as $5 or "about 5", but not the units m2 and 1/min.
_HOLDS_A_NUMBER = re.compile(r"\W*\d(?!/)|.*\s\d")
# What a row of units may have in a column of text.
_UNIT_OF_TEXT = re.compile(r"[(\[].*|units?:?|text|string|name|class|category|label|id", re.IGNORECASE)
# Such as "Source: CRM", "(200 rows)" or "* estimated".
_FOOTER = re.compile(r"[(#*].*[^\W\d].*|[^\W\d][\w ]*: .+")
_FILE_NAME = re.compile(r".+\.(png|jpe?g|wav)", re.IGNORECASE)


class Record(NamedTuple):
    """One row of a file: the line that it starts on, its trimmed cells, and why they are only a guess, if they are."""

    line: int
    cells: list[str]
    fault: str | None = None


def names_found(record: Record, expected: Collection[str]) -> int:
    """How many of the expected column names a row holds."""
    return len({fold(_unquoted(cell)) for cell in record.cells} & set(expected))


def find_header(top: list[Record], expected: Collection[str]) -> Record | None:
    """Of the rows with the most expected names, the first that names all the columns in use, as a title does not.

    `expected` holds folded names.
    """
    top = [record for record in top if any(record.cells)]
    if not top:
        return None
    uses = Counter(i for record in top for i, cell in enumerate(record.cells) if cell)
    in_use = {i for i, count in uses.items() if count > len(top) / 2}
    # The first of several columns may be a row index, which has no name.
    needed = in_use - {0} or in_use

    def fitness(record: Record) -> tuple[int, bool, bool]:
        found = names_found(record, expected)
        return found, all(_cell(record, i) for i in needed), found > 0 and _filled(record) > 1

    return max(top, key=fitness)


def build(
    name: str, records: Iterator[Record], expected: Collection[str], separator: str | None, reading: Reading
) -> Iterator[Table]:
    """The table under the header or its parts, with a note on each row and column that is left out."""
    top = list(itertools.islice(records, TOP_ROWS))
    header = find_header(top, expected)
    if header is None:
        raise InputError(f"{name} has no rows under a header.")
    below = [record for record in top if record.line > header.line]
    sample = [record for record in below if any(record.cells) and record.cells != header.cells]
    if _has_row_names(header, sample):
        header = Record(header.line, ["", *header.cells])
    _check_header(name, header, sample, expected)

    builder = _Builder(name, header, sample, expected, separator, reading)
    builder.left_out["above the header"] = [r.line for r in top if r.line < header.line and any(r.cells)]
    return builder.tables(itertools.chain(below, records))


def _has_row_names(header: Record, sample: list[Record]) -> bool:
    """R numbers its rows in a first column, and gives that column no cell in the header."""
    return len(sample) > 2 and all(
        len(record.cells) == len(header.cells) + 1 and record.cells[0] == str(number) and record.cells[-1]
        for number, record in enumerate(sample, start=1)
    )


def _check_header(name: str, header: Record, sample: list[Record], expected: Collection[str]) -> None:
    if _looks_like_data(header, sample, expected):
        wanted = f", such as {listed(sorted(expected), 5)}" if expected else ""
        raise InputError(
            f"{name} seems to have no header: line {header.line} holds {listed(header.cells, 5)}, which looks like "
            f"data. Add a first row that names the columns{wanted}."
        )


def _looks_like_data(header: Record, sample: list[Record], expected: Collection[str]) -> bool:
    names = [cell for cell in header.cells if cell]
    # This is how pandas names columns that were given no names.
    if len(names) > 1 and names == [str(i) for i in range(len(names))]:
        return False
    found = names_found(header, expected)
    words = [i for i, cell in enumerate(header.cells) if not is_number(cell) and fold(cell) not in MISSING]
    has_word_over_numbers = any(_mostly_numbers([_cell(record, i) for record in sample]) for i in words)
    if found > 1 or has_word_over_numbers:
        return False
    # An expected name is trusted, unless it is also a value further down its own column.
    suspects = [(i, cell) for i, cell in enumerate(header.cells) if cell and (not found or fold(cell) in expected)]
    recurs = any(_cell(record, i) == cell for i, cell in suspects for record in sample)
    if found:
        return recurs and (sum(map(is_number, names)) > 0 or any(map(_is_sentence_or_file, names)))
    return recurs or any(is_number(cell) or _is_sentence_or_file(cell) for cell in names)


def _is_sentence_or_file(cell: str) -> bool:
    return cell.count(" ") >= 3 or _FILE_NAME.fullmatch(cell) is not None


class _Builder:
    """Packs the data rows into columns, a block of rows at a time."""

    def __init__(
        self,
        name: str,
        header: Record,
        sample: list[Record],
        expected: Collection[str],
        separator: str | None,
        reading: Reading,
    ) -> None:
        self._name = name
        self._separator = separator
        self._reading = reading
        self._expected = expected
        self._header = header
        names = {i: _unquoted(cell) for i, cell in enumerate(header.cells) if cell}
        self._width = max(names) + 1
        # Of columns with one name only the first is kept, and it is refused if anything uses it.
        first = {fold(names[i]): i for i in reversed(names)}
        self._names = {i: names[i] for i in sorted(first.values())}
        self._unusable = {
            names[first[name]]: f'is unclear: there are {count} columns named "{name}". The header must name each once'
            for name, count in Counter(map(fold, names.values())).items()
            if count > 1
        }
        self._unnamed = [i for i, cell in enumerate(header.cells) if not cell]
        self._sample = sample
        self._numeric = {i for i in self._names if _mostly_numbers([_cell(record, i) for record in sample])}
        self._totals = Totals([record.cells for record in sample], self._numeric, self._width)
        self._finished: list[Table] = []
        self._start_part()

    def _start_part(self) -> None:
        self._blocks: dict[str, list[bytes]] = {column: [] for column in self._names.values()}
        self._packed_bytes = 0
        self._pending: list[list[str]] = []
        self._lines = array("I")
        self._row_numbers = array("I")
        self._faults: dict[int, str] | None = {} if self._reading.lenient else None
        # For each column without a name, the first line on which it holds something.
        self._unnamed_in_use: dict[int, int] = {}
        # The lines that were left out, by reason.
        self.left_out: defaultdict[str, list[int]] = defaultdict(list)

    def tables(self, records: Iterable[Record]) -> Iterator[Table]:
        # A row waits until the next full row, because the last one and the footers below it are judged differently.
        waiting: list[tuple[int, Record]] = []
        blank_lines: list[int] = []
        for number, record in enumerate(records):
            if not any(record.cells):
                blank_lines.append(record.line)
                continue
            if not waiting or not self._may_be_footer(record):
                for held in waiting:
                    self._add(*held, is_last=False)
                waiting = []
                self.left_out["as blank"] += blank_lines
                blank_lines = []
            waiting.append((number, record))
            while self._finished:
                yield self._finished.pop(0)
        if waiting:
            self._add(*waiting[0], is_last=True)
            self.left_out["as a footer"] = [record.line for _, record in waiting[1:]]
        yield from self._finished
        yield self._table()

    def _table(self) -> Table:
        if not self._lines:
            raise InputError(f"{self._name} has no rows under a header.")
        self._pack()
        notes = [
            f"Left out of {self._name} {reason}: {'line' if len(lines) == 1 else 'lines'} {listed(lines, 10)}."
            for reason, lines in self.left_out.items()
            if lines
        ]
        if self._unnamed_in_use:
            places = [f"column {i + 1} (first used on line {line})" for i, line in sorted(self._unnamed_in_use.items())]
            notes.append(f"Left out of {self._name} for having no name: {listed(places, 10)}.")
        lines, row_numbers = np.asarray(self._lines), np.asarray(self._row_numbers)
        has_gaps = any(self.left_out.values())
        columns = PackedColumns(self._blocks)
        return Table(
            self._name, columns, lines, row_numbers, self._separator, notes, self._unusable, (), has_gaps, self._faults
        )

    def _add(self, number: int, record: Record, is_last: bool) -> None:
        line, cells, fault = record
        if reason := self._why_not_data(record, is_last):
            self.left_out[reason].append(line)
            return
        # A part ends only when another row of data comes, so that the last part is not empty.
        if not self._pending and self._reading.is_full(len(self._lines), self._packed_bytes):
            self._finished.append(self._table())
            self._start_part()
        if not fault and (len(cells) < self._width or any(cells[len(self._header.cells) :])):
            fault = (
                f"the row has {counted(len(cells), 'cell')}, but the header has {self._width}. "
                "Give it a cell for each column, and put quotes around a cell that holds the separator."
            )
        if fault:
            message = f"{self._name}, line {line}: {fault}"
            if self._faults is None:
                raise InputError(message)
            self._faults[len(self._lines)] = message
            cells = [_cell(record, i) for i in range(self._width)]
        for i in self._unnamed:
            if _cell(record, i):
                self._unnamed_in_use.setdefault(i, line)
        self._pending.append(cells)
        self._lines.append(line)
        self._row_numbers.append(number)
        if len(self._pending) >= max(_BLOCK_ROWS, _BLOCK_CELLS // self._width):
            self._pack()

    def _pack(self) -> None:
        for i, cells in enumerate(zip(*self._pending, strict=False)):
            if i in self._names:
                self._blocks[self._names[i]].append(block := PackedColumns.pack(cells))
                self._packed_bytes += len(block)
        self._pending = []

    def _why_not_data(self, record: Record, is_last: bool) -> str | None:
        if record.cells == self._header.cells:
            return "as a repeated header"
        if not self._lines and self._is_units(record):
            return "as units"
        if self._totals.is_summary(record.cells, is_last):
            return "as a total"
        return None

    def _is_units(self, record: Record) -> bool:
        """Whether the first row has words such as kg over the numbers, and no text that could be data."""
        if len(self._names) > 1 and set(record.cells) <= {"", "-"}:
            return True
        # A row with a wanted name may be the real header, under a title that is as wide as the table.
        if names_found(record, self._expected):
            return False
        others = [other for other in self._sample if other.line > record.line]
        numeric = [i for i in self._names if _mostly_numbers([_cell(other, i) for other in others])]
        units = [(i, cell) for i in numeric if fold(cell := _cell(record, i)) not in MISSING]
        if not units or any(_HOLDS_A_NUMBER.match(cell) or re.match(SPREADSHEET_ERROR, cell) for _, cell in units):
            return False
        present = [(i, cell) for i in self._names if fold(cell := _cell(record, i)) not in MISSING]
        if any(_cell(other, i) == cell for i, cell in present for other in others):
            return False
        return all(i in numeric or _UNIT_OF_TEXT.fullmatch(cell) or self._is_clock(i) for i, cell in present)

    def _is_clock(self, column: int) -> bool:
        """Dates and times are text, but may have a unit such as UTC."""
        return _cell(self._sample[-1], column)[:1].isdigit()

    def _may_be_footer(self, record: Record) -> bool:
        """Whether a row is a remark in its first cell alone, where a row of data could not be."""
        cannot_be_data = len(record.cells) < self._width or (0 in self._numeric and self._width > 1)
        return cannot_be_data and not any(record.cells[1:]) and _FOOTER.fullmatch(record.cells[0]) is not None


def _mostly_numbers(cells: list[str]) -> bool:
    present = [cell for cell in cells[:20] if cell.lower() not in MISSING]
    return sum(map(is_number, present)) > len(present) / 2


def _cell(record: Record, index: int) -> str:
    return record.cells[index] if index < len(record.cells) else ""


def _filled(record: Record) -> int:
    return sum(map(bool, record.cells))


def _unquoted(name: str) -> str:
    """Some statistics programs put the names, and only those, in single quotes."""
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == "'" else name
