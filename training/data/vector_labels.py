"""Reads labels that give each sample several values: tags, or numbers."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from cutlayer.device.inputs.rows import MISSING, NULL_MARKERS, fold
from cutlayer.device.inputs.tables.numerals import is_number
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.training.data import labels

MOST_VALUES = 4096
_SEPARATORS = ("|", ";", ",", "\n")
# These also stand inside names, so they count only where a column has none of the others.
_WEAK_SEPARATORS = ("+", "/", " ")
# A list as JSON, Python or numpy writes it, and the quoted items in one.
_LIST = re.compile(r"[\[({](.*)[\])}]", re.DOTALL)
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"' r"|'((?:[^'\\]|\\.)*)'")
# What may stand before and after a number, such as a currency or a unit.
_UNITS = re.compile(r"^[^\d,;|\n]+|(?<=\d)[^\d,;|\n]+$")
_ID = re.compile(r"0|[1-9][0-9]*")
_YES = frozenset({"1", "true", "yes", "y", "t", "x", "✓", "✔"})
_NO = frozenset({"0", "false", "no", "n", "f"})
_CELLS_TO_GLANCE_AT = 2000


@dataclass(frozen=True)
class Vectors:
    """`values` is [samples, names]. `place` says where they were read, for messages."""

    place: str
    names: list[str]
    values: Array
    notes: list[str] = field(default_factory=list)

    def order_of(self, wanted: list[str]) -> list[int]:
        """The column of each of a head's names: by name where all are found, and otherwise by position."""
        positions = {labels.key(name): i for i, name in enumerate(self.names)}
        positions |= {name: i for i, name in enumerate(self.names)}
        found = [positions.get(name, positions.get(labels.key(name))) for name in wanted]
        if None not in found:
            return [position for position in found if position is not None]
        if len(wanted) != len(self.names):
            raise InputError(
                f"The head gives {len(wanted):,} values, but {self.place} holds {len(self.names):,}. "
                "Name a column for each with --label, in the head's order."
            )
        return list(range(len(wanted)))


def numbers(table: Table, columns: list[str]) -> Vectors:
    """Columns of numbers, side by side. In an .npz a column may hold several for each sample."""
    # These columns can show each other's decimal mark, as the inputs can.
    table = table.with_inputs([*table.inputs, *columns])
    names, parts = [], []
    for column in columns:
        _check_plain_numbers(table, column)
        values = table.numbers(column).reshape(table.row_count, -1)
        if len(missing := np.flatnonzero(~np.isfinite(values).all(axis=1))):
            raise InputError(f'{table.place(int(missing[0]))}: "{column}" has no number. Fill it or drop the row.')
        names += _names(column, values.shape[1])
        parts.append(values)
    _check_count(len(names), columns)
    return Vectors(listed(columns), names, np.hstack(parts))


def tags(table: Table, columns: list[str], known: list[str] | None = None) -> Vectors:
    """Tags as booleans: from a column for each tag that says yes or no, or from one column that lists them.

    With the tags that a head knows, lists give just those.
    """
    for column in columns:
        if not table.holds_lists(column):
            table.check_cells(column)
    first = columns[0]
    if len(columns) == 1 and table.has_one_value_per_row(first) and not _answers_yes_or_no(table, first):
        return _listed_tags(table, first, known)
    parts = [_yes_or_no(table, column) for column in columns]
    names = [name for column, part in zip(columns, parts, strict=True) for name in _names(column, part.shape[1])]
    _check_count(len(names), columns)
    return Vectors(listed(columns), names, np.hstack(parts))


def looks_like_lists(table: Table, column: str) -> bool:
    """Whether a column's cells look like lists of tags: they are made of fewer parts than there are kinds of cell."""
    if not table.is_text(column):
        return False
    cells = set(table.top(column, _CELLS_TO_GLANCE_AT))
    lists = _split(cells, weak=False)
    several = [cell for cell, parts in lists.items() if len(parts) > 1]
    # A comma is also a decimal mark, and a mark of thousands.
    quantities = sum(is_number(_UNITS.sub("", cell.strip())) for cell in several if not _LIST.fullmatch(cell.strip()))
    if quantities > len(several) / 2 and not _could_be_ids(list(lists.values())):
        return False
    return bool(several) and len({tag for parts in lists.values() for tag in parts}) < len(cells)


def _could_be_ids(lists: list[list[str]]) -> bool:
    """Whether cells such as 3,17 could list numbered tags. Those do not repeat in a cell, and come in any place."""
    several = [parts for parts in lists if len(parts) > 1]
    if not all(len(set(parts)) == len(parts) and all(map(_ID.fullmatch, parts)) for parts in several):
        return False
    firsts = {parts[0] for parts in lists if parts}
    return sum(parts[1] in firsts for parts in several) > len(several) / 2


def _check_plain_numbers(table: Table, column: str) -> None:
    """An input's bad cell may be emptied, but a label's may not, so it needs advice of its own."""
    if table.is_text(column) and (unreadable := table.parse(column).unreadable).any():
        table.check_cells(column)
        row = int(unreadable.argmax())
        raise InputError(
            f'{table.place(row)}: column "{column}" holds "{table.texts(column)[row]}", which is not a plain number. '
            "Write each number without a unit, or drop the row."
        )


def _names(column: str, count: int) -> list[str]:
    return [column] if count == 1 else [f"{column} {i + 1}" for i in range(count)]


def _check_count(count: int, columns: list[str]) -> None:
    if count > MOST_VALUES:
        raise InputError(f"{listed(columns)} gives {count:,} tags or numbers, and a head can learn {MOST_VALUES:,}.")


def _answers_yes_or_no(table: Table, column: str) -> bool:
    words = set(map(labels.key, table.texts(column).unique())) - NULL_MARKERS
    return len(words & _YES) == 1 and words <= _YES | _NO


def _yes_or_no(table: Table, column: str) -> Array:
    cells, inverse = np.unique(table.texts(column).to_numpy().astype(str), return_inverse=True)
    words = [labels.key(cell) for cell in cells]
    # In a column of ticks an empty cell means no. Beside written noes it means that nobody knows.
    allowed = _YES | _NO if _NO.intersection(words) else _YES | NULL_MARKERS
    inverse = inverse.reshape(table.row_count, -1)
    for position, word in enumerate(words):
        if word not in allowed:
            place = table.place(int((inverse == position).any(axis=1).argmax()))
            problem = f'holds "{cells[position]}"' if word else "is empty"
            raise InputError(
                f'{place}: "{column}" {problem}, but a column for one tag must say 1 or 0, or yes or no. '
                "Correct the cell. A column that lists tags must be the only --label."
            )
    return np.array([word in _YES for word in words])[inverse]


def _listed_tags(table: Table, column: str, known: list[str] | None) -> Vectors:
    cells = table.texts(column).to_list()
    counts = Counter(cells)
    blanks = {cell for cell in counts if fold(cell) in MISSING}
    lists: dict[str, list[str]] = _split(counts.keys() - blanks, weak=True, known=known) | {cell: [] for cell in blanks}
    uses: Counter[str] = Counter()
    for cell, parts in lists.items():
        uses.update(dict.fromkeys(parts, counts[cell]))
    spellings, notes = labels.merge(uses)
    if markers := sorted(cell for cell in blanks if cell.strip()):
        notes.append("read " + listed(f'"{marker}"' for marker in markers) + " as no tags")

    names = sorted(set(spellings.values())) if known is None else known
    _check_count(len(names), [column])
    positions = {labels.key(name): i for i, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    position = {tag: positions.get(name, positions.get(labels.key(name))) for tag, name in spellings.items()}
    if unknown := sorted(tag for tag, found in position.items() if found is None):
        if len(unknown) == len(position):
            raise InputError(f'"{column}" holds none of the head\'s tags, such as "{names[0]}".')
        notes.append(f"left out the tags that the head does not know: {listed(unknown, 10)}")
    values = np.zeros((len(cells), len(names)), bool)
    for row, cell in zip(values, cells, strict=True):
        row[[found for tag in lists[cell] if (found := position[tag]) is not None]] = True
    return Vectors(column, names, values, [f'In "{column}", {note}.' for note in notes])


def _split(cells: set[str], weak: bool, known: list[str] | None = None) -> dict[str, list[str]]:
    """Each cell's tags.

    The first separator that the column has is used. Another is used as well only if it leaves fewer kinds of tag,
    as it does where people mixed the two, and as it does not in "rock|folk, world and country".
    """
    quoted = {cell: items for cell in cells if (items := _quoted_items(cell))}
    lists = {cell: _cleaned([_unbracketed(cell)]) for cell in cells - quoted.keys()}
    present = [mark for mark in _SEPARATORS if any(mark in cell for cell in lists)]
    whole = set(map(labels.key, known or ()))

    def kinds(candidate: dict[str, list[str]]) -> set[str]:
        return {labels.key(tag) for parts in candidate.values() for tag in parts}

    for mark in present or (_WEAK_SEPARATORS if weak else ()):
        finer = {cell: _cleaned([tag for part in parts for tag in part.split(mark)]) for cell, parts in lists.items()}
        if known:
            is_better = len(kinds(finer) - whole) < len(kinds(lists) - whole)
        else:
            is_better = mark in present[:1] or len(kinds(finer)) < len(kinds(lists))
        if is_better:
            lists = finer
    return lists | quoted


def _unbracketed(cell: str) -> str:
    found = _LIST.fullmatch(cell.strip())
    # "(a) and (b)" starts and ends with a bracket too.
    return found[1] if found and not set(found[1]) & set("[]{}()") else cell


def _quoted_items(cell: str) -> list[str]:
    """The items of a list that holds nothing but quoted names. Those may have separators inside."""
    found = _LIST.fullmatch(cell.strip())
    if not found or _QUOTED.sub("", found[1]).strip(", \n"):
        return []
    return _cleaned([_unescaped(double or single) for double, single in _QUOTED.findall(found[1])])


def _unescaped(item: str) -> str:
    """Undo the escapes of JSON and Python: a character's number, or a backslash before a quote."""
    text = re.sub(r"\\(?:u([0-9a-fA-F]{4})|(.))", lambda found: found[2] or chr(int(found[1], 16)), item)
    # JSON writes an emoji as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _cleaned(parts: list[str]) -> list[str]:
    return [tag for part in parts if (tag := part.strip())]
