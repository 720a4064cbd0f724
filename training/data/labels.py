"""Turns a column into classes, with one class for all the spellings of a name."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cutlayer.device.inputs.rows import MISSING, NULL_MARKERS, fold
from cutlayer.device.inputs.tables.numerals import is_number
from cutlayer.device.inputs.tables.table import AmbiguousNumber, Table
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array

_WHOLE_NUMBER = re.compile(r"([-+]?\d+)\.0+")
# Characters that take no space. A joiner is kept inside a name, where emoji and Persian need it.
_INVISIBLE = re.compile(r"[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]|^[\u200c\u200d]+|[\u200c\u200d]+$")
# Python reads the bytes of a file's name that are not UTF-8 as these.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Labels:
    """A column as indices into its sorted names. An empty cell is -1. `notes` name what was merged."""

    names: list[str]
    ids: Array
    notes: list[str] = field(default_factory=list)


def key(name: str) -> str:
    """What the spellings of one name share: Tea and tea., 1 and 1.0, or an accent composed in either way."""
    folded = " ".join(fold(_INVISIBLE.sub("", name)).split())
    if match := _WHOLE_NUMBER.fullmatch(folded):
        return match[1]
    return folded.removesuffix(".") or folded


def read(table: Table, column: str, as_written: bool = False) -> Labels:
    """With `as_written`, values that look different are different classes."""
    values = _values(table, column, as_written)
    counts = Counter(values)
    if garbled := next(filter(_SURROGATE.search, counts), None):
        shown = _SURROGATE.sub("?", garbled)
        raise InputError(f'The class "{shown}" of "{column}" has a name that is not UTF-8. Rename it.')
    missing = _missing(counts)
    present = Counter({value: count for value, count in counts.items() if value not in missing})
    spellings, notes = _keep_apart(present) if as_written else merge(present)

    names = sorted(set(spellings.values()), key=lambda name: (len(name) if name.isdecimal() else np.inf, name))
    positions = {name: i for i, name in enumerate(names)}
    ids = {value: positions[name] for value, name in spellings.items()}
    if markers := sorted(missing - {""}):
        notes.append(f"read {_quoted(markers)} as missing")
    if doubtful := [name for name in names if fold(name) in MISSING]:
        notes.append(f"kept {_quoted(doubtful)} as a class; empty those cells if they mean a missing value")
    notes = [f'In "{column}", {note}.' for note in notes]
    return Labels(names, np.fromiter((ids.get(value, -1) for value in values), np.int64, len(values)), notes)


def _values(table: Table, column: str, as_written: bool) -> list[str]:
    cells = table[column]
    if cells.ndim != 1:
        raise InputError(f'"{column}" must hold one value per sample, but its shape is {list(cells.shape)}.')
    table.check_cells(column)
    if cells.dtype in (np.float16, np.float32):
        # As a Python float, a float32's 0.1 would be named 0.10000000149011612.
        cells = cells.astype(str).astype(float)
    elif table.is_text(column) and not as_written:
        try:
            numbers = table.parse(column)
        except AmbiguousNumber:
            # As the name of a class, 1.200 needs no value.
            pass
        else:
            if numbers.rewritten is not None and not numbers.unreadable.any():
                cells = numbers.values
    return [_name(cell) for cell in cells.tolist()]


def _name(cell: Any) -> str:
    if isinstance(cell, float):
        if np.isnan(cell):
            return ""
        return str(int(cell) if cell.is_integer() else cell)
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()


def _missing(counts: Counter[str]) -> set[str]:
    """The values that mean "no label". Among words, "none" or "?" can be a real class. Among numbers it cannot."""
    possible = {value for value in counts if fold(_cleaned(value)) in MISSING}
    others = counts.keys() - possible
    # Sets of handwritten symbols have the ten digits beside - and ., so more than digits is asked for there.
    if others and all(map(is_number, others)) and (len(others) != 10 or any(len(value) > 1 for value in possible)):
        return possible
    return {value for value in possible if fold(_cleaned(value)) in NULL_MARKERS or value == "NaN"}


def merge(counts: Counter[str]) -> tuple[dict[str, str], list[str]]:
    """The class of each value, which is named by its commonest spelling, and notes on what was merged."""
    groups = defaultdict(list)
    for value in sorted(counts, key=lambda value: (-counts[value], len(value), value.swapcase())):
        groups[key(value)].append(value)
    all_are_codes = all(len(name) <= 2 for name in groups)

    spellings, merged, apart = {}, [], []
    for name, values in groups.items():
        usual = _cleaned(values[0])
        for value in values:
            # Letter case is the point of classes such as a and A, or AA and Aa, unless one spelling is a rare slip.
            is_code = (len(name) == 1 or all_are_codes) and any(map(str.isalpha, name))
            if is_code and _cleaned(value) != usual and 2 * counts[value] > counts[values[0]]:
                spellings[value] = _cleaned(value)
                apart.append(f'"{value}" and "{usual}"')
            else:
                spellings[value] = usual
                if value != values[0]:
                    merged.append(f'"{value}" ({counts[value]:,}) into "{usual}"')
    notes = []
    if merged:
        notes.append(f"merged the spelling {listed(merged, 10)}")
    if apart:
        notes.append(f"kept {listed(apart, 5)} apart as classes")
    return spellings, notes


def _keep_apart(counts: Counter[str]) -> tuple[dict[str, str], list[str]]:
    """As `merge`, but only a note tells of the spellings that it would have merged."""
    spellings = {value: _cleaned(value) for value in counts}
    groups = defaultdict(list)
    for name in sorted(set(spellings.values())):
        groups[key(name)].append(f'"{name}"')
    alike = [" and ".join(names) for names in groups.values() if len(names) > 1]
    return spellings, [f"kept {listed(alike, 5)} apart; spell them alike if they are one label"] if alike else []


def _cleaned(name: str) -> str:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", name).strip())


def _quoted(names: list[str]) -> str:
    return listed(f'"{name}"' for name in names)
