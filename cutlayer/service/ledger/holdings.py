"""How much of the ledger each key and subject holds, and who is over their share, by the same rule as for memory."""

from collections import Counter

from sqlalchemy import ColumnElement, Connection, delete, func, select, text

from cutlayer.service.hashes import owner_hash
from cutlayer.service.ledger.database import upsert
from cutlayer.service.ledger.tables import holdings, job_kinds, jobs

SERVICE, KEY, SUBJECT = 0, 1, 2
# A share is a multiple of what is still free, so that the others always find room.
SHARES = {KEY: 3, SUBJECT: 1 / 16}
# What a row takes beside its body: its other columns, its entries in the indexes, and the gaps in their pages.
ROW_BYTES = 130
MOST_OVER_SHARE = 1000
WHOLE_SERVICE = owner_hash("")


class Changes:
    """Gathers changes, so that each owner's row is written once."""

    def __init__(self) -> None:
        self._by_key: Counter[str] = Counter()
        self._by_subject: Counter[int] = Counter()

    def add(self, key: str, subject_hash: int | None, body_bytes: int, sign: int) -> None:
        change = sign * (body_bytes + ROW_BYTES)
        self._by_key[key] += change
        if subject_hash is not None:
            self._by_subject[subject_hash] += change

    def write(self, connection: Connection) -> None:
        if not self._by_key:
            return
        changes = [(WHOLE_SERVICE, SERVICE, self._by_key.total())]
        changes += [(owner_hash(key), KEY, change) for key, change in self._by_key.items()]
        changes += [(subject_hash, SUBJECT, change) for subject_hash, change in self._by_subject.items()]
        insert = upsert(connection, holdings)
        added = {"bytes": holdings.c.bytes + insert.excluded.bytes}
        connection.execute(
            insert.on_conflict_do_update(index_elements=["owner_hash"], set_=added),
            [{"owner_hash": owner, "level": level, "bytes": change} for owner, level, change in changes],
        )
        if lowered := [owner for owner, _, change in changes if change < 0]:
            connection.execute(delete(holdings).where(holdings.c.owner_hash.in_(lowered), holdings.c.bytes == 0))


def total_bytes(connection: Connection) -> int:
    return connection.scalar(select(holdings.c.bytes).where(holdings.c.owner_hash == WHOLE_SERVICE)) or 0


def over_share(connection: Connection, room_bytes: int) -> dict[int, int]:
    """For the hash of each owner that may store no more, when the first of its jobs expires."""
    if room_bytes <= 0:
        return {WHOLE_SERVICE: connection.scalar(select(func.min(jobs.c.expires))) or 0}
    large = (
        select(holdings.c.owner_hash, holdings.c.level, holdings.c.bytes)
        # The first condition is the index's own, and has to be spelled out for it to be used.
        .where(text("bytes > 65536"), holdings.c.level != SERVICE, holdings.c.bytes > int(room_bytes * SHARES[SUBJECT]))
        .order_by(holdings.c.bytes.desc())
        .limit(MOST_OVER_SHARE)
    )
    over = {owner: level for owner, level, held in connection.execute(large) if held > room_bytes * SHARES[level]}
    if not over:
        return {}

    subjects = select(holdings.c.owner_hash, _first_expiry(jobs.c.subject_hash == holdings.c.owner_hash))
    first_expiries = dict(connection.execute(subjects.where(holdings.c.owner_hash.in_(over))).all())
    if KEY in over.values():
        keys = select(job_kinds.c.key, func.min(_first_expiry(jobs.c.kind == job_kinds.c.id))).group_by(job_kinds.c.key)
        first_expiries |= {owner_hash(key): expires for key, expires in connection.execute(keys)}
    return {owner: first_expiries.get(owner) or 0 for owner in over}


def _first_expiry(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return select(jobs.c.expires).where(condition).order_by(jobs.c.created).limit(1).scalar_subquery()
