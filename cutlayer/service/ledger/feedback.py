"""How right each job's answers were, by its caller's account. Neither the answers nor the true labels are kept."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    String,
    Table,
    delete,
    func,
    insert,
    select,
)

from cutlayer.service import estimates
from cutlayer.service.hashes import owner_hash
from cutlayer.service.ledger.tables import Serial, metadata
from cutlayer.service.ledger.version_counts import DAY_MILLISECONDS, KEPT_DAYS
from cutlayer.service.queue.records import Job

# More would narrow no interval that matters, and would slow the console.
NEWEST_JOBS = 20_000
_EXPIRED_AT_ONCE = 1000

# A row's grade is 1 or 0 for accuracy, and its mean absolute error for numbers.
Measure = Literal["accuracy", "error"]

feedback = Table(
    "cutlayer_feedback",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("job", String, nullable=False),
    Column("subject_hash", BigInteger),
    Column("model", String, nullable=False),
    Column("version", Integer, nullable=False),
    Column("head", LargeBinary, nullable=False),
    # When the job was accepted.
    Column("created", BigInteger, nullable=False),
    # Its rows' grades: their number, their sum, and the sum of their squares.
    Column("answers", Integer, nullable=False),
    Column("total", Double, nullable=False),
    Column("squares", Double, nullable=False),
    Index("cutlayer_feedback_by_job", "job"),
    Index("cutlayer_feedback_by_subject", "subject_hash"),
    Index("cutlayer_feedback_by_head", "model", "version", "head", "created"),
    Index("cutlayer_feedback_by_time", "created"),
)


class Graded(NamedTuple):
    """`mean` is None where a single answer or subject gives no idea of the spread."""

    answers: int
    mean: estimates.Estimate | None


def record(connection: Connection, job: Job, head: str, grades: Sequence[float]) -> None:
    """Store the grades of a job's rows, in place of any from before."""
    connection.execute(delete(feedback).where(feedback.c.job == job.id, feedback.c.head == head.encode()))
    if grades:
        connection.execute(
            insert(feedback).values(
                job=job.id,
                subject_hash=None if job.subject is None else owner_hash(job.key, job.subject),
                model=job.model,
                version=job.version,
                head=head.encode(),
                created=job.created,
                answers=len(grades),
                total=sum(grades),
                squares=sum(grade * grade for grade in grades),
            )
        )


def mean_grade(connection: Connection, model: str, version: int, head: str, since: int, measure: Measure) -> Graded:
    """One person's answers are alike, so the interval takes each subject as one unit, and each other row as one."""
    columns = feedback.c
    newest = (
        select(feedback)
        .where(columns.model == model, columns.version == version, columns.head == head.encode())
        .where(columns.created >= since)
        .order_by(columns.created.desc())
        .limit(NEWEST_JOBS)
        .subquery()
    )
    sums = (func.sum(newest.c[name]) for name in ("answers", "total", "squares"))
    subjects = connection.execute(select(newest.c.subject_hash, *sums).group_by(newest.c.subject_hash)).all()
    answers = sum(int(count) for _, count, _, _ in subjects)
    units = sum(int(count) if subject is None else 1 for subject, count, _, _ in subjects)
    if units < 2:
        return Graded(answers, None)
    mean = sum(total for _, _, total, _ in subjects) / answers
    deviations = sum(
        squares - 2 * mean * total + mean**2 * int(count) if subject is None else (total - mean * int(count)) ** 2
        for subject, count, total, squares in subjects
    )
    variance, t = max(0.0, deviations) / answers**2 * units / (units - 1), estimates.students_t(units)
    if measure == "error":
        half = t * math.sqrt(variance)
        return Graded(answers, estimates.Estimate(mean, max(0.0, mean - half), mean + half))
    # The number of independent answers that would have this variance.
    worth = min(answers, mean * (1 - mean) / variance) if variance else units
    return Graded(answers, estimates.proportion(mean, worth, t))


def erase_jobs(connection: Connection, ids: Sequence[str]) -> None:
    connection.execute(delete(feedback).where(feedback.c.job.in_(ids)))


def erase_subject(connection: Connection, key: str, subject: str) -> None:
    connection.execute(delete(feedback).where(feedback.c.subject_hash == owner_hash(key, subject)))


def expire(connection: Connection, now: int) -> None:
    old = select(feedback.c.number).where(feedback.c.created < now - KEPT_DAYS * DAY_MILLISECONDS)
    connection.execute(delete(feedback).where(feedback.c.number.in_(old.limit(_EXPIRED_AT_ONCE))))
