"""The tables of live galleries. Times are milliseconds since the epoch."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, String, Table

from cutlayer.service.ledger.tables import Serial, metadata

# The entries that one extractor made for one `Place`. The row exists only while there are any.
galleries = Table(
    "cutlayer_galleries",
    metadata,
    # Random, so that no later gallery takes an id that a worker or a caller still holds.
    Column("id", Serial, primary_key=True, autoincrement=False),
    Column("address", LargeBinary, nullable=False),
    Column("extractor", String, nullable=False),
    Column("key", String, nullable=False),
    Column("model", String, nullable=False),
    # The hash of its key and subject, if it is a subject's own.
    Column("subject_hash", BigInteger),
    Column("size", BigInteger, nullable=False),
    # The number of the last entry that was added. Numbers are never used again.
    Column("last_number", BigInteger, nullable=False),
    # Each change raises the revision, and draws a new random stamp. A database that is restored repeats revisions,
    # but not stamps.
    Column("revision", BigInteger, nullable=False),
    Column("stamp", BigInteger, nullable=False),
    Index("cutlayer_galleries_by_address", "address", "extractor", unique=True),
    Index("cutlayer_galleries_by_subject", "subject_hash"),
)

entries = Table(
    "cutlayer_gallery_entries",
    metadata,
    Column("gallery", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    # UTF-8.
    Column("label", LargeBinary, nullable=False),
    # One row, as it travels.
    Column("features", LargeBinary, nullable=False),
    Column("created", BigInteger, nullable=False),
    Index("cutlayer_gallery_entries_by_label", "gallery", "label", "number"),
    # A gallery's entries then lie together on the disk.
    sqlite_with_rowid=False,
)

# The latest changes of large galleries, from which a worker learns what to remove.
changes = Table(
    "cutlayer_gallery_changes",
    metadata,
    Column("gallery", BigInteger, primary_key=True),
    Column("revision", BigInteger, primary_key=True),
    Column("stamp_before", BigInteger, nullable=False),
    # The numbers of the entries that it removed, as a MessagePack array.
    Column("removed", LargeBinary, nullable=False),
)

# How many entries each key has in all.
totals = Table(
    "cutlayer_gallery_totals",
    metadata,
    Column("key", String, primary_key=True),
    Column("entries", BigInteger, nullable=False),
)

# Enrolments under an idempotency key. A receipt outlasts its entries, so that a late retry cannot bring them back.
receipts = Table(
    "cutlayer_gallery_receipts",
    metadata,
    # Both hashes cover the idempotency key, which is not stored, so a receipt tells nothing about an erased subject.
    Column("id", LargeBinary, primary_key=True),
    Column("digest", LargeBinary, nullable=False),
    Column("gallery", BigInteger, nullable=False),
    Column("first_number", BigInteger, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("created", BigInteger, nullable=False),
    Index("cutlayer_gallery_receipts_by_time", "created"),
)
