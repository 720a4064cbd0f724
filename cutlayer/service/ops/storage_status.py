"""The state of the ledger, and the limits that are refusing requests. Both are read from Redis, and are cheap."""

import msgspec

from cutlayer.service.queue.ended import EndedJobs
from cutlayer.service.queue.shortages import Cause, Resource, Scope, recent_refusals
from cutlayer.service.redis.connection import Client
from cutlayer.service.registry.api_keys import Keys
from cutlayer.service.settings import Settings

BEHIND_SECONDS = 10
_REMEDIES = {
    Resource.RATE: "Raise CUTLAYER_{scope}_RATE, or have the caller slow down.",
    Resource.UNFINISHED_JOBS: "Add workers, or raise CUTLAYER_{scope}_JOBS.",
    Resource.UNFINISHED_BYTES: "Add workers, or raise CUTLAYER_MAX_MEMORY_BYTES.",
    Resource.ENDED_JOBS: "Set DATABASE_URL so that they move to disk, or lower CUTLAYER_RESULT_SECONDS.",
    Resource.UNMOVED_JOBS: "Bring back the database or the mover.",
    Resource.WEBHOOKS: "Look for their receiver with `cutlayer deliveries list`.",
    Resource.LEDGER: "Add disk space, raise CUTLAYER_MAX_LEDGER_BYTES, or lower CUTLAYER_RESULT_SECONDS.",
    Resource.DISK: "Free some space in CUTLAYER_HOME's file system.",
}


class LedgerStatus(msgspec.Struct):
    # Ended jobs and webhooks that wait in Redis to be moved, and the age of the oldest.
    waiting: int
    oldest_seconds: float
    # The rest is what a mover last reported. It is None while none runs, and the bytes also while there is a fault.
    place: str | None = None
    fault: str | None = None
    bytes: int | None = None
    room_bytes: int | None = None

    @staticmethod
    def read(client: Client, settings: Settings) -> "LedgerStatus | None":
        """None if the service has no ledger."""
        waiting, oldest_seconds, report, is_listed = EndedJobs(client).backlog()
        if not report:
            return LedgerStatus(waiting, oldest_seconds) if is_listed or settings.has_ledger else None
        if report.fault:
            return LedgerStatus(waiting, oldest_seconds, report.place, report.fault)
        return LedgerStatus(waiting, oldest_seconds, report.place, None, report.bytes, report.room_bytes)

    def problems(self, settings: Settings) -> list[str]:
        found = []
        if not settings.has_ledger:
            found.append("The service has a ledger, and this host has no DATABASE_URL. Set it for every role.")
        if self.fault:
            found.append(f"{self.fault} Meanwhile ended jobs stay in Redis, and what needs the ledger gets 503.")
        elif self.oldest_seconds > BEHIND_SECONDS:
            remedy = "The database is slow." if self.place else "Start `cutlayer web`, or see if the database hangs."
            found.append(f"{self.waiting:,} ended jobs have waited up to {self.oldest_seconds:.0f} s to move. {remedy}")
        if self.room_bytes == 0:
            found.append(f"The ledger is full, and new jobs get 503. {_REMEDIES[Resource.LEDGER]}")
        return found


class RecentRefusal(msgspec.Struct, frozen=True):
    """A limit that has refused a server key, or one of its subjects, within the last minute."""

    key: str
    cause: str

    @staticmethod
    def read(client: Client) -> "list[RecentRefusal]":
        refusals = recent_refusals(client)
        keys = Keys(client).get_many([key_id for _, key_id in refusals]) if refusals else []
        return [
            RecentRefusal(key.name if key else key_id, str(cause))
            for (cause, key_id), key in zip(refusals, keys, strict=True)
        ]

    @property
    def is_problem(self) -> bool:
        """One phone at its own limit is not a fault of the service."""
        return Cause.parse(self.cause).scope is not Scope.SUBJECT

    def __str__(self) -> str:
        cause = Cause.parse(self.cause)
        owner = {Scope.SERVICE: "The service", Scope.KEY: "It", Scope.SUBJECT: "One of its subjects"}[cause.scope]
        remedy = _REMEDIES[cause.resource].format(scope=cause.scope.upper())
        return f'Key "{self.key}" was refused within the last minute. {cause.sentence(owner)} {remedy}'
