"""A job's record, as Redis stores it."""

from datetime import UTC, datetime
from typing import Literal, cast

import msgspec

from cutlayer.formats.jobs import JobDocument, JobStatus, JobSummary
from cutlayer.formats.outputs import Result

_NULL = msgspec.Raw(b"null")


class Job(msgspec.Struct, omit_defaults=True, gc=False):
    """Times are in milliseconds since the epoch, on Redis's clock."""

    format: Literal[1, 2]
    id: str
    status: JobStatus
    key: str
    model: str
    version: int
    head: str
    extractor: str
    head_id: str | None = None
    # If it asks several heads: each one's id, by its name. This needs format 2.
    heads: dict[str, str | None] | None = None
    # The live gallery that it searches, and the one label to compare with if it verifies. These need format 2.
    gallery: str | None = None
    label: str | None = None
    subject: str | None = None
    reference: str | None = None
    webhook: str | None = None
    receiver: str | None = None
    # A hash of the request, to tell a repeat from another request under the same idempotency key.
    digest: str | None = None
    rows: int = 0
    top_k: int = 0

    # The scripts append this when the job is accepted.
    created: int = 0

    # And these when it ends.
    ended: int | None = None
    expires: int | None = None
    error: str | None = None
    results: msgspec.Raw = _NULL

    @staticmethod
    def decode(value: bytes, started: bool = False) -> "Job":
        """Read a stored job. Its record says `queued` until it ends, so only the queue knows if it has `started`."""
        record, _, results = value.partition(b"\n")
        job = _decoder.decode(record)
        if results:
            job.results = msgspec.Raw(results)
        if not job.ended:
            job.status = "running" if started else "queued"
        return job

    def document(self) -> JobDocument:
        """The job for encoding. Its results stay the bytes that the worker wrote."""
        return JobDocument(
            id=self.id,
            status=self.status,
            model=self.model,
            version=self.version,
            head=self.head,
            extractor=self.extractor,
            reference=self.reference,
            error=self.error,
            results=cast("list[Result] | None", self.results),
            created_at=moment(self.created),
            ended_at=moment(self.ended) if self.ended else None,
            expires_at=moment(self.expires) if self.expires else None,
            head_id=self.head_id,
            heads=self.heads,
            gallery=self.gallery,
        )

    def summary(self) -> JobSummary:
        return JobSummary(
            id=self.id,
            status=self.status,
            model=self.model,
            version=self.version,
            head=self.head,
            subject=self.subject,
            reference=self.reference,
            rows=self.rows,
            error=self.error,
            created_at=moment(self.created),
            ended_at=moment(self.ended) if self.ended else None,
            expires_at=moment(self.expires) if self.expires else None,
        )


_decoder = msgspec.json.Decoder(Job)


def moment(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
