"""Several tasks, backbones and memory: the figures in docs/heads.md and docs/training.md."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.privacy import cutlayer


def tasks(data: Path, out: Path) -> None:
    faces = datasets.faces(data, out)
    for seed in range(3):
        options = f"--label pose --label eyes --private person --seed {seed}".split()
        report = cutlayer("train", faces, *options, "--out", out / "two")
        scores = {name: task["accuracy"] for name, task in report["tasks"].items()}
        print(f"faces, seed {seed}: {scores}, {report['bits']:g} bits, {report['verdict']}")


def memory(data: Path, out: Path) -> None:
    rng = np.random.default_rng(0)
    y, secret = rng.integers(10, size=(2, 100_000))
    x = rng.integers(128, size=(100_000, 48, 48, 3), dtype=np.uint8)
    x[np.arange(len(x)), 4 * y] += 127
    np.savez(out / "large.npz", x=x, y=y, secret=secret)
    del x
    report = cutlayer("train", out / "large.npz", "--label", "y", "--private", "secret", "--out", out / "large")
    print(f"100,000 colour images of 48 by 48: {report['gb']:.1f} GB at the peak, {report['seconds']:.0f} s")


def backbones(data: Path, out: Path) -> None:
    faces = datasets.faces(data, out)
    for name in ("facebook/dinov2-small", "microsoft/resnet-50"):
        report = cutlayer("train", faces, "--label", "pose", "--backbone", name, "--size", 112, "--out", out / name)
        print(f"{name}: {report['bundle']}, weights {report['training']['weights']}")


def main() -> None:
    parts = {part.__name__: part for part in (memory, backbones, tasks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](options.data, Path(scratch))


if __name__ == "__main__":
    main()
