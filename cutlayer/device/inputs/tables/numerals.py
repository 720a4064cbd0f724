"""Reads a column of numbers that may be written as 1,234.5 or as 1.234,5."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from cutlayer.device.inputs import rows
from cutlayer.formats.features import Array

POINT = "."
COMMA = ","


def _pattern(decimal: str, thousands: str) -> str:
    separator = rf"[{thousands} '\u00a0\u202f\u2019]"
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({separator}[0-9]{{3}})+)"
    return rf"^[-+−]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$"


# What a number looks like, for each decimal mark.
_PATTERNS = {POINT: _pattern(POINT, COMMA), COMMA: _pattern(COMMA, POINT)}
_EITHER = re.compile("|".join(_PATTERNS.values()))
_AMBIGUOUS = r"^[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers.

    Attributes:
        values: float64, with NaN where a cell is missing or unreadable.
        unreadable: Marks the cells that hold neither a number nor a spelling of "missing".
        rewritten: The first row whose number had a decimal comma or marks of thousands.
    """

    values: Array
    unreadable: Array
    rewritten: int | None = None


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return _EITHER.match(cell) is not None


def is_ambiguous(cell: str) -> bool:
    """Whether a cell is a number such as 1.200 or 1,200, whose value depends on the decimal mark."""
    return re.match(_AMBIGUOUS, cell) is not None


def spell(value: float) -> str:
    """A number as text that reads back as the same number. A whole number has no decimals, as in a spreadsheet."""
    text = str(int(value) if value.is_integer() else value)
    # A fourth decimal keeps the number 1.125 from being taken for text with a mark of thousands.
    return f"{text}0" if is_ambiguous(text) else text


def shown_mark(cells: pl.Series) -> str | None:
    """The decimal mark that a column shows, by numbers such as 3,5 that can be read in only one way."""
    marked = cells.filter(cells.str.contains("[.,]"))
    if marked.is_empty():
        return None
    point, comma = (marked.str.contains(_PATTERNS[mark]).to_numpy() for mark in (POINT, COMMA))
    for_point, for_comma = np.count_nonzero(point & ~comma), np.count_nonzero(comma & ~point)
    # Numbers that stray among dates or sentences show nothing.
    if for_point == for_comma == 0 or marked.filter(~(point | comma)).n_unique() > for_point + for_comma:
        return None
    return POINT if for_point >= for_comma else COMMA


def ambiguous_rows(cells: pl.Series) -> Array:
    """The rows that hold an ambiguous number."""
    return cells.str.contains(_AMBIGUOUS).arg_true().to_numpy()


def could_be_thousands(cells: pl.Series) -> bool:
    """Whether a column has 1.200 beside 950. A program that wrote decimals would have written 1.2, or else 950.000."""
    return bool(cells.str.contains(r"\.[0-9]{2}0$").any() and cells.str.contains("^[-+]?[0-9]+$").any())


def parse(cells: pl.Series, mark: str) -> Numbers:
    """The numbers in a column whose decimal mark is `mark`."""
    if mark == POINT:
        values = _cast(cells)
        if not np.isnan(values).any():
            return Numbers(values, np.zeros(len(values), bool))

    fits = cells.str.contains(_PATTERNS[mark])
    digits = cells.str.replace_all(f"[^-+−0-9eE{mark}]", "").str.replace(mark, POINT, literal=True)
    plain = digits.zip_with(fits, cells)
    values = _cast(plain)
    unreadable = np.zeros(len(values), bool)
    if (odd := np.isnan(values)).any():
        values[odd], unreadable[odd] = _as_on_a_device(plain.filter(odd))
    if mark == COMMA:
        # A 1.5 among decimal commas comes from somewhere else, and casts doubt on every 1.500.
        unreadable |= (~fits).to_numpy() & np.isfinite(values) & cells.str.contains(POINT, literal=True).to_numpy()
        values[unreadable] = np.nan
    changed = (plain != cells).arg_true()
    return Numbers(values, unreadable, int(changed[0]) if len(changed) else None)


def _cast(cells: pl.Series) -> Array:
    """Plain numbers that fit float32, and NaN for all else."""
    values = cells.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.abs(values) <= rows.LARGEST, values, np.nan)


def _as_on_a_device(cells: pl.Series) -> tuple[Array, Array]:
    """The values of rare spellings, such as N/A or full-width digits, and a mask of the cells that have no value."""
    readable = {text: value for text in cells.unique() if (value := rows.number(text)) is not None}
    known = cells.is_in(pl.Series(list(readable), dtype=pl.String).implode()).to_numpy()
    values = np.full(len(cells), np.nan)
    values[known] = np.fromiter(map(readable.get, cells.filter(known)), np.float64)
    return values, ~known
