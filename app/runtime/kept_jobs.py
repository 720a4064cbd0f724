"""Jobs and deliveries wherever they are kept. A look goes to Redis first and the ledger second, as they move."""

import time
from collections.abc import Sequence

import gevent
from gevent.lock import Semaphore

from cutlayer.app.problems import Problem
from cutlayer.app.runtime.coalescer import Coalescer
from cutlayer.app.runtime.ledger_threads import LedgerThreads
from cutlayer.service.ledger import delivery_rows, job_lists, job_rows
from cutlayer.service.ledger.errors import LedgerNeeded, LedgerUnavailable
from cutlayer.service.ledger.job_rows import Presence
from cutlayer.service.queue.ended import EndedJobs
from cutlayer.service.queue.records import Job
from cutlayer.service.queue.search import START, JobFilter, Position, first_of, search_in_steps
from cutlayer.service.redis.connection import Client
from cutlayer.service.webhooks.deliveries import Deliveries, Delivery

# Listing can make a web process take at most this share of Redis's time.
SEARCH_SHARE = 0.25
SEARCH_SECONDS = 20
NOT_LOOKED_UP = Presence(is_possible=False, last_batch=0)


class KeptJobs:
    def __init__(self, client: Client, ledger: LedgerThreads | None) -> None:
        self._client = client
        self._ledger = ledger
        self._ended = EndedJobs(client)
        self._deliveries = Deliveries(client)
        # For a job that Redis has just been found to lack.
        self.read_moved = Coalescer(self._read_moved)
        self._look_for: Coalescer[str, Presence] = Coalescer(
            lambda ids: self._require_ledger().look_up(job_rows.presence, ids)
        )
        self._search_turn = Semaphore()
        self._next_search_step = 0.0

    def presence(self, job_id: str) -> Presence:
        """Whether the ledger may have a job. Without its answer, Redis can still tell if nothing has moved."""
        try:
            return self._look_for(job_id) if self._ledger else NOT_LOOKED_UP
        except LedgerUnavailable:
            return NOT_LOOKED_UP

    def ledger_to_erase_from(self) -> LedgerThreads | None:
        """None if the service has no ledger. A host that lacks the service's must not claim to have erased."""
        return self._require_ledger() if self._ledger or self._ended.now_and_has_moved()[1] else None

    def page(self, wanted: JobFilter, limit: int, after: Position = START) -> list[Job]:
        """The first jobs that follow a position, newest first and without their results."""
        if not self._ledger:
            raise LedgerNeeded("Listing jobs")
        with gevent.Timeout(
            SEARCH_SECONDS, Problem("unavailable", "Too many lists are being read. Try again shortly.")
        ):
            in_redis = self._search_redis(wanted, after, limit)
        now, _ = self._ended.now_and_has_moved()
        return first_of([*self._ledger.read(job_lists.newest, wanted, after, limit, now), *in_redis], after, limit)

    def delivery(self, key_id: str, delivery_id: str) -> Delivery | None:
        if found := self._deliveries.get(key_id, [delivery_id]):
            return found[0]
        now, has_moved = self._ended.now_and_has_moved()
        moved = (
            self._require_ledger().look_up(delivery_rows.find, [delivery_id]).get(delivery_id) if has_moved else None
        )
        return moved.delivered() if moved and moved.key == key_id and not moved.job and moved.expires >= now else None

    def _read_moved(self, ids: Sequence[str]) -> Sequence[Job | None]:
        now, has_moved = self._ended.now_and_has_moved()
        return self._require_ledger().look_up(job_rows.find, ids, now) if has_moved else [None] * len(ids)

    def _require_ledger(self) -> LedgerThreads:
        if not self._ledger:
            raise LedgerUnavailable("Ended jobs have moved to a ledger, and this host has no DATABASE_URL.")
        return self._ledger

    def _search_redis(self, wanted: JobFilter, after: Position, limit: int) -> list[Job]:
        steps = search_in_steps(self._client, wanted, after, limit)
        found: list[Job] = []
        while True:
            with self._search_turn:
                gevent.sleep(max(self._next_search_step - time.monotonic(), 0))
                started = time.monotonic()
                step = next(steps, None)
                self._next_search_step = started + (time.monotonic() - started) / SEARCH_SHARE
            if step is None:
                return found
            found = step
