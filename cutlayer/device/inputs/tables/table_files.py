"""Reads a table from a file of any supported format."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from cutlayer.device.inputs.rows import fold
from cutlayer.device.inputs.tables import csv_files, typed_files, workbooks
from cutlayer.device.inputs.tables.table import Table
from cutlayer.errors import InputError

_JSON_LINES = (".jsonl", ".ndjson")
# The endings that always mean a table. A .txt file may hold one too.
SUFFIXES = (".csv", ".tsv", *workbooks.SUFFIXES, ".parquet", *_JSON_LINES)


def read(path: Path, expected: Iterable[str] = (), lenient: bool = False) -> Table:
    """The table in a file. `expected` names the columns that the caller will ask for, which show the header.

    If `lenient`, bad rows are kept and listed in the table's `faults`.
    """
    names = {fold(name) for name in expected}
    suffix = path.suffix.lower()
    if suffix == ".json":
        raise InputError(f"{path.name} is JSON, which is read only as JSON Lines: a .jsonl file with an object a line.")
    try:
        if suffix in workbooks.SUFFIXES:
            return workbooks.read(path, names, lenient)
        if suffix == ".parquet":
            return replace(typed_files.read_parquet(path), faults={} if lenient else None)
        if suffix in _JSON_LINES:
            return typed_files.read_json_lines(path, names, lenient)
        return csv_files.read(path, names, lenient)
    except MemoryError:
        raise InputError(f"{path.name} does not fit in memory. Divide it, or use fewer rows.") from None
