"""The load generator. It shares the machine with what it measures, so it speaks just enough HTTP to be cheap."""

import asyncio
import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import uvloop

POLL_SECONDS = 0.005
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_LOCATION = re.compile(rb"\r\nlocation: *(\S+)", re.IGNORECASE)


def request(method: str, path: str, headers: dict[str, str], body: bytes = b"") -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in {**headers, "Content-Length": len(body)}.items())
    return f"{method} {path} HTTP/1.1\r\nHost: bench\r\n{lines}\r\n".encode() + body


@dataclass
class Load:
    """Requests to send in turn. With `follow`, a job counts once it has results, and is polled until then."""

    port: int
    requests: Sequence[bytes]
    poll_headers: dict[str, str] = field(default_factory=dict)
    follow: bool = True
    # How long a caller rests after a refusal.
    rest: float = 0


@dataclass
class Tally:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    refused: Counter[int] = field(default_factory=Counter)
    # The latest answer to each of the requests, to be checked afterwards.
    answers: dict[int, bytes] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    @property
    def median_ms(self) -> float:
        return statistics.median(self.latencies) * 1000

    @property
    def p99_ms(self) -> float:
        return sorted(self.latencies)[int(len(self.latencies) * 0.99)] * 1000


class Caller(asyncio.Protocol):
    """One connection, with one job at a time."""

    def __init__(self, load: Load, tally: Tally, then: Callable[["Caller"], object]) -> None:
        self.load, self.tally, self.then = load, tally, then
        self.buffer, self.poll, self.busy = b"", b"", False
        self.index = random.randrange(len(load.requests))

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def connection_lost(self, _: Exception | None) -> None:
        if self.busy:
            self.tally.refused[0] += 1
        self.busy = False

    def begin(self, started: float | None = None) -> None:
        self.started, self.busy, self.poll = started or time.perf_counter(), True, b""
        self.index = (self.index + 1) % len(self.load.requests)
        self._send(self.load.requests[self.index])

    def _send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def data_received(self, data: bytes) -> None:
        self.buffer = data = self.buffer + data
        if (split := data.find(b"\r\n\r\n")) < 0:
            return
        length = _LENGTH.search(data, 0, split)
        if length is None:
            raise ValueError(f"The answer has no Content-Length: {data[:200]!r}")
        if len(data) < split + 4 + int(length[1]):
            return
        self.buffer, status = b"", int(data[9:12])
        if status >= 400:
            self.tally.refused[status] += 1
            self.busy = False
            asyncio.get_running_loop().call_later(self.load.rest, self.then, self)
        elif b'"results":[' in data or b'"results": [' in data or not self.load.follow:
            self.tally.latencies.append(time.perf_counter() - self.started)
            # BentoML answers with a list of one.
            self.tally.answers[self.index] = data[split + 4 :].removeprefix(b"[").removesuffix(b"]")
            self.busy = False
            self.then(self)
        else:
            if not self.poll and (location := _LOCATION.search(data, 0, split)):
                self.poll = request("GET", location[1].decode(), self.load.poll_headers)
            asyncio.get_running_loop().call_later(POLL_SECONDS, self._send, self.poll)


async def _connect(load: Load, tally: Tally, then: Callable[[Caller], object], count: int) -> list[Caller]:
    loop = asyncio.get_running_loop()
    return [
        (await loop.create_connection(lambda: Caller(load, tally, then), "127.0.0.1", load.port))[1]
        for _ in range(count)
    ]


async def _finish(callers: Sequence[Caller], tally: Tally, started: float) -> Tally:
    """Wait for the jobs in hand, so that they count here and do not slow the next run."""
    give_up = time.perf_counter() + 60
    while any(caller.busy for caller in callers) and time.perf_counter() < give_up:
        await asyncio.sleep(0.002)
    tally.seconds = time.perf_counter() - started
    for caller in callers:
        caller.transport.close()
    return tally


def closed_loop(load: Load, callers: int, seconds: float, jobs: float = float("inf")) -> Tally:
    """Each caller starts its next job when it has the last one's result, until the time or the jobs run out."""

    async def run() -> Tally:
        tally, over = Tally(), asyncio.Event()

        def again(caller: Caller) -> None:
            if len(tally.latencies) + callers > jobs:
                over.set()
            elif not over.is_set():
                caller.begin()

        connected = await _connect(load, tally, again, callers)
        started = time.perf_counter()
        asyncio.get_running_loop().call_later(seconds, over.set)
        for caller in connected:
            caller.begin()
        await over.wait()
        return await _finish(connected, tally, started)

    return uvloop.run(run())


def open_loop(load: Load, rate: float, seconds: float, connections: int = 256) -> Tally:
    """Jobs arrive at random at a fixed rate. One that must wait for a free connection counts that time as well."""

    async def run() -> Tally:
        tally, free, arrivals = Tally(), asyncio.LifoQueue[Caller](), random.Random(0)
        connected = await _connect(load, tally, free.put_nowait, connections)
        for caller in connected:
            free.put_nowait(caller)
        due = started = time.perf_counter()
        while (due := due + arrivals.expovariate(rate)) < started + seconds > time.perf_counter():
            # The loop's timers count in milliseconds. Time lost to that is not the service's, and is left out.
            if (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            late = free.empty() or early < -0.002
            # A server closes connections that have long been idle.
            while (caller := await free.get()).transport.is_closing():
                free.put_nowait((await _connect(load, tally, free.put_nowait, 1))[0])
            caller.begin(due if late else None)
        return await _finish(connected, tally, started)

    return uvloop.run(run())
