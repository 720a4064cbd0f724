"""Deletes what has expired from the ledger, and tells Redis how much room is left there and for whom."""

import shutil

from sqlalchemy import Connection

from cutlayer.service.ledger import delivery_rows, erasures, features, holdings, job_rows
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.errors import LedgerUnavailable
from cutlayer.service.ledger.tables import jobs
from cutlayer.service.queue.ended import EndedJobs, LedgerReport
from cutlayer.service.queue.subjects import REMEMBER_ERASURE_MILLISECONDS
from cutlayer.service.redis import disk
from cutlayer.service.redis.connection import Client
from cutlayer.service.settings import Settings
from cutlayer.service.webhooks.deliveries import BODY_RECHECK_MILLISECONDS, Deliveries

# More than a batch of the mover, so that expiry catches up however busy the service is.
ROWS_AT_ONCE = 1200
# With less free on the disk than this, SQLite gives its own free pages back, so many at a time.
TIGHT_DISK_BYTES = 16 * disk.MARGIN_BYTES
PAGES_AT_ONCE = 2048


class Upkeep:
    def __init__(self, client: Client, ledger: Ledger, settings: Settings) -> None:
        self.ledger = ledger
        self.settings = settings
        self.ended = EndedJobs(client)
        self.deliveries = Deliveries(client)

    def expire_some(self) -> bool:
        """Returns whether more has expired."""
        now, _ = self.ended.now_and_has_moved()
        with self.ledger.write() as connection:
            removed = job_rows.remove(connection, jobs.c.expires < now, ROWS_AT_ONCE)
            return max(removed, self._expire_deliveries(connection, now)) == ROWS_AT_ONCE

    def _expire_deliveries(self, connection: Connection, now: int) -> int:
        due = list(delivery_rows.due(connection, now, ROWS_AT_ONCE))
        if due:
            scheduled = self.deliveries.existing(due)
            delivery_rows.keep_until(connection, scheduled, now + BODY_RECHECK_MILLISECONDS)
            delivery_rows.remove(connection, delivery_rows.having_ids(list(set(due) - set(scheduled))), len(due))
        return len(due)

    def tidy_and_report(self) -> None:
        now, _ = self.ended.now_and_has_moved()
        with self.ledger.write() as connection:
            erasures.forget_before(connection, now - REMEMBER_ERASURE_MILLISECONDS)
            for hook in features.ON_UPKEEP:
                hook(connection, now)
            held = holdings.total_bytes(connection)
            room = self.settings.max_ledger_bytes - held
            if self.ledger.file:
                room = min(room, _room_on_disk(connection, shutil.disk_usage(self.ledger.file).free))
            over_share = holdings.over_share(connection, room)
        self.ended.report(LedgerReport(self.ledger.place, bytes=held, room_bytes=max(room, 0)), over_share)

    def report_fault(self, error: LedgerUnavailable) -> None:
        self.ended.report(LedgerReport(self.ledger.place, str(error)), {})


def _room_on_disk(connection: Connection, free_bytes: int) -> int:
    """What SQLite can still write. It is at least 1, because `redis/disk.py` refuses jobs for a full disk."""
    free_pages: int = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
    page_bytes: int = connection.exec_driver_sql("PRAGMA page_size").scalar_one()
    if free_bytes < TIGHT_DISK_BYTES:
        # Through Python's driver, each run of this statement gives back one page.
        for _ in range(min(free_pages, PAGES_AT_ONCE)):
            connection.exec_driver_sql("PRAGMA incremental_vacuum(1)")
    return max(free_bytes + free_pages * page_bytes, 1)
