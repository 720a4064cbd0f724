"""Fills a ledger with ended jobs, through the code that the mover uses but in far larger transactions."""

import random
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import update

from cutlayer.service.hashes import short_hash
from cutlayer.service.ledger import job_rows, tables
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.job_rows import Ended
from cutlayer.service.queue.records import Job

DAY = 86_400_000
JOBS_AT_ONCE = 10_000
JOBS_IN_A_TRANSACTION = 1_000_000
SUBJECTS = 100_000
SAMPLES = 4000


class Sample(NamedTuple):
    id: str
    subject: str | None
    reference: str | None


class Filler:
    """The jobs have random ids and real results. Half have a subject, a tenth a reference, and a few have failed."""

    def __init__(self, ledger: Ledger, key_id: str, documents: Sequence[dict]) -> None:
        self.ledger, self.key_id, self.document = ledger, key_id, documents[0]
        self.results = [msgspec.json.encode(document["results"]) for document in documents]
        self.chance = random.Random()

    def fill(self, count: int) -> list[Sample]:
        """Add jobs as if they had come at 1,000 a second until now. Returns some of them, in random order."""
        first, samples = round(time.time() * 1000) - count, []
        for start in range(0, count, JOBS_IN_A_TRANSACTION):
            with self.ledger.write() as connection:
                if self.ledger.file:
                    connection.exec_driver_sql(f"PRAGMA cache_size = -{2 << 20}")
                end = min(start + JOBS_IN_A_TRANSACTION, count)
                for step in range(start, end, JOBS_AT_ONCE):
                    made = [self._job(first + number) for number in range(step, min(step + JOBS_AT_ONCE, end))]
                    job_rows.add(connection, made)
                    chosen = made[:: max(count // SAMPLES, 100)]
                    samples += [Sample(one.job.id, one.job.subject, one.job.reference) for one in chosen]
        self.ledger.close()
        self.chance.shuffle(samples)
        return samples

    def expire_oldest(self, count: int) -> None:
        with self.ledger.write() as connection:
            if self.ledger.file:
                connection.exec_driver_sql(f"PRAGMA cache_size = -{2 << 20}")
            oldest = update(tables.jobs).where(tables.jobs.c.number <= count)
            connection.execute(oldest.values(expires=tables.jobs.c.expires - 2 * DAY))
        self.ledger.close()

    def _job(self, created: int) -> Ended:
        digits, draw = self.chance.randbytes(32).hex(), self.chance.random()
        names = (self.document[name] for name in ("model", "version", "head", "extractor", "head_id"))
        job = Job(1, digits[:32], "queued", self.key_id, *names, digest=digits[32:48], rows=1, top_k=5, created=created)
        if draw < 0.5:
            job.subject = f"user-{int(digits[48:54], 16) % SUBJECTS}"
        if 0.45 < draw < 0.55:
            job.reference = f"order-{digits[54:]}"
        record = msgspec.json.encode(job)[:-1]
        job.status, job.ended = "failed" if draw > 0.9999 else "succeeded", created + 3
        job.expires = job.ended + DAY
        ending = b',"status":"%s","ended":%d,"expires":%d}\n' % (job.status.encode(), job.ended, job.expires)
        return Ended(job, short_hash(job.id), record + ending + self.results[created % len(self.results)])
