"""Live galleries."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "cutlayer_galleries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("address", sa.LargeBinary, nullable=False),
        sa.Column("extractor", sa.String, nullable=False),
        sa.Column("key", sa.String, nullable=False),
        sa.Column("model", sa.String, nullable=False),
        sa.Column("subject_hash", sa.BigInteger),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("last_number", sa.BigInteger, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("stamp", sa.BigInteger, nullable=False),
        sa.Index("cutlayer_galleries_by_address", "address", "extractor", unique=True),
        sa.Index("cutlayer_galleries_by_subject", "subject_hash"),
    )
    op.create_table(
        "cutlayer_gallery_entries",
        sa.Column("gallery", sa.BigInteger, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("label", sa.LargeBinary, nullable=False),
        sa.Column("features", sa.LargeBinary, nullable=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        sa.Index("cutlayer_gallery_entries_by_label", "gallery", "label", "number"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cutlayer_gallery_changes",
        sa.Column("gallery", sa.BigInteger, primary_key=True),
        sa.Column("revision", sa.BigInteger, primary_key=True),
        sa.Column("stamp_before", sa.BigInteger, nullable=False),
        sa.Column("removed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "cutlayer_gallery_totals",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("entries", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "cutlayer_gallery_receipts",
        sa.Column("id", sa.LargeBinary, primary_key=True),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("gallery", sa.BigInteger, nullable=False),
        sa.Column("first_number", sa.BigInteger, nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        sa.Index("cutlayer_gallery_receipts_by_time", "created"),
    )
