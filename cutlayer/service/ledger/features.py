"""Where a feature that keeps its own tables takes part in moving, expiring and erasing.

Each function is called inside a `Ledger.write` transaction, and must be quick.
"""

from collections.abc import Callable, Sequence

from sqlalchemy import Connection

from cutlayer.service.ledger import feedback, version_counts
from cutlayer.service.ledger.galleries import enrolling, forgetting
from cutlayer.service.queue.records import Job

# Called with each batch of ended jobs as it is committed. No job is seen twice.
ON_JOBS_ENDED: list[Callable[[Connection, Sequence[Job]], object]] = [version_counts.add]

# Called with the ids of jobs that a caller erases, one by one or with their subject.
ON_JOBS_ERASED: list[Callable[[Connection, Sequence[str]], object]] = [feedback.erase_jobs]

# Called with a server key's id and a subject, to delete all that is kept about that subject.
ON_SUBJECT_ERASED: list[Callable[[Connection, str, str], object]] = [forgetting.erase_subject, feedback.erase_subject]

# Called about once a second with the time in milliseconds, to delete some of what has expired.
ON_UPKEEP: list[Callable[[Connection, int], object]] = [
    enrolling.expire_receipts,
    feedback.expire,
    version_counts.expire,
]
