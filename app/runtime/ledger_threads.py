"""Calls the ledger from threads. Its drivers block, which would stop every request of this process."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

import gevent
from gevent.threadpool import ThreadPool
from sqlalchemy import Connection

from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.errors import LedgerUnavailable
from cutlayer.service.ledger_file import LOCK_SECONDS

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

LOOKUP_SECONDS = 3
READ_SECONDS = 10
WRITE_SECONDS = LOCK_SECONDS + 10


class LedgerThreads:
    """Each method calls `task(connection, ...)` in a thread. A task must not use Redis, Flask's context or gevent."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        # Apart, so that neither slow queries nor waiting writers hold up a job.
        self._lookups, self._readers, self._writers = ThreadPool(4), ThreadPool(4), ThreadPool(2)

    def look_up(
        self, task: Callable[Concatenate[Connection, Arguments], Answer], *args: Arguments.args, **kw: Arguments.kwargs
    ) -> Answer:
        """For a query of a few rows, on the path of a job."""
        return self._run(self._lookups, LOOKUP_SECONDS, lambda connection: task(connection, *args, **kw))

    def read(
        self, task: Callable[Concatenate[Connection, Arguments], Answer], *args: Arguments.args, **kw: Arguments.kwargs
    ) -> Answer:
        return self._run(self._readers, READ_SECONDS, lambda connection: task(connection, *args, **kw))

    def write(
        self, task: Callable[Concatenate[Connection, Arguments], Answer], *args: Arguments.args, **kw: Arguments.kwargs
    ) -> Answer:
        return self._run(self._writers, WRITE_SECONDS, lambda connection: task(connection, *args, **kw))

    def _run(self, threads: ThreadPool, seconds: float, task: Callable[[Connection], Answer]) -> Answer:
        transaction = self.ledger.write if threads is self._writers else self.ledger.read

        def attempt() -> Answer | Exception:
            # Returned, because gevent prints a traceback for whatever a thread raises.
            try:
                with transaction() as connection:
                    return task(connection)
            except Exception as error:
                return error

        with gevent.Timeout(seconds, LedgerUnavailable(f"The ledger {self.ledger.place} does not answer.")):
            outcome = threads.spawn(attempt).get()
        if isinstance(outcome, Exception):
            raise outcome
        return cast(Answer, outcome)
