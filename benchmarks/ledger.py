"""The ledger at length and at size.

    python -m benchmarks.ledger soak --minutes 30
    python -m benchmarks.ledger large --jobs 10000000 [--folder DIR]

Each job has one row of 512 numbers, a new idempotency key as the clients send, and a result with the top 5 of 100.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import random
import secrets
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

from sqlalchemy import func, select

from benchmarks import ledger_fill
from benchmarks.load import Load, Tally, closed_loop, open_loop, request
from benchmarks.workload import Workload, cutlayer_load
from cutlayer.service import ledger_file
from cutlayer.service.ledger import holdings, tables, usage
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.queue.ended import EndedJobs
from tests.support.service import Service, family, until

CALLERS = 64
MEGABYTE = 10**6


class Keyed(Sequence[bytes]):
    """Requests that get a new Idempotency-Key each time they are sent."""

    def __init__(self, requests: Sequence[bytes]) -> None:
        self.parts = [each.split(b"\r\n", 1) for each in requests]
        self.prefix, self.sent = secrets.token_hex(8).encode(), 0

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, index):
        first_line, rest = self.parts[index]
        self.sent += 1
        return b"%s\r\nIdempotency-Key: %s%d\r\n%s" % (first_line, self.prefix, self.sent, rest)


@contextlib.contextmanager
def serving(folder: Path, workload: Workload, database_url: str) -> Iterator[tuple[Service, Load]]:
    with Service(folder, database_url=database_url) as service:
        service.version = service.publish(workload.release, "m")
        service.start("up")
        load = cutlayer_load(service, "m", workload.release, workload.jobs(1))
        load = dataclasses.replace(load, requests=Keyed(load.requests))
        closed_loop(load, CALLERS, 2)
        yield service, load


def describe(tally: Tally) -> str:
    times = f"median {tally.median_ms:.1f} ms, p99 {tally.p99_ms:.1f} ms, worst {max(tally.latencies) * 1000:.0f} ms"
    return f"{len(tally.latencies):,} at {tally.rate:,.0f} a second, {tally.refused.total()} refused; {times}"


def mover_seconds(service: Service) -> float:
    processes = (each for started in service.processes for each in family(started))
    return sum(next(each for each in processes if "cutlayer.workers.mover" in each.cmdline()).cpu_times()[:2])


def wait_for_mover(service: Service) -> None:
    until(lambda: not EndedJobs(service.redis).backlog().waiting, 600)


def soak(folder: Path, workload: Workload, options: argparse.Namespace) -> None:
    with serving(folder / "soak", workload, options.database_url) as (service, load):
        memory, lags, done = [], [], threading.Event()

        def watch() -> None:
            while not done.wait(1):
                memory.append(service.redis.info("memory")["used_memory"] / MEGABYTE)
                lags.append(EndedJobs(service.redis).backlog().oldest_seconds)
                if len(memory) % 60 == 0:
                    print(f"Minute {len(memory) // 60}: Redis at most {max(memory[-60:]):.1f} MB", flush=True)

        threading.Thread(target=watch, daemon=True).start()
        cpu_before = mover_seconds(service)
        tally = open_loop(load, options.rate, options.minutes * 60)
        done.set()
        print(f"Jobs: {describe(tally)}")
        tenth = max(len(memory) // 10, 1)
        levels = f"{statistics.mean(memory[:tenth]):.1f} MB in the first tenth, {statistics.mean(memory[-tenth:]):.1f}"
        print(f"Redis: {levels} in the last, {max(memory):.1f} at most")
        cpu = (mover_seconds(service) - cpu_before) / len(tally.latencies) * 1e6
        print(f"The mover: {cpu:.0f} µs of CPU a job, and at most {max(lags):.1f} s behind")
        wait_for_mover(service)
        with Ledger.open(service.settings).read() as connection:
            counted = sum(day.succeeded for day in usage.read(connection, date.min, date.max))
        print(f"Usage counts {counted:,} jobs, and Redis {service.jobs.totals()['m', 1]['succeeded']:,}")
        workload.check(tally, 1)


def stored_bytes(ledger: Ledger) -> int:
    with ledger.read() as connection:
        if not ledger.file:
            return connection.scalar(select(func.pg_database_size(func.current_database())))
        pages, size = (connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("page_count", "page_size"))
        return pages * size


def drop_from_page_cache(service: Service) -> None:
    with ledger_file.path(service.settings).open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_gets(service: Service, paths: Sequence[str]) -> Tally:
    auth = {"Authorization": f"Bearer {service.key}"}
    load = Load(service.port, [request("GET", path, auth) for path in paths], follow=False)
    return closed_loop(load, 1, 60, jobs=len(paths))


def compare_rates(empty: tuple[Service, Load], full: tuple[Service, Load], seconds: float) -> None:
    """In turns, so that both see the same machine. Each turn lasts until its jobs are in the ledger."""
    rates: dict[str, list[float]] = {"empty": [], "full": []}
    cpu = dict.fromkeys(rates, 0.0)
    for _ in range(3):
        for name, (service, load) in {"empty": empty, "full": full}.items():
            started, cpu_before = time.perf_counter(), mover_seconds(service)
            tally = closed_loop(load, CALLERS, seconds)
            assert not tally.refused, tally.refused
            behind = EndedJobs(service.redis).backlog().oldest_seconds
            wait_for_mover(service)
            rates[name].append(len(tally.latencies) / (time.perf_counter() - started if behind > 1 else tally.seconds))
            cpu[name] += (mover_seconds(service) - cpu_before) / len(tally.latencies) * 1e6 / 3
    empty_rate, full_rate = (statistics.median(each) for each in rates.values())
    print(f"Keyed jobs a second: {empty_rate:,.0f} empty, {full_rate:,.0f} full ({full_rate / empty_rate:.0%})")
    print(f"The mover's CPU for a job: {cpu['empty']:.0f} µs empty, {cpu['full']:.0f} µs full")


def time_reads(service: Service, ledger: Ledger, samples: Sequence[ledger_fill.Sample]) -> None:
    reads = [f"/v1/jobs/{sample.id}" for sample in samples]
    print(f"Reads, warm: {describe(time_gets(service, reads[::2]))}")
    if ledger.file:
        drop_from_page_cache(service)
        print(f"Reads, cold: {describe(time_gets(service, reads[1::2]))}")
    few = random.Random(0).sample(samples, min(len(samples), 100))
    for name, paths in {
        "all": ["/v1/jobs"] * 20,
        "by status": ["/v1/jobs?status=failed"] * 20,
        "by subject": [f"/v1/jobs?subject={sample.subject}" for sample in few if sample.subject],
        "by reference": [f"/v1/jobs?reference={sample.reference}" for sample in few if sample.reference],
    }.items():
        print(f"Lists, {name}: {describe(time_gets(service, paths))}")


def time_expiry(
    service: Service, load: Load, ledger: Ledger, filler: ledger_fill.Filler, rate: float, count: int
) -> None:
    """So many jobs expire at once, as after a service has been stopped for a day."""
    tallies = []
    service.stop()
    filler.expire_oldest(count)
    size_before = stored_bytes(ledger)
    service.start("up")
    started = time.perf_counter()

    def has_expired_jobs() -> bool:
        with ledger.read() as connection:
            return connection.scalar(select(func.min(tables.jobs.c.expires))) < time.time() * 1000

    closed_loop(load, 1, 1)
    while not tallies or has_expired_jobs():
        tallies.append(open_loop(load, rate, 5))
    seconds = time.perf_counter() - started
    tally = Tally(sum(each.seconds for each in tallies), [time for each in tallies for time in each.latencies])
    for each in tallies:
        tally.refused += each.refused
    print(f"{count:,} jobs expired within {seconds:.0f} s. Jobs meanwhile: {describe(tally)}")
    service.stop()
    filler.fill(count // 5)
    sizes = f"{stored_bytes(ledger) / MEGABYTE:,.0f} MB, and took {size_before / MEGABYTE:,.0f} MB before the expiry"
    print(f"With {count // 5:,} new jobs the ledger takes {sizes}")


def large(folder: Path, workload: Workload, options: argparse.Namespace) -> None:
    with serving(folder / "full", workload, options.database_url) as full:
        service, load = full
        ledger = Ledger.open(service.settings)
        answers = [json.loads(answer) for answer in closed_loop(load, CALLERS, 1).answers.values()]
        filler = ledger_fill.Filler(ledger, service.key.split("_")[1], answers)
        service.stop()
        started, size_before = time.perf_counter(), stored_bytes(ledger)
        samples = filler.fill(options.jobs)
        each = (stored_bytes(ledger) - size_before) / options.jobs
        with ledger.read() as connection:
            charged = holdings.total_bytes(connection) / connection.scalar(select(func.max(tables.jobs.c.number)))
        print(f"Filled in {time.perf_counter() - started:.0f} s: {each:.0f} bytes a job, charged as {charged:.0f}")

        service.start("up")
        closed_loop(load, CALLERS, 2)
        with serving(folder / "empty", workload, options.empty_database_url) as empty:
            compare_rates(empty, full, options.seconds)
        time_reads(service, ledger, samples)
        if ledger.file:
            drop_from_page_cache(service)
            print(f"Keyed jobs, from cold: {describe(closed_loop(load, CALLERS, options.seconds))}")
            wait_for_mover(service)
        if options.keep:
            print(f"Kept: CUTLAYER_HOME={service.settings.home_path} CUTLAYER_KEY={service.key}")
        else:
            time_expiry(service, load, ledger, filler, options.rate, options.expiring or options.jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    soaking = commands.add_parser("soak", help="Jobs at a steady rate, on default settings.")
    soaking.add_argument("--minutes", type=float, default=30)
    soaking.set_defaults(run=soak)
    at_size = commands.add_parser("large", help="Submitting, reading, listing and expiring with many jobs kept.")
    at_size.add_argument("--jobs", type=int, default=10_000_000)
    at_size.add_argument("--expiring", type=int, help="How many of them expire at once. By default all.")
    at_size.add_argument("--seconds", type=float, default=10, help="The length of each timed turn.")
    at_size.add_argument("--keep", action="store_true", help="Skip the expiry, and leave the full home in --folder.")
    at_size.add_argument("--empty-database-url", default="", help="With --database-url, a second empty database.")
    at_size.set_defaults(run=large)
    for command in (soaking, at_size):
        command.add_argument("--rate", type=float, default=1000, help="Jobs a second, for the soak and the expiry.")
        command.add_argument("--folder", type=Path, help="A new folder for the homes. By default a temporary one.")
        command.add_argument("--database-url", default="", help="An empty PostgreSQL database, in place of SQLite.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        options.run(options.folder or Path(temporary), Workload(Path(temporary)), options)


if __name__ == "__main__":
    main()
