"""Trains and audits on four public data sets with default settings, and prints the table in docs/privacy.md."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets

SENSOR = "--label activity --private subject --private gender --window 128 --recording subject --recording trial"
CASES = {
    "motionsense": SENSOR,
    "fashion": "--label group --private class",
    "clinc150": "--label domain --private intent",
    "faces": "--label pose --private person",
    # The split of Malekzadeh et al., arXiv 1810.11546.
    "motionsense-people": SENSOR,
}


def cutlayer(*arguments: object) -> dict[str, Any]:
    """Run a command, and return its JSON with what it cost."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "cutlayer", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cost = {"seconds": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime, "gb": peak / 1e9}
    return {**json.loads(output), **cost}


def prepare(case: str, data: Path, fashion: Path, out: Path) -> Path:
    if case.startswith("motionsense"):
        return datasets.motionsense(data, out, (5, 10, 12, 22) if case.endswith("people") else ())
    if case == "fashion":
        return datasets.fashion(fashion, out)
    return datasets.faces(data, out) if case == "faces" else data / "clinc150" / "queries.csv"


def macro_f1(folder: Path, path: Path) -> float:
    from sklearn.metrics import f1_score

    from cutlayer.release import Release
    from cutlayer.training import auditing, extracting, readers, record

    release = Release.open(folder)
    known, head = record.read(release), release.index.heads[0]
    assert known
    table = readers.read(path, known.columns).table
    answers = np.array(head.labels)[auditing.answers(release, head, extracting.extract(folder, path))]
    test = table["split"] == "test"
    return float(f1_score(table[head.name][test], answers[test], average="macro"))


def row(case: str, reports: list[dict[str, Any]]) -> str:
    def middle(values: Any, scale: float = 100, form: str = ".1f") -> str:
        return format(scale * statistics.median(values), form)

    leaks = []
    for name in reports[0]["private"]:
        runs = [report["private"][name] for report in reports]
        figures = " / ".join(middle(run[key] for run in runs) for key in ("attack", "floor", "raw"))
        leaks.append(f"{name} {figures}: {middle((run['excess'] for run in runs), form='+.1f')}")
    cells = [
        case,
        middle(report["accuracy"] for report in reports)
        + f" ({', '.join(format(100 * report['accuracy'], '.1f') for report in reports)})"
        + (f", F1 {middle(report['f1'] for report in reports)}" if "f1" in reports[0] else ""),
        middle(next(iter(report["training"]["no_bottleneck"].values())) for report in reports),
        middle((report["bits"] for report in reports), 1, "g"),
        "; ".join(leaks),
        ", ".join(report["verdict"] for report in reports),
        middle((report["bundle"]["bytes"] for report in reports), 1e-3, ",.0f"),
        middle((report["bundle"]["extract_ms"] for report in reports), 1, ".2g"),
        *(
            f"{max(report[key] for report in reports):{form}}"
            for key, form in (("seconds", ".0f"), ("cpu", ".0f"), ("gb", ".1f"))
        ),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--fashion", type=Path, default=datasets.FASHION)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder to keep the releases in")
    options = parser.parse_args()
    print(
        "| Data | Accuracy | No bottleneck | Bits | Attack / floor / raw: excess | Verdict | kB | ms | s | CPU s | GB |"
    )
    print("| --- " * 11 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.only:
            path, reports = prepare(case, options.data, options.fashion, Path(scratch)), []
            for seed in range(options.seeds):
                out = (options.keep or Path(scratch)) / f"{case}-{seed}"
                reports.append(cutlayer("train", path, *CASES[case].split(), "--seed", seed, "--out", out))
                if case.endswith("people"):
                    reports[-1]["f1"] = macro_f1(out, path)
            print(row(case, reports), flush=True)


if __name__ == "__main__":
    main()
