"""A job as the client sees it."""

import time
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

import msgspec

from cutlayer.client.scores import DeviceScores
from cutlayer.client.transport import Transport
from cutlayer.errors import InputError, JobError, ServiceError, WaitTimeout
from cutlayer.formats.jobs import FeedbackDocument, JobDocument


class Job(JobDocument, dict=True):
    """A job with the fields of `JobDocument`, as the server last described it."""

    def wait(self, timeout: float | None = None) -> "Job":
        """Wait until the job has succeeded.

        Args:
            timeout: The most seconds to wait. By default, the client's.

        Returns:
            This job, with its `results`.

        Raises:
            JobError: The job ended as failed, canceled or expired.
            WaitTimeout: The job has not ended yet. It goes on, and can be waited for again.
            ServiceError: The server refused, or cannot be reached.
        """
        deadline = self._transport.deadline(timeout)
        while self.ended_at is None:
            asked = time.monotonic()
            if asked >= deadline:
                raise WaitTimeout(f"Job {self.id} is still {self.status}. Wait again, or pick it up later by its id.")
            self._update("GET", "", deadline, wait=True)
            # A server with too many parked requests answers at once, and must not be asked again as quickly.
            if self.ended_at is None:
                time.sleep(max(0, min(asked + 1, deadline) - time.monotonic()))
        if self.status != "succeeded":
            raise JobError(f"Job {self.id} ended as {self.status}. {self.error or ''}".strip())
        return self

    def refresh(self) -> "Job":
        """Read the job again, without waiting, and return it. Raises ServiceError if it is gone."""
        return self._update("GET", "", self._transport.deadline())

    def cancel(self) -> "Job":
        """Cancel the job, unless it has ended, and return it. Raises ServiceError without a server key."""
        return self._update("DELETE", "?erase=false", self._transport.deadline())

    def erase(self) -> None:
        """Remove the job from the server, with its results and any webhook not yet delivered.

        Raises:
            ServiceError: The client has a token and not a server key, or the server cannot be reached.
        """
        if self.ended_at is None:
            self.cancel()
        try:
            self._transport.request("DELETE", path(self.id), type(None), deadline=self._transport.deadline())
        except ServiceError as error:
            # An earlier try may have erased it, and lost the answer.
            if error.status != 404:
                raise

    def feedback(self, labels: Iterable[Any], head: str | None = None) -> FeedbackDocument:
        """Report the true answers, for `cutlayer models compare`. They replace any that were reported before.

        Args:
            labels: For each row its true label, list of tags or numbers, or None if that is not known.
                For a gallery, None means a stranger.
            head: The head that they are about, if the job asked several.

        Returns:
            How many answers were recorded, and how many of those were right.

        Raises:
            InputError: `labels` is not a list.
            ServiceError: The job has not succeeded or is gone, the labels do not fit it, or the server has no ledger.
        """
        if isinstance(labels, str):
            raise InputError("Feedback takes a list, with one true answer for each row.")
        # The hook turns numpy's values into Python's.
        body = msgspec.json.encode({"labels": list(labels), "head": head}, enc_hook=lambda value: value.tolist())
        return self._transport.request(
            "POST",
            path(self.id) + "/feedback",
            FeedbackDocument,
            deadline=self._transport.deadline(),
            body=body,
            headers={"Content-Type": "application/json"},
        )

    @property
    def _transport(self) -> Transport:
        transport: Transport = self.__dict__["transport"]
        return transport

    def _update(self, method: str, query: str, deadline: float, wait: bool = False) -> "Job":
        latest = self._transport.request(method, path(self.id) + query, Job, deadline=deadline, wait=wait)
        for name in self.__struct_fields__:
            setattr(self, name, getattr(latest, name))
        return self._rescore()

    def _rescore(self) -> "Job":
        scores: DeviceScores | None = self.__dict__["scores"]
        if scores and self.results and self.heads:
            if any(result.heads.keys() != self.heads.keys() for result in self.results):
                raise ServiceError("The server's results are not those of the job's heads.", 200, "garbled")
            self.results = scores.apply_each(self.heads, self.results)
        elif scores and self.results:
            self.results = scores.apply(self.head_id, self.results)
        return self


def path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"


def bind(job: Job, transport: Transport, scores: DeviceScores | None = None) -> Job:
    """Let a job from the server call it again, and give its results the device's scores."""
    job.__dict__.update(transport=transport, scores=scores)
    return job._rescore()
