"""Limits on requests a second. A web process enforces them by itself, and adds its counts to the others' in Redis."""

import time
from collections import defaultdict

from cutlayer.app.problems import Problem
from cutlayer.service.hashes import as_hex, owner_hash
from cutlayer.service.queue.shortages import Cause, RefusalCounts, Resource, Scope
from cutlayer.service.redis.connection import Client, call, script
from cutlayer.service.settings import Settings

# A key's id, and a token's subject or None.
Owner = tuple[str, str | None]

BURST_SECONDS = 2
SHARE_EVERY_SECONDS = 0.1
PRUNE_EVERY_SECONDS = 5
# A caller that has used less of its rate than this between two prunings costs Redis nothing.
LEAST_SHARED_SECONDS = 0.02


class Rates:
    def __init__(self, client: Client, settings: Settings, refusals: RefusalCounts) -> None:
        self.client = client
        self.settings = settings
        self.refusals = refusals
        # For each caller, the time by which its requests so far are within its rate.
        self.busy_until: dict[Owner, float] = {}
        # The part of that time which this process has added, and the others do not know of yet.
        self.unshared: defaultdict[Owner, float] = defaultdict(float)

    def spend(self, owner: Owner) -> None:
        """Count a request against a subject's rate, and against its key's."""
        if owner[1] is not None:
            self._spend(owner, self.settings.subject_rate)
        self._spend((owner[0], None), self.settings.key_rate)

    def _spend(self, owner: Owner, rate: int) -> None:
        now = time.monotonic()
        busy_until = max(self.busy_until.get(owner, now), now)
        if (wait := busy_until - now - BURST_SECONDS) >= 0:
            scope = Scope.KEY if owner[1] is None else Scope.SUBJECT
            self.refusals.count(Cause(scope, Resource.RATE), owner[0])
            who = "key" if owner[1] is None else "token's subject"
            detail = f"This {who} may make {rate} requests a second. Slow down."
            raise Problem("rate-limited", detail, retry_seconds=wait)
        self.busy_until[owner] = busy_until + 1 / rate
        self.unshared[owner] += 1 / rate

    def share(self) -> None:
        """What several processes let through at once is paid for afterwards, so the rate holds over time."""
        owners = [owner for owner, seconds in self.unshared.items() if seconds >= LEAST_SHARED_SECONDS]
        if not owners:
            return
        arguments: list[object] = []
        for owner in owners:
            arguments += (as_hex(owner_hash(*owner)), round(self.unshared.pop(owner) * 1000))
        ahead = call(self.client, script("rate_add", *arguments))[0]
        now = time.monotonic()
        for owner, milliseconds in zip(owners, ahead, strict=True):
            # Redis starts the count when it hears of it, which is up to one period late.
            shared = now + milliseconds / 1000 - SHARE_EVERY_SECONDS + self.unshared.get(owner, 0)
            self.busy_until[owner] = max(self.busy_until.get(owner, 0), shared)

    def prune(self) -> None:
        now = time.monotonic()
        self.busy_until = {owner: until for owner, until in self.busy_until.items() if until > now}
        for owner in self.unshared.keys() - self.busy_until.keys():
            del self.unshared[owner]
