"""A head on its device: rows of features in, each job's results out."""

import logging
import time
from collections.abc import Sequence

import msgspec
import numpy as np

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.outputs import Answers
from cutlayer.formats.release import HeadSpec
from cutlayer.heads.served import ServedHead
from cutlayer.service.logs import fields
from cutlayer.service.queue.records import Job
from cutlayer.service.settings import Settings
from cutlayer.workers.inference import devices
from cutlayer.workers.inference.batch_size import BatchSize

log = logging.getLogger(__name__)

# The scores that a batch may rank in vain, beyond as many again as its jobs ask for.
SPARE_SCORES = 4096
# Two rows fitted when the head was warmed. So if one does not, something else holds the memory, perhaps briefly.
MEMORY_TRIES = 10
MEMORY_PAUSE_SECONDS = 0.3


# A batch's jobs in groups that ran together, each with its rows' answers or why there are none.
Parts = list[tuple[Sequence[Job], Answers | str]]
# By job id: the results as JSON, or why there are none.
Outcomes = dict[str, bytes | str]


class HeadRunner:
    def __init__(
        self, head: ServedHead, spec: HeadSpec, features: FeatureSpec, device: str, fixed_rows: int | None = None
    ) -> None:
        self.head = head
        self.spec = spec
        self.features = features
        self.device = device
        self.size = BatchSize(fixed_rows)
        # A job that asks several heads has the top_k of the one with the most labels.
        self.most_top_k = max(1, len(spec.labels))

    def warm(self) -> None:
        """Run on zeros, so that a head that cannot run is found now, and its first batch has a size that suits it."""
        rows = self.features.decode(bytearray(2 * self.features.row_bytes))
        k = min(2, self.most_top_k)
        # The first run pays for start-up, so the second is the one that is timed.
        self.head(rows, k)
        started = time.perf_counter()
        self.head(rows[:1], k)
        self.size.start(time.perf_counter() - started)

    def run_seconds(self, settings: Settings) -> float:
        return self.size.run_seconds(settings)

    def run(self, jobs: Sequence[Job], features: Sequence[bytes]) -> Parts:
        """Run the jobs' rows together. If that fails, halve the batch until the failure is one job's alone."""
        k = min(max(job.top_k for job in jobs), self.most_top_k)
        scores_asked = sum(job.rows * job.top_k for job in jobs)
        # One job that ranks thousands of labels must not make every row of the batch do so.
        if k * sum(job.rows for job in jobs) <= 2 * scores_asked + SPARE_SCORES:
            outcome = self._answer_or_explain(bytearray().join(features), k)
            if not isinstance(outcome, str):
                return [(jobs, outcome)]
            if len(jobs) == 1:
                log.warning(outcome, extra=fields(jobs=[jobs[0].id]))
                return [(jobs, outcome)]
        half = len(jobs) // 2
        return self.run(jobs[:half], features[:half]) + self.run(jobs[half:], features[half:])

    def encode(self, parts: Parts) -> Outcomes:
        outcomes: Outcomes = {}
        for jobs, answers in parts:
            outcomes |= {job.id: answers for job in jobs} if isinstance(answers, str) else self._encode(jobs, answers)
        return outcomes

    def _encode(self, jobs: Sequence[Job], answers: Answers) -> Outcomes:
        top_ks: list[int] = []
        for job in jobs:
            top_ks += [min(job.top_k, self.most_top_k)] * job.rows
        results = self.spec.output.results(self.spec, answers, top_ks)
        finite = np.isfinite(answers[0])
        all_finite = np.count_nonzero(finite) == finite.size
        outcomes: Outcomes = {}
        end = 0
        for job in jobs:
            start, end = end, end + job.rows
            if all_finite or finite[start:end].all():
                outcomes[job.id] = msgspec.json.encode(results[start:end])
            else:
                outcomes[job.id] = "The head's outputs for this job's features are not finite."
        return outcomes

    def _answer_or_explain(self, features: bytearray, k: int) -> Answers | str:
        rows = self.features.decode(features)
        started = time.perf_counter()
        try:
            answers = self._answer_within_memory(rows, k)
        except Exception as error:
            devices.require_usable(self.device, error)
            # The error's text is left out of the result and the log, because it can quote features.
            return f"The head failed on this job's features, with {type(error).__name__}."
        self.size.observe(len(rows), time.perf_counter() - started)
        return answers

    def _answer_within_memory(self, rows: Array, k: int, tries: int = MEMORY_TRIES) -> Answers:
        if len(rows) > self.size.fitting:
            step = self.size.fitting
            parts = [self._answer_within_memory(rows[start : start + step], k) for start in range(0, len(rows), step)]
            return tuple(map(np.concatenate, zip(*parts, strict=True)))
        try:
            return self.head(rows, k)
        except Exception as error:
            if not devices.is_out_of_memory(error) or (len(rows) == 1 and not tries):
                raise
        # Outside the handler, whose traceback keeps the failed run's tensors alive.
        if len(rows) == 1:
            time.sleep(MEMORY_PAUSE_SECONDS)
            return self._answer_within_memory(rows, k, tries - 1)
        self.size.overflowed(len(rows))
        log.warning("The device ran out of memory. Batches now hold %d rows at most", self.size.fitting)
        return self._answer_within_memory(rows, k)
