"""Ended jobs, their deliveries, usage and erasures."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    progress = op.create_table(
        "cutlayer_progress",
        sa.Column("batch", sa.BigInteger, nullable=False),
        sa.Column("token", sa.String, nullable=False),
    )
    op.bulk_insert(progress, [{"batch": 0, "token": ""}])

    op.create_table(
        "cutlayer_job_kinds",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("model", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("dictionary", sa.LargeBinary, nullable=False),
        sa.Index("cutlayer_job_kinds_by_key", "key", "model", "version", "status", unique=True),
    )
    op.create_table(
        "cutlayer_jobs",
        sa.Column("number", SERIAL, primary_key=True),
        sa.Column("id_hash", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Integer, nullable=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        sa.Column("expires", sa.BigInteger, nullable=False),
        sa.Column("subject_hash", sa.BigInteger),
        sa.Column("reference_hash", sa.BigInteger),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Index("cutlayer_jobs_by_id", "id_hash"),
        sa.Index("cutlayer_jobs_by_kind", "kind", "created"),
        sa.Index("cutlayer_jobs_by_expiry", "expires"),
        _partial_index("cutlayer_jobs_by_subject", "subject_hash IS NOT NULL", "subject_hash", "created"),
        _partial_index("cutlayer_jobs_by_reference", "reference_hash IS NOT NULL", "reference_hash", "created"),
    )
    op.create_table(
        "cutlayer_deliveries",
        sa.Column("number", SERIAL, primary_key=True),
        sa.Column("id_hash", sa.BigInteger, nullable=False),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("subject_hash", sa.BigInteger),
        sa.Column("expires", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Index("cutlayer_deliveries_by_id", "id_hash"),
        sa.Index("cutlayer_deliveries_by_expiry", "expires"),
        _partial_index("cutlayer_deliveries_by_subject", "subject_hash IS NOT NULL", "subject_hash"),
    )
    op.create_table(
        "cutlayer_holdings",
        sa.Column("owner_hash", SERIAL, primary_key=True, autoincrement=False),
        sa.Column("level", sa.Integer, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        _partial_index("cutlayer_holdings_large", "bytes > 65536", "bytes"),
    )
    op.create_table(
        "cutlayer_usage",
        sa.Column("day", sa.Date, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("model", sa.String, primary_key=True),
        sa.Column("jobs", sa.BigInteger, nullable=False),
        sa.Column("succeeded", sa.BigInteger, nullable=False),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("feature_bytes", sa.BigInteger, nullable=False),
        sa.Column("result_bytes", sa.BigInteger, nullable=False),
        sa.Column("head_seconds", sa.Double, nullable=False),
    )
    op.create_table(
        "cutlayer_erasures",
        sa.Column("subject_hash", SERIAL, primary_key=True, autoincrement=False),
        sa.Column("erased", sa.BigInteger, nullable=False),
        sa.Index("cutlayer_erasures_by_time", "erased"),
    )


def _partial_index(name: str, condition: str, *columns: str) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition))
