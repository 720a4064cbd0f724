"""Why a limit refused a request, and how long until that may change. Refusals are counted for `status` and metrics."""

import enum
import itertools
from collections import Counter
from typing import NamedTuple

from cutlayer.service.queue.jobs import Refusal
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script
from cutlayer.service.settings import Settings

# For a shortage that ends when an operator or a receiver acts, which nobody can foresee.
UNKNOWN_WAIT_SECONDS = 10
RECENT_SECONDS = 60


class Scope(enum.StrEnum):
    SERVICE = "service"
    KEY = "key"
    SUBJECT = "subject"


class Resource(enum.StrEnum):
    RATE = "rate"
    UNFINISHED_JOBS = "unfinished-jobs"
    # Redis's memory, by what takes most of it.
    UNFINISHED_BYTES = "unfinished-bytes"
    ENDED_JOBS = "ended-jobs"
    UNMOVED_JOBS = "unmoved-jobs"
    WEBHOOKS = "webhooks"
    LEDGER = "ledger"
    DISK = "disk"


class Cause(NamedTuple):
    scope: Scope
    resource: Resource

    def __str__(self) -> str:
        return f"{self.scope}-{self.resource}"

    @staticmethod
    def parse(text: str) -> "Cause":
        scope, _, resource = text.partition("-")
        return Cause(Scope(scope), Resource(resource))

    def sentence(self, owner: str) -> str:
        """`owner` names the scope, as in "This key"."""
        share = "" if self.scope is Scope.SERVICE else "share of "
        return _DESCRIPTIONS[self.resource].format(owner=owner, share=share)


_DESCRIPTIONS = {
    Resource.RATE: "{owner} makes more requests a second than it may.",
    Resource.UNFINISHED_JOBS: "{owner} has too many unfinished jobs.",
    Resource.UNFINISHED_BYTES: "{owner} has filled its {share}memory with unfinished jobs.",
    Resource.ENDED_JOBS: "{owner} has filled its {share}memory with ended jobs, which are kept until they expire.",
    Resource.UNMOVED_JOBS: "{owner} has filled its {share}memory with ended jobs that wait for the database.",
    Resource.WEBHOOKS: "{owner} has filled its {share}memory with webhooks that have not been delivered.",
    Resource.LEDGER: "{owner} has filled its {share}disk space with ended jobs, which are kept until they expire.",
    Resource.DISK: "The server's disk is nearly full.",
}
_SCOPES = {
    Refusal.KEY_FULL: Scope.KEY,
    Refusal.KEY_DISK_FULL: Scope.KEY,
    Refusal.SUBJECT_FULL: Scope.SUBJECT,
    Refusal.SUBJECT_DISK_FULL: Scope.SUBJECT,
}


class Shortage(NamedTuple):
    cause: Cause
    # For ended jobs, the wait until the first of them expire.
    retry_seconds: float


def explain(client: Client, settings: Settings, refusal: Refusal, key: str, subject: str | None) -> Shortage:
    scope = _SCOPES.get(refusal, Scope.SERVICE)
    if refusal is Refusal.DISK_FULL:
        return Shortage(Cause(scope, Resource.DISK), UNKNOWN_WAIT_SECONDS)
    owner = {Scope.SERVICE: ("", ""), Scope.KEY: (key, ""), Scope.SUBJECT: (key, subject)}[scope]
    figures = call(client, script("load_explain", *owner))[0]
    unfinished, held_bytes, ended_bytes, expiry_wait, webhooks, ledger_wait, has_mover = figures
    most_jobs = settings.subject_jobs if scope is Scope.SUBJECT else settings.key_jobs

    if refusal in {Refusal.LEDGER_FULL, Refusal.KEY_DISK_FULL, Refusal.SUBJECT_DISK_FULL}:
        return Shortage(Cause(scope, Resource.LEDGER), ledger_wait / 1000)
    # A few jobs, or all, may have ended since the refusal.
    if scope is not Scope.SERVICE and (unfinished >= most_jobs * 0.9 or not held_bytes):
        return Shortage(Cause(scope, Resource.UNFINISHED_JOBS), 1)
    if ended_bytes * 2 > held_bytes:
        if has_mover:
            return Shortage(Cause(scope, Resource.UNMOVED_JOBS), UNKNOWN_WAIT_SECONDS)
        return Shortage(Cause(scope, Resource.ENDED_JOBS), expiry_wait / 1000)
    if webhooks > unfinished:
        return Shortage(Cause(scope, Resource.WEBHOOKS), UNKNOWN_WAIT_SECONDS)
    return Shortage(Cause(scope, Resource.UNFINISHED_BYTES), 1)


class RefusalCounts:
    """One web process's refusals, by cause and server key, until they are added to Redis."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.counts: Counter[tuple[Cause, str]] = Counter()

    def count(self, cause: Cause, key: str) -> None:
        self.counts[cause, key] += 1

    def add_to_redis(self) -> None:
        counts, self.counts = self.counts, Counter()
        if counts:
            triples = ((str(cause), key, count) for (cause, key), count in counts.items())
            call(self.client, script("refusals_add", *itertools.chain.from_iterable(triples)))


def recent_refusals(client: Client) -> list[tuple[Cause, str]]:
    """Each cause that has lately refused a request, with the server key's id."""
    seconds, _ = client.time()
    members = client.zrangebyscore(keyspace.REFUSED, (seconds - RECENT_SECONDS) * 1000, "+inf")
    return sorted((Cause.parse(cause), key) for cause, key in (member.decode().split(" ") for member in members))
