"""Removing entries. Each function takes the connection of a `Ledger.write` transaction."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, select

from cutlayer.service.hashes import owner_hash
from cutlayer.service.ledger.galleries.names import EntryId, Place
from cutlayer.service.ledger.galleries.revisions import REVISIONS, Revision, record_change
from cutlayer.service.ledger.galleries.tables import entries, galleries

# Every other writer waits for a transaction, so a large removal takes many.
MOST_AT_ONCE = 5000
MOST_GALLERIES_AT_ONCE = 50


class Choice(NamedTuple):
    """Which entries: those that fit every field that is set."""

    label: str | None = None
    id: EntryId | None = None
    extractor: str | None = None


def forget(connection: Connection, place: Place, choice: Choice) -> int:
    """Remove the chosen entries, and return how many. After MOST_AT_ONCE or more, some may be left.

    A label goes from the galleries of all extractors, so that it stays gone when an old version serves again.
    """
    of_galleries, of_entries = [galleries.c.address == place.address], []
    if choice.label is not None:
        of_entries.append(entries.c.label == choice.label.encode())
    if choice.id:
        of_galleries.append(galleries.c.id == choice.id.gallery)
        of_entries.append(entries.c.number == choice.id.number)
    if choice.extractor is not None:
        of_galleries.append(galleries.c.extractor == choice.extractor)
    found = connection.execute(REVISIONS.where(*of_galleries)).all()
    return sum(_remove(connection, Revision(*row), *of_entries) for row in found)


def forget_extractor(connection: Connection, model: str, extractor: str) -> int:
    """Remove some of the entries that an extractor made, under any key. Returns how many: 0 when none is left."""
    its_galleries = REVISIONS.where(galleries.c.model == model, galleries.c.extractor == extractor)
    removed = 0
    for row in connection.execute(its_galleries.limit(MOST_GALLERIES_AT_ONCE)).all():
        if (removed := removed + _remove(connection, Revision(*row))) >= MOST_AT_ONCE:
            break
    return removed


def erase_subject(connection: Connection, key: str, subject: str) -> None:
    """Remove a subject's own galleries, for every model."""
    its_galleries = REVISIONS.where(galleries.c.subject_hash == owner_hash(key, subject))
    while row := connection.execute(its_galleries.limit(1)).first():
        _remove(connection, Revision(*row))


def _remove(connection: Connection, gallery: Revision, *conditions: ColumnElement[bool]) -> int:
    here = entries.c.gallery == gallery.id
    chosen = select(entries.c.number).where(here, *conditions).limit(MOST_AT_ONCE)
    removal = delete(entries).where(here, entries.c.number.in_(chosen)).returning(entries.c.number)
    if numbers := connection.scalars(removal).all():
        record_change(connection, gallery, removed=numbers)
    return len(numbers)
