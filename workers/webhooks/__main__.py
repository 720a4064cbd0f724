"""The webhooks process: leases due deliveries, sends them side by side, and schedules their retries."""

import asyncio
import contextlib
import logging
import random
import secrets
import signal
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import redis

from cutlayer.service import logs
from cutlayer.service.ledger.errors import LedgerUnavailable
from cutlayer.service.periodic import repeat
from cutlayer.service.redis.connection import connect
from cutlayer.service.registry.api_keys import Key, Keys, live
from cutlayer.service.settings import Settings
from cutlayer.service.webhooks.deliveries import Attempt, Deliveries, Due, Outcome, job_id_of
from cutlayer.workers.webhooks.moved_bodies import MovedBodies
from cutlayer.workers.webhooks.sender import Sender

log = logging.getLogger("cutlayer.workers.webhooks")

MOST_IN_FLIGHT = 2048
MOST_FOR_A_KEY = 1536
MOST_IN_A_CLAIM = 128
# Once half of the places are taken, each receiver gets only a few, so hanging ones cannot take the rest.
EACH_WHEN_FREE = 128
EACH_WHEN_BUSY = 2
LONGEST_RETRY_AFTER = 24 * 3600
STEP_SECONDS = 0.2


def outcome_of(due: Due, attempt: Attempt, retry_after: float, schedule: Sequence[float]) -> Outcome:
    if attempt.status and 200 <= attempt.status < 300:
        return Outcome(due, attempt, "delivered")
    if attempt.status == 410 or due.tries >= len(schedule):
        return Outcome(due, attempt, "failed")
    # Jitter keeps deliveries that failed together from coming back together.
    wait = max(schedule[due.tries] * random.uniform(0.9, 1.1), min(retry_after, LONGEST_RETRY_AFTER))
    return Outcome(due, attempt, "pending", wait)


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        client = connect(settings)
        self.settings = settings
        self.deliveries = Deliveries(client)
        self.keys = Keys(client)
        self.sender = Sender(settings)
        self.moved_bodies = MovedBodies(settings)
        # By receiver, by key, and under "" in all.
        self.in_flight: Counter[str] = Counter()
        self.tasks: set[asyncio.Task[None]] = set()
        self.outcomes: list[Outcome] = []
        self.changed = asyncio.Event()
        self.stopping = False
        # Apart from the default executor, where slow name lookups could hold up Redis.
        self.threads = ThreadPoolExecutor(2)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(256))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, setattr, self, "stopping", True)
        listener = loop.run_in_executor(self.threads, self._listen, loop)
        while not self.stopping:
            await self.changed.wait()
            self.changed.clear()
            await self._step(claim=True)
        # What is not answered in this time is sent again by the next process, once its lease has run out.
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=3)
        await self._step(claim=False)
        await listener
        await self.sender.close()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        """Start a step for each new delivery, and a few times a second for retries that fall due."""

        def wait_for_deliveries() -> None:
            self.deliveries.wait_for_new(STEP_SECONDS)

        def wake() -> bool:
            # Read first, so that the last wake-up always finds the flag set.
            stopping = self.stopping
            loop.call_soon_threadsafe(self.changed.set)
            return stopping

        repeat(wait_for_deliveries, wake)

    async def _step(self, claim: bool) -> None:
        outcomes, in_flight = list(self.outcomes), dict(self.in_flight)
        with contextlib.suppress(redis.RedisError):
            loop = asyncio.get_running_loop()
            claimed = await loop.run_in_executor(self.threads, self._exchange, outcomes, in_flight, claim)
            del self.outcomes[: len(outcomes)]
            for due, key in claimed:
                self._count(due, 1)
                task = asyncio.create_task(self._deliver(due, key))
                self.tasks.add(task)
                task.add_done_callback(self.tasks.discard)
            if claimed:
                self.changed.set()

    def _exchange(
        self, outcomes: list[Outcome], in_flight: dict[str, int], claim: bool
    ) -> list[tuple[Due, Key | None]]:
        if outcomes:
            self.deliveries.record(outcomes)
        room = MOST_IN_FLIGHT - in_flight.get("", 0)
        if not claim or room <= 0:
            return []
        each = EACH_WHEN_FREE if room * 2 > MOST_IN_FLIGHT else EACH_WHEN_BUSY
        lease = self.settings.webhook_seconds + self.settings.lease_seconds
        most = (min(room, MOST_IN_A_CLAIM), each, MOST_FOR_A_KEY)
        due = self.deliveries.claim(secrets.token_hex(8), lease, most, in_flight)
        return list(zip(due, self.keys.get_many([item.key for item in due]), strict=True)) if due else []

    async def _deliver(self, due: Due, key: Key | None) -> None:
        try:
            if job := due.job or await self.moved_bodies.fetch(due.id):
                attempt, retry_after = await self.sender.send(
                    due._replace(job=job), live(key.webhook_secrets) if key else []
                )
                outcome = outcome_of(due, attempt, retry_after, self.settings.webhook_retries)
            else:
                outcome = Outcome(due, Attempt(datetime.now(UTC), None, "The ledger has lost its body."), "failed")
            self.outcomes.append(outcome)
            attempt = outcome.attempt
            details = logs.fields(jobs=[job_id_of(due.id)], delivery=due.id, status=attempt.status, error=attempt.error)
            log.info("webhook %s", outcome.status, extra=details)
        except LedgerUnavailable:
            # This uses up no retry: the delivery is due again when its lease runs out.
            pass
        finally:
            self._count(due, -1)
            self.changed.set()

    def _count(self, due: Due, step: int) -> None:
        for name in {"", due.key, due.receiver}:
            self.in_flight[name] += step
            if not self.in_flight[name]:
                del self.in_flight[name]


async def main() -> None:
    settings = Settings.load()
    logs.configure("webhooks", settings)
    await Dispatcher(settings).run()


if __name__ == "__main__":
    asyncio.run(main())
