"""Live galleries in a running service: many small ones beside a plain head, and one of a million entries.

python -m benchmarks.galleries subjects
python -m benchmarks.galleries million
"""

import argparse
import contextlib
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from sqlalchemy import insert

from benchmarks.contenders import Running
from benchmarks.load import Load, closed_loop, request
from cutlayer.app.auth import Grant, issue
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.heads.modules import Mlp
from cutlayer.service.hashes import owner_hash
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.galleries import enrolling, tables
from cutlayer.service.ledger.galleries.names import Place
from cutlayer.service.ledger.galleries.revisions import random_number
from cutlayer.service.registry.api_keys import Keys
from cutlayer.training import package
from tests.support.live_galleries import gallery_head
from tests.support.service import Service

DIM, LEVELS, ENTRIES_A_LABEL, CALLERS = 64, 16, 5, 64
FEATURES = FeatureSpec.of([DIM], LEVELS)
random = np.random.default_rng(0)


@functools.cache
def bundle() -> bytes:
    """Every version has this one extractor, and so the same entries."""
    halves, example = (torch.nn.Flatten(), torch.nn.Linear(DIM, 2)), torch.randn(256, DIM)
    with tempfile.TemporaryDirectory() as folder:
        return package(*halves, example=example, labels=["a", "b"], levels=LEVELS, out=folder).bundle()


def write_release(folder: Path, match: str) -> Path:
    """Its head "plain" is a small classifier, such as `train` makes, and the cheapest thing to be compared with."""
    torch.manual_seed(0)
    weights = safetensors.torch.save(Mlp(FEATURES, [64], 10).state_dict())
    plain = HeadSpec("plain", "mlp", list("0123456789"), digest(weights), {"hidden": [64]})
    gallery = gallery_head("known", ["one"], things(1), match=match, dim=DIM, false_accepts=0.01)
    Release.write(folder, bundle(), FEATURES, [(plain, weights), gallery])
    return folder


def things(count: int) -> np.ndarray:
    return random.integers(LEVELS, size=(count, DIM), dtype=np.int8)


def views(of: np.ndarray, each: int = 1) -> list[bytes]:
    """Rows as they travel: `each` of every thing, with a little noise."""
    codes = of.repeat(each, axis=0)
    data = FEATURES.encode((codes + random.integers(-1, 2, codes.shape, np.int8)).clip(0, LEVELS - 1))
    return [data[start : start + FEATURES.row_bytes] for start in range(0, len(data), FEATURES.row_bytes)]


@contextlib.contextmanager
def service_with_release(database_url: str) -> Iterator[tuple[Service, Ledger]]:
    with tempfile.TemporaryDirectory() as folder, Service(folder, database_url=database_url) as service:
        service.env.pop("OMP_NUM_THREADS", None)
        service.version = service.publish(write_release(service.folder / "mean", "mean"), "m")
        with contextlib.closing(Ledger.require(service.settings, "This benchmark")) as ledger:
            yield service, ledger


def fill_subjects(ledger: Ledger, places: list[Place], extractor: str, owned: np.ndarray) -> None:
    """Write the rows that enrolling would, in bulk."""
    rows, galleries, entries = iter(views(owned, ENTRIES_A_LABEL)), [], []
    common = {"extractor": extractor, "size": ENTRIES_A_LABEL, "last_number": ENTRIES_A_LABEL, "revision": 1}
    for place in places:
        names = {"address": place.address, "key": place.key, "model": place.model}
        own = {"id": random_number(), "subject_hash": owner_hash(place.key, place.subject), "stamp": random_number()}
        galleries.append(common | names | own)
        entry = {"gallery": own["id"], "label": place.subject.encode(), "created": 0}
        entries += (entry | {"number": number + 1, "features": next(rows)} for number in range(ENTRIES_A_LABEL))
    with ledger.write() as connection:
        connection.execute(insert(tables.galleries), galleries)
        connection.execute(insert(tables.entries), entries)


def subjects(count: int, rounds: int, seconds: float, database_url: str) -> None:
    """Each job is one row from another phone, with a token of its own. Most galleries are new to the worker."""
    with service_with_release(database_url) as (service, ledger):
        (key,), owned, extractor = Keys(service.redis).all(), things(count), service.version.extractor
        places = [Place(key.id, "m", "own", f"user-{number}") for number in range(count)]
        for start in range(0, count, 10_000):
            fill_subjects(ledger, places[start : start + 10_000], extractor, owned[start : start + 10_000])
        tokens = [issue(key, Grant(1, place.subject, time.time() + 3600)) for place in places]
        headers = {"Content-Type": "application/octet-stream", "Prefer": "wait=25"}

        def load(option: str) -> Load:
            path = f"/v1/models/m/jobs?extractor={extractor}&{option}"
            jobs = zip(tokens, views(owned), strict=True)
            requests = [request("POST", path, headers | {"Authorization": f"Bearer {t}"}, row) for t, row in jobs]
            return Load(service.port, requests, {"Authorization": f"Bearer {service.key}"})

        loads = {"a plain head": load("head=plain"), "own galleries": load("gallery=own")}
        runs: dict[str, list[tuple[float, ...]]] = {name: [] for name in loads}
        service.start("up")
        running = Running(service, None, service.redis_pid())
        for round_number in range(rounds + 1):
            for name, each in loads.items():
                before = running.cpu_seconds()
                tally = closed_loop(each, CALLERS, seconds if round_number else 1)
                cpu = (running.cpu_seconds() - before) / len(tally.latencies)
                labels = {index: json.loads(text)["results"][0]["label"] for index, text in tally.answers.items()}
                assert not tally.refused, tally.refused
                assert name == "a plain head" or all(label == f"user-{index}" for index, label in labels.items())
                runs[name].append((tally.rate, tally.median_ms, tally.p99_ms, cpu * 1e6))

    print(f"{count:,} subjects with {ENTRIES_A_LABEL} entries each, {CALLERS} callers, the median of {rounds} rounds:")
    # The first round only warms up.
    medians = {name: np.median(each[1:], axis=0) for name, each in runs.items()}
    for name, (rate, median, p99, cpu) in medians.items():
        print(f"  {name}: {rate:,.0f} jobs/s, median {median:.1f} ms, p99 {p99:.1f} ms, {cpu:.0f} us of CPU a job")
    print(f"  Searches run at {medians['own galleries'][0] / medians['a plain head'][0]:.0%} of the plain rate.")


def milliseconds(step: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    step(*arguments)
    return (time.perf_counter() - started) * 1000


def million(count: int, trials: int, database_url: str) -> None:
    """From the start of an enrolment's request until a search has returned its label, and likewise for a removal."""
    with service_with_release(database_url) as (service, ledger):
        (key,), extractor = Keys(service.redis).all(), service.version.extractor
        known = things(count // ENTRIES_A_LABEL)
        for start in range(0, len(known), 2000):
            rows = enumerate(views(known[start : start + 2000], ENTRIES_A_LABEL))
            new = [enrolling.NewEntry(b"thing %d" % (start + at // ENTRIES_A_LABEL), row) for at, row in rows]
            with ledger.write() as connection:
                place = Place(key.id, "m", "all", None)
                enrolling.enroll(connection, enrolling.NewEntries(place, extractor, new), service.settings)
        service.start("up")
        binary, entries = {"Content-Type": "application/octet-stream"}, "/v1/models/m/galleries/all/entries"

        def search(thing: np.ndarray, label: str | None) -> None:
            path = f"/v1/models/m/jobs?extractor={extractor}&gallery=all"
            job = service.call("POST", path, headers=binary, wait=25, body=views(thing[None])[0]).json()
            found = (job if job["ended_at"] else service.ended(job["id"]))["results"][0]["label"]
            assert found == label or (label is None and found != "new"), (found, label)

        def enroll_and_search(thing: np.ndarray) -> None:
            body = b"".join(views(thing[None], ENTRIES_A_LABEL))
            service.call("POST", f"{entries}?extractor={extractor}&label=new", headers=binary, body=body)
            search(thing, "new")

        def forget_and_search(thing: np.ndarray) -> None:
            service.call("DELETE", f"{entries}?label=new")
            search(thing, None)

        for match in ("mean", "entry"):
            service.publish(write_release(service.folder / f"by-{match}", match), "m")
            print(f"{count:,} entries of {DIM} codes, matched by {match}:")
            print(f"  the first search, which loads them: {milliseconds(search, known[0], 'thing 0') / 1000:.1f} s")
            times: dict[str, list[float]] = {"search": [], "enrol, then search": [], "forget, then search": []}
            for number, thing in enumerate(things(trials)):
                times["search"].append(milliseconds(search, known[number], f"thing {number}"))
                times["enrol, then search"].append(milliseconds(enroll_and_search, thing))
                times["forget, then search"].append(milliseconds(forget_and_search, thing))
            for name, each in times.items():
                print(f"  {name}: median {statistics.median(each):.0f} ms, at most {max(each):.0f} ms of {trials}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["subjects", "million"])
    parser.add_argument("--count", type=int, help="subjects (100,000) or entries (1,000,000)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--database-url", default="", help="an empty PostgreSQL database, in place of SQLite")
    options = parser.parse_args()
    if options.what == "subjects":
        subjects(options.count or 100_000, options.rounds, options.seconds, options.database_url)
    else:
        million(options.count or 1_000_000, options.trials, options.database_url)


if __name__ == "__main__":
    main()
