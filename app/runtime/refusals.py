"""Turns the queue's refusal of a job into a problem that names its cause, and when to try again."""

import time
from collections.abc import Sequence

from cutlayer.app.problems import Problem
from cutlayer.app.runtime.cache import Cache
from cutlayer.service.queue import shortages
from cutlayer.service.queue.jobs import Refusal
from cutlayer.service.queue.records import Job
from cutlayer.service.queue.shortages import RefusalCounts, Resource, Scope, Shortage
from cutlayer.service.redis.connection import Client
from cutlayer.service.settings import Settings

ERASED = "The token's subject has been erased."
_REMEDIES = {
    Resource.UNFINISHED_JOBS: "Try again when some have ended.",
    Resource.UNFINISHED_BYTES: "Try again when some have ended.",
    Resource.ENDED_JOBS: "Erase some, or try again when the first have expired.",
    Resource.LEDGER: "Erase some, or try again when the first have expired.",
    Resource.WEBHOOKS: "Repair their receiver, or erase the deliveries.",
}
# A refusal, a server key's id, and the subject if the refusal is for its own limits.
Question = tuple[Refusal, str, str | None]


class Refusals:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self.counts = RefusalCounts(client)
        # Each with the time at which it was found. Under overload, Redis must not explain every refusal anew.
        self.shortages: Cache[Question, tuple[Shortage, float]] = Cache(self._explain)

    def problem(self, refusal: Refusal, job: Job) -> Problem:
        if refusal is Refusal.SUBJECT_ERASED:
            return Problem("unauthorized", ERASED)
        subject = job.subject if refusal in {Refusal.SUBJECT_FULL, Refusal.SUBJECT_DISK_FULL} else None
        found = self.shortages.get((refusal, job.key, subject))
        assert found
        (cause, retry_seconds), found_at = found
        self.counts.count(cause, job.key)
        kind, owner = (
            ("full", "The service") if cause.scope is Scope.SERVICE else ("too-many-jobs", f"This {cause.scope}")
        )
        detail = f"{cause.sentence(owner)} {_REMEDIES.get(cause.resource, 'Try again later.')}"
        return Problem(kind, detail, retry_seconds=retry_seconds - (time.monotonic() - found_at))

    def _explain(self, questions: Sequence[Question]) -> list[tuple[Shortage, float]]:
        found = {question: shortages.explain(self._client, self._settings, *question) for question in set(questions)}
        return [(found[question], time.monotonic()) for question in questions]
