"""Small records that change rarely, each one JSON value in a Redis hash: server keys and models."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import msgspec

from cutlayer.errors import FormatError, InputError
from cutlayer.service.redis.connection import Client, call, script

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z")
MOST_NAMES_SHOWN = 10

Record = TypeVar("Record")


def check_name(kind: str, name: str) -> str:
    if not NAME.match(name):
        raise InputError(
            f'"{name}" cannot name a {kind}. Use up to 64 letters, digits, ".", "_" and "-", '
            "starting with a letter or digit."
        )
    return name


def unknown_name(kind: str, name: str, known: Sequence[str], listing: str | None = None) -> InputError:
    """The error for a mistyped name. Of many names, it shows only those that are alike, and the `listing` command."""
    if len(known) <= MOST_NAMES_SHOWN:
        hint = f"The {kind}s are: {', '.join(sorted(known)) or 'none yet'}."
    else:
        hint = f"`{listing or f'cutlayer {kind}s list'}` shows all {len(known):,}."
        if alike := difflib.get_close_matches(name, known):
            hint = f"Did you mean {' or '.join(alike)}? {hint}"
    return InputError(f'There is no {kind} named "{name}". {hint}')


class Catalog(Generic[Record]):
    def __init__(self, client: Client, name: str, kind: type[Record]) -> None:
        self.client = client
        self.name = name
        self.decoder = msgspec.json.Decoder(kind)

    def get_many(self, fields: Sequence[str]) -> list[Record | None]:
        unique = list(set(fields))
        found = dict(zip(unique, map(self._decode, self.client.hmget(self.name, unique)), strict=True))
        return [found[field] for field in fields]

    def get(self, field: str) -> Record | None:
        return self.get_many([field])[0]

    def fields(self) -> list[str]:
        return [field.decode() for field in self.client.hkeys(self.name)]

    def all(self) -> list[Record]:
        records = (self._decode(value) for _, value in sorted(self.client.hgetall(self.name).items()))
        return [record for record in records if record]

    def change(self, field: str, update: Callable[[Record | None], Record]) -> Record:
        """Replace a record in one step. `update` runs again if another change got in first."""
        while True:
            old = self.client.hget(self.name, field)
            new = update(self._decode(old))
            swap = script(
                "catalog_swap", self.name, field, old or "", msgspec.json.encode(new), getattr(new, "pool", "")
            )
            if call(self.client, swap)[0]:
                return new

    def _decode(self, value: bytes | None) -> Record | None:
        try:
            return self.decoder.decode(value) if value else None
        except msgspec.DecodeError as error:
            raise FormatError(f"A record in {self.name} is from a newer cutlayer, or damaged: {error}.") from None
