"""How the pages write numbers, times and messages."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from markupsafe import Markup

from cutlayer.formats.outputs import Result

NOTHING = "–"
MOST_VALUES = 12


def number(value: float | None) -> str:
    """Whole numbers in full, and small fractions with two digits."""
    if value is None:
        return NOTHING
    if abs(value) >= 10 or value == round(value):
        return f"{value:,.0f}"
    return f"{value:.{1 - math.floor(math.log10(abs(value)))}f}".rstrip("0").rstrip(".")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    for unit, length in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length * (1 if unit == "s" else 2):
            return f"{number(seconds / length)} {unit}"
    return f"{number(seconds * 1000)} ms"


def size(count: int | None) -> str:
    if count is None:
        return NOTHING
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << power:
            return f"{number(count / (1 << power))} {unit}"
    return f"{count:,} B"


def moment(when: float | datetime | None) -> str:
    if not when:
        return NOTHING
    return f"{when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC):%Y-%m-%d %H:%M:%S} UTC"


def answer(result: Result) -> str:
    """One row's result in a line, whatever its head answers with."""
    if result.heads:
        return "; ".join(f"{head}: {answer(its_result)}" for head, its_result in result.heads.items())
    if result.values is not None:
        values = np.ravel(result.values)
        more = f" and {len(values) - MOST_VALUES:,} more" if len(values) > MOST_VALUES else ""
        return ", ".join(f"{value:.6g}" for value in values[:MOST_VALUES]) + more
    if result.tags is not None:
        return ", ".join(f"{tag.label} ({tag.score:.2f})" for tag in result.tags) or "No tags"
    return f"{'No match' if result.label is None else result.label} ({result.score:.2f})"


def with_code(text: str) -> Markup:
    """A message, with what stands between backticks set as code. All of it is escaped."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in parts)


def without_secrets(url: str) -> str:
    """A receiver's URL without its password and query, where backends often put a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}{'?…' if parts.query else ''}"


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (number, duration, size, moment, answer, with_code, without_secrets)
}
