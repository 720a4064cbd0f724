"""Counts of requests. Each web process keeps its own, and adds them to one hash in Redis for the whole service."""

import bisect
import itertools
import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

# A method, a route, a status, and whether the caller asked to wait. None of them is the caller's own text.
Kind = tuple[str, str, int, bool]


@dataclass(slots=True)
class Latencies:
    """How many requests took up to each of BOUNDS and how many took longer, and their time in all."""

    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0


@dataclass
class Totals:
    # By method, route and status.
    by_status: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    # By method, route, and "true" or "false" for whether the caller asked to wait.
    latencies: defaultdict[tuple[str, str, str], Latencies] = field(default_factory=lambda: defaultdict(Latencies))
    # By the type of the problem.
    refusals: dict[str, int] = field(default_factory=dict)


class RequestCounts:
    """One process's counts. They wait here while Redis is away, and are added exactly once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._name = secrets.token_hex(8)
        self._latencies: defaultdict[Kind, Latencies] = defaultdict(Latencies)
        self._refusals: Counter[str] = Counter()
        # What is being added, and its number. A call that fails may have reached Redis, so it is repeated unchanged.
        self._unconfirmed: dict[str, int] = {}
        self._number = 0

    def count(self, kind: Kind, seconds: float) -> None:
        latencies = self._latencies[kind]
        latencies.buckets[bisect.bisect_left(BOUNDS, seconds)] += 1
        latencies.seconds += seconds

    def count_refusal(self, problem: str) -> None:
        self._refusals[problem] += 1

    def add_to_redis(self) -> None:
        if not self._unconfirmed:
            self._unconfirmed = self._take()
            self._number += 1
        if self._unconfirmed:
            pairs = itertools.chain.from_iterable(self._unconfirmed.items())
            call(self._client, script("requests_add", self._name, self._number, *pairs))
            self._unconfirmed = {}

    def _take(self) -> dict[str, int]:
        fields = {f"refusal {problem}": count for problem, count in self._refusals.items()}
        for (method, route, status, waits), latencies in self._latencies.items():
            prefix = f"request {method} {route} {status} {'true' if waits else 'false'}"
            fields |= {f"{prefix} {index}": count for index, count in enumerate(latencies.buckets) if count}
            fields[f"{prefix} microseconds"] = round(latencies.seconds * 1e6)
        self._refusals.clear()
        self._latencies.clear()
        return fields


def read(client: Client) -> Totals:
    totals = Totals()
    for name, value in client.hgetall(keyspace.REQUESTS).items():
        match name.decode().split(" "):
            case ["refusal", problem]:
                totals.refusals[problem] = int(value)
            case ["request", method, route, _, waits, "microseconds"]:
                totals.latencies[method, route, waits].seconds += int(value) / 1e6
            case ["request", method, route, status, waits, index]:
                totals.by_status[method, route, status] += int(value)
                totals.latencies[method, route, waits].buckets[int(index)] += int(value)
    return totals
