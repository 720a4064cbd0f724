"""Webhooks in the ledger: the attempts of one that was delivered, or the body of one that Redis still schedules."""

from collections.abc import Sequence

import msgspec
import zstandard
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from cutlayer.service.hashes import owner_hash, short_hash
from cutlayer.service.ledger import holdings
from cutlayer.service.ledger.tables import deliveries
from cutlayer.service.webhooks.deliveries import Movable

_decoder = msgspec.msgpack.Decoder(Movable)


def having_ids(ids: Sequence[str]) -> ColumnElement[bool]:
    return deliveries.c.id_hash.in_([short_hash(delivery_id) for delivery_id in ids])


def replace(connection: Connection, moved: Sequence[Movable]) -> None:
    remove(connection, having_ids([one.id for one in moved]), len(moved))
    compress = zstandard.ZstdCompressor(1).compress
    rows, changes = [], holdings.Changes()
    for one in moved:
        body = compress(msgspec.msgpack.encode(one))
        subject_hash = owner_hash(one.key, one.subject) if one.subject else None
        changes.add(one.key, subject_hash, len(body), 1)
        columns = {"id_hash": short_hash(one.id), "key": one.key, "subject_hash": subject_hash, "expires": one.expires}
        rows.append({**columns, "body": body})
    connection.execute(insert(deliveries), rows)
    changes.write(connection)


def find(connection: Connection, ids: Sequence[str]) -> dict[str, Movable]:
    return _read(connection, having_ids(ids), len(ids))


def due(connection: Connection, now: int, most: int) -> dict[str, Movable]:
    """Those whose time is up. A body must still be kept if Redis has its delivery."""
    return _read(connection, deliveries.c.expires < now, most)


def _read(connection: Connection, condition: ColumnElement[bool], most: int) -> dict[str, Movable]:
    decompress = zstandard.ZstdDecompressor().decompress
    bodies = connection.scalars(select(deliveries.c.body).where(condition).limit(most))
    return {one.id: one for one in (_decoder.decode(decompress(body)) for body in bodies)}


def keep_until(connection: Connection, ids: Sequence[str], time: int) -> None:
    connection.execute(update(deliveries).where(having_ids(ids)).values(expires=time))


def remove(connection: Connection, condition: ColumnElement[bool], most: int) -> int:
    """Delete some of those that meet a condition, and return how many."""
    deletion = delete(deliveries).where(
        deliveries.c.number.in_(select(deliveries.c.number).where(condition).limit(most))
    )
    columns = (deliveries.c.key, deliveries.c.subject_hash, func.length(deliveries.c.body))
    removed = connection.execute(deletion.returning(*columns)).all()
    changes = holdings.Changes()
    for key, subject_hash, body_bytes in removed:
        changes.add(key, subject_hash, body_bytes, -1)
    changes.write(connection)
    return len(removed)
