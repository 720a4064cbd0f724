"""Lists of jobs, in pages."""

import re

from flask import Response, request
from flask_smorest import Blueprint

from cutlayer.app.auth import caller
from cutlayer.app.messages import answer, content, load, route
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import state
from cutlayer.app.schemas import JobQuerySchema
from cutlayer.formats.jobs import JobPage
from cutlayer.service.hashes import as_hex
from cutlayer.service.queue.search import START, JobFilter, Position

routes = Blueprint("job lists", __name__, url_prefix="/v1")
_query = JobQuerySchema()


def _cursor(position: Position) -> str:
    return f"{position.created}-{as_hex(position.id_hash)}"


def _position(cursor: str) -> Position:
    if not (parts := re.fullmatch(r"([0-9]{1,15})-([0-9a-f]{16})", cursor)):
        raise Problem("invalid", "cursor must be the `next_cursor` of an earlier page.")
    return Position(int(parts[1]), int.from_bytes(bytes.fromhex(parts[2]), signed=True))


@route(routes, "GET", "/jobs", {200: content(JobPage)}, (403, 422, 501), parameters=[{"in": "query", "schema": _query}])
def list_jobs() -> Response:
    """List the caller's jobs, newest first"""
    who = caller()
    asked = load(_query, request.args.to_dict())
    if who.grant and asked.setdefault("subject", who.grant.subject) != who.grant.subject:
        raise Problem("forbidden", "A token lists only its own subject's jobs. Leave subject out.")
    limit, after = asked.pop("limit"), _position(asked.pop("cursor")) if "cursor" in asked else START
    # One more than the page, to know whether another follows.
    jobs = state().kept_jobs.page(JobFilter(key=who.key.id, **asked), limit + 1, after)
    next_cursor = _cursor(Position.of(jobs[limit - 1])) if len(jobs) > limit else None
    return answer(JobPage([job.summary() for job in jobs[:limit]], next_cursor))
