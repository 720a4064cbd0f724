"""A model on the device: its verified extractor, and the jobs that it submits."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from urllib.parse import urlencode

import numpy as np

from cutlayer.client.cache import OfferedOutput
from cutlayer.client.galleries import Answer, Galleries
from cutlayer.client.job import Job, bind
from cutlayer.client.loader import Loaded, Loader
from cutlayer.client.scores import DeviceScores
from cutlayer.client.sending import Samples, idempotency_header, kept, several
from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError, ServiceError
from cutlayer.formats.features import Array
from cutlayer.formats.jobs import Priority
from cutlayer.formats.limits import MAX_JOB_SCORES
from cutlayer.formats.outputs import Result

JOB_ROWS = 256
JOB_BYTES = 1 << 20
JOBS_IN_FLIGHT = 6


class Model(Galleries):
    """A verified extractor on this device. `Client.model` makes one.

    A sample is what the model was trained on: an image (a path, bytes, a Pillow image or an array), a recording (a
    path, bytes, or samples with their rate), a text, an array, a sensor window, or a table's row as a mapping. Every
    call that sends features raises InputError for a sample that the extractor cannot take, and ServiceError when the
    server refuses or cannot be reached.
    """

    def __init__(self, loader: Loader) -> None:
        self.name = loader.name
        self._loader = loader
        self._transport = loader.transport
        self._lock = threading.RLock()
        self._loaded = loader.load()

    @property
    def extractor(self) -> Extractor:
        return self._loaded.extractor

    @property
    def heads(self) -> list[str]:
        """The names of the model's heads. A job that names none gets the first."""
        return list(self._loaded.offer.heads)

    @property
    def bits(self) -> float:
        """The most that one sample's features can tell the server."""
        return self._loaded.extractor.features.bits

    @property
    def verdict(self) -> str:
        """What the publisher's audit found: pass, fail, inconclusive or unmeasured."""
        return self._loaded.statement.verdict

    @property
    def limit(self) -> float | None:
        """The largest leak that the audit allowed, in points of balanced accuracy. None if the statement gives none."""
        return self._loaded.statement.limit

    @property
    def private(self) -> list[str]:
        """The private labels that the audit tested."""
        return self._loaded.statement.private

    @property
    def sequence(self) -> int:
        """The signed number that rises each time a version is made current. `min_sequence` pins it."""
        return self._loaded.statement.sequence

    @property
    def release(self) -> str:
        """The signed hash of the current version's release, which covers its extractor and every head."""
        return self._loaded.statement.release

    def output(self, head: str | None = None) -> OfferedOutput:
        """What the server says that a head answers with. By default, the model's first."""
        return self._loaded.offer.outputs.get(head or next(iter(self.heads), ""), OfferedOutput())

    def refresh(self) -> None:
        """Take up the model's newest extractor. Raises the errors of `Client.model`."""
        with self._lock:
            self._loaded = self._loader.load(self._loaded)

    def extract(self, samples: Iterable[Any]) -> Array:
        """The features that `submit` would send. This needs no network.

        Args:
            samples: A list of samples, or an array with one in each row.

        Returns:
            An array with a row for each sample.

        Raises:
            InputError: The extractor cannot take a sample.
        """
        return self.extractor.extract(several(samples))

    def predict(
        self,
        sample: Any,
        *,
        head: str | None = None,
        heads: Sequence[str] | None = None,
        gallery: str | None = None,
        subject: str | None = None,
        top_k: int = 5,
        timeout: float | None = None,
    ) -> Result:
        """Extract one sample's features, send them, and wait for the answer.

        Args:
            sample: One sample.
            head: The head that answers. By default, the model's first.
            heads: Several heads, in place of `head`. A result then has each one's under `heads`.
            gallery: A live gallery to search, in place of a head: "own", or one that the key's subjects share.
            subject: With a server key, whom the job is for.
            top_k: How many labels the result ranks.
            timeout: The most seconds to wait. By default, the client's.

        Returns:
            The label, its score and the ranking, or the head's `tags` or `values`.

        Raises:
            JobError: The job ended without a result.
            WaitTimeout: No result came in time.
        """
        options = {"head": head, "heads": _names(heads), "gallery": gallery, "subject": subject, "top_k": top_k}
        return self._results([sample], options, timeout)[0]

    def predict_many(
        self,
        samples: Iterable[Any],
        *,
        head: str | None = None,
        heads: Sequence[str] | None = None,
        gallery: str | None = None,
        subject: str | None = None,
        top_k: int = 5,
        timeout: float | None = None,
        priority: Priority | None = None,
    ) -> Iterator[Result]:
        """As `predict`, for any number of samples. They go as jobs of many rows, several at once.

        Args:
            samples: Any iterable of samples. It is read as the results are taken.
            head: The head that answers. By default, the model's first.
            heads: Several heads, in place of `head`. A result then has each one's under `heads`.
            gallery: A live gallery to search, in place of a head: "own", or one that the key's subjects share.
            subject: With a server key, whom the job is for.
            top_k: How many labels each result ranks.
            timeout: The most seconds to wait for each job. By default, the client's.
            priority: "bulk" lets other jobs go first.

        Yields:
            Each sample's result, in order.

        Raises:
            JobError: A job ended without results.
            WaitTimeout: A job's results did not come in time.
        """
        options = {"head": head, "heads": _names(heads), "top_k": top_k, "priority": priority}
        options |= {"gallery": gallery, "subject": subject}
        rows = self.job_rows(_names(heads) or [head], top_k)
        pending: deque[Future[list[Result]]] = deque()
        with ThreadPoolExecutor(JOBS_IN_FLIGHT) as threads:
            for chunk in _chunks(several(samples), rows):
                pending.append(threads.submit(self._results, chunk, options, timeout))
                if len(pending) > JOBS_IN_FLIGHT:
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()

    def submit(
        self,
        samples: Iterable[Any],
        *,
        webhook_url: str | None = None,
        reference: str | None = None,
        head: str | None = None,
        heads: Sequence[str] | None = None,
        gallery: str | None = None,
        subject: str | None = None,
        top_k: int = 5,
        deadline: float | None = None,
        idempotency_key: str | None = None,
        priority: Priority | None = None,
    ) -> Job:
        """Queue one job with a row for each sample, and return without waiting for it.

        Args:
            samples: A list of samples, or an array with one in each row.
            webhook_url: Where the job is sent when it ends. This needs a server key.
            reference: A text of your own that the job carries. This needs a server key.
            head: The head that answers. By default, the model's first.
            heads: Several heads, in place of `head`. A result then has each one's under `heads`.
            gallery: A live gallery to search, in place of a head: "own", or one that the key's subjects share.
            subject: With a server key, whom the job is for.
            top_k: How many labels each result ranks.
            deadline: The job expires if it has not started within this many seconds.
            idempotency_key: Submitting again under the same key gives the same job. By default, a new key.
            priority: "bulk" lets other jobs go first.

        Returns:
            The job, which the server has stored.
        """
        options = {
            "webhook_url": webhook_url,
            "reference": reference,
            "head": head,
            "heads": _names(heads),
            "gallery": gallery,
            "subject": subject,
            "top_k": top_k,
            "deadline": deadline,
            "priority": priority,
        }
        job, _ = self._send(kept(samples), options, idempotency_key, None, wait=False)
        return job

    def job_rows(self, heads: Sequence[str | None] | None, top_k: int) -> int:
        """The most rows for one job, so that neither its features nor its results are too large."""
        size = sum(top_k + self.output(head).size for head in heads or [None])
        return max(1, min(JOB_ROWS, JOB_BYTES // self.extractor.features.row_bytes, MAX_JOB_SCORES // max(size, 1)))

    def _results(self, samples: Samples, options: dict[str, Any], timeout: float | None) -> list[Result]:
        job, left = self._send(samples, options, None, timeout, wait=True)
        results = job.wait(left).results or []
        if len(results) != len(samples):
            raise ServiceError(f"The server gave {len(results)} results for {len(samples)} samples.", 200, "garbled")
        return results

    def _send(
        self, samples: Samples, options: dict[str, Any], key: str | None, timeout: float | None, wait: bool
    ) -> tuple[Job, float]:
        """Submit samples. Returns the job, and the seconds that are left of the timeout."""
        headers = {"Content-Type": "application/octet-stream", **idempotency_header(key)}
        if not len(samples):
            raise InputError("A job needs one or more samples.")
        given = {name: value for name, value in options.items() if value is not None}

        def send(loaded: Loaded) -> tuple[Job, float]:
            features, scores = loaded.extractor.run(samples)
            body = loaded.extractor.features.encode(features)
            query = urlencode({"extractor": loaded.statement.extractor, **given}, doseq=True)
            path, deadline = f"{self._loader.path}/jobs?{query}", self._transport.deadline(timeout)
            job = self._transport.request("POST", path, Job, body=body, headers=headers, deadline=deadline, wait=wait)
            bind(job, self._transport, DeviceScores(loaded.extractor.scored_heads, scores))
            return job, deadline - time.monotonic()

        return self._with_serving_extractor(send)

    def _with_serving_extractor(self, send: Callable[[Loaded], Answer]) -> Answer:
        """Send with the loaded extractor, and again with the newest if the server no longer takes that one."""
        while True:
            loaded = self._loaded
            try:
                return send(loaded)
            except ServiceError as error:
                if error.kind not in {"retired", "unknown-extractor"} or not self._replace(loaded):
                    raise

    def _replace(self, stale: Loaded) -> bool:
        with self._lock:
            if self._loaded is stale:
                self.refresh()
            return self._loaded.statement.extractor != stale.statement.extractor


def _names(heads: Sequence[str] | None) -> list[str] | None:
    if isinstance(heads, str) or (heads is not None and not len(heads)):
        raise InputError('`heads` takes a list of one or more names. For one head, pass head="name".')
    return None if heads is None else list(heads)


def _chunks(samples: Iterable[Any], rows: int) -> Iterator[Samples]:
    # The extractor takes an array's slices faster than lists of its rows.
    if isinstance(samples, np.ndarray):
        return (samples[start : start + rows] for start in range(0, len(samples), rows))
    source = iter(samples)
    return iter(lambda: list(itertools.islice(source, rows)), [])
