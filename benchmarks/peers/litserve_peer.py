"""LitServe. It takes JSON, so the rows come as base64."""

import base64
import os
from typing import Any

import litserve
import msgspec
from fastapi import Request, Response
from head import Head

BATCH = int(os.environ["BENCH_BATCH"])


class Api(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.head = Head()

    def decode_request(self, request: Request) -> bytes:
        return base64.b64decode(request["rows"])

    def predict(self, bodies: Any) -> Any:
        return self.head(bodies) if BATCH > 1 else self.head([bodies])[0]

    def encode_response(self, results: Any) -> Response:
        return Response(msgspec.json.encode({"results": results}), media_type="application/json")


if __name__ == "__main__":
    api = Api(max_batch_size=BATCH, batch_timeout=0.001 if BATCH > 1 else 0, api_path="/jobs")
    fast = os.environ["BENCH_ZMQ"] == "1"
    server = litserve.LitServer(api, "cpu", workers_per_device=int(os.environ["BENCH_WORKERS"]), fast_queue=fast)
    server.run("127.0.0.1", os.environ["PORT"], num_api_servers=1, log_level="error", generate_client_file=False)
