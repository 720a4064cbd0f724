"""BentoML, with adaptive batching. It takes JSON, so each job is a list of one base64 text."""

import base64
import os
from typing import Any

import bentoml
from head import Head

BATCH = int(os.environ["BENCH_BATCH"])


@bentoml.service(
    workers=int(os.environ["BENCH_WORKERS"]),
    traffic={"timeout": 60},
    logging={"access": {"enabled": False}},
    metrics={"enabled": False},
)
class Peer:
    def __init__(self) -> None:
        self.head = Head()

    @bentoml.api(route="/jobs", batchable=BATCH > 1, max_batch_size=max(BATCH, 2), max_latency_ms=60_000)
    def jobs(self, rows: list[str]) -> list[dict[str, Any]]:
        return [{"results": results} for results in self.head([base64.b64decode(each) for each in rows])]
