"""How callers name a gallery and an entry, and how the ledger does."""

import hashlib
import re
from typing import NamedTuple

import msgspec

from cutlayer.errors import InputError
from cutlayer.formats.galleries import OWN


class Place(NamedTuple):
    """A gallery as callers name it. The ledger has a gallery at this place for each extractor that has entries."""

    key: str
    model: str
    name: str
    # Set for a subject's own gallery, and None for one that the key's subjects share.
    subject: str | None

    @staticmethod
    def of(key: str, model: str, name: str, subject: str | None) -> "Place":
        return Place(key, model, name, subject if name == OWN else None)

    @property
    def address(self) -> bytes:
        """One short value to look up, so that a single indexed query finds the galleries of a whole batch."""
        return hashlib.sha256(msgspec.json.encode(self)).digest()[:16]


class EntryId(NamedTuple):
    gallery: int
    number: int

    @staticmethod
    def parse(text: str) -> "EntryId":
        if not re.fullmatch(r"[0-7][0-9a-f]{25}", text):
            raise InputError("That is not an entry's id. Enrolling returns the ids, and a list of entries shows them.")
        return EntryId(int(text[:16], 16), int(text[16:], 16))

    def __str__(self) -> str:
        return f"{self.gallery:016x}{self.number:010x}"
