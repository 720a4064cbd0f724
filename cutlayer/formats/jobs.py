"""A job as callers see it. Polls and webhooks carry this type, the client reads it, and OpenAPI describes it."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from cutlayer.formats.outputs import Result

JobStatus = Literal["queued", "running", "succeeded", "failed", "canceled", "expired"]
Priority = Literal["normal", "bulk"]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class JobDocument(msgspec.Struct):
    """A job.

    Attributes:
        id: Its name in `/v1/jobs/{id}`.
        status: Every status but `queued` and `running` is final.
        model: The model that answers.
        version: That model's version.
        head: That version's head, or the first of several.
        extractor: The id of the bundle that made the features.
        reference: The caller's own text.
        error: Why it failed or expired.
        results: One for each row, once it has succeeded.
        created_at: When it was accepted.
        ended_at: When it ended.
        expires_at: When the server forgets it, once it has ended.
        head_id: A short name for the head's weights. Versions that cutlayer 0.1 published have none.
        heads: If the job asks several heads: each one's `head_id`, by its name.
        gallery: The live gallery that it searches, if any. No head then takes part.
    """

    id: str
    status: JobStatus
    model: str
    version: int
    head: str
    extractor: str
    reference: str | None
    error: str | None
    results: list[Result] | None
    created_at: Moment
    ended_at: Moment | None
    expires_at: Moment | None
    head_id: str | None = None
    heads: dict[str, str | None] | None = None
    gallery: str | None = None


class FeedbackDocument(msgspec.Struct):
    """What was recorded of a job's feedback.

    Attributes:
        head: The head that it is about.
        answers: The rows whose true answer was given.
        right: How many of those the head got right. None for numbers.
    """

    head: str
    answers: int
    right: int | None


class JobSummary(msgspec.Struct):
    """A job in a list. It has no results: read the job by its id for those.

    Attributes:
        subject: Whose job it is, if it has a subject.
        rows: How many rows it holds.
    """

    id: str
    status: JobStatus
    model: str
    version: int
    head: str
    subject: str | None
    reference: str | None
    rows: int
    error: str | None
    created_at: Moment
    ended_at: Moment | None
    expires_at: Moment | None


class JobPage(msgspec.Struct):
    """Jobs, newest first.

    Attributes:
        next_cursor: Pass it as `cursor` for the next page. It is null on the last.
    """

    jobs: list[JobSummary]
    next_cursor: str | None
