"""Reads CSV and TSV files: which separator they use, and whether their quotes enclose cells.

The csv module splits the rows. Unlike polars, it tells a short row from empty cells and gives each row's line.
"""

import csv
import itertools
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from cutlayer.device.inputs.tables import table_layout
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.tables.table_layout import Record
from cutlayer.device.inputs.text_files import TextFile
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError

MAX_CELL_CHARACTERS = 1 << 24
_SEPARATORS = "\t;,|"
# No line holds this, so that each line of a file with one column is one cell, commas and all.
_NO_SEPARATOR = "\0"


def read(path: Path, expected: Collection[str], reading: Reading) -> Iterator[Table]:
    """The table in a text file, or its parts. `expected` holds folded names that its header is likely to have."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    file = TextFile(path, reading.lenient)
    notes = file.notes
    try:
        separator, header = _find_separator(list(itertools.islice(file, table_layout.TOP_ROWS)), expected)
    except csv.Error as error:
        raise InputError(f"{path.name} is not valid CSV: {error}.") from None

    stray_quote = _find_stray_quote(file, separator, header) if header else None
    # Many programs write tabs, or a single column, without quoting. CSV has a standard that requires it.
    quotes_are_text = bool(stray_quote) and separator in ("\t", _NO_SEPARATOR)
    if quotes_are_text:
        notes.append(f"Quotes in {path.name} were read as text, because line {stray_quote} has a stray one.")
    elif stray_quote and not reading.lenient:
        raise InputError(
            f"{path.name}, line {stray_quote}: a cell has an unclosed quote, though every line is a whole row. "
            "Put quotes around that cell, and double each quote inside it."
        )

    long_rows: list[int] = []
    if reading.lenient and not quotes_are_text:
        records = _lenient_records(file, separator, rows_are_lines=bool(stray_quote), long_rows=long_rows)
    else:
        records = _checked_records(file, separator, quoted=not quotes_are_text, long_rows=long_rows)
    for table in table_layout.build(path.name, records, expected, separator, reading):
        if long_rows:
            notes.append(f"In {path.name}, a quoted cell runs over several lines from line {listed(long_rows, 10)}.")
            long_rows.clear()
        yield replace(table, notes=[*notes, *table.notes])
        notes = []


def _find_separator(lines: list[str], expected: Collection[str]) -> tuple[str, Record | None]:
    """The separator that brings out most expected names, and then gives most rows as many cells as the header."""
    candidates = []
    for separator in (_NO_SEPARATOR, *_SEPARATORS):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        top = [Record(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        header = table_layout.find_header(top, expected)
        if header is None:
            continue
        width = len(header.cells)
        widths = Counter(len(record.cells) for record in top if record.line >= header.line and any(record.cells))
        found = table_layout.names_found(header, expected)
        splits = width > 1 and (found > 0 or widths[width] > len([line for line in lines if line.strip()]) / 2)
        score = (found, splits, widths[width], width) if splits else (found, False, 0, 0)
        candidates.append((score, separator, header))
    if not candidates:
        return ",", None
    _, separator, header = max(candidates, key=lambda candidate: candidate[0])
    return separator, header


def _find_stray_quote(file: TextFile, separator: str, header: Record) -> int | None:
    """The first line whose quotes do not pair up, in a file where each line is a whole row if quotes are only text."""
    stray = None
    for number, line in enumerate(file, start=1):
        if number < header.line or not line.strip():
            continue
        if line.count(separator) != len(header.cells) - 1:
            return None
        if stray is None and '"' in line and not _is_valid([line], separator):
            stray = number
    # With one column any line looks like a whole row, even a line of a properly quoted cell.
    if stray and separator == _NO_SEPARATOR and _is_valid(file, separator):
        return None
    return stray


def _is_valid(lines: Iterable[str], separator: str) -> bool:
    try:
        for _ in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            pass
    except csv.Error:
        return False
    return True


def _checked_records(file: TextFile, separator: str, quoted: bool, long_rows: list[int]) -> Iterator[Record]:
    """The file's rows. The first line of each row that takes several is added to `long_rows`."""
    quote = '"' if quoted else None
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True, quotechar=quote)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line:
                long_rows.append(line)
            yield Record(line, list(map(str.strip, cells)), file.fault(line, reader.line_num + 1 - line))
            line = reader.line_num + 1
    except csv.Error as error:
        place = f"{file.path.name}, line {line}"
        raise InputError(f"{place}: this is not valid CSV ({error}). Look for an unclosed quote.") from None


def _lenient_records(file: TextFile, separator: str, rows_are_lines: bool, long_rows: list[int]) -> Iterator[Record]:
    """As `_checked_records`, but a row that is not valid costs only its first line. The next row starts below that."""
    unread, put_back = iter(file), deque[str]()
    taken: list[str] = []

    def take_line() -> str | None:
        if rows_are_lines and taken:
            raise csv.Error
        text = put_back.popleft() if put_back else next(unread, None)
        if text is not None:
            taken.append(text)
        return text

    line = 1
    while True:
        try:
            for cells in csv.reader(iter(take_line, None), delimiter=separator, skipinitialspace=True, strict=True):
                if len(taken) > 1:
                    long_rows.append(line)
                yield Record(line, list(map(str.strip, cells)), file.fault(line, len(taken)))
                line += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield Record(line, [cell.strip() for cell in taken[0].split(separator)], "a cell has an unclosed quote.")
            line += 1
            put_back.extendleft(reversed(taken[1:]))
            taken.clear()
