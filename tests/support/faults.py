"""The faults of docs/operations.md, brought about on a real service. Each generator yields while a fault stands."""

import enum
import secrets
import signal
from typing import NamedTuple

from cutlayer.service.redis import keyspace
from cutlayer.service.registry.release_store import ReleaseStore
from tests.support.queue import new, run_to_end
from tests.support.releases import rows
from tests.support.service import free_port, until

PASSWORD = "SeCrEt"
LOW_LIMITS = {"key_rate": 2, "max_ledger_bytes": 1 << 20}


class Row(enum.StrEnum):
    """How each row of the table begins."""

    REDIS_AWAY = "Redis is stopped, frozen or a replica"
    REDIS_UNSAFE = "Redis evicts"
    REDIS_FULL = "Redis is full"
    DISK_NEARLY_FULL = "The home's disk is nearly full"
    DISK_FULL = "The home's disk is full"
    LEDGER_AWAY = "The ledger's database is away"
    LEDGER_FULL = "The ledger is full"
    LIMIT = "A key is at a"
    REDIS_EMPTY = "Redis was flushed"
    NO_WORKER = "A pool has no worker"
    WORKER_STORE = "A worker has the wrong store"
    WEB_STORE = "A web host has the wrong store"
    NO_SENDER = "No `webhooks` process runs"


class Fault(NamedTuple):
    row: Row
    # What the console must show.
    words: str


def of_redis(service, outside):
    """For a service with a web process, on an OutsideRedis with PASSWORD."""
    client, row = outside.client, Row.REDIS_AWAY
    outside.kill()
    yield Fault(row, "Check that it is running")
    outside.start()

    outside.process.send_signal(signal.SIGSTOP)
    yield Fault(row, "It is frozen")
    outside.process.send_signal(signal.SIGCONT)

    client.replicaof("127.0.0.1", free_port())
    yield Fault(row, "Point REDIS_URL at the primary")
    client.replicaof("NO", "ONE")

    for name, bad, good, fault in [
        ("requirepass", "changed", PASSWORD, Fault(row, "Check the password")),
        ("maxmemory-policy", "allkeys-lru", "noeviction", Fault(Row.REDIS_UNSAFE, "Set it to noeviction")),
        ("appendonly", "no", "yes", Fault(Row.REDIS_UNSAFE, "appendonly yes")),
        ("maxmemory", "1", "0", Fault(Row.REDIS_FULL, "Redis is full")),
    ]:
        client.config_set(name, bad)
        yield fault
        client.config_set(name, good)

    catalog = {name: client.hgetall(name) for name in (keyspace.API_KEYS, keyspace.MODELS)}
    client.flushall()
    yield Fault(Row.REDIS_EMPTY, "no model and no key")
    for name, records in catalog.items():
        client.hset(name, mapping=records)


def of_roles(service, receiver_url):
    """For a service with a web process and no other role."""
    store, moved = ReleaseStore(service.settings).folder, service.folder / "moved"
    store.rename(moved)
    yield Fault(Row.WEB_STORE, 'lacks "m" version 1')
    moved.rename(store)

    worker = service.start("worker", CUTLAYER_STORE=str(service.folder / "elsewhere"))
    job = service.submit(service.version, rows(1), webhook_url=receiver_url).json()
    yield Fault(Row.WORKER_STORE, "cannot load")

    service.kill(worker)
    yield Fault(Row.NO_WORKER, 'Pool "default" has 1 unfinished jobs and no worker')

    service.call("DELETE", f"/v1/jobs/{job['id']}")
    yield Fault(Row.NO_SENDER, "Start cutlayer webhooks")


def of_the_ledger(service, postgresql):
    """For a service with a web process and LOW_LIMITS, whose ledger is on that server."""
    postgresql.kill()
    yield Fault(Row.LEDGER_AWAY, "ended jobs stay in Redis")
    postgresql.start()

    until(lambda: service.call("GET", "/v1/models").status == 429, every=0)
    yield Fault(Row.LIMIT, "was refused within the last minute")

    run_to_end(service.jobs, [new("large")], results=f'[{{"label":"{secrets.token_hex(2 << 20)}"}}]'.encode())
    yield Fault(Row.LEDGER_FULL, "The ledger is full")


def of_the_disk(service, disk):
    """For a service with a web process, whose home is on a real SmallDisk."""
    disk.fill(leave=2 << 20)
    yield Fault(Row.DISK_NEARLY_FULL, "nearly full")
    disk.fill()
    yield Fault(Row.DISK_FULL, "is full, so Redis cannot run")
    disk.free()
    until(service.ready)


def wait_until_named(page, fault, seconds):
    """Wait for the open first screen to show a fault by itself."""
    page.locator("#health.ill", has_text=fault.words).wait_for(timeout=seconds * 1000)
