"""Sends the two busy routes straight to their views.

Flask's request context, URL matching and response objects cost more than all of a job's own work, and these views
use none of them. Without this file, one-row jobs from 64 callers lose 33% of their throughput (the median of 30 paired
runs). Anything that does not match exactly goes through Flask, where the same views are registered.
"""

import re
import time
from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cutlayer.app import problems
from cutlayer.app.request_meter import RequestMeter
from cutlayer.app.routes import jobs
from cutlayer.app.runtime.state import State

# For each method: a pattern, the same route as Flask names it, and its view.
_VIEWS = {
    "POST": (re.compile(r"/v1/models/([\w.-]+)/jobs", re.ASCII), "/v1/models/<name>/jobs", jobs.submit),
    "GET": (re.compile(r"/v1/jobs/(\w+)", re.ASCII), "/v1/jobs/<job_id>", jobs.read),
}
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


def with_fast_path(flask: WSGIApplication, shared: State, meter: RequestMeter) -> WSGIApplication:
    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"]
        if method not in _VIEWS:
            return flask(environ, start_response)
        pattern, route, view = _VIEWS[method]
        if not (match := pattern.fullmatch(environ["PATH_INFO"])):
            return flask(environ, start_response)
        started = time.perf_counter()
        try:
            body, status, headers = view(shared, environ, match[1])
        except Exception as error:
            body, status, headers = problems.respond(error)
        meter.record(environ, method, route, status, body, started)
        start_response(_STATUS_LINES[status], headers)
        return [body]

    return application
