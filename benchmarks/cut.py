"""Cuts a pretrained model, serves it, and measures it through the service. Prints docs/cut.md's tables.

python -m benchmarks.cut DATA [--model NAME] [--hide] [--samples N] [--epochs N] [--keep DIR]

An image model gets a new classifier for caltech101. A text model keeps its own answers on clinc150's queries.
"""

import argparse
import base64
import csv
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from benchmarks.phone import IN_BROWSER, write
from cutlayer.formats.release import Release
from cutlayer.training.auditor import cut_findings
from cutlayer.training.models.model_files import ModelFiles
from tests.phone import devices
from tests.support.service import Service

TEXTS = 4000
IN_BOTH_CLIENTS = 51


def photos(data: Path, out: Path, most: int | None) -> tuple[list[Any], list[Path], list[str]]:
    """The command's data arguments, the test samples and their labels. Fewer samples means fewer whole classes."""
    with zipfile.ZipFile(data / "caltech101" / "images.zip") as archive:
        by_class = defaultdict(list)
        for name in sorted(archive.namelist()):
            if name.endswith(".jpg"):
                by_class[PurePosixPath(name).parent.name].append(name)
        names: list[str] = []
        for members in random.Random(0).sample(list(by_class.values()), len(by_class)):
            if most is None or len(names) + len(members) <= most:
                names += members
        archive.extractall(out / "photos", names)
    test = sorted((out / "photos" / "test").glob("*/*.jpg"))
    return [out / "photos", "--size", 160], test, [path.parent.name for path in test]


def texts(data: Path, out: Path, most: int | None, model: str) -> tuple[list[Any], list[str], list[str]]:
    """As `photos`. The labels are the unsplit model's answers, as transformers gives them."""
    import transformers

    with (data / "clinc150" / "queries.csv").open(encoding="utf-8", newline="") as file:
        queries = random.Random(0).sample(list(csv.DictReader(file)), most or TEXTS)
    path = write(out / "texts.csv", [["text", "split"], *([query["text"], query["split"]] for query in queries)])
    test = [query["text"] for query in queries if query["split"] == "test"]
    return [path], test, [answer["label"] for answer in transformers.pipeline("text-classification", model)(test)]


def cut(*arguments: Any) -> tuple[dict[str, Any], str]:
    """The report of `cutlayer cut`, and how long that took."""
    start, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "cutlayer", "cut", *map(str, arguments), "--overwrite", "--json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return report, f"{(time.perf_counter() - start) / 60:.1f} min ({used / 60:.1f} of CPU)"


def serve(release: Path, samples: list[Any], out: Path) -> tuple[list[str], list[str], float]:
    """The service's labels through the Python client, those of the first few through Chromium, and its time in ms."""
    devices.build()
    files = isinstance(samples[0], Path)
    given = [base64.b64encode(x.read_bytes()).decode() if files else x for x in samples[:IN_BOTH_CLIENTS]]
    with devices.site(out) as site, Service(out / "service", cors_origins=site) as service:
        service.publish(release, "cut", accept_leak=True)
        service.start("up")
        python = [result.label for result in service.client().model("cut").predict_many(samples, timeout=600)]
        access = {"url": devices.outside(service.url), "key": service.token(), "publisher": service.publisher}
        with devices.chromium() as browser:
            (page := browser.new_page()).goto(site)
            labels, times = page.evaluate(IN_BROWSER, {"name": "cut", "samples": given, "files": files, **access})
    return python, labels, statistics.median(times)


def same(ours: list[str], theirs: list[str]) -> float:
    return statistics.mean(a == b for a, b in zip(ours, theirs[: len(ours)], strict=True))


def print_table(rows: list[dict[str, str]]) -> None:
    for cells in (map(str.capitalize, rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with caltech101 and clinc150")
    parser.add_argument("--model", default="microsoft/resnet-50")
    parser.add_argument("--hide", action="store_true")
    parser.add_argument("--samples", type=int, help="use no more than this many, test samples included")
    parser.add_argument("--keep", type=Path, help="write the release here, and keep it")
    options, passed_on = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        release = options.keep or out / "release"
        if "vocab_size" in ModelFiles.find(options.model).json("config.json"):
            data, samples, truth = texts(options.data, out, options.samples, options.model)
        else:
            data, samples, truth = photos(options.data, out, options.samples)
        report, took = cut(options.model, *data, *["--hide"] * options.hide, *passed_on, "--out", release)
        found = report["cut"]
        print(f"\n{options.model}{' with --hide' * options.hide}, cut after {found['place']}:\n")
        print_table(cut_findings.table(found, report["reconstruction"]))
        print(*found["conclusions"], sep="\n", end="\n\n", flush=True)
        python, browser, milliseconds = serve(release, samples, out)
        figures = {
            "Cut and audited in": took,
            "Weights and work on the phone": f"{found['device_share']:.0%} and {found['work_share']:.0%}",
            f"The service's {found['measure'] or 'agreement'}": f"{same(python, truth):.1%} of {len(truth):,}",
            "Bytes on the wire": f"{Release.open(release).index.features.row_bytes:,}",
            "Bundle": f"{report['bundle']['bytes'] / 1e6:.2f} MB",
            "One sample in Chromium": f"{milliseconds:.0f} ms",
            "Chromium's label is Python's": f"{same(browser, python):.0%} of {len(browser)}",
            "Verdict": report["verdict"],
        }
        print_table([{"figure": name, "value": value} for name, value in figures.items()])


if __name__ == "__main__":
    main()
