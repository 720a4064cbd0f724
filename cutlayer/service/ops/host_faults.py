"""Faults that only one host can see, such as a wrong release store. Roles report them for the console to show."""

import contextlib
import os
import socket

import msgspec
import redis

from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script

# A role looks every five seconds, and a silent store can hold it up for ten more.
SILENT_SECONDS = 20


class _Report(msgspec.Struct):
    host: str
    faults: list[str]
    seen: int


class HostFaults:
    """One role's report. A healthy role writes nothing."""

    def __init__(self) -> None:
        self._host = socket.gethostname()
        self._name = f"{os.getpid()}@{self._host}"
        self._is_stored = False

    def report(self, client: Client, faults: list[str]) -> None:
        # A Redis that takes no writes is a fault of its own, which other checks name.
        with contextlib.suppress(redis.RedisError):
            if faults:
                report = msgspec.json.encode(_Report(self._host, faults, client.time()[0]))
                call(client, script("hash_set", keyspace.HOST_FAULTS, self._name, report))
            elif self._is_stored:
                client.hdel(keyspace.HOST_FAULTS, self._name)
            self._is_stored = bool(faults)


def reported(client: Client) -> list[str]:
    """The faults that roles have reported lately, each with its host. Older reports are removed."""
    found, now = set(), client.time()[0]
    for name, value in client.hgetall(keyspace.HOST_FAULTS).items():
        report = msgspec.json.decode(value, type=_Report)
        if abs(now - report.seen) > SILENT_SECONDS:
            client.hdel(keyspace.HOST_FAULTS, name)
        else:
            found |= {f"On the host {report.host}: {fault}" for fault in report.faults}
    return sorted(found)
