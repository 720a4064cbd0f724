"""The pages that find a job of any key, and show it."""

import re
from typing import get_args

import msgspec
from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from cutlayer.app.console.access import href
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import state
from cutlayer.formats.jobs import JobStatus
from cutlayer.formats.outputs import Result
from cutlayer.service.queue.records import Job
from cutlayer.service.queue.search import START, JobFilter, Position
from cutlayer.service.registry.api_keys import Keys
from cutlayer.service.webhooks.deliveries import delivery_of

routes = Blueprint("jobs", __name__)

PAGE_LENGTH = 25
MOST_RESULTS_SHOWN = 20
STATUSES: tuple[JobStatus, ...] = get_args(JobStatus)
_POSITION = re.compile(r"([0-9]{1,15})_(-?[0-9]{1,19})")
_JOB_ID = re.compile(r"[0-9a-f]{32}")
# Lists show this much of an id, but the ledger finds a job only by all of it.
_START_OF_ID = re.compile(r"[0-9a-f]{12,31}")


def _read(job_id: str) -> Job | None:
    return state().job_waiter.read(job_id) if _JOB_ID.fullmatch(job_id) else None


@routes.get("/jobs")
def search() -> ResponseReturnValue:
    """The job with this id, or else the newest jobs that have this reference and status."""
    shared, query = state(), request.args.get("q", "")
    if job := _read(as_id := query.strip().lower()):
        return redirect(href("jobs.page", job_id=job.id), 303)
    status: JobStatus | None = next((name for name in STATUSES if name == request.args.get("status")), None)
    wanted = JobFilter(reference=query or None, status=status)
    # Without a ledger, the page can still find a job by its id.
    jobs = shared.kept_jobs.page(wanted, PAGE_LENGTH, _position()) if shared.ledger else None
    return render_template(
        "jobs.html",
        query=query,
        is_start_of_id=bool(_START_OF_ID.fullmatch(as_id)),
        status=status,
        statuses=STATUSES,
        jobs=jobs,
        keys={key.id: key.name for key in Keys(shared.client).all()},
        older="{}_{}".format(*Position.of(jobs[-1])) if jobs and len(jobs) == PAGE_LENGTH else None,
    )


def _position() -> Position:
    found = _POSITION.fullmatch(request.args.get("after", ""))
    # The databases' integers have 64 bits.
    return Position(int(found[1]), int(found[2])) if found and abs(int(found[2])) < 1 << 63 else START


@routes.get("/jobs/<job_id>")
def page(job_id: str) -> str:
    shared = state()
    if not (job := _read(job_id)):
        raise Problem("not-found", "There is no such job. It may have expired, or been erased.")
    results = msgspec.json.decode(job.results, type=list[msgspec.Raw] | None) or []
    delivery = shared.kept_jobs.delivery(job.key, delivery_of(job)) if job.webhook and job.ended else None
    return render_template(
        "job.html",
        job=job,
        key=shared.keys.get(job.key),
        results=[msgspec.json.decode(result, type=Result) for result in results[:MOST_RESULTS_SHOWN]],
        deliveries=[delivery] if delivery else [],
    )
