"""Webhook deliveries in Redis. A job's ending creates one; this module leases, records, lists and replays them."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec

from cutlayer.formats.jobs import Moment
from cutlayer.service.queue.records import Job
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script
from cutlayer.service.webhooks.url_policy import endpoint

DeliveryStatus = Literal["pending", "delivered", "failed"]
KEEP_FAILED_SECONDS = 7 * 24 * 3600
BODY_RECHECK_MILLISECONDS = 3600 * 1000
_BY_STATUS = {"pending": keyspace.PENDING_DELIVERIES, "failed": keyspace.FAILED_DELIVERIES}


class Attempt(msgspec.Struct, frozen=True):
    at: Moment
    status: int | None
    error: str | None


class Delivery(msgspec.Struct, frozen=True):
    id: str
    job: str
    url: str
    status: DeliveryStatus
    attempts: list[Attempt]


class Movable(msgspec.Struct, frozen=True, array_like=True):
    """What the ledger keeps of a delivery: its attempts once it is delivered, and until then its copy of the job."""

    id: str
    key: str
    subject: str
    url: str
    attempts: bytes
    job: bytes
    # For a copy of the job, when to look whether Redis still has the delivery.
    expires: int

    def delivered(self) -> Delivery:
        return _delivery(self.id, self.url, "delivered", self.attempts)


class Due(NamedTuple):
    id: str
    token: str
    # None while it has not been fetched from the ledger.
    job: Job | None
    tries: int
    receiver: str = ""

    @property
    def key(self) -> str:
        return self.receiver.partition(":")[0]


class Outcome(NamedTuple):
    due: Due
    attempt: Attempt
    status: DeliveryStatus
    retry_seconds: float = 0


def receiver_of(key_id: str, url: str) -> str:
    """A receiver is one key with one host and port. Receivers take turns, so a slow one holds up only itself."""
    return f"{key_id}:{hashlib.sha256(repr(endpoint(url)).encode()).hexdigest()[:10]}"


def delivery_of(job: Job) -> str:
    return f"msg_{job.id}_{job.ended}"


def job_id_of(delivery_id: str) -> str:
    return delivery_id.split("_")[1]


class Deliveries:
    def __init__(self, client: Client) -> None:
        self.client = client

    def claim(self, token: str, seconds: float, most: tuple[int, int, int], in_flight: Mapping[str, int]) -> list[Due]:
        """`most` is how many to take, and how many may be in flight for a receiver and for a key."""
        command = script("delivery_claim", token, round(seconds * 1000), *most, msgspec.json.encode(in_flight))
        claimed = call(self.client, command)[0]
        return [
            Due(name.decode(), token, job and Job.decode(job), int(tries), receiver.decode())
            for name, receiver, job, tries in claimed
        ]

    def wait_for_new(self, seconds: float) -> None:
        self.client.blpop(keyspace.DELIVERIES_SIGNAL, seconds)

    def record(self, outcomes: Sequence[Outcome]) -> None:
        arguments: list[object] = []
        for due, attempt, status, retry_seconds in outcomes:
            arguments += [due.id, due.token, status, round(retry_seconds * 1000), msgspec.json.encode(attempt)]
        call(self.client, script("delivery_record", KEEP_FAILED_SECONDS * 1000, *arguments))

    def replay(self, name: str) -> bool:
        return self.replay_many([name])[0]

    def replay_many(self, names: Sequence[str]) -> list[bool]:
        """Make deliveries due at once. For each, say whether it exists and was not yet delivered."""
        return [bool(replayed) for replayed in call(self.client, script("delivery_replay", *names))[0]]

    def erase(self, name: str) -> None:
        call(self.client, script("delivery_erase", name))

    def get(self, key_id: str, names: Sequence[str]) -> list[Delivery]:
        """Those of the named deliveries that are in Redis and belong to this key."""
        commands = [("HMGET", keyspace.DELIVERY + name, "key", "url", "status", "attempts") for name in names]
        return [
            _delivery(name, url.decode(), status.decode(), attempts)
            for name, (key, url, status, attempts) in zip(names, call(self.client, *commands), strict=True)
            if key == key_id.encode()
        ]

    def movable(self, names: Sequence[str]) -> list[Movable]:
        """What there is to move of these deliveries."""
        if not names:
            return []
        commands: list[tuple[str, ...]] = [("TIME",)]
        for name in names:
            commands.append(("HMGET", keyspace.DELIVERY + name, "status", "key", "subject", "url", "attempts", "job"))
            commands.append(("PEXPIRETIME", keyspace.DELIVERY + name))
        (seconds, _), *replies = call(self.client, *commands)
        found = []
        for name, fields, expires in zip(names, replies[::2], replies[1::2], strict=True):
            status, key, subject, url, attempts, job = (field or b"" for field in fields)
            if status == b"delivered":
                found.append(Movable(name, key.decode(), subject.decode(), url.decode(), attempts, b"", expires))
            elif job:
                look_again = int(seconds) * 1000 + BODY_RECHECK_MILLISECONDS
                found.append(Movable(name, key.decode(), subject.decode(), "", b"", job, look_again))
        return found

    def existing(self, names: Sequence[str]) -> list[str]:
        replies = call(self.client, *(("EXISTS", keyspace.DELIVERY + name) for name in names))
        return [name for name, exists in zip(names, replies, strict=True) if exists]

    def listing(self, key_id: str, status: str, limit: int, offset: int = 0) -> list[Delivery]:
        """A key's pending or failed deliveries, newest first."""
        names = self.client.zrevrange(_BY_STATUS[status] + key_id, offset, offset + limit - 1)
        return self.get(key_id, [name.decode() for name in names])

    def names(self, key_id: str, status: str) -> list[str]:
        """The ids of all of a key's pending or failed deliveries, oldest first."""
        return [name.decode() for name in self.client.zrange(_BY_STATUS[status] + key_id, 0, -1)]

    def count(self, key_ids: Sequence[str], status: str) -> int:
        return sum(self.counts(key_ids, status))

    def counts(self, key_ids: Sequence[str], status: str) -> list[int]:
        return call(self.client, *(("ZCARD", _BY_STATUS[status] + key_id) for key_id in key_ids))

    def has_sender(self) -> bool:
        """Whether a webhooks process has looked for deliveries in the last few seconds."""
        return bool(self.client.exists(keyspace.SENDER_SEEN))

    def overdue_seconds(self) -> float:
        """How long the receiver that has waited longest for a sender has been due."""
        return float(call(self.client, script("delivery_overdue"))[0] / 1000)


_attempts = msgspec.json.Decoder(Attempt)


def _delivery(name: str, url: str, status: DeliveryStatus, attempts: bytes) -> Delivery:
    return Delivery(name, job_id_of(name), url, status, _attempts.decode_lines(attempts))
