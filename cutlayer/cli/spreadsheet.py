"""Writes CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# A spreadsheet that expects semicolons or tabs ignores our quotes, so for it a cell also starts after one of those, or
# after a line break. Some drop blanks, quotes and invisible characters first, and some take the full-width signs too.
_CELL_START = re.compile(r'(?:^|(?<=[;\t\r\n]))[\s"\x00-\x1f\u200b\ufeff]*+(?P<sign>[-+=@\uff0d\uff0b\uff1d\uff20])?')


def inert(text: str) -> str:
    """The text, with an apostrophe wherever a formula would start. A number, such as -1.5, stays as it is."""
    if _NUMBER.fullmatch(text):
        return text
    return _CELL_START.sub(_mark, text)


def _mark(start: re.Match[str]) -> str:
    if not start["sign"]:
        return start[0]
    return f"{start[0][:-1]}'{start['sign']}"


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as lines of CSV. None is an empty cell."""
    text = io.StringIO()
    # With this ending the csv module quotes a cell that holds either kind of line break.
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerows([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()
