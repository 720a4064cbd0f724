"""The pages that find a job of any key, and show it."""

import re

import msgspec
from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from cutlayer.app.console.access import href
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import state
from cutlayer.service.queue.records import Job
from cutlayer.service.webhooks.deliveries import delivery_of

routes = Blueprint("jobs", __name__)

MOST_RESULTS_SHOWN = 20
_JOB_ID = re.compile(r"[0-9a-f]{32}")


def _read(job_id: str) -> Job | None:
    return state().job_waiter.read(job_id) if _JOB_ID.fullmatch(job_id) else None


@routes.get("/jobs")
def search() -> ResponseReturnValue:
    query = request.args.get("q", "")
    if job := _read(query.strip()):
        return redirect(href("jobs.page", job_id=job.id), 303)
    return render_template("jobs.html", query=query, jobs=[])


@routes.get("/jobs/<job_id>")
def page(job_id: str) -> str:
    shared = state()
    if not (job := _read(job_id)):
        raise Problem("not-found", "There is no such job. It may have expired, or been erased.")
    results = msgspec.json.decode(job.results, type=list[msgspec.Raw] | None) or []
    return render_template(
        "job.html",
        job=job,
        key=shared.keys.get(job.key),
        results=[msgspec.json.decode(result) for result in results[:MOST_RESULTS_SHOWN]],
        deliveries=shared.deliveries.get(job.key, [delivery_of(job)]),
    )
