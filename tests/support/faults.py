"""The faults of docs/operations.md, brought about on a real service. Each generator yields while a fault stands."""

import signal
from typing import NamedTuple

from cutlayer.service.redis import keyspace
from cutlayer.service.registry.release_store import ReleaseStore
from tests.support.releases import rows
from tests.support.service import free_port, until

PASSWORD = "SeCrEt"


class Fault(NamedTuple):
    # How its row in the table begins, and words that the console must show.
    row: str
    words: str


def of_redis(service, outside):
    """For a service with a web process, on an OutsideRedis with PASSWORD."""
    client, row = outside.client, "Redis is stopped, frozen or a replica"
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
        ("maxmemory-policy", "allkeys-lru", "noeviction", Fault("Redis evicts", "Set it to noeviction")),
        ("appendonly", "no", "yes", Fault("Redis evicts", "appendonly yes")),
        ("maxmemory", "1", "0", Fault("Redis is full", "Redis is full")),
    ]:
        client.config_set(name, bad)
        yield fault
        client.config_set(name, good)

    catalog = {name: client.hgetall(name) for name in (keyspace.API_KEYS, keyspace.MODELS)}
    client.flushall()
    yield Fault("Redis was flushed", "no model and no key")
    for name, records in catalog.items():
        client.hset(name, mapping=records)


def of_roles(service, receiver_url):
    """For a service with a web process and no other role."""
    store, moved = ReleaseStore(service.settings).folder, service.folder / "moved"
    store.rename(moved)
    yield Fault("A web host has the wrong store", 'lacks "m" version 1')
    moved.rename(store)

    worker = service.start("worker", CUTLAYER_STORE=str(service.folder / "elsewhere"))
    job = service.submit(service.version, rows(1), webhook_url=receiver_url).json()
    yield Fault("A worker has the wrong store", "cannot load")

    service.kill(worker)
    yield Fault("A pool has no worker", 'Pool "default" has 1 unfinished jobs and no worker')

    service.call("DELETE", f"/v1/jobs/{job['id']}")
    yield Fault("No `webhooks` process runs", "Start cutlayer webhooks")


def of_the_disk(service, disk):
    """For a service with a web process, whose home is on a real SmallDisk."""
    disk.fill(leave=2 << 20)
    yield Fault("The home's disk is nearly full", "nearly full")
    disk.fill()
    yield Fault("The home's disk is full", "is full, so Redis cannot run")
    disk.free()
    until(service.ready)


def wait_until_named(page, fault, seconds):
    """Wait for the open first screen to show a fault by itself."""
    page.locator("#health.ill", has_text=fault.words).wait_for(timeout=seconds * 1000)
