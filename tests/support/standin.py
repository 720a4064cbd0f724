"""The real Celery app, with heads that misbehave when a row's first feature asks them to.

A head named "heavy" is slow.
"""

import os
import signal
import threading
import time

import torch

from cutlayer.heads import served
from cutlayer.workers.celery import app
from tests.support.releases import HUNGRY, POISON, RAISE, SLEEP

__all__ = ["app"]
HEAVY_ROW_SECONDS = 0.17
real_load, device = served.load, threading.Lock()


def load(spec, *arguments):
    head = real_load(spec, *arguments)

    def run(rows, k):
        marks = rows[:, 0].tolist()
        if path := os.environ.get("STANDIN_RUNS"):
            with open(path, "a") as runs:  # noqa: PTH123
                runs.write("".join(f"{os.getpid()} {len(rows)} {row[0]:g} {row[2]:g}\n" for row in rows.tolist()))
        if POISON in marks:
            os.kill(os.getpid(), signal.SIGKILL)
        if RAISE in marks:
            raise ValueError(f"cannot handle {rows.tolist()}")
        if HUNGRY in marks and len(rows) > 4:
            raise torch.OutOfMemoryError
        if SLEEP in marks:
            time.sleep(rows[marks.index(SLEEP), 1].item())
        if spec.name == "heavy":
            with device:
                time.sleep(HEAVY_ROW_SECONDS * len(rows))
        if pause := os.environ.get("STANDIN_SECONDS"):
            # As a GPU does: one batch at a time, a time for it and for each row, and the CPU free meanwhile.
            each_batch, each_row = map(float, pause.split())
            with device:
                time.sleep(each_batch + each_row * len(rows))
        return head(rows, k)

    return run


served.load = load
