"""What one caller's backlog costs another. These are runs of `python -m benchmarks.stress`.

The heavy head is a stand-in that takes 0.17 s a row, one batch at a time, as a GPU would.
"""

import contextlib
import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.load import closed_loop
from benchmarks.workload import Workload, cutlayer_load
from tests.support import releases
from tests.support.releases import SLEEP, rows
from tests.support.service import Service, family, until

BULK_ROWS = 100_000
RUN_SECONDS = 4


def _verdict(seconds: float, target: float) -> str:
    return f"{'met' if seconds <= target else 'MISSED'}: {target:g} s"


def _seconds_to_result(service: Service, **options: object) -> float:
    started = time.perf_counter()
    job = service.ended(service.submit(service.version, rows(1), wait=25, **options).json()["id"])
    assert job["status"] == "succeeded", job
    return time.perf_counter() - started


@contextlib.contextmanager
def _paused(role: subprocess.Popen) -> Iterator[None]:
    for process in family(role):
        process.suspend()
    try:
        yield
    finally:
        for process in family(role):
            process.resume()


def heavy(folder: Path, release: Path) -> None:
    """One phone has queued 1,000 heavy jobs before the worker starts."""
    with Service(folder, log_level="warning", subject_rate=10_000) as service:
        service.version = service.publish(releases.with_heads(release, folder / "two", names=("default", "heavy")), "m")
        service.start("web")
        flooding, other = service.token(subject="flooding"), service.token(subject="other")
        for _ in range(1000):
            assert service.submit(service.version, rows(1), key=flooding, head="heavy").status == 202
        service.start("standin")
        until(service.jobs.totals)
        for head, target in (("default", 1), ("heavy", 2)):
            times = [_seconds_to_result(service, key=other, head=head) for _ in range(15)]
            print(
                f"Another phone's job for the {head} head: median {statistics.median(times):.2f} s, "
                f"worst {max(times):.2f} s ({_verdict(max(times), target)})"
            )
        print(f"{service.jobs.depths()['default'].unfinished} heavy jobs were still waiting")


def bulk(folder: Path, _: Path) -> None:
    """The benchmarks' head has 100,000 bulk rows waiting, again and again, while one caller sends normal jobs."""
    folder.mkdir()
    workload = Workload(folder)
    with Service(folder, log_level="warning", lease_seconds=60) as service:
        service.publish(workload.release, "m")
        service.start("web")
        worker = service.start("worker")
        normal = cutlayer_load(service, "m", workload.release, workload.jobs(1))
        closed_loop(normal, 1, 30, 50)
        for job_rows in (100, 5000):
            jobs = [np.resize(workload.features, (job_rows, workload.features.shape[1]))]
            load = cutlayer_load(service, "m", workload.release, jobs, wait=False, query="&priority=bulk")
            load.follow = False
            times: list[float] = []
            while len(times) < 100:
                # One sender's jobs are accepted no faster than they run, so the worker is paused meanwhile.
                with _paused(worker):
                    assert not closed_loop(load, 1, 60, BULK_ROWS // job_rows).refused
                while service.jobs.depths()["default"].unfinished:
                    times += workload.check(closed_loop(normal, 1, 60, 5), 1).latencies
            p99 = float(np.quantile(times, 0.99))
            print(
                f"Beside bulk jobs of {job_rows} rows, {len(times)} normal jobs: median "
                f"{statistics.median(times) * 1000:.0f} ms, p99 {p99 * 1000:.0f} ms ({_verdict(p99, 0.25)})"
            )


def hang(folder: Path, release: Path) -> None:
    """An input hangs the head in a shared batch. The worker is started again each time that it ends."""
    with Service(folder, log_level="warning", run_seconds=RUN_SECONDS) as service:
        service.version = service.publish(release, "m")
        service.start("web")
        sent = [rows(1), [[SLEEP, 3600, 0, 0, 0, 0]], rows(1)]
        ids = [service.submit(service.version, each).json()["id"] for each in sent]
        hung, restarts = 0.0, 0
        runs = folder / "runs"
        while not service.call("GET", f"/v1/jobs/{ids[1]}").json()["ended_at"]:
            runs.write_text("")
            worker = service.start("standin", wait=False, STANDIN_RUNS=str(runs))
            until(lambda: f" {SLEEP:g} " in runs.read_text(), every=0.01)
            started = time.perf_counter()
            worker.wait()
            hung += time.perf_counter() - started
            restarts += 1
        service.start("standin")
        statuses = [service.ended(job_id)["status"] for job_id in ids]
        print(f"The head hung for {hung:.1f} s in all, with CUTLAYER_RUN_SECONDS={RUN_SECONDS}")
        print(f"The worker was restarted {restarts} times, and the batch ended as {json.dumps(statuses)}")
