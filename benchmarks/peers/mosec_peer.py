"""Mosec, with raw bytes in and out."""

import os
from typing import Any

import mosec
import msgspec
from head import Head

BATCH = int(os.environ["BENCH_BATCH"])


class Inference(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.head = Head()

    def deserialize(self, data: bytes) -> bytes:
        return data

    def forward(self, bodies: Any) -> Any:
        return self.head(bodies) if BATCH > 1 else self.head([bodies])[0]

    def serialize(self, results: Any) -> bytes:
        return msgspec.json.encode({"results": results})


if __name__ == "__main__":
    server = mosec.Server()
    workers = int(os.environ["BENCH_WORKERS"])
    server.append_worker(Inference, num=workers, max_batch_size=BATCH, max_wait_time=1, route="/jobs")
    server.run()
