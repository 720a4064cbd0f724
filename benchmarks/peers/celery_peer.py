"""Flask and Celery as they are usually joined: a task for each request, or celery-batches when BENCH_BATCH is set."""

import functools
import os
from typing import Any

import msgspec
from celery import Celery
from flask import Flask, Response, request

BATCH = int(os.environ.get("BENCH_BATCH", 0))
celery = Celery("peer", broker=os.environ["BENCH_REDIS"], backend=os.environ["BENCH_REDIS"])
celery.conf.update(
    task_serializer="pickle",
    result_serializer="pickle",
    accept_content=["pickle"],
    result_backend_thread_safe=True,
    worker_prefetch_multiplier=0,
    broker_pool_limit=64,
)
web = Flask("peer")


@functools.cache
def head() -> Any:
    from head import Head

    return Head()


if BATCH:
    from celery_batches import Batches

    @celery.task(name="run", base=Batches, flush_every=BATCH, flush_interval=0.005)
    def run(calls: list[Any]) -> None:
        for call, results in zip(calls, head()([call.args[0] for call in calls]), strict=True):
            celery.backend.store_result(call.id, msgspec.json.encode(results), "SUCCESS")
else:

    @celery.task(name="run")
    def run(body: bytes) -> bytes:
        return msgspec.json.encode(head()([body])[0])


@web.post("/jobs")
def submit() -> tuple[str, int, dict[str, str]]:
    # Below `delay`, which would also subscribe this process to a result that callers poll for anyway.
    task_id = os.urandom(16).hex()
    with celery.producer_or_acquire() as producer:
        message = celery.amqp.create_task_message(task_id, "run", (request.get_data(),), argsrepr="")
        celery.amqp.send_task_message(producer, "run", message)
    return "", 202, {"Location": f"/jobs/{task_id}"}


@web.get("/jobs/<task_id>")
def poll(task_id: str) -> Response:
    meta = celery.backend.get_task_meta(task_id, cache=False)
    body = b'{"results":' + meta["result"] + b"}" if meta["status"] == "SUCCESS" else b"{}"
    return Response(body, content_type="application/json")
