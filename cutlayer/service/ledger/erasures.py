"""When subjects were erased. A write that a token authorised checks here, so that it cannot bring a subject back."""

from sqlalchemy import Connection, delete, select

from cutlayer.service.hashes import owner_hash
from cutlayer.service.ledger.database import upsert
from cutlayer.service.ledger.tables import erasures


def record(connection: Connection, key: str, subject: str, erased: int) -> None:
    insert = upsert(connection, erasures).values(subject_hash=owner_hash(key, subject), erased=erased)
    later = erasures.c.erased < erased
    connection.execute(
        insert.on_conflict_do_update(index_elements=["subject_hash"], set_={"erased": erased}, where=later)
    )


def is_erased_since(connection: Connection, key: str, subject: str, last_erasure: int) -> bool:
    """`last_erasure` is the token's: the subject's last erasure before it was made, or 0."""
    erased = connection.scalar(select(erasures.c.erased).where(erasures.c.subject_hash == owner_hash(key, subject)))
    return erased is not None and erased > last_erasure


def forget_before(connection: Connection, time: int) -> None:
    connection.execute(delete(erasures).where(erasures.c.erased < time))
