"""A result: the answer for one sample. Workers write these types, the client reads them, and OpenAPI describes them."""

from typing import Any

import msgspec


def _always_written(default: Any) -> Any:
    """A default that `omit_defaults` does not omit."""
    return msgspec.field(default_factory=lambda: default.copy() if isinstance(default, list) else default)


class Scored(msgspec.Struct, frozen=True, gc=False):
    """One label in a ranking."""

    label: str
    score: float


class Result(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The answer for one sample. A numbers head gives only `values`, and a job that asks several heads only `heads`.

    Attributes:
        label: The best label, or None when no tag applies or a gallery has no match.
        score: From 0 to 1: the chance that the best label is right or, for a gallery, how near its entries are.
        top: The best labels with their scores, best first.
        tags: From a tags head: every label whose score is over 0.5, best first.
        values: From a numbers head: its numbers, as lists that are nested in the shape of its output.
        match: From a gallery: whether the best label is near enough.
        heads: In a job that asks several heads: each one's result, by its name.
    """

    label: str | None = _always_written(None)
    score: float = _always_written(0.0)
    top: list[Scored] = _always_written([])
    tags: list[Scored] | None = None
    values: list[Any] | None = None
    match: bool | None = None
    heads: dict[str, "Result"] = {}
