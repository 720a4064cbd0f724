"""From a request to a job: its body, its checks, and the version and head that will answer it."""

import functools
import hashlib
import secrets
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl
from wsgiref.types import WSGIEnvironment

import msgspec
from marshmallow import Schema

from cutlayer.app import gallery_access
from cutlayer.app.auth import Caller
from cutlayer.app.messages import load, parse_json
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import State
from cutlayer.app.schemas import OptionsSchema, SubmissionSchema
from cutlayer.formats.limits import MAX_JOB_SCORES, NUMBERS_PER_SCORE
from cutlayer.service.queue.jobs import Submission
from cutlayer.service.queue.lanes import lane_of
from cutlayer.service.queue.records import Job
from cutlayer.service.registry.models import Model, Version
from cutlayer.service.webhooks.deliveries import receiver_of
from cutlayer.service.webhooks.url_policy import check_url

MOST_JSON_VALUES = 600_000
# Roughly what one label and its score take in a result.
SCORE_BYTES = 48

_submission, _options = SubmissionSchema(), OptionsSchema()


def _random_ids() -> Iterator[str]:
    # Many at a time, because each call for random bytes gives the interpreter's lock to the web server's other thread.
    while True:
        digits = secrets.token_hex(16 * 256)
        yield from (digits[start : start + 32] for start in range(0, len(digits), 32))


_job_ids = _random_ids()


@functools.lru_cache(1024)
def _query_options(query: str) -> dict[str, Any]:
    # Phones send the same few query strings over and over.
    pairs = parse_qsl(query, keep_blank_values=True)
    heads = [value for name, value in pairs if name == "heads"]
    return load(_options, {**dict(pairs), "heads": heads or None})


def read_rows(
    shared: State, who: Caller, environ: WSGIEnvironment, schema: Schema, query_options: Callable[[str], dict[str, Any]]
) -> tuple[dict[str, Any], Any]:
    """A request's options, and its features as wire bytes or as lists."""
    media_type = environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower()
    if media_type not in {"application/json", "application/octet-stream"}:
        raise Problem("unsupported-media-type", "Content-Type must be application/json or application/octet-stream.")
    body = shared.limits.read_body(environ, who.owner, shared.settings.max_body_bytes)
    if media_type == "application/octet-stream":
        return query_options(environ.get("QUERY_STRING", "")), body
    # Counted before parsing, where each bracket would become an object. The margin is for those inside strings.
    if body.count(b"[") + body.count(b"{") > shared.settings.max_rows + 2600:
        raise Problem("invalid", f"The JSON is nested too deeply, or holds over {shared.settings.max_rows} rows.")
    if body.count(b",") > MOST_JSON_VALUES:
        raise Problem(
            "too-large", f"A JSON body may hold {MOST_JSON_VALUES} values. Split the job, or send it as binary."
        )
    options = load(schema, parse_json(body))
    # Options in the query string would be ignored, and a caller would wait for a webhook that never comes.
    if environ.get("QUERY_STRING") and any(name in schema.fields for name, _ in parse_qsl(environ["QUERY_STRING"])):
        raise Problem("invalid", "With a JSON body, options go in the body, not in the query string.")
    return options, options.pop("features")


def version_for(model: Model, extractor: str) -> Version:
    version = model.routes.get(extractor) or next((v for v in model.versions if v.extractor == extractor), None)
    if version is None:
        raise Problem("unknown-extractor", f'Model "{model.name}" has no such extractor. Fetch the model again.')
    return version


def retirement(model: Model) -> Problem:
    return Problem("retired", f'That extractor of "{model.name}" is retired. Fetch the model again, and extract anew.')


def _heads(shared: State, who: Caller, version: Version, options: dict[str, Any]) -> list[str]:
    """The heads that the job asks, each once."""
    if not options.get("head") and not options.get("heads"):
        return [next(iter(version.heads))]
    if options.get("head") and options.get("heads"):
        raise Problem("invalid", "Give head or heads, not both.")
    heads = list(dict.fromkeys(options.get("heads") or [options["head"]]))
    visible = gallery_access.visible_heads(shared, who, version)
    for head in heads:
        if head not in visible:
            hint = " For several, repeat the option: heads=a&heads=b." if "," in head else ""
            if who.grant:
                hint += ' A token asks a gallery head only if its "galleries" lists it.'
            raise Problem(
                "unknown-head", f'This extractor has no head "{head}". Its heads are: {", ".join(visible)}.{hint}'
            )
    return heads


def _result_bytes(version: Version, heads: list[str], job: Job) -> int:
    """The room to set aside for a job's results. A job whose results could be too large is refused."""
    rows, size = job.rows, job.top_k if job.gallery else sum(version.result_size(head, job.top_k) for head in heads)
    if rows * size > MAX_JOB_SCORES:
        raise Problem(
            "invalid",
            f"A job's results may hold {MAX_JOB_SCORES} scores, and each of these {rows} rows needs {size}. Each head "
            f"counts its top_k, all its tags, or one for every {NUMBERS_PER_SCORE} numbers. "
            "Lower top_k, or split the job.",
        )
    return rows * (size + len(heads)) * SCORE_BYTES


def prepare(shared: State, who: Caller, model: Model, environ: WSGIEnvironment) -> tuple[Submission, Problem | None]:
    """Return what to queue, and any reason to refuse it that does not hold for a repeat of an earlier job."""
    options, features = read_rows(shared, who, environ, _submission, _query_options)
    version = version_for(model, options["extractor"])
    subject = gallery_access.subject_of(who, options)
    if model.canary:
        version = model.answering(version, who.key.id, subject)
        shared.canaries.names.add(model.name)
    heads = _heads(shared, who, version, options)

    if binary := isinstance(features, bytes):
        rows = version.features.check(features)
    else:
        rows, features = len(features), version.features.encode(features)
    top_k = min(options["top_k"], max(1, *(version.heads[head] for head in heads)))
    if rows > shared.settings.max_rows:
        raise Problem("invalid", f"A job may hold {shared.settings.max_rows} rows, and this one has {rows}. Split it.")

    job = Job(
        format=1,
        id=next(_job_ids),
        status="queued",
        key=who.key.id,
        subject=subject,
        model=model.name,
        version=version.number,
        head=heads[0],
        head_id=version.head_ids.get(heads[0]),
        extractor=version.extractor,
        rows=rows,
        top_k=top_k,
    )
    if options.get("heads"):
        job.format, job.heads = 2, {head: version.head_ids.get(head) for head in heads}
    gallery_access.set_search(shared, who, job, version, options)
    _set_webhook(shared, who, job, options)
    lane = lane_of(job, model.pool, version.release, options.get("priority") or "normal")
    submission = Submission(job, features, lane, cost=len(features) + _result_bytes(version, heads, job))
    if isinstance(deadline := options.get("deadline"), datetime):
        submission.deadline = max(1, min(round(deadline.timestamp() * 1000), 10**13))
    elif deadline:
        submission.timeout = max(1, round(deadline * 1000))
    if key := idempotency_key(environ):
        _make_repeatable(job, key, options, features)
    # The web server reports a chunked body that was cut off as a whole one, and bare rows have no end mark. The
    # caller of such a job never gets its id, so the short job does harm only where a retry or a webhook finds it.
    if binary and not environ.get("CONTENT_LENGTH") and (job.digest or job.webhook):
        raise Problem("length-required", "With an Idempotency-Key or a webhook, a binary body needs Content-Length.")
    if version.retired:
        return submission, retirement(model)
    return submission, gallery_access.too_many_non_matches(shared, job, version)


def idempotency_key(environ: WSGIEnvironment) -> str | None:
    key: str | None = environ.get("HTTP_IDEMPOTENCY_KEY")
    if key is not None and not 1 <= len(key) <= 255:
        raise Problem("invalid", "Idempotency-Key must have 1 to 255 characters.")
    return key


def _set_webhook(shared: State, who: Caller, job: Job, options: dict[str, Any]) -> None:
    job.webhook, job.reference = options.get("webhook_url"), options.get("reference")
    if who.grant:
        if job.webhook or job.reference:
            raise Problem("forbidden", "With a token, webhook_url and reference are the token's. Leave them out.")
        job.webhook, job.reference = who.grant.webhook_url, who.grant.reference
    elif job.webhook:
        check_url(job.webhook, shared.settings.webhook_allow_hosts)
    if job.webhook:
        job.receiver = receiver_of(job.key, job.webhook)


def _make_repeatable(job: Job, key: str, options: dict[str, Any], features: bytes) -> None:
    # The id follows from the key, so a repeat finds the job itself and nothing more is stored.
    job.id = hashlib.sha256(msgspec.json.encode([job.key, job.subject, key])).hexdigest()[:32]
    given = sorted((name, str(value)) for name, value in options.items() if value is not None)
    job.digest = hashlib.sha256(msgspec.json.encode([job.model, given]) + features).hexdigest()[:16]
