"""The tables of ended jobs, usage and webhooks. Times are milliseconds since the epoch, on Redis's clock.

A name that callers choose is indexed by its 64-bit `short_hash`, which is smaller and may hold any character.
"""

from sqlalchemy import BigInteger, Column, Date, Double, Index, Integer, LargeBinary, MetaData, String, Table, text

# Every table's name starts with `cutlayer_`, because DATABASE_URL may name a database that holds others.
metadata = MetaData()
# For a primary key that counts up by itself. In SQLite only INTEGER does, and it has 64 bits.
Serial = BigInteger().with_variant(Integer, "sqlite")

# One row: the last batch that the mover committed.
progress = Table(
    "cutlayer_progress",
    metadata,
    Column("batch", BigInteger, nullable=False),
    Column("token", String, nullable=False),
)

# What many jobs have in common. A filter by key, model or status picks kinds, so one index of jobs serves all three.
job_kinds = Table(
    "cutlayer_job_kinds",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", String, nullable=False),
    Column("model", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("status", String, nullable=False),
    # The Zstandard dictionary of its jobs' bodies. It holds nothing about any subject.
    Column("dictionary", LargeBinary, nullable=False),
    Index("cutlayer_job_kinds_by_key", "key", "model", "version", "status", unique=True),
)

jobs = Table(
    "cutlayer_jobs",
    metadata,
    # Rows are stored in order of arrival, so a random id moves only its small entry in an index.
    Column("number", Serial, primary_key=True),
    Column("id_hash", BigInteger, nullable=False),
    Column("kind", Integer, nullable=False),
    Column("created", BigInteger, nullable=False),
    Column("expires", BigInteger, nullable=False),
    # The hash of its key and subject, if it has a subject.
    Column("subject_hash", BigInteger),
    Column("reference_hash", BigInteger),
    # The job as Redis stored it, compressed.
    Column("body", LargeBinary, nullable=False),
    Index("cutlayer_jobs_by_id", "id_hash"),
    Index("cutlayer_jobs_by_kind", "kind", "created"),
    Index("cutlayer_jobs_by_expiry", "expires"),
    *(
        Index(
            f"cutlayer_jobs_by_{name}",
            f"{name}_hash",
            "created",
            sqlite_where=text(f"{name}_hash IS NOT NULL"),
            postgresql_where=text(f"{name}_hash IS NOT NULL"),
        )
        for name in ("subject", "reference")
    ),
)

# A delivered webhook's attempts, or the body of one that is waiting for a retry or has failed.
deliveries = Table(
    "cutlayer_deliveries",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id_hash", BigInteger, nullable=False),
    Column("key", String, nullable=False),
    Column("subject_hash", BigInteger),
    # A row stays past this time for as long as Redis has its delivery.
    Column("expires", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("cutlayer_deliveries_by_id", "id_hash"),
    Index("cutlayer_deliveries_by_expiry", "expires"),
    Index(
        "cutlayer_deliveries_by_subject",
        "subject_hash",
        sqlite_where=text("subject_hash IS NOT NULL"),
        postgresql_where=text("subject_hash IS NOT NULL"),
    ),
)

# The bytes of disk that each key's and each subject's jobs and deliveries take.
holdings = Table(
    "cutlayer_holdings",
    metadata,
    Column("owner_hash", Serial, primary_key=True, autoincrement=False),
    # 0 for the whole service, 1 for a key and 2 for a subject.
    Column("level", Integer, nullable=False),
    Column("bytes", BigInteger, nullable=False),
    Index(
        "cutlayer_holdings_large", "bytes", sqlite_where=text("bytes > 65536"), postgresql_where=text("bytes > 65536")
    ),
)

usage = Table(
    "cutlayer_usage",
    metadata,
    # The day in UTC on which the jobs ended.
    Column("day", Date, primary_key=True),
    Column("key", String, primary_key=True),
    Column("model", String, primary_key=True),
    Column("jobs", BigInteger, nullable=False),
    Column("succeeded", BigInteger, nullable=False),
    Column("rows", BigInteger, nullable=False),
    Column("feature_bytes", BigInteger, nullable=False),
    Column("result_bytes", BigInteger, nullable=False),
    Column("head_seconds", Double, nullable=False),
)

# When subjects were erased, for as long as a token from before then could still be live.
erasures = Table(
    "cutlayer_erasures",
    metadata,
    Column("subject_hash", Serial, primary_key=True, autoincrement=False),
    Column("erased", BigInteger, nullable=False),
    Index("cutlayer_erasures_by_time", "erased"),
)
