"""This checkout beside another commit, in turns: `python -m benchmarks.against COMMIT`.

It compares the rate of one-row jobs, each role's CPU time for one, and a worker's time from its start to a result.
"""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil

from benchmarks.load import closed_loop
from benchmarks.workload import cutlayer_load
from cutlayer.cli.common import table
from tests.support import releases
from tests.support.service import ROOT, Service, family

# By a word in the command line. The rest is the web process, and supervisors that do next to nothing.
ROLES = {"celery": "worker", "mover": "mover", "redis-server": "Redis", "": "web"}


def cpu_seconds(service: Service) -> dict[str, float]:
    used: dict[str, float] = defaultdict(float)
    processes = {each for started in service.processes for each in family(started)}
    for process in processes | {psutil.Process(service.redis_pid())}:
        command = " ".join(process.cmdline())
        used[next(role for word, role in ROLES.items() if word in command)] += sum(process.cpu_times()[:2])
    return used


def start_to_result(service: Service) -> float:
    """Leaves the worker running."""
    job = service.submit(service.version, releases.rows(1)).json()
    started = time.perf_counter()
    service.worker = service.start("worker", wait=False)
    assert service.ended(job["id"])["status"] == "succeeded"
    return time.perf_counter() - started


def one_row_jobs(service: Service, release: Path, seconds: float) -> dict[str, float]:
    load = cutlayer_load(service, "m", release, [np.array(releases.rows(1), "<f4")])
    before = cpu_seconds(service)
    tally = closed_loop(load, 64, seconds)
    # Moving the last jobs to the ledger is part of their cost.
    time.sleep(1)
    spent = {role: used - before[role] for role, used in cpu_seconds(service).items()}
    costs = {f"{role}, CPU µs a job": spent.get(role, 0) / len(tally.latencies) * 1e6 for role in ROLES.values()}
    return {"jobs/s": tally.rate, **costs, "lone job, ms": closed_loop(load, 1, 0.3).median_ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        (other := folder / "checkout").mkdir()
        files = subprocess.run(["git", "archive", options.commit], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "x"], cwd=other, input=files, check=True)
        release = releases.with_heads(releases.packaged(folder / "packaged"), folder / "release")
        services = {}
        for title, root in {options.commit: other, "this checkout": ROOT}.items():
            service = services[title] = stack.enter_context(Service(folder / f"service-{len(services)}"))
            service.root, service.env["PYTHONPATH"] = root, str(root)
            service.env.pop("OMP_NUM_THREADS", None)
            service.version = service.publish(release, "m")
            service.start("web")

        figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for _ in range(options.rounds):
            for title, service in services.items():
                run = {"a worker's start to a result, s": start_to_result(service)}
                for figure, value in (run | one_row_jobs(service, release, options.seconds)).items():
                    figures[figure][title].append(value)
                service.stop(service.worker)
    lines = [
        {"": figure, **{title: f"{statistics.median(values):,.2f}" for title, values in runs.items()}}
        for figure, runs in figures.items()
    ]
    print(table(lines))


if __name__ == "__main__":
    main()
