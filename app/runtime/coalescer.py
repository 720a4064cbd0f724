"""Turns the concurrent calls of many requests into one call to Redis or the ledger."""

import bisect
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar, cast

import gevent
import redis
from gevent.event import AsyncResult, Event

from cutlayer.app.problems import Problem
from cutlayer.service.ledger.errors import LedgerUnavailable

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MOST_AT_ONCE = 256
MOST_BYTES = 8 << 20
MOST_PENDING = 20_000
HUNG_SECONDS = 1


class Coalescer(Generic[Item, Answer]):
    """One call is under way at a time. What arrives meanwhile forms the next. A lone request waits for nothing."""

    def __init__(
        self, send: Callable[[Sequence[Item]], Sequence[Answer]], size: Callable[[Item], int] = lambda _: 0
    ) -> None:
        self.send = send
        self.size = size
        self.pending: list[tuple[Item, AsyncResult[Answer]]] = []
        self.arrived = Event()
        gevent.spawn(self._run)

    def __call__(self, item: Item) -> Answer:
        if len(self.pending) >= MOST_PENDING:
            raise Problem("unavailable", "Too many requests are waiting for the queue. Try again shortly.")
        answer: AsyncResult[Answer] = AsyncResult()
        self.pending.append((item, answer))
        self.arrived.set()
        return cast(Answer, answer.get())

    def _run(self) -> None:
        while True:
            self.arrived.wait()
            sizes = itertools.accumulate(self.size(item) for item, _ in self.pending[:MOST_AT_ONCE])
            count = max(1, bisect.bisect(list(sizes), MOST_BYTES))
            batch, self.pending = self.pending[:count], self.pending[count:]
            if not self.pending:
                self.arrived.clear()
            started = time.monotonic()
            try:
                for (_, answer), value in zip(batch, self.send([item for item, _ in batch]), strict=True):
                    answer.set(value)
            except Exception as error:
                # Those who queued behind a call that hung are told now, rather than after a timeout of their own.
                if (
                    isinstance(error, redis.RedisError | LedgerUnavailable)
                    and time.monotonic() - started > HUNG_SECONDS
                ):
                    batch, self.pending = batch + self.pending, []
                    self.arrived.clear()
                for _, answer in batch:
                    answer.set_exception(error)
