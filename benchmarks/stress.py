"""The service under faults, overload and great size: `python -m benchmarks.stress [NAME...]`."""

import contextlib
import dataclasses
import multiprocessing
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import psutil
import torch

from benchmarks import fairness
from benchmarks.load import Load, closed_loop, open_loop, request
from benchmarks.workload import cutlayer_load
from cutlayer.service.queue.jobs import BatchLimits, Done, Submission
from cutlayer.service.queue.lanes import lane_of
from tests.acceptance.test_hosts import fail_over
from tests.support import releases
from tests.support.network import OutsideRedis, Receiver
from tests.support.releases import SLEEP, rows
from tests.support.service import Service, family, until


@contextlib.contextmanager
def serving(folder: Path, release: Path, *roles: str, **settings: object):
    with Service(folder, **{"log_level": "warning", **settings}) as service:
        service.version = service.publish(release, "m")
        for role in roles:
            service.start(role)
        yield service


def load_of(service: Service, release: Path, count: int = 1, **options) -> Load:
    return cutlayer_load(service, "m", release, [np.array(rows(count), "<f4")], **options)


def succeeded(service: Service) -> int:
    return service.jobs.totals().get(("m", 1), {}).get("succeeded", 0)


def memory(service: Service) -> dict[str, int]:
    """Megabytes: each role's largest process, and what Redis has allocated."""
    found = {}
    for process in (each for started in service.processes for each in family(started)):
        words = " ".join(process.cmdline())
        role = "worker" if "celery" in words else "webhooks" if "workers.webhooks" in words else "web"
        found[role] = max(found.get(role, 0), process.memory_info().rss >> 20)
    return found | {"redis": service.redis.info("memory")["used_memory"] >> 20}


def recovery(folder: Path, release: Path) -> None:
    with serving(folder, release, "web", run_seconds=600) as service:
        runs = folder / "runs"
        workers = {(each := service.start("standin", STANDIN_RUNS=str(runs))).pid: each for _ in range(2)}
        job = service.submit(service.version, [[SLEEP, 60, 0, 0, 0, 0]]).json()
        until(lambda: service.call("GET", f"/v1/jobs/{job['id']}", wait=25).json()["ended_at"], 200)
        print(f"A head that takes a minute ran {runs.read_text().count(f' {SLEEP:g} ')} time(s)")
        runs.write_text("")
        job = service.submit(service.version, [[SLEEP, 0.5, 0, 0, 0, 0]]).json()
        service.kill(workers[int(until(runs.read_text, every=0.005).split()[0])])
        killed = time.perf_counter()
        print(f"A killed worker's job {service.ended(job['id'])['status']} {time.perf_counter() - killed:.1f} s later")


def hanging(folder: Path, release: Path) -> None:
    with serving(folder, release, "up") as service, Receiver() as healthy, contextlib.ExitStack() as stack:
        for _ in range(100):
            port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(30):
                service.submit(service.version, rows(1), webhook_url=f"http://127.0.0.1:{port}/")
        delays = []
        for count in range(40):
            started = time.monotonic()
            service.submit(service.version, rows(1), webhook_url=healthy.url)
            delays.append(until(lambda: healthy.received[count:], every=0.002)[0].at - started)  # noqa: B023
            time.sleep(0.5)
        median, worst = statistics.median(delays) * 1000, max(delays) * 1000
        print(f"Beside 100 hanging receivers: median {median:.0f} ms, worst {worst:.0f} ms")


def overload(folder: Path, release: Path) -> None:
    with serving(folder, release, "web") as service:
        service.start("standin", STANDIN_SECONDS="0 0.003")
        closed_loop(load_of(service, release), 512, 3)
        capacity = closed_loop(load_of(service, release), 256, 5).rate
        flood = dataclasses.replace(load_of(service, release, wait=False), follow=False)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            flooding = pool.apply_async(open_loop, (flood, capacity * 10, 75))
            quiet = load_of(service, release, key=service.new_key()[0])
            until(lambda: service.jobs.depths()["default"].unfinished > 0.99 * service.settings.key_jobs, 55, 0.5)
            full, before = memory(service), succeeded(service)
            tally = closed_loop(quiet, 1, 20)
            kept, after = (succeeded(service) - before) / tally.seconds, memory(service)
            offered = flooding.get()
        rate = (len(offered.latencies) + offered.refused.total()) / offered.seconds
        print(f"Capacity {capacity:.0f} jobs/s; offered {rate:.0f}; kept {kept / capacity:.0%}")
        print(f"Refused, by status: {dict(offered.refused)}. MB when full: {full}; 20 s on: {after}")
        print(f"A quiet key: median {tally.median_ms:.0f} ms, p99 {tally.p99_ms:.0f} ms")


def million(folder: Path, release: Path) -> None:
    with serving(folder, release, "up", result_seconds=10) as service:
        load = load_of(service, release)
        closed_loop(load, 64, 5)
        for label, jobs in (("At the start", 0), ("After a million jobs and their expiry", 1_000_000)):
            if jobs:
                print(f"{len(closed_loop(load, 64, 3600, jobs + 64).latencies):,} jobs ran")
            time.sleep(14)
            print(f"{label}: {service.redis.dbsize()} keys, MB {memory(service)}")


def parked(folder: Path, release: Path) -> None:
    with serving(folder, release, "up") as service:
        path = service.submit(service.publish(release, "idle", pool="none"), rows(1), "idle").headers["Location"]
        wait = request("GET", path, {"Authorization": f"Bearer {service.key}", "Prefer": "wait=25"})
        closed_loop(load := load_of(service, release), 1, 1)
        idle = closed_loop(load, 1, 4).median_ms
        with contextlib.ExitStack() as stack:
            waiting = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port))) for _ in range(2000)]
            for connection in waiting:
                connection.sendall(wait)
            time.sleep(2)
            busy, megabytes = closed_loop(load, 1, 4).median_ms, memory(service)["web"]
            for connection in waiting:
                with contextlib.suppress(BlockingIOError):
                    raise SystemExit(f"A request was not parked: {connection.recv(100, socket.MSG_DONTWAIT)!r}")
        print(f"Median {idle:.2f} ms idle, {busy:.2f} ms beside 2,000 parked ({busy / idle:.2f}x), web {megabytes} MB")


def backlog(folder: Path, release: Path) -> None:
    with serving(folder, release, "web", key_jobs=2_000_000) as service:
        jobs, load = service.jobs, dataclasses.replace(load_of(service, release, wait=False), follow=False)

        def timings() -> tuple[float, float]:
            submit, claims = closed_loop(load, 1, 60, 3200).median_ms, []
            for number in range(200):
                started = time.perf_counter()
                batch = jobs.claim(f"{time.time()}{number}", ["default"], BatchLimits({"": (16, 0.001)}, 1 << 20))
                claims.append((time.perf_counter() - started) * 1000)
                jobs.complete(Done(batch.token, {job.id: b"[]" for job in batch.jobs}))
            return submit, statistics.median(claims)

        timings()
        empty, before = timings(), service.redis.info("memory")["used_memory"]
        # Copies of a job that came over HTTP, so that they are of the real size.
        job_id = service.submit(service.version, rows(1), headers={"Idempotency-Key": "k"}).json()["id"]
        (job,), features = jobs.read([job_id]), np.array(rows(1), "<f4").tobytes()
        lane = lane_of(job, "default", service.version.release)
        for start in range(0, 1_000_000, 500):
            copies = [msgspec.structs.replace(job, id=f"{n:032x}", created=0) for n in range(start, start + 500)]
            jobs.submit([Submission(copy, features, lane, cost=300) for copy in copies])
        until(lambda: not service.redis.info("persistence")["aof_rewrite_in_progress"])
        waiting = jobs.depths()["default"].unfinished
        each = (service.redis.info("memory")["used_memory"] - before) / waiting - len(features)
        full = timings()
        for name, few, many in zip(("Submit", "Claim of 16"), empty, full, strict=True):
            print(f"{name}: {few:.2f} ms empty, {many:.2f} ms with {waiting:,} waiting ({many / few:.2f}x)")
        print(f"Redis holds {each:.0f} bytes a job beyond its features")
        service.redis.flushall()


def cost(folder: Path, release: Path) -> None:
    """What a job costs Redis: in time with the ledger, and in memory once it has ended where there is none."""

    def measure(service: Service, count: int) -> tuple[float, float]:
        redis = psutil.Process(service.redis_pid())
        used, cpu = service.redis.info("memory")["used_memory"], sum(redis.cpu_times()[:2])
        jobs = len(closed_loop(load_of(service, release, count), 256 // count + 12, 6).latencies)
        cpu, used = sum(redis.cpu_times()[:2]) - cpu, service.redis.info("memory")["used_memory"] - used
        return cpu / jobs, used / jobs

    with serving(folder / "ledger", release, "up") as service:
        for count in (1, 64):
            print(f"{count} row(s), top 5: {measure(service, count)[0] * 1e6:.0f} µs a job")
    with OutsideRedis(folder / "redis") as outside, serving(folder, release, "up", redis_url=outside.url) as service:
        for count in (1, 64):
            print(f"{count} row(s), top 5, no ledger: {measure(service, count)[1]:.0f} bytes once ended")


def scaling(folder: Path, release: Path) -> None:
    """A simulation: the head sleeps 2 ms a row, one batch at a time, as if on a GPU."""
    with serving(folder, release, "web", key_rate=10**6) as service:
        load, one = load_of(service, release, 32), 0.0
        for count in (1, 2, 4, 8, 16):
            while len(service.workers()) < count:
                service.start("standin", STANDIN_SECONDS="0 0.002")
            closed_loop(load, 24 * count, 3)
            rate = closed_loop(load, 24 * count, 8).rate * 32
            one = one or rate
            print(f"{count:2} workers: {rate:,.0f} rows/s, {rate / one / count:.0%} of linear")


def failover(folder: Path, release: Path) -> None:
    accepted, lost, gap = fail_over(folder, release)
    print(f"{len(accepted):,} jobs accepted, {len(lost)} lost; results resumed after {gap:.1f} s")


_OWN_RUNS = [recovery, hanging, overload, million, parked, backlog, cost, scaling, failover]
RUNS = {run.__name__: run for run in [fairness.heavy, fairness.bulk, fairness.hang, *_OWN_RUNS]}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(RUNS):
        sys.exit(f"There is no run named {', '.join(unknown)}. The runs are: {', '.join(RUNS)}.")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        made = releases.with_heads(releases.packaged(scratch / "packaged"), scratch / "release")
        for chosen in sys.argv[1:] or RUNS:
            print(f"\n{chosen}", flush=True)
            RUNS[chosen](scratch / chosen, made)
