"""Errors as RFC 9457 problem documents. A problem's `type` never changes; its `detail` may."""

import logging
import math

import msgspec
import redis
from flask import Flask
from werkzeug.exceptions import HTTPException

from cutlayer.errors import CutlayerError, InputError
from cutlayer.service.ledger.errors import LedgerNeeded, LedgerUnavailable

log = logging.getLogger(__name__)

# A body, a status and headers, as a Flask view may return them.
Reply = tuple[bytes, int, list[tuple[str, str]]]

STATUSES = {
    "malformed": 400,
    "unauthorized": 401,
    "token-expired": 401,
    "forbidden": 403,
    "not-found": 404,
    "unknown-model": 404,
    "body-timeout": 408,
    "already-delivered": 409,
    "gallery-full": 409,
    "no-results": 409,
    "retired": 410,
    "length-required": 411,
    "too-large": 413,
    "unsupported-media-type": 415,
    "invalid": 422,
    "unknown-extractor": 422,
    "unknown-head": 422,
    "idempotency-conflict": 422,
    "rate-limited": 429,
    "too-many-jobs": 429,
    "too-many-non-matches": 429,
    "internal": 500,
    "ledger-needed": 501,
    "full": 503,
    "unavailable": 503,
}


class ProblemDocument(msgspec.Struct):
    """An error, as RFC 9457 describes it."""

    type: str
    title: str
    status: int
    detail: str


class Problem(CutlayerError):
    def __init__(self, kind: str, detail: str, status: int | None = None, retry_seconds: float = 1) -> None:
        super().__init__(detail)
        self.kind = kind
        self.status = status or STATUSES[kind]
        self.retry_seconds = retry_seconds

    def reply(self) -> Reply:
        document = ProblemDocument(
            type=f"urn:cutlayer:{self.kind}",
            title=self.kind.replace("-", " ").capitalize(),
            status=self.status,
            # Details quote what the caller sent, and that can be long.
            detail=str(self)[:1000],
        )
        headers = [("Content-Type", "application/problem+json")]
        if self.status in {429, 503}:
            headers.append(("Retry-After", str(max(math.ceil(self.retry_seconds), 1))))
        if self.status == 401:
            headers.append(("WWW-Authenticate", "Bearer"))
        return msgspec.json.encode(document), self.status, headers


def respond(error: Exception) -> Reply:
    if isinstance(error, Problem):
        return error.reply()
    if isinstance(error, InputError):
        return Problem("invalid", str(error)).reply()
    if isinstance(error, redis.OutOfMemoryError):
        return Problem("full", "Redis has reached its maxmemory. Try again shortly.").reply()
    if isinstance(error, redis.RedisError):
        detail = "The queue cannot be reached. Try again, under the same Idempotency-Key if this was a submission."
        return Problem("unavailable", detail).reply()
    if isinstance(error, LedgerUnavailable):
        detail = "The database cannot be reached. Try again, under the same Idempotency-Key if this was a submission."
        return Problem("unavailable", detail).reply()
    if isinstance(error, LedgerNeeded):
        return Problem("ledger-needed", str(error)).reply()
    if isinstance(error, HTTPException):
        kind = error.name.lower().replace(" ", "-")
        body, status, headers = Problem(kind, error.description or "", error.code).reply()
        return body, status, headers + [header for header in error.get_headers() if header[0] != "Content-Type"]
    log.error("A request failed", exc_info=error)
    return Problem("internal", "The server failed. Its log has the cause.").reply()


def install(app: Flask) -> None:
    app.register_error_handler(HTTPException, respond)
    app.register_error_handler(Exception, respond)
