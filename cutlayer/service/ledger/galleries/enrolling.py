"""Adding entries. Each function takes the connection of a `Ledger.write` transaction."""

import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select

from cutlayer.errors import CutlayerError
from cutlayer.service.hashes import owner_hash
from cutlayer.service.ledger.galleries.names import EntryId, Place
from cutlayer.service.ledger.galleries.revisions import REVISIONS, Revision, random_number, record_change
from cutlayer.service.ledger.galleries.tables import entries, galleries, receipts, totals
from cutlayer.service.settings import Settings

RECEIPT_MILLISECONDS = 24 * 3600 * 1000
MOST_EXPIRED_AT_ONCE = 2000


class GalleryFull(CutlayerError):
    """The entries would pass a subject's limit or a key's."""


class KeyReused(CutlayerError):
    """The idempotency key was used for another enrolment."""


class NewEntry(NamedTuple):
    label: bytes
    features: bytes


class NewEntries(NamedTuple):
    place: Place
    extractor: str
    entries: Sequence[NewEntry]
    # Whether to leave out features that their label already has.
    distinct: bool = False
    idempotency_key: str | None = None


def enroll(connection: Connection, new: NewEntries, settings: Settings) -> list[EntryId]:
    """Add all the entries or none, and return their ids. A repeat under an idempotency key returns the same ids."""
    if new.idempotency_key is None:
        return _add(connection, new, settings)
    receipt_id = _hash(new.idempotency_key, new.place, new.extractor)
    digest = _hash(new.idempotency_key, new.entries, new.distinct)
    if earlier := connection.execute(select(receipts).where(receipts.c.id == receipt_id)).mappings().first():
        if earlier["digest"] != digest:
            raise KeyReused("This Idempotency-Key was used for another enrolment. Use a new one.")
        return [EntryId(earlier["gallery"], earlier["first_number"] + row) for row in range(earlier["count"])]
    ids = _add(connection, new, settings)
    gallery, first_number = ids[0] if ids else (0, 0)
    receipt = {"id": receipt_id, "digest": digest, "gallery": gallery, "first_number": first_number}
    connection.execute(insert(receipts), {**receipt, "count": len(ids), "created": _now()})
    return ids


def expire_receipts(connection: Connection, now: int) -> None:
    expired = select(receipts.c.id).where(receipts.c.created < now - RECEIPT_MILLISECONDS)
    connection.execute(delete(receipts).where(receipts.c.id.in_(expired.limit(MOST_EXPIRED_AT_ONCE))))


def _add(connection: Connection, new: NewEntries, settings: Settings) -> list[EntryId]:
    gallery = _find_or_create(connection, new.place, new.extractor)
    adding = _not_yet_held(connection, gallery, new.entries) if new.distinct else new.entries
    if not adding:
        return []
    _require_room(connection, new.place, gallery, len(adding), settings)
    shared = {"gallery": gallery.id, "created": _now()}
    rows = [
        {**shared, "number": number, "label": label, "features": features}
        for number, (label, features) in enumerate(adding, gallery.last_number + 1)
    ]
    connection.execute(insert(entries), rows)
    record_change(connection, gallery, added=len(rows))
    return [EntryId(gallery.id, gallery.last_number + 1 + row) for row in range(len(rows))]


def _find_or_create(connection: Connection, place: Place, extractor: str) -> Revision:
    address = place.address
    here = REVISIONS.where(galleries.c.address == address, galleries.c.extractor == extractor)
    if found := connection.execute(here).first():
        return Revision(*found)
    gallery = Revision(random_number(), address, extractor, place.key, size=0, last_number=0, revision=0, stamp=0)
    subject_hash = None if place.subject is None else owner_hash(place.key, place.subject)
    connection.execute(insert(galleries), {**gallery._asdict(), "model": place.model, "subject_hash": subject_hash})
    return gallery


def _not_yet_held(connection: Connection, gallery: Revision, new: Sequence[NewEntry]) -> list[NewEntry]:
    here = entries.c.gallery == gallery.id
    # Without the subquery, SQLite passes over the index of labels and scans the gallery.
    same_labels = select(entries.c.number).where(here, entries.c.label.in_({entry.label for entry in new}))
    alike = select(entries.c.label, entries.c.features).where(
        here, entries.c.number.in_(same_labels), entries.c.features.in_({entry.features for entry in new})
    )
    held = {NewEntry(*row) for row in connection.execute(alike)}
    return [entry for entry in dict.fromkeys(new) if entry not in held]


def _require_room(connection: Connection, place: Place, gallery: Revision, count: int, settings: Settings) -> None:
    # A subject's limit is for each extractor, so that one at the limit can still enrol again for a new one.
    if place.subject is not None and gallery.size + count > settings.subject_entries:
        raise GalleryFull(
            f"A subject's gallery may hold {settings.subject_entries:,} entries. This one has {gallery.size:,}, and "
            f"cannot take {count:,} more. Forget some, or have CUTLAYER_SUBJECT_ENTRIES raised."
        )
    total = connection.scalar(select(totals.c.entries).where(totals.c.key == place.key)) or 0
    if total + count > settings.key_entries:
        raise GalleryFull(
            f"A key's galleries may hold {settings.key_entries:,} entries in all, and cannot take {count:,} more. "
            "Forget some, such as those of old extractors, or have CUTLAYER_KEY_ENTRIES raised."
        )


def _hash(*parts: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).digest()[:16]


def _now() -> int:
    return time.time_ns() // 1_000_000
