"""What workers say about themselves, and the releases that they are asked to load ahead of traffic."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

import msgspec

from cutlayer.formats.statement import Signed
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script

SILENT_SECONDS = 5


class WorkerReport(msgspec.Struct, frozen=True):
    name: str
    pools: list[str]
    device: str
    rows_per_second: dict[str, float]
    # Its answer to each staged request: "" once the release is in memory, or why it would not load.
    warmed: dict[str, str]
    # Heads that have jobs but will not load, with the reason.
    broken: dict[str, str]
    seen: float = 0


class Staged(msgspec.Struct, frozen=True):
    id: str
    model: str
    pool: str
    release: str
    signed: Signed


class WorkerReports:
    def __init__(self, client: Client) -> None:
        self.client = client

    def report(self, report: WorkerReport) -> None:
        stamped = msgspec.structs.replace(report, seen=self._now())
        call(self.client, script("hash_set", keyspace.WORKERS, report.name, msgspec.json.encode(stamped)))

    def add_measures(self, counts: Mapping[str, float]) -> None:
        if counts:
            call(self.client, script("worker_histograms", *itertools.chain.from_iterable(counts.items())))

    def leave(self, name: str) -> None:
        self.client.hdel(keyspace.WORKERS, name)

    def workers(self) -> list[WorkerReport]:
        """The workers that have reported lately. The others are forgotten."""
        reports = [msgspec.json.decode(value, type=WorkerReport) for value in self.client.hvals(keyspace.WORKERS)]
        now, alive = self._now(), []
        for report in reports:
            # A report from the future is from before the clock was set back.
            if abs(now - report.seen) <= SILENT_SECONDS:
                alive.append(report)
            else:
                self.leave(report.name)
        return sorted(alive, key=lambda report: report.name)

    def measures(self) -> dict[str, float]:
        return {field.decode(): float(value) for field, value in self.client.hgetall(keyspace.HISTOGRAMS).items()}

    def events(self) -> dict[str, int]:
        return {field.decode(): int(value) for field, value in self.client.hgetall(keyspace.EVENTS).items()}

    @contextlib.contextmanager
    def staging(self, staged: Staged, seconds: float) -> Iterator[None]:
        """Ask the pool's workers to load a release. The request runs out by itself if this process dies."""
        member, now = msgspec.json.encode(staged), self._now()
        self.client.zremrangebyscore(keyspace.STAGED, "-inf", now)
        self.client.zadd(keyspace.STAGED, {member: now + seconds})
        try:
            yield
        finally:
            self.client.zrem(keyspace.STAGED, member)

    def staged(self) -> list[Staged]:
        members = self.client.zrangebyscore(keyspace.STAGED, self._now(), "+inf")
        return [msgspec.json.decode(member, type=Staged) for member in members]

    def _now(self) -> float:
        seconds, microseconds = self.client.time()
        return float(seconds + microseconds / 1e6)
