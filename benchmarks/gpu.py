"""The service on a GPU, beside the bare head and a task for each request: `make gpu`."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import contenders
from benchmarks.load import closed_loop
from benchmarks.peers.head import network
from benchmarks.workload import Workload

ROWS, CALLERS, BATCH = 64, 32, 256


def bare_seconds(head: torch.nn.Module, features: torch.Tensor, device: str) -> float:
    """The time for a batch, with both transfers."""
    head.to(device)
    with torch.inference_mode():
        for _ in range(2):
            started = time.perf_counter()
            for _ in range(10):
                head(features.to(device)).softmax(1).topk(5).values.cpu()
    head.cpu()
    return (time.perf_counter() - started) / 10


def compare(folder: Path, repeats: int, device: str, seconds: float) -> float:
    folder.mkdir()
    workload = Workload(folder, repeats)
    each = bare_seconds(workload.head, torch.from_numpy(workload.features[:BATCH]), device)
    print(f"The bare head, {each * 1000:.1f} ms for {BATCH} rows: {BATCH / each:,.0f} rows/s")
    for name, contender in {
        "cutlayer": contenders.cutlayer(folder / "ours", workload, device=device),
        "A task for each request": contenders.peer("celery", folder / "peer", workload, 0, 1, device=device),
    }.items():
        with contender as running:
            closed_loop(running.load(ROWS), CALLERS, seconds / 3)
            rate = workload.check(closed_loop(running.load(ROWS), CALLERS, seconds), ROWS, 1e-3).rate * ROWS
            print(f"  {name}: {rate:,.0f} rows/s, {rate * each / BATCH:.0%} of that")
    return each


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cpu checks the benchmark itself")
    parser.add_argument("--seconds", type=float, default=8)
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        print("Skipped: torch sees no GPU.")
        sys.exit()
    with tempfile.TemporaryDirectory() as name:
        light = compare(Path(name) / "light", 0, options.device, options.seconds)
        # As many extra layers as bring a batch to about 20 ms.
        layer = (bare_seconds(network(8), torch.zeros(BATCH, 512), options.device) - light) / 8
        compare(Path(name) / "heavy", max(1, round((0.02 - light) / layer)), options.device, options.seconds)
