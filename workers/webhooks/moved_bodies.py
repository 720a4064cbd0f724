"""Fetches the copy of its job for a delivery that has waited long enough for it to move to the ledger."""

import asyncio
import functools
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from cutlayer.service.ledger.errors import LedgerUnavailable
from cutlayer.service.queue.records import Job
from cutlayer.service.settings import Settings

if TYPE_CHECKING:
    from cutlayer.service.ledger.database import Ledger

log = logging.getLogger(__name__)


class MovedBodies:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Its own thread, so that a database which hangs holds up no other webhook.
        self.thread = ThreadPoolExecutor(1)
        self.fault = ""

    async def fetch(self, delivery_id: str) -> Job | None:
        """None if the ledger lacks it. A fault is logged once."""
        reading = asyncio.get_running_loop().run_in_executor(self.thread, self._read, delivery_id)
        try:
            # The delivery's lease leaves this long beside the time for its request.
            job = await asyncio.wait_for(reading, self.settings.lease_seconds)
        except (LedgerUnavailable, TimeoutError) as error:
            fault = str(error) or "The ledger does not answer."
            if fault != self.fault:
                log.error("Problem: Webhooks wait for their bodies. %s", fault)
            self.fault = fault
            raise LedgerUnavailable(fault) from None
        self.fault = ""
        return job

    @functools.cached_property
    def _ledger(self) -> "Ledger":
        from cutlayer.service.ledger.database import Ledger

        if ledger := Ledger.open(self.settings):
            return ledger
        raise LedgerUnavailable("They are in the ledger, and this host has no DATABASE_URL.")

    def _read(self, delivery_id: str) -> Job | None:
        from cutlayer.service.ledger import delivery_rows

        with self._ledger.read() as connection:
            moved = delivery_rows.find(connection, [delivery_id]).get(delivery_id)
        return Job.decode(moved.job) if moved and moved.job else None
