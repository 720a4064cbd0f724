"""The Redis side of moving ended jobs to the ledger. `lua/_ended.lua` defines the list and its entries."""

import enum
import itertools
import struct
from collections.abc import Mapping
from secrets import token_hex
from typing import NamedTuple

import msgspec

from cutlayer.service.hashes import as_hex
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script

MOST_ENTRIES = 1000
MOST_BYTES = 4 << 20
REPORT_SECONDS = 10
_NUMBERS = struct.Struct("<BIddIIIf")


class EntryKind(enum.IntEnum):
    JOB = 1
    WEBHOOK_BODY = 2
    DELIVERED_WEBHOOK = 3


class Entry(msgspec.Struct, gc=False):
    kind: int
    size: int
    ended: float
    expires: float
    rows: int
    feature_bytes: int
    result_bytes: int
    head_seconds: float
    id: str
    # A job's key, model and status, with spaces between.
    names: str

    @staticmethod
    def decode(value: bytes) -> "Entry":
        entry_id, names, _ = value[_NUMBERS.size :].decode().split("\0")
        return Entry(*_NUMBERS.unpack_from(value), entry_id, names)  # type: ignore[call-arg]


class OpenBatch(NamedTuple):
    now: int
    # The number of the last batch that left Redis.
    last_moved: int
    token: str
    entries: list[Entry]
    # How many entries wait behind these.
    behind: int


class LedgerReport(msgspec.Struct, frozen=True):
    """What the mover says of the ledger. With a `fault`, it could not measure the rest."""

    place: str
    fault: str = ""
    # What jobs and webhooks take there, and what is left for more.
    bytes: int = 0
    room_bytes: int = 0


class Backlog(NamedTuple):
    waiting: int
    oldest_seconds: float
    # None when no mover runs.
    report: LedgerReport | None
    # Whether a mover has ever run, so that ended jobs are listed for one.
    is_listed: bool


class EndedJobs:
    def __init__(self, client: Client) -> None:
        self.client = client

    def take(self, committed_token: str, committed_number: int) -> OpenBatch:
        """Drop the batch that the ledger has committed from Redis, and get the next."""
        command = script("ended_take", committed_token, committed_number, token_hex(8), MOST_ENTRIES, MOST_BYTES)
        now, last_moved, token, entries, waiting = call(self.client, command)[0]
        return OpenBatch(now, last_moved, token.decode(), list(map(Entry.decode, entries)), waiting - len(entries))

    def stored_jobs(self, ids: list[str]) -> list[bytes | None]:
        return call(self.client, ("MGET", *(keyspace.JOB + job_id for job_id in ids)))[0] if ids else []

    def adopt_some(self) -> bool:
        """List some of what ended before there was a mover. Returns whether all of it is listed."""
        return bool(call(self.client, script("ended_adopt"))[0])

    def report(self, report: LedgerReport, over_share: Mapping[int, int]) -> None:
        """`over_share` says when the first job expires, for the hash of each owner that may store no more."""
        pairs = itertools.chain.from_iterable((as_hex(owner), time) for owner, time in over_share.items())
        call(self.client, script("ended_report", REPORT_SECONDS * 1000, msgspec.json.encode(report), *pairs))

    def now_and_has_moved(self) -> tuple[int, bool]:
        """Redis's time, and whether the ledger may hold anything that has not expired."""
        time, has_moved = call(self.client, ("TIME",), ("EXISTS", keyspace.MOVED, keyspace.OPEN_BATCH))
        return _milliseconds(time), bool(has_moved)

    def backlog(self) -> Backlog:
        time, waiting, first, (report, adopted) = call(
            self.client,
            ("TIME",),
            ("LLEN", keyspace.ENDED),
            ("LINDEX", keyspace.ENDED, 0),
            ("MGET", keyspace.LEDGER_REPORT, keyspace.ADOPTED),
        )
        age = max(_milliseconds(time) - Entry.decode(first).ended, 0) if first else 0
        return Backlog(waiting, age / 1000, report and msgspec.json.decode(report, type=LedgerReport), bool(adopted))


def _milliseconds(time: list[bytes]) -> int:
    return int(time[0]) * 1000 + int(time[1]) // 1000
