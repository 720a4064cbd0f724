"""Works out what each column of a table holds."""

import re
from collections import Counter
from pathlib import PurePath

import numpy as np

from cutlayer.errors import InputError
from cutlayer.inputs import Column, TableInput, image
from cutlayer.inputs.rows import MISSING, fold, number
from cutlayer.inputs.tables import Table
from cutlayer.training.options import Columns

# Anyone with a token can read the bundle's list of categories, so a value that few rows have stays out of it.
MIN_CATEGORY_ROWS = 5
MAX_CATEGORIES = 256
# A number that is dressed up: 1,200 or $5 or 12% or (3.5), but not a date such as 04.03.2021.
_AMOUNT = re.compile(r"(?!\d+\.\d\d?\.\d+$)[-+−(]?[$€£¥]?\s?[-+−]?\d[\d.,'\s]*[%$€£¥]?\)?-?")
_ID = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2,4}")
_TIME = re.compile(r"t|time|timestamp|seconds?|ms|millis|step|index|(time|timestamp|seconds)[ _(].*")


def file_column(table: Table, names: list[str]) -> str | None:
    return next((name for name in names if PurePath(str(table[name][0])).suffix.lower() in image.SUFFIXES), None)


def text_column(table: Table, names: list[str], certain: bool) -> str | None:
    """The column with the most words, if its cells are sentences rather than categories."""
    cells = {name: [str(cell) for cell in table[name][:1000]] for name in names if table[name].dtype == object}
    if not cells:
        return None
    name = max(cells, key=lambda name: sum(map(len, cells[name])))
    if certain:
        return name
    # Scripts without spaces have about a word in every two characters.
    words = np.mean([len(re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d]+", cell)) for cell in cells[name]])
    varied = len(set(cells[name])) > min(50, len(cells[name]) / 2)
    # Beside several measurements, a few words are a name or an address.
    enough = 1 if len(names) == 1 else 3 if sum(_is_numeric(table, other) for other in names) < 2 else 12
    return name if varied and words >= enough else None


def channels(table: Table, names: list[str], columns: Columns) -> list[str]:
    """The columns that hold a sensor's readings, which a clock or a row counter does not."""
    if columns.inputs:
        return names
    found = []
    for name in names:
        if _is_numeric(table, name) and not _TIME.fullmatch(fold(name)):
            steps = np.diff(table.numbers(name))
            # A clock only goes up, and an id stays put, except where the next recording starts.
            if min(np.mean(steps > 0), np.mean(steps < 0)) > 0.02 or np.isnan(steps).any():
                found.append(name)
    if not found:
        raise InputError(f"{table.name} has no column that looks like a sensor's readings. Name them with --input.")
    return found


def table_spec(table: Table, names: list[str]) -> tuple[TableInput, list[str]]:
    """The columns that an extractor can use, and notes on what was chosen."""
    used, unused = [], []
    for name in names:
        if _is_numeric(table, name):
            values = table.numbers(name)
            for row in np.flatnonzero(np.isinf(values))[:1]:
                raise InputError(f'{table.place(row)}: column "{name}" holds an infinity.')
            # In a file sorted by label, the row's number would predict it perfectly.
            counter = len(values) > 20 and (np.diff(values) == 1).all()
            useful = len(np.unique(values)) > 1 and not counter and not _ID.search(name)
            column = Column(name)
        else:
            counts = Counter(map(fold, table[name]))
            common = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_CATEGORIES]
            categories = sorted(value for value, count in common if count >= MIN_CATEGORY_ROWS and value)
            useful = len(counts) > 1 and bool(categories) and not all(map(_DATE.match, categories))
            column = Column(name, categories)
        if useful:
            used.append(column)
        else:
            unused.append(name)
    if not used:
        raise InputError(f"No column of {table.name} can be an input: each is an id, a constant or free text.")
    notes = [f"The inputs are: {', '.join(column.name for column in used)}."]
    return TableInput(used), notes + [f"Left out as ids, dates, constants or free text: {', '.join(unused)}."] * bool(
        unused
    )


def _is_numeric(table: Table, name: str) -> bool:
    """Whether a column is meant as numbers. Its odd cells are then errors, and do not turn it into categories."""
    cells = table[name]
    if cells.dtype.kind in "buif":
        return True
    values = [value for value in map(fold, cells[:: max(1, len(cells) // 2000)]) if value not in MISSING]
    numeric = [value for value in values if number(value) is not None or _AMOUNT.fullmatch(value)]
    # A few whole numbers among words, such as 1, 2 and 3+, are categories.
    few = len(set(numeric)) <= 10 and all(map(str.isdecimal, numeric))
    return len(numeric) == len(values) or (len(numeric) > 0.8 * len(values) and not few)
