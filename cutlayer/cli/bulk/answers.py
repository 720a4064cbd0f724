"""Has the server answer a bulk run's lines. A bad sample costs only its own line."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from cutlayer.cli.bulk.lines import Line
from cutlayer.client import Model
from cutlayer.client.job import Job
from cutlayer.client.model import JOBS_IN_FLIGHT
from cutlayer.errors import InputError, JobError, WaitTimeout
from cutlayer.formats.outputs import Result


class Answer(NamedTuple):
    result: Result
    # The version of the model that gave it.
    version: int


# Each line with its answer, or with what is wrong with it.
Answered = list[tuple[Line, Answer | str]]


class Asker:
    def __init__(self, model: Model, heads: Sequence[str] | None, top_k: int, wait_seconds: float) -> None:
        self._model = model
        self._heads = heads
        self._top_k = top_k
        self._wait_seconds = wait_seconds

    def answers(self, lines: Iterable[Line]) -> Generator[Answered, None, None]:
        """The lines in their order, a job at a time. Only this thread waits for jobs, so Ctrl-C need not."""
        source, rows = iter(lines), self._model.job_rows(self._heads, self._top_k)
        pending: deque[Future[tuple[list[Line], Job | None]]] = deque()
        threads = ThreadPoolExecutor(JOBS_IN_FLIGHT)
        try:
            while chunk := list(itertools.islice(source, rows)):
                pending.append(threads.submit(self._submit_good, chunk))
                if len(pending) > JOBS_IN_FLIGHT:
                    yield self._collect(*pending.popleft().result())
            while pending:
                yield self._collect(*pending.popleft().result())
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _submit_good(self, lines: list[Line]) -> tuple[list[Line], Job | None]:
        """The lines, each with a fault if the extractor refuses it, and the job for the others."""
        try:
            return lines, self._submit(_good(lines))
        except InputError:
            # Samples are extracted in batches, so those at fault are found by trying each alone.
            lines = [line if line.fault else self._tried_alone(line) for line in lines]
            return lines, self._submit(_good(lines))

    def _tried_alone(self, line: Line) -> Line:
        try:
            self._model.extract([line.sample])
        except InputError as error:
            return line._replace(fault=str(error))
        return line

    def _submit(self, lines: list[Line]) -> Job | None:
        if not lines:
            return None
        samples = [line.sample for line in lines]
        return self._model.submit(samples, heads=self._heads, top_k=self._top_k, priority="bulk")

    def _collect(self, lines: list[Line], job: Job | None) -> Answered:
        answers = iter(self._outcomes(_good(lines), job))
        return [(line, line.fault or next(answers)) for line in lines]

    def _outcomes(self, lines: list[Line], job: Job | None) -> list[Answer | str]:
        if job is None:
            return []
        try:
            results = job.wait(self._wait_seconds).results or []
        except WaitTimeout:
            raise WaitTimeout(
                f"A job is still {job.status} after {self._wait_seconds:g} s. "
                "See whether a worker runs with `cutlayer status`, or raise --timeout."
            ) from None
        except JobError:
            if job.status != "failed":
                raise
            if len(lines) == 1:
                return [job.error or "The head failed."]
            # One row fails its whole job, so the job is halved until that row is alone.
            halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
            return [outcome for half in halves for outcome in self._outcomes(half, self._submit(half))]
        if len(results) != len(lines):
            raise JobError(f"The server gave {len(results)} results for {len(lines)} samples.")
        return [Answer(result, job.version) for result in results]


def _good(lines: list[Line]) -> list[Line]:
    return [line for line in lines if not line.fault]
