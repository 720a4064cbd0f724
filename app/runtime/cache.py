"""Keeps keys, models and other small records in the web process, so that a request need not ask Redis for them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from cutlayer.app.runtime.coalescer import Coalescer

Name = TypeVar("Name", bound=Hashable)
Record = TypeVar("Record")


class Cache(Generic[Name, Record]):
    """Records by name, kept until `clear`. A name that was not found is looked up again."""

    def __init__(self, load: Callable[[Sequence[Name]], Sequence[Record | None]]) -> None:
        self.load = Coalescer(load)
        self.known: dict[Name, Record] = {}

    def get(self, name: Name) -> Record | None:
        known = self.known
        found = known.get(name)
        if found is None and (found := self.load(name)) is not None:
            # After a `clear` during the load this is the discarded table, so a stale record is not kept.
            known[name] = found
        return found

    def clear(self) -> None:
        self.known = {}
