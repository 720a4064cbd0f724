"""The fault run: `python -m tests.chaos`.

Jobs flow while every part is killed, paused and cut off from Redis, the disk fills, and Redis's clock steps back.
The ledger is in PostgreSQL, which is killed too. With `--sqlite` it is in the home, and Redis is not cut off.
"""

import argparse
import contextlib
import os
import random
import secrets
import shutil
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import psutil
import redis
from sqlalchemy import func, select

from cutlayer.service.ledger import tables, usage
from cutlayer.service.redis import disk, keyspace
from cutlayer.service.redis.home import socket_path
from tests.small_disk import SmallDisk
from tests.support import releases
from tests.support.chaos_jobs import CALLERS, Traffic
from tests.support.forking import Forker
from tests.support.network import Proxy, Receiver
from tests.support.postgresql import PostgreSQL
from tests.support.queue import step_clock_back
from tests.support.service import ROOT, Service, alive, family, until

KILLS = ["worker", "web", "webhooks", "redis", "mover", "postgresql"]
# Each other fault comes once, and once more for this many kills.
KILLS_PER_FAULT = {"cut": 4, "pause": 12, "clock step": 50, "full disk": 100}
WORKERS = ["worker 0", "worker 1"]
LEASE_SECONDS = 2
DISK_BYTES = 384 << 20
# The faults wait while more jobs than this are unchecked.
MOST_UNCHECKED = 10_000
CHECK_SECONDS = 1
SETTINGS = {
    "lease_seconds": LEASE_SECONDS,
    "webhook_seconds": 3,
    "webhook_retries": "1," * 30,
    "log_level": "warning",
    "subject_rate": 100_000,
    "subject_jobs": 100_000,
    # A short log lets Redis restart quickly, and some kills then land in a rewrite.
    "rewrite_seconds": 3,
}


def despite_outages(ask):
    """A condition for `until` that is false while Redis is away."""

    def condition():
        with contextlib.suppress(redis.RedisError):
            return ask()

    return condition


class Chaos:
    def __init__(self, service, proxy, small_disk, postgresql, seed):
        self.service, self.proxy, self.disk, self.postgresql = service, proxy, small_disk, postgresql
        self.random, self.faults = random.Random(seed), Counter()
        # A role has the home's ledger only with the home's Redis.
        redis_url = f"redis://127.0.0.1:{proxy.port}" if postgresql else ""
        self.forker = Forker(service, REDIS_URL=redis_url, STANDIN_SECONDS="0.005 0")
        service.callback(self.forker.close)
        self.roles = {name: self.start(name) for name in ("web", "webhooks", "mover", *WORKERS)}
        # When each paused worker is to go on.
        self.paused = {}
        self.checked_at = 0

    def start(self, name):
        if name == "web":
            return self.forker.start("cutlayer", "web")
        if name == "webhooks":
            return self.forker.start("cutlayer.workers.webhooks")
        # The web role runs one too, so two movers race.
        if name == "mover":
            return self.forker.start("cutlayer.workers.mover")
        options = ["-n", secrets.token_hex(4), "--without-mingle", "--without-gossip"]
        return self.forker.start("celery", "--quiet", "-A", "tests.support.standin", "worker", *options)

    def workers_up(self):
        reporting = {int(name.rpartition("-")[2]) for name in self.service.workers()}
        for name in WORKERS:
            assert alive(self.roles[name]), f"a worker ended by itself:\n{self.service.log.read_text()[-3000:]}"
        return [name for name in WORKERS if self.roles[name].pid in reporting and name not in self.paused]

    def holds_a_lease(self, name):
        tokens = despite_outages(lambda: self.service.redis.zrange(keyspace.LEASES, 0, -1))() or []
        return any(token.startswith(b"%d-" % self.roles[name].pid) for token in tokens)

    def pause_a_busy_worker(self):
        """Returns its name. It holds a lease, unless no worker took one for a second."""
        up = self.wait_for(despite_outages(self.workers_up))
        give_up = time.monotonic() + 1

        def paused_one():
            name = self.random.choice(up)
            self.roles[name].suspend()
            if self.holds_a_lease(name) or time.monotonic() > give_up:
                return name
            self.roles[name].resume()
            self.traffic.allow(self.traffic.accepted + 1)
            return None

        return until(paused_one, every=0.002)

    def wait_for(self, condition):
        """Meanwhile paused workers go on when their time comes, and ended jobs are checked."""

        def look():
            for name, time_to_go_on in list(self.paused.items()):
                if time.monotonic() > time_to_go_on:
                    self.roles[name].resume()
                    del self.paused[name]
            for caller in self.callers:
                if caller.done():
                    caller.result()
            if time.monotonic() - self.checked_at > CHECK_SECONDS:
                self.waiting = self.traffic.check_ended()
                self.checked_at = time.monotonic()
            return condition()

        return until(look, 180, 0.01)

    def inflict(self, fault):
        self.faults[fault] += 1
        if fault == "cut":
            self.proxy.cut()
        elif fault == "pause":
            name = self.pause_a_busy_worker()
            self.paused[name] = time.monotonic() + LEASE_SECONDS + 1
        elif fault == "clock step":
            until(despite_outages(lambda: step_clock_back(self.service.redis, 3600)))
            # The clock matters when a lease from before the step has to run out.
            self.restart(self.pause_a_busy_worker())
        elif fault == "full disk":
            self.fill_disk()
        elif fault == "redis":
            os.kill(self.wait_for(despite_outages(self.service.redis_pid)), signal.SIGKILL)
        elif fault == "postgresql":
            self.postgresql.kill()
            # Jobs end meanwhile, and have to wait in Redis.
            back_at = time.monotonic() + self.random.random()
            self.wait_for(lambda: time.monotonic() > back_at)
            self.postgresql.start()
        elif fault == "mover":
            self.kill_movers()
        else:
            self.restart(self.pause_a_busy_worker() if fault == "worker" else fault)

    def restart(self, name):
        self.forker.kill(self.roles[name])
        self.roles[name] = self.start(name)

    def kill_movers(self):
        """Within a batch, if one opens in the next second. The web role starts its own mover again."""
        give_up, has_open_batch = (
            time.monotonic() + 1,
            despite_outages(lambda: self.service.redis.exists(keyspace.OPEN_BATCH)),
        )
        until(lambda: has_open_batch() or time.monotonic() > give_up, every=0.001)
        for process in family(self.roles["web"]):
            with contextlib.suppress(psutil.Error):
                if "cutlayer.workers.mover" in process.cmdline():
                    process.kill()
        self.restart("mover")

    def fill_disk(self):
        """First so far that jobs are refused, and then to the last byte, which makes Redis exit."""
        self.disk.fill(leave=8 << 20)
        self.wait_for(despite_outages(lambda: (disk.reported_room(self.service.redis) or 0) < 0))
        traffic, refused = self.traffic, self.traffic.refusals["disk"]
        traffic.allow(traffic.allowed + CALLERS)
        self.wait_for(lambda: traffic.refusals["disk"] > refused or traffic.accepted == traffic.total)
        if self.disk.real:
            # Again and again, since a rewrite of the log frees some space.
            redis_answers = despite_outages(self.service.redis.ping)
            self.wait_for(lambda: self.disk.fill() or not redis_answers())
        self.disk.free()

    def run(self, traffic, kills, patience):
        plan = [KILLS[index % len(KILLS)] for index in range(kills)]
        for fault, every in KILLS_PER_FAULT.items():
            plan += [fault] * (1 + kills // every)
        plan = [fault for fault in plan if self.postgresql or fault not in {"postgresql", "cut"}]
        self.random.shuffle(plan)
        self.traffic = traffic
        with ThreadPoolExecutor(CALLERS) as threads:
            self.callers = [threads.submit(traffic.call) for _ in range(CALLERS)]
            try:
                self.wait_for(despite_outages(self.workers_up))
                for step, fault in enumerate(plan):
                    self.take_step(step, len(plan), fault)
                self.settle(patience)
            finally:
                traffic.stop()

    def take_step(self, step, steps, fault):
        traffic = self.traffic
        self.wait_for(lambda: len(traffic.unchecked) < MOST_UNCHECKED)
        traffic.allow(traffic.total * (step + 1) // steps)
        # A third of this step's jobs go first, so that the fault lands among the rest.
        self.wait_for(lambda: traffic.accepted >= traffic.total * (step + 1 / 3) // steps)
        self.inflict(fault)
        if step % 100 == 99:
            print(f"{step + 1} of {steps} faults, {traffic.checked:,} jobs checked", flush=True)

    def settle(self, patience):
        """Wait until every job has been checked, or none has for `patience` seconds."""
        traffic = self.traffic
        self.wait_for(lambda: traffic.accepted == traffic.total)
        self.wait_for(despite_outages(lambda: self.workers_up() == WORKERS))
        while traffic.unchecked:
            before, give_up = traffic.checked, time.monotonic() + patience
            self.wait_for(lambda: traffic.checked > before or time.monotonic() > give_up)  # noqa: B023
            assert traffic.checked > before, f"not every accepted job succeeded: {dict(self.waiting)}"

        client = self.service.redis
        assert self.service.jobs.totals()["m", 1]["succeeded"] == traffic.total, "a job ended twice"
        for prefix in (keyspace.FEATURES, keyspace.PART_FEATURES, keyspace.PART_RESULTS, keyspace.STATES):
            assert client.keys(prefix + "*") == []
        assert client.hmget(keyspace.LOAD, "bytes", "pool:default") == [None, None]

        self.wait_for(
            despite_outages(lambda: not client.exists(keyspace.ENDED) and not client.keys(keyspace.DELIVERY + "*"))
        )
        assert (client.keys(keyspace.JOB + "*"), client.hkeys(keyspace.LOAD)) == ([], [b"room"])
        with traffic.ledger.read() as connection:
            kept = connection.scalar(select(func.count()).select_from(tables.jobs))
            counted = sum(day.jobs for day in usage.read(connection, date.min, date.max))
        assert kept == counted == traffic.total, f"of {traffic.total} jobs the ledger keeps {kept} and counts {counted}"


def without_lease_sweep(folder):
    """A copy of the source whose sweep never finds an expired lease."""
    for name in ("cutlayer", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    script = folder / "cutlayer/service/redis/lua/job_sweep.lua"
    whole = script.read_text()
    broken = whole.replace("keyspace.LEASES, '-inf', steady", "keyspace.LEASES, '-inf', 0")
    assert broken != whole
    script.write_text(broken)
    return folder


def run(folder, extractor_release, jobs, kills, seed=0, break_sweep=False, sqlite=False):
    losses = random.Random(seed)

    def lose_some_replies(data, upward):
        """Redis has then already acted on the command."""
        return data if upward or losses.random() > 0.002 else None

    release = releases.with_heads(extractor_release, folder / "release", names=("default", "heavy"))
    with (
        SmallDisk(folder / "disk", DISK_BYTES) as small_disk,
        Receiver() as receiver,
        contextlib.nullcontext() if sqlite else PostgreSQL() as postgresql,
        Service(
            folder, database_url="" if sqlite else postgresql.url(), home=small_disk.folder / "home", **SETTINGS
        ) as service,
        Proxy(socket_path(service.settings), lose_some_replies) as proxy,
    ):
        service.version = service.publish(release, "m")
        if break_sweep:
            service.root = service.env["PYTHONPATH"] = without_lease_sweep(folder / "broken")
        chaos = Chaos(service, proxy, small_disk, postgresql, seed)
        until(service.ready)
        traffic = Traffic(service, release, receiver, jobs, seed)
        started = time.monotonic()
        chaos.run(traffic, kills, patience=12)
        return {
            "jobs": traffic.checked,
            **chaos.faults,
            "leases expired": int(service.redis.hget(keyspace.EVENTS, "leases_expired") or 0),
            "refused for the disk": traffic.refusals["disk"],
            "webhooks repeated": traffic.repeated_webhooks,
            "seconds": round(time.monotonic() - started),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--break-sweep", action="store_true", help="show that the run can fail")
    parser.add_argument("--sqlite", action="store_true", help="keep the ledger in the home, on its small disk")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print("No job was lost:", run(scratch, releases.packaged(scratch / "packaged"), **vars(arguments)))
