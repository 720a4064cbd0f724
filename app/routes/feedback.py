"""Feedback: a caller reports the true answers for a job."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from flask import Response, request
from flask_smorest import Blueprint
from sqlalchemy import Connection

from cutlayer.app.auth import caller
from cutlayer.app.job_access import require_readable
from cutlayer.app.messages import answer, content, load, parse_json, route
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import state
from cutlayer.app.schemas import FeedbackSchema
from cutlayer.formats.jobs import FeedbackDocument
from cutlayer.formats.outputs import Result
from cutlayer.service.ledger import erasures, feedback
from cutlayer.service.queue.records import Job

routes = Blueprint("feedback", __name__, url_prefix="/v1")
_request = FeedbackSchema()
MOST_BODY_BYTES = 4 << 20
_LARGEST_NUMBER = float(np.finfo(np.float32).max)


@route(
    routes,
    "POST",
    "/jobs/<job_id>/feedback",
    {200: content(FeedbackDocument)},
    (400, 404, 408, 409, 413, 422, 501),
    requestBody=content(FeedbackSchema),
)
def send_feedback(job_id: str) -> Response:
    """Report a job's true answers, in place of any reported before"""
    who, shared = caller(), state()
    ledger = shared.require_ledger("Feedback")
    sent = load(_request, parse_json(shared.limits.read_body(request.environ, who.owner, MOST_BODY_BYTES)))
    job = require_readable(who, shared.job_waiter.read(job_id))
    head, results = _results(job, sent.get("head"))
    if len(sent["labels"]) != len(results):
        raise Problem(
            "invalid",
            f"This job has {len(results)} rows, and labels has {len(sent['labels'])}. "
            "Give one for each row, with null for one that is not known.",
        )
    graded = (_grade(row, *pair) for row, pair in enumerate(zip(results, sent["labels"], strict=True)))
    grades = [grade for grade in graded if grade is not None]

    def record(connection: Connection) -> None:
        # The job's subject may have been erased since it was read.
        if job.subject is not None and erasures.is_erased_since(connection, job.key, job.subject, job.created):
            require_readable(who, None)
        feedback.record(connection, job, head, grades)

    ledger.write(record)
    right = None if results[0].values is not None else round(sum(grades))
    return answer(FeedbackDocument(head, len(grades), right))


def _results(job: Job, head: str | None) -> tuple[str, list[Result]]:
    """The head that the feedback is about, and its results."""
    if job.status != "succeeded":
        raise Problem("no-results", f"This job is {job.status}. Feedback needs one that has succeeded.")
    heads = list(job.heads or [job.head])
    if head not in heads and (head or len(heads) > 1):
        raise Problem("unknown-head", f"Name one of the heads that this job asked: {', '.join(heads)}.")
    head = head or heads[0]
    results = msgspec.json.decode(job.results, type=list[Result])
    return head, [result.heads.get(head, result) for result in results]


def _grade(row: int, result: Result, truth: Any) -> float | None:
    """1 for a right answer and 0 for a wrong one, or the mean absolute error of numbers. None if it is not known."""
    if truth is None:
        # For a gallery, null is an answer: a stranger.
        return None if result.match is None else float(not result.match)
    if result.values is not None:
        return _error(row, result.values, truth)
    if result.tags is not None:
        if not isinstance(truth, list):
            raise Problem("invalid", f"This head gives tags, so item {row} of labels must be a list of them.")
        return float({_label(row, tag) for tag in truth} == {tag.label for tag in result.tags})
    return float(_label(row, truth) == result.label)


def _label(row: int, truth: Any) -> str:
    # Labels such as digits are text in a result, and often whole numbers in a caller's own data.
    if type(truth) not in (str, int):
        raise Problem("invalid", f"Item {row} of labels must hold text or a whole number.")
    return str(truth)


def _error(row: int, values: Sequence[Any], truth: Any) -> float:
    given = np.array(values, float)
    try:
        true = np.array(truth, ndmin=1)
    except ValueError:
        true = np.empty(0)
    if true.shape != given.shape:
        wanted = "a number" if given.shape == (1,) else f"a list of {' by '.join(map(str, given.shape))} numbers"
        raise Problem("invalid", f"This head gives numbers, so item {row} of labels needs {wanted}.")
    if true.dtype.kind not in "iuf" or np.abs(true).max() > _LARGEST_NUMBER:
        raise Problem(
            "invalid",
            f"Item {row} of labels must hold only finite numbers that fit in float32. "
            "Make the whole item null if its answer is not known.",
        )
    return float(np.abs(given - true).mean())
