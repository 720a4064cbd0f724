"""The mover's process, which runs beside the web processes: it moves ended jobs to the ledger, and expires them."""

import contextlib
import signal
import threading
import time

import redis

from cutlayer.service import logs
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.errors import LedgerUnavailable
from cutlayer.service.ledger.mover import Mover
from cutlayer.service.ledger.upkeep import Upkeep
from cutlayer.service.periodic import repeat
from cutlayer.service.redis.connection import connect
from cutlayer.service.settings import Settings

# Jobs gather for this long, since a batch costs about as much as a hundred jobs.
GATHER_SECONDS = 0.25
# Even when it is behind, other writers get their turns.
BUSY_PAUSE_SECONDS = 0.01
REPORT_SECONDS = 1
STOP_SECONDS = 5


class MoverLoop:
    def __init__(self, settings: Settings) -> None:
        client, self.ledger = connect(settings), Ledger.require(settings, "The mover")
        self.mover = Mover(client, self.ledger)
        self.upkeep = Upkeep(client, self.ledger, settings)
        self.stopping = threading.Event()
        self.is_behind = False
        self.next_report = 0.0

    def run(self) -> None:
        repeat(
            self.move_ended_jobs, lambda: self.stopping.wait(BUSY_PAUSE_SECONDS if self.is_behind else GATHER_SECONDS)
        )
        # So that usage is up to date while the service is stopped. What is left is moved after the next start.
        with contextlib.suppress(LedgerUnavailable, redis.RedisError):
            self.mover.move_batch()
            self.mover.move_batch()
        self.ledger.close()

    def move_ended_jobs(self) -> None:
        self.is_behind = False
        try:
            has_adopted_all = self.mover.ended.adopt_some()
            more_to_move = self.mover.move_batch()
            more_to_expire = self.upkeep.expire_some()
            if time.monotonic() >= self.next_report:
                self.upkeep.tidy_and_report()
                self.next_report = time.monotonic() + REPORT_SECONDS
        except LedgerUnavailable as error:
            self.upkeep.report_fault(error)
            raise
        self.is_behind = more_to_move or more_to_expire or not has_adopted_all


def main() -> None:
    settings = Settings.load()
    logs.configure("mover", settings)
    loop = MoverLoop(settings)

    def stop(*_: object) -> None:
        loop.stopping.set()
        # A frozen database would hold up the stop for ever, and a mover may be ended at any moment.
        signal.alarm(STOP_SECONDS)

    signal.signal(signal.SIGTERM, stop)
    loop.run()


if __name__ == "__main__":
    main()
