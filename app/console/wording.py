"""How the pages write numbers, times and messages."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from markupsafe import Markup

NOTHING = "–"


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
    return f"{count} B"


def moment(when: float | datetime | None) -> str:
    if not when:
        return NOTHING
    return f"{when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC):%Y-%m-%d %H:%M:%S} UTC"


def with_code(text: str) -> Markup:
    """A message, with what stands between backticks set as code. All of it is escaped."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in parts)


def without_secrets(url: str) -> str:
    """A receiver's URL without its password and query, where backends often put a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}{'?…' if parts.query else ''}"


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (number, duration, size, moment, with_code, without_secrets)
}
