"""The console: how soon it names a fault, how quickly its pages come, and what an open one costs.

    python -m benchmarks.console faults
    python -m benchmarks.ledger large --keep --folder DIR && python -m benchmarks.console pages --home DIR/full/home

`pages` adds a model, a key, a sign-in, jobs and six hours of made-up history to the home.
"""

import argparse
import contextlib
import secrets
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from sqlalchemy import func, select

from benchmarks.contenders import Running
from benchmarks.load import Load, closed_loop
from benchmarks.workload import Workload, cutlayer_load
from cutlayer.app.console.overview import REFRESH_SECONDS
from cutlayer.service.ledger import tables
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ops import history, request_counts
from cutlayer.service.redis import keyspace
from tests.phone import devices
from tests.small_disk import SmallDisk
from tests.support import faults, releases
from tests.support.console import Operator, sign_in
from tests.support.network import OutsideRedis, Receiver
from tests.support.postgresql import PostgreSQL
from tests.support.service import Service

CALLERS = 64
LOADS = 20


def time_faults(folder: Path, _: argparse.Namespace) -> None:
    release = releases.with_heads(releases.packaged(folder / "packaged"), folder / "release")
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(devices.chromium()).new_page()

        def watch(name: str, each_fault, *arguments, redis_url: str | None = None, **settings: object) -> None:
            with Service(folder / name, redis_url, **settings) as service:
                service.version = service.publish(release, "m")
                service.start("web")
                sign_in(page, service)
                # Each fault begins just after the page has reloaded, which is the worst moment.
                for fault in each_fault(service, *arguments):
                    started = time.perf_counter()
                    faults.wait_until_named(page, fault, 60)
                    print(f"{time.perf_counter() - started:4.1f} s  {fault.row.name}: {fault.words}", flush=True)

        with OutsideRedis(folder / "redis", f"requirepass {faults.PASSWORD}", password=faults.PASSWORD) as outside:
            watch("outside", faults.of_redis, outside, redis_url=f"redis://:{faults.PASSWORD}@127.0.0.1:{outside.port}")
        watch("roles", faults.of_roles, stack.enter_context(Receiver()).url)
        with PostgreSQL() as postgresql:
            watch(
                "ledger", faults.of_the_ledger, postgresql, database_url=postgresql.new_database(), **faults.LOW_LIMITS
            )
        with SmallDisk(folder / "disk") as disk:
            if disk.real:
                watch("small", faults.of_the_disk, disk, home=disk.folder / "home")
            else:
                print("The disk's faults are left out, since this account may not mount a small one.")


def fill_history(service: Service) -> None:
    now, count = service.redis.time()[0] * 1000, history.KEEP_SECONDS // history.SAMPLE_SECONDS
    samples = {}
    for number in range(count):
        at = now - (count - number) * history.SAMPLE_SECONDS * 1000
        buckets = [number * 600] * (len(request_counts.BOUNDS) + 1)
        sample = history.Sample(number % 50, number * 9000, number, buckets, number * 300, number, {"invalid": number})
        samples[msgspec.json.encode([at, sample])] = at
    service.redis.zadd(keyspace.HISTORY, samples)


def time_pages(service: Service, operator: Operator, model: str) -> None:
    with Ledger.open(service.settings).read() as connection:
        print(f"The ledger has taken {connection.scalar(select(func.max(tables.jobs.c.number))):,} jobs.")
    job = service.call("GET", "/v1/jobs?limit=1").json()["jobs"][0]["id"]
    paths = ["", "/workers", "/models", f"/models/{model}", "/jobs", "/jobs?status=failed", "/jobs?q=order-7"]
    for path in [*paths, f"/jobs/{job}", "/webhooks", "/usage"]:
        times = []
        for _ in range(LOADS):
            started = time.perf_counter()
            assert operator.status(path) == 200, path
            times.append((time.perf_counter() - started) * 1000)
        first, median = times[0], statistics.median(times)
        print(f"/console{path[:24]:<24} first {first:4.0f} ms, median {median:4.0f} ms, worst {max(times):4.0f} ms")


@contextlib.contextmanager
def left_open(operator: Operator) -> Iterator[None]:
    """Asks as a browser on another machine would. One on this machine would take a core from the service."""
    closed = threading.Event()

    def reload() -> None:
        while True:
            assert {operator.status(path) for path in ("", "/static/console.css", "/static/icon.svg")} == {200}
            if closed.wait(REFRESH_SECONDS):
                return

    (browser := threading.Thread(target=reload)).start()
    yield
    closed.set()
    browser.join()


def measure_cost(service: Service, operator: Operator, load: Load, pairs: int) -> None:
    ratios = []
    for pair in range(pairs):
        rates = {}
        # The order alternates, so that a machine that slows down favours neither.
        for is_open in (pair % 2 == 0, pair % 2 == 1):
            with left_open(operator) if is_open else contextlib.nullcontext():
                tally = closed_loop(load, CALLERS, REFRESH_SECONDS - 0.1)
            assert not tally.refused, tally.refused
            rates[is_open] = tally.rate
        ratios.append(rates[True] / rates[False])
    cost, margin = 1 - statistics.mean(ratios), 2 * statistics.stdev(ratios) / pairs**0.5
    print(f"An open console costs {cost:.1%} ± {margin:.1%} of {rates[False]:,.0f} jobs a second ({pairs} pairs).")

    # This is far steadier than the rates, and bounds the cost where the web process is what limits them.
    running = Running(service, lambda _: load, service.redis_pid())
    time.sleep(2)
    before = running.cpu_seconds()
    for _ in range(100):
        operator.status("")
    seconds = (running.cpu_seconds() - before) / 100
    print(f"Each reload takes {seconds * 1000:.1f} ms of CPU, which is {seconds / REFRESH_SECONDS:.2%} of one core.")


def pages(folder: Path, options: argparse.Namespace) -> None:
    workload, name = Workload(folder), f"console-{secrets.token_hex(3)}"
    # The home's publisher key lies beside it.
    with Service(options.home.parent if options.home else folder / "service") as service:
        service.publish(workload.release, name)
        fill_history(service)
        service.start("up")
        operator, load = Operator.of(service), cutlayer_load(service, name, workload.release, workload.jobs(1))
        workload.check(closed_loop(load, CALLERS, 2), 1)
        time.sleep(2)
        time_pages(service, operator, "m" if options.home else name)
        measure_cost(service, operator, load, options.pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("faults", help="The time until an open console names each fault.").set_defaults(run=time_faults)
    paging = commands.add_parser("pages", help="Each page's time, and the cost of an open console.")
    paging.add_argument(
        "--home", type=Path, help="The home that `benchmarks.ledger large --keep` left. By default, a new one."
    )
    paging.add_argument("--pairs", type=int, default=20, help="Of turns with the console open and closed.")
    paging.set_defaults(run=pages)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        options.run(Path(temporary), options)


if __name__ == "__main__":
    main()
