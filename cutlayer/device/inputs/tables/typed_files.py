"""Reads Parquet and JSON Lines, the formats that name their columns and give each value a type."""

import itertools
import json
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cutlayer.device.inputs.rows import fold
from cutlayer.device.inputs.tables import numerals
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.device.inputs.tables.table import LISTS, Table
from cutlayer.device.inputs.text_files import TextFile
from cutlayer.errors import InputError
from cutlayer.formats.features import Array

_NESTED = "holds lists or bytes. Drop it, pass --ignore for it, or save it as files or an .npz"
_LONGEST_LIST = 256


def read_parquet(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            frame = pl.read_parquet(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path.name} cannot be read as Parquet: {error}") from None
    if frame.is_empty():
        raise InputError(f"{path.name} has no rows.")
    nested = [name for name, dtype in frame.schema.items() if dtype.is_nested() or dtype == pl.Binary]
    lists = {
        name: [_list_text(cell or []) for cell in frame[name].to_list()] for name in nested if _has_names(frame[name])
    }
    frame = frame.with_columns(
        pl.Series(name, lists[name]) if name in lists else pl.lit("").alias(name) for name in nested
    )
    columns = {column.name: _parquet_column(column) for column in frame}
    return Table(path.name, columns, unusable=dict.fromkeys(nested, _NESTED) | dict.fromkeys(lists, LISTS))


def _has_names(column: pl.Series) -> bool:
    """Whether a column holds short lists of words or whole numbers."""
    if not isinstance(dtype := column.dtype, pl.List) or not (dtype.inner == pl.String or dtype.inner.is_integer()):
        return False
    return not (column.list.len() > _LONGEST_LIST).any()


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and len(value) <= _LONGEST_LIST and all(type(item) in (str, int) for item in value)


def _list_text(items: list[Any]) -> str:
    return json.dumps([str(item) for item in items if item is not None])


def _parquet_column(column: pl.Series) -> Array:
    # Polars also counts decimals and integers of 128 bits as numeric, but NumPy has no such types.
    is_integer = column.dtype.is_integer() and "128" not in str(column.dtype)
    # Beside a missing value integers become floats, which would round a long id.
    if is_integer and column.has_nulls():
        is_integer = not (column.cast(pl.Float64).abs() >= 2**53).any()
    if column.dtype.is_float() or is_integer:
        return column.to_numpy()
    return np.fromiter(("" if value is None else str(value) for value in column), object, len(column))


def read_json_lines(path: Path, expected: Collection[str], reading: Reading) -> Iterator[Table]:
    """The table, or its parts. Keys that differ only in letter case are one column, which has the first spelling."""
    file = TextFile(path, reading.lenient)
    rest = ((line, text) for line, text in enumerate(file, start=1) if text.strip())
    names: dict[str, str] = {}
    for first in rest:
        yield _json_table(file, itertools.chain([first], rest), names, expected, reading)
    if not names:
        raise InputError(f"{path.name} has no rows.")


def _json_table(
    file: TextFile, texts: Iterator[tuple[int, str]], names: dict[str, str], expected: Collection[str], reading: Reading
) -> Table:
    """One part, from as many lines as it takes. `names` has the columns of earlier parts, and gains this one's."""
    path, size = file.path, 0
    cells: dict[str, list[Any]] = {name: [] for name in names.values()}
    unusable: dict[str, str] = {}
    lines: list[int] = []
    faults: dict[int, str] | None = {} if reading.lenient else None
    for line, text in texts:
        row = _json_object(text)
        if faults is not None and (fault := file.fault(line) or _fault_of(row, expected)):
            faults[len(lines)] = f"{path.name}, line {line}: {fault}"
            row = {key: value for key, value in (row or {}).items() if not isinstance(value, (list, dict))}
        if row is None:
            raise InputError(f"{path.name} cannot be read as JSON Lines: line {line} is not one whole JSON object.")
        for key, value in row.items():
            name = names.setdefault(fold(key), key)
            column = cells.setdefault(name, [])
            if len(column) > len(lines):
                unusable.setdefault(name, f"is given twice on line {line}. Keep one of the two keys")
                continue
            if _is_names(value):
                unusable.setdefault(name, LISTS)
                value = _list_text(value)
            elif isinstance(value, (list, dict)):
                unusable[name] = _NESTED
                value = None
            column += [None] * (len(lines) - len(column))
            column.append(value)
        lines.append(line)
        size += len(text)
        if reading.is_full(len(lines), size):
            break
    if not cells:
        raise InputError(f"{path.name} has no rows.")
    columns = {name: _json_column(values + [None] * (len(lines) - len(values))) for name, values in cells.items()}
    return Table(path.name, columns, np.array(lines), notes=file.notes, unusable=unusable, faults=faults)


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        # Unlike stricter parsers, this takes the NaN that Python writes for a missing number.
        row = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def _fault_of(row: dict[str, Any] | None, expected: Collection[str]) -> str | None:
    if row is None:
        return "this is not one whole JSON object."
    nested = (key for key, value in row.items() if isinstance(value, (list, dict)) and fold(key) in expected)
    return next((f'"{key}" holds a list or an object, and the model takes one value.' for key in nested), None)


def _json_column(values: list[Any]) -> Array:
    """Numbers, if float64 holds every value exactly, and otherwise text."""
    if all(value is None or type(value) is float or (type(value) is int and abs(value) < 2**53) for value in values):
        return np.array(values, np.float64)
    return np.fromiter(map(_json_text, values), object, len(values))


def _json_text(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else numerals.spell(value)
    return "" if value is None else str(value)
