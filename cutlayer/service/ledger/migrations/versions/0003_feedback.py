"""Feedback, and each version's counts of labels, scores and times."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "cutlayer_version_counts",
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("model", sa.String, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("head", sa.LargeBinary, primary_key=True),
        sa.Column("measure", sa.String, primary_key=True),
        sa.Column("value", sa.LargeBinary, primary_key=True),
        sa.Column("count", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "cutlayer_feedback",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("job", sa.String, nullable=False),
        sa.Column("subject_hash", sa.BigInteger),
        sa.Column("model", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("head", sa.LargeBinary, nullable=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        sa.Column("answers", sa.Integer, nullable=False),
        sa.Column("total", sa.Double, nullable=False),
        sa.Column("squares", sa.Double, nullable=False),
        sa.Index("cutlayer_feedback_by_job", "job"),
        sa.Index("cutlayer_feedback_by_subject", "subject_hash"),
        sa.Index("cutlayer_feedback_by_head", "model", "version", "head", "created"),
        sa.Index("cutlayer_feedback_by_time", "created"),
    )
