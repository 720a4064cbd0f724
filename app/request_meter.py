"""Counts and times every request, and logs those that are refused."""

import logging
import time
from collections import Counter
from http import HTTPMethod, HTTPStatus
from typing import NamedTuple
from wsgiref.types import WSGIEnvironment

import msgspec
from flask import Flask, Response, g, request

from cutlayer.app.auth import KEY_ID
from cutlayer.app.problems import ProblemDocument
from cutlayer.app.runtime.state import State
from cutlayer.service import logs
from cutlayer.service.ops.request_counts import RequestCounts

log = logging.getLogger(__name__)

WINDOW_SECONDS = 10
MOST_KINDS_LOGGED = 10
_METHODS = frozenset(HTTPMethod)
_problems = msgspec.json.Decoder(ProblemDocument)


class Refusal(NamedTuple):
    """All that is logged of a refusal. A path or a problem's detail would quote what the caller sent."""

    method: str
    route: str
    status: int
    type: str
    # The id of the server key that the caller named, if there is such a key.
    key: str | None


class RefusalLog:
    """In each window, the first refusal of a few kinds is logged at once, and the rest as counts when it ends."""

    def __init__(self) -> None:
        self._repeats: Counter[Refusal] = Counter()
        self._others = 0

    def add(self, refusal: Refusal) -> None:
        if refusal in self._repeats:
            self._repeats[refusal] += 1
        elif len(self._repeats) < MOST_KINDS_LOGGED:
            self._repeats[refusal] = 0
            _write(refusal, 1)
        else:
            self._others += 1

    def end_window(self) -> None:
        repeats, others = self._repeats, self._others
        self._repeats, self._others = Counter(), 0
        for refusal, count in (+repeats).items():
            _write(refusal, count)
        if others:
            log.info("refused", extra=logs.fields(type="other", count=others))


def _write(refusal: Refusal, count: int) -> None:
    level = logging.WARNING if refusal.status >= 500 else logging.INFO
    log.log(level, "refused", extra=logs.fields(**refusal._asdict(), count=count))


class RequestMeter:
    def __init__(self, shared: State) -> None:
        self._counts = RequestCounts(shared.client)
        self._log = RefusalLog()
        shared.every(1, self._counts.add_to_redis)
        shared.every(WINDOW_SECONDS, self._log.end_window)

    def record(
        self, environ: WSGIEnvironment, method: str, route: str, status: int, body: bytes, started: float
    ) -> None:
        """`body` is read only for a refusal, and is then a problem document or empty."""
        self._counts.count((method, route, status, "HTTP_PREFER" in environ), time.perf_counter() - started)
        if status >= 400:
            kind = _problems.decode(body).type.rpartition(":")[2] if body else _name_of(status)
            self._counts.count_refusal(kind)
            self._log.add(Refusal(method, route, status, kind, environ.get(KEY_ID)))

    def install(self, app: Flask) -> None:
        """Record the requests that go through Flask. `fast_path` records its own."""

        @app.before_request
        def start() -> None:
            g.started = time.perf_counter()

        @app.after_request
        def finish(response: Response) -> Response:
            # Callers choose methods and paths, and must not be able to add series without end.
            method = request.method if request.method in _METHODS else "other"
            route = request.url_rule.rule if request.url_rule else "unknown"
            body = response.get_data() if response.mimetype == "application/problem+json" else b""
            self.record(request.environ, method, route, response.status_code, body, g.started)
            return response


def _name_of(status: int) -> str:
    return HTTPStatus(status).phrase.lower().replace(" ", "-")
