"""A gallery's row, and the one step by which every change of its entries is recorded."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from cutlayer.service.ledger.database import upsert
from cutlayer.service.ledger.galleries.tables import changes, galleries, totals

# A gallery up to this size has no log of changes, because reading it whole costs no more than reading a log.
SMALL = 200
# A larger one logs one change for so many entries. A worker that is further behind reads the gallery again.
ENTRIES_FOR_A_CHANGE = 8


class Revision(NamedTuple):
    """A gallery's row at one moment. `tables.galleries` says what the fields hold."""

    id: int
    address: bytes
    extractor: str
    key: str
    size: int
    last_number: int
    revision: int
    stamp: int


REVISIONS = select(*(galleries.c[name] for name in Revision._fields))


def random_number() -> int:
    return secrets.randbits(63)


def record_change(connection: Connection, before: Revision, added: int = 0, removed: Sequence[int] = ()) -> None:
    """Bring a gallery's row, its log and its key's total into step with entries that were just added or removed."""
    gained = added - len(removed)
    new_total = upsert(connection, totals).values(key=before.key, entries=gained)
    connection.execute(
        new_total.on_conflict_do_update(index_elements=["key"], set_={"entries": totals.c.entries + gained})
    )

    size, revision = before.size + gained, before.revision + 1
    its_row, its_changes = galleries.c.id == before.id, changes.c.gallery == before.id
    if not size:
        connection.execute(delete(galleries).where(its_row))
        connection.execute(delete(changes).where(its_changes))
        return
    now = {"size": size, "last_number": before.last_number + added, "revision": revision, "stamp": random_number()}
    connection.execute(update(galleries).where(its_row), now)
    if before.size > SMALL:
        change = {"stamp_before": before.stamp, "removed": msgspec.msgpack.encode(removed)}
        connection.execute(insert(changes), {"gallery": before.id, "revision": revision, **change})
        too_old = changes.c.revision <= revision - size // ENTRIES_FOR_A_CHANGE
        connection.execute(delete(changes).where(its_changes, too_old))
