"""Reading galleries, for workers and for lists.

No read needs a snapshot. A reader takes a gallery's row first, and its entries after. An entry that is removed in
between is only missed early, and the row's next revision tells of every change since.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from cutlayer.formats.galleries import Entry, EntryList
from cutlayer.service.ledger.galleries.names import EntryId, Place
from cutlayer.service.ledger.galleries.revisions import REVISIONS, Revision
from cutlayer.service.ledger.galleries.tables import changes, entries, galleries
from cutlayer.service.queue.records import moment

# These two run for every batch, and building a statement takes longer than running it.
_AT_ADDRESSES = REVISIONS.where(galleries.c.address.in_(bindparam("addresses", expanding=True)))
_OF_GALLERIES = select(entries.c.gallery, entries.c.label, entries.c.features).where(
    entries.c.gallery.in_(bindparam("ids", expanding=True))
)


class Page(NamedTuple):
    """Entries of one gallery. Their features are joined."""

    numbers: Sequence[int]
    labels: list[str]
    features: bytes


def revisions_at(connection: Connection, addresses: Collection[bytes]) -> list[Revision]:
    return list(map(Revision._make, connection.execute(_AT_ADDRESSES, {"addresses": list(addresses)}).all()))


def revision_of(connection: Connection, gallery: int) -> Revision | None:
    row = connection.execute(REVISIONS.where(galleries.c.id == gallery)).first()
    return Revision(*row) if row else None


def whole_galleries(connection: Connection, ids: Collection[int]) -> dict[int, tuple[list[str], list[bytes]]]:
    """The labels and the features of several small galleries, by id."""
    found: dict[int, tuple[list[str], list[bytes]]] = {gallery: ([], []) for gallery in ids}
    for gallery, label, row in connection.execute(_OF_GALLERIES, {"ids": list(ids)}).all():
        labels, features = found[gallery]
        labels.append(label.decode())
        features.append(row)
    return found


def page_after(connection: Connection, gallery: Revision, number: int, limit: int) -> Page | None:
    """The first entries after this number that the gallery had at this revision, or None if there are none."""
    query = select(entries.c.number, entries.c.label, entries.c.features).where(
        entries.c.gallery == gallery.id, entries.c.number > number, entries.c.number <= gallery.last_number
    )
    if not (rows := connection.execute(query.order_by(entries.c.number).limit(limit)).all()):
        return None
    numbers, labels, features = zip(*rows, strict=True)
    return Page(numbers, [label.decode() for label in labels], b"".join(features))


def removed_between(connection: Connection, old: Revision, new: Revision) -> list[int] | None:
    """The numbers of the entries that were removed, or None if the log does not lead from the one to the other."""
    query = select(changes.c.stamp_before, changes.c.removed).where(
        changes.c.gallery == new.id, changes.c.revision > old.revision, changes.c.revision <= new.revision
    )
    log = connection.execute(query.order_by(changes.c.revision)).all()
    if not log or len(log) != new.revision - old.revision or log[0].stamp_before != old.stamp:
        return None
    return [number for change in log for number in msgspec.msgpack.decode(change.removed)]


def list_entries(
    connection: Connection, place: Place, label: str | None, after: EntryId | None, limit: int
) -> EntryList:
    """A page of a place's entries: those of one extractor after another, each in the order of their enrolment."""
    after = after or EntryId(0, 0)
    found: list[Entry] = []
    for gallery in sorted(revisions_at(connection, [place.address])):
        if gallery.id < after.gallery or len(found) > limit:
            continue
        here, start = entries.c.gallery == gallery.id, after.number if gallery.id == after.gallery else 0
        # The numbers are chosen by themselves, or SQLite would pass over the index of labels.
        numbers = select(entries.c.number).where(here, entries.c.number > start).order_by(entries.c.number)
        if label is not None:
            numbers = numbers.where(entries.c.label == label.encode())
        # One more than a page shows whether another follows.
        on_page = entries.c.number.in_(numbers.limit(limit + 1 - len(found)))
        query = select(entries.c.number, entries.c.label, entries.c.created).where(here, on_page)
        rows = connection.execute(query.order_by(entries.c.number))
        found += (
            Entry(str(EntryId(gallery.id, number)), text.decode(), gallery.extractor, moment(created))
            for number, text, created in rows
        )
    return EntryList(found[:limit], found[limit - 1].id if len(found) > limit else None)
