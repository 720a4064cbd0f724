"""cutlayer beside its peers, with the same head: `make bench`."""

import argparse
import contextlib
import functools
import json
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from benchmarks import chart, contenders, photos
from benchmarks.contenders import Running
from benchmarks.load import Load, closed_loop, open_loop
from benchmarks.sink import sink
from benchmarks.workload import Workload, bare_head, cutlayer_load
from cutlayer.cli.common import table
from cutlayer.formats.release import Release
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.rewrites import rewrite_and_wait
from cutlayer.training import train

BUSY, ALONE, WIDE = (1, 64), (1, 1), (64, 16)
RATES = (100, 250, 500, 1000, 2000, 3000, 4000, 6000, 8000)

# Each peer's settings to try for a load. The best of them is the one that is reported.
PEERS: dict[str, dict[tuple[int, int], list[dict[str, object]]]] = {
    "celery": {BUSY: [{"batch": 0, "workers": 2}], WIDE: [{"batch": 0, "workers": 2}]},
    "celery-batches": {BUSY: [{"batch": 64, "workers": 2}], WIDE: [{"batch": 4, "workers": 2}]},
    "litserve": {
        BUSY: [{"batch": 64, "workers": 1, "zmq": "1"}],
        ALONE: [{"batch": 1, "workers": 1, "zmq": "1"}],
        WIDE: [{"batch": 4, "workers": 2, "zmq": "0"}],
    },
    "mosec": {
        BUSY: [{"batch": 32, "workers": 1}],
        ALONE: [{"batch": 1, "workers": 1}],
        WIDE: [{"batch": 4, "workers": 2}],
    },
    "bentoml": {
        BUSY: [{"batch": 64, "workers": 2}],
        ALONE: [{"batch": 1, "workers": 1}],
        WIDE: [{"batch": 4, "workers": 2}],
    },
}
# The settings that `--tune` goes through, to find those above for another machine.
GRID = {
    name: {
        shape: [
            {"batch": batch * (name != "celery"), "workers": workers, **extra}
            for batch in (batches if name != "celery" else [0])
            for workers in (1, 2)
            for extra in ([{"zmq": "0"}, {"zmq": "1"}] if name == "litserve" else [{}])
        ]
        for shape, batches in ((BUSY, [32, 64]), (WIDE, [4, 8]))
    }
    for name in PEERS
}


class Bench:
    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.seconds, self.workload = folder, seconds, Workload(folder)
        # For each load and contender, a run's rows a second, median and p99 in ms, and CPU µs a job.
        self.runs: dict[tuple[int, int], dict[str, list[tuple[float, ...]]]] = defaultdict(lambda: defaultdict(list))
        self.curves: dict[str, list[tuple[int, float, float]]] = defaultdict(list)

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def measure(
        self, name: str, running: Running, shape: tuple[int, int], load: Load | None = None, check=None, seconds=0
    ) -> None:
        rows, callers = shape
        load = load or running.load(rows)
        closed_loop(load, callers, 0.7)
        before = running.cpu_seconds()
        tally = closed_loop(load, callers, seconds or self.seconds)
        cpu = (running.cpu_seconds() - before) / len(tally.latencies)
        (check or self.workload.check)(tally, rows)
        self.runs[shape][name].append(run := (tally.rate * rows, tally.median_ms, tally.p99_ms, cpu * 1e6))
        print(f"  {name}, {rows} x {callers}: {run[0]:,.0f} rows/s, median {run[1]:.2f} ms", flush=True)

    def curve(self, name: str, running: Running) -> None:
        """Raise a fixed rate of one-row jobs until the contender no longer keeps up."""
        for rate in RATES:
            tally = open_loop(running.load(1), rate, 1.5)
            if tally.rate < 0.85 * rate or tally.refused or tally.median_ms > 150:
                return
            self.curves[name].append((rate, self.workload.check(tally, 1).median_ms, tally.p99_ms))

    def peer(self, name: str, settings: dict, curves: bool) -> None:
        workload = self.workload
        for shape, choices in settings.items():
            for choice in choices:
                label = name + (", batching off" if shape == ALONE else f" {choice}" if len(choices) > 1 else "")
                with contenders.peer(name, self.scratch(), workload.peer_model, workload.bodies, **choice) as running:
                    self.measure(label, running, shape)
                    if shape == BUSY and len(choices) == 1:
                        self.measure(label, running, ALONE)
                        if curves:
                            self.curve(name, running)

    def cutlayer(self, curves: bool, variants: bool) -> None:
        workload = self.workload
        # The sink is forked first, or else it could inherit a lock on the home's Redis and never let go of it.
        with sink() as (url, received), contenders.cutlayer(self.scratch(), workload) as running:
            service = running.service
            np.save(samples := self.folder / "features.npy", workload.features)
            service.cli("publish", workload.release, "--name", "fast", "--unaudited", "--fast", samples)
            for shape in (BUSY, ALONE, WIDE):
                self.measure("cutlayer", running, shape)
            load = cutlayer_load(service, "fast", workload.release, workload.jobs(WIDE[0]))
            self.measure("cutlayer, int8 head", running, WIDE, load, functools.partial(workload.check, tolerance=0.02))
            if curves:
                self.curve("cutlayer", running)
            if not variants:
                return
            self.client(running)

            variant = functools.partial(cutlayer_load, service, "m", workload.release, workload.jobs(1))
            self.measure("cutlayer, polled every 5 ms", running, BUSY, variant(wait=False))
            self.measure("cutlayer, with a webhook each", running, BUSY, variant(query=f"&webhook_url={url}"))
            started = time.perf_counter()
            while service.redis.exists(keyspace.RECEIVERS):
                time.sleep(0.01)
            print(f"  the last of {received.value:,} webhooks came {time.perf_counter() - started:.2f} s later")

            release, codes, check = self.trained
            service.publish(release, "trained")
            load = cutlayer_load(service, "trained", release, codes)
            self.measure("cutlayer, a release from `train`", running, BUSY, load, check)
            if curves:
                # Long enough to include rewrites of Redis's log.
                self.measure("cutlayer, for 30 s", running, WIDE, seconds=30)
                service.redis.config_set("appendonly", "no")
                self.measure("cutlayer, with Redis's log off", running, WIDE)

    def client(self, running: Running) -> None:
        model, samples = running.service.client().model("m"), np.resize(self.workload.features, (100_000, 512))
        # The load generator's run met no rewrite of Redis's log, so this one starts from a short log too.
        rewrite_and_wait(running.service.redis)
        before, started = running.cpu_seconds(), time.perf_counter()
        labels = [result.label for result in model.predict_many(samples)]
        seconds, cpu = time.perf_counter() - started, running.cpu_seconds() - before
        expected = [max(scores, key=scores.get) for scores in self.workload.direct.scores(self.workload.features)]
        assert labels == np.resize(expected, len(samples)).tolist()
        name = "cutlayer's Python client, 100,000 rows"
        self.runs[WIDE][name].append((len(samples) / seconds, np.nan, np.nan, cpu / len(samples) * 64e6))

    @functools.cached_property
    def trained(self) -> tuple:
        from sklearn.datasets import load_digits

        from tests.support.releases import Direct

        digits, release = load_digits(), self.folder / "trained"
        np.savez(self.folder / "digits.npz", x=digits.data.astype("float32"), digit=digits.target)
        train(self.folder / "digits.npz", label="digit", out=release, seed=0)
        direct = Direct(release)
        codes = list(
            np.random.default_rng(0).integers(direct.features.levels, size=(32, 1, direct.features.dim), dtype="u1")
        )

        def check(tally, _) -> None:
            for index, answer in tally.answers.items():
                direct.check(codes[index], json.loads(answer)["results"])

        return release, codes, check

    def bare(self) -> None:
        head = bare_head(Release.open(self.workload.release))
        for shape, rows in ((BUSY, 64), (ALONE, 1), (WIDE, 256)):
            times = []
            for _ in range(100):
                started = time.perf_counter()
                head(self.workload.features[:rows], 5)
                times.append(time.perf_counter() - started)
            each = statistics.median(times)
            run = (rows / each, each * 1000, max(times) * 1000, each / rows * shape[0] * 1e6)
            self.runs[shape]["the head alone, on one core"].append(run)

    def report(self) -> None:
        for (rows, callers), contenders_runs in self.runs.items():
            column = 1 if callers == 1 else 0
            ours = statistics.median([run[column] for run in contenders_runs.get("cutlayer", [])] or [0])
            lines = []
            for name, runs in contenders_runs.items():
                rate, median, p99, cpu = np.median(runs, axis=0)
                values, digits = [run[column] for run in runs], 2 * column
                lines.append(
                    {
                        "": name,
                        "rows/s": f"{rate:,.0f}",
                        "median ms": f"{median:.2f}",
                        "spread": f"{min(values):,.{digits}f} to {max(values):,.{digits}f}",
                        "p99 ms": f"{p99:.1f}",
                        "cpu us/job": f"{cpu:,.0f}",
                        "cutlayer is": f"{median / ours if column else ours / rate:.2f}x" if ours else "",
                    }
                )
            print(f"\nRows in a job: {rows}. Callers: {callers}.\n{table(lines)}")
        for name, points in self.curves.items():
            print(f"\n{name} at fixed rates (median/p99 ms):", ", ".join(f"{r}: {m:.1f}/{p:.0f}" for r, m, p in points))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--only", nargs="+", default=["cutlayer", *PEERS], choices=["cutlayer", *PEERS])
    parser.add_argument("--tune", action="store_true", help="try a grid of settings for each peer")
    parser.add_argument("--short", action="store_true", help="leave out the fixed rates, and cutlayer's variants")
    parser.add_argument(
        "--cut", nargs=2, type=Path, metavar=("RELEASE", "PHOTOS.zip"), help="also race this cut of ResNet-50"
    )
    parser.add_argument("--chart", type=Path, default=Path("docs/images/latency.svg"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(KeyboardInterrupt):
        bench = Bench(Path(folder), options.seconds)
        race = photos.PhotoRace(Path(folder), *options.cut, 2 * options.seconds) if options.cut else None
        for round_number in range(options.rounds):
            print(f"Round {round_number + 1} of {options.rounds}", flush=True)
            curves = round_number == 0 and not (options.tune or options.short)
            for name in options.only:
                if name == "cutlayer":
                    bench.cutlayer(curves, variants=not options.short)
                else:
                    bench.peer(name, (GRID if options.tune else PEERS)[name], curves)
            bench.bare()
            if race:
                race.round(options.only)
        bench.report()
        if race:
            race.report()
        if len(bench.curves) > len(PEERS):
            chart.draw(bench.curves, options.chart)


if __name__ == "__main__":
    main()
