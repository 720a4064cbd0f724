"""Reads a table from a file of any supported format."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from cutlayer.device.inputs.rows import fold
from cutlayer.device.inputs.tables import csv_files, typed_files, workbooks
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.device.inputs.tables.table import Table
from cutlayer.errors import InputError

_JSON_LINES = (".jsonl", ".ndjson")
# The endings that always mean a table. A .txt file may hold one too.
SUFFIXES = (".csv", ".tsv", *workbooks.SUFFIXES, ".parquet", *_JSON_LINES)


def read(path: Path, expected: Iterable[str] = ()) -> Table:
    """The table in a file. `expected` names the columns that the caller will ask for, which show the header."""
    (table,) = parts(path, expected, Reading())
    return table


def parts(path: Path, expected: Iterable[str], reading: Reading) -> Iterator[Table]:
    """As `read`, in one or more parts. Workbooks and Parquet files always come whole."""
    names = {fold(name) for name in expected}
    suffix = path.suffix.lower()
    if suffix == ".json":
        raise InputError(f"{path.name} is JSON, which is read only as JSON Lines: a .jsonl file with an object a line.")
    try:
        if suffix in workbooks.SUFFIXES:
            yield workbooks.read(path, names, reading.lenient)
        elif suffix == ".parquet":
            yield replace(typed_files.read_parquet(path), faults={} if reading.lenient else None)
        else:
            marks: dict[str, str] | None = {} if reading.in_parts else None
            read_text = typed_files.read_json_lines if suffix in _JSON_LINES else csv_files.read
            yield from (replace(table, marks=marks) for table in read_text(path, names, reading))
    except MemoryError:
        raise InputError(f"{path.name} does not fit in memory. Divide it, or use fewer rows.") from None
