"""Jobs: submit, read or wait, cancel and erase."""

import functools
import re
from wsgiref.types import WSGIEnvironment

import msgspec
from flask import Response, request
from flask_smorest import Blueprint

from cutlayer.app.auth import identify, server_caller
from cutlayer.app.job_access import require_readable
from cutlayer.app.links import link
from cutlayer.app.messages import answer, content, load, route
from cutlayer.app.problems import Problem, Reply
from cutlayer.app.routes import models
from cutlayer.app.runtime.state import State, state
from cutlayer.app.schemas import DeleteQuerySchema, SubmissionSchema
from cutlayer.app.submission import prepare
from cutlayer.formats.jobs import JobDocument
from cutlayer.formats.limits import MAX_WAIT_SECONDS
from cutlayer.service.ledger import erasures
from cutlayer.service.queue.jobs import Refusal
from cutlayer.service.queue.records import Job
from cutlayer.service.webhooks.deliveries import delivery_of

routes = Blueprint("jobs", __name__, url_prefix="/v1")
_delete = DeleteQuerySchema()

PREFER = {"in": "header", "name": "Prefer", "schema": {"type": "string"}, "example": "wait=10"}
SUBMIT_PARAMETERS = [
    PREFER,
    {"in": "header", "name": "Idempotency-Key", "schema": {"type": "string", "minLength": 1, "maxLength": 255}},
    {
        "in": "query",
        "name": "heads",
        "schema": {"type": "array", "items": {"type": "string"}},
        "description": "As in JSON, for a binary body: `heads=pose&heads=eyes`.",
    },
    *(
        {"in": "query", "name": name, "schema": {"type": "string"}, "description": "As in JSON, for a binary body."}
        for name in SubmissionSchema().fields
        if name not in {"features", "heads"}
    ),
]
SUBMIT_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": SubmissionSchema},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}


@functools.lru_cache(64)
def _wait_seconds(prefer: str) -> float:
    found = re.search(r'(?:^|[,;])\s*wait\s*=\s*"?([0-9]+\.?[0-9]*)', prefer, re.IGNORECASE)
    return min(float(found[1]), MAX_WAIT_SECONDS) if found else 0


def _reply(shared: State, environ: WSGIEnvironment, job: Job, status: int) -> Reply:
    location = link(environ, shared.settings, f"/v1/jobs/{job.id}")
    headers = [("Content-Type", "application/json"), ("Cache-Control", "no-store"), ("Location", location)]
    if not job.ended:
        headers.append(("Retry-After", "1"))
    return msgspec.json.encode(job.document()), status, headers


def submit(shared: State, environ: WSGIEnvironment, name: str) -> Reply:
    who = identify(shared, environ)
    submission, refusal = prepare(shared, who, models.find(shared, who, name), environ)
    job = submission.job
    # A repeat of a job from before the refusal must find it, or the client would submit it a second time.
    if refusal and not (job.digest and shared.job_waiter.read(job.id)):
        raise refusal
    if who.grant:
        submission.last_erasure = who.grant.last_erasure
    wait = _wait_seconds(environ.get("HTTP_PREFER", ""))
    with shared.limits.parking(who.owner, wait) as parked, shared.job_waiter.expecting(job.id) as waiter:
        if parked:
            submission.watcher = shared.job_waiter.name
        stored = shared.job_waiter.submit(submission)
        # A parked request must not hold its body, which no limit counts by now.
        submission.features = b""
        if isinstance(stored, Refusal):
            raise shared.refusals.problem(stored, job)
        if stored.digest != job.digest:
            raise Problem("idempotency-conflict", "This Idempotency-Key was used for another request. Use a new one.")
        if parked:
            stored = shared.job_waiter.wait_on(stored, waiter, wait) or stored
    return _reply(shared, environ, stored, 200 if wait and stored.ended else 202)


def read(shared: State, environ: WSGIEnvironment, job_id: str) -> Reply:
    who = identify(shared, environ)
    job = require_readable(who, shared.job_waiter.read(job_id))
    wait = _wait_seconds(environ.get("HTTP_PREFER", ""))
    with shared.limits.parking(who.owner, 0 if job.ended else wait) as parked:
        if parked:
            job = require_readable(who, shared.job_waiter.wait(job_id, wait))
    return _reply(shared, environ, job, 200)


@route(
    routes,
    "POST",
    "/models/<name>/jobs",
    {200: content(JobDocument), 202: content(JobDocument)},
    (400, 403, 404, 408, 410, 411, 413, 415, 422),
    parameters=SUBMIT_PARAMETERS,
    requestBody=SUBMIT_BODY,
)
def submit_job(name: str) -> Reply:
    """Submit rows of features"""
    return submit(state(), request.environ, name)


@route(routes, "GET", "/jobs/<job_id>", {200: content(JobDocument)}, (404,), parameters=[PREFER])
def get_job(job_id: str) -> Reply:
    """Read a job, or wait for its end"""
    return read(state(), request.environ, job_id)


@route(
    routes,
    "DELETE",
    "/jobs/<job_id>",
    {200: content(JobDocument), 204: {}},
    (403, 404, 422),
    parameters=[{"in": "query", "schema": _delete}],
)
def delete_job(job_id: str) -> Response:
    """Cancel an unfinished job, or erase an ended one"""
    who, shared = server_caller(), state()
    erase = load(_delete, request.args.to_dict())["erase"]
    job = require_readable(who, shared.job_waiter.read(job_id))
    if not job.ended:
        job = require_readable(who, shared.jobs.cancel(job_id) or shared.job_waiter.read(job_id))
    elif erase:
        shared.jobs.erase(job_id)
        if job.webhook:
            shared.deliveries.erase(delivery_of(job))
        if ledger := shared.kept_jobs.ledger_to_erase_from():
            ledger.write(erasures.erase_job, job)
        return Response(status=204)
    return answer(job.document())
