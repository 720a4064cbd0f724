"""A head on its device: rows of features in, each job's results out."""

import logging
import math
import time
from collections.abc import Sequence

import msgspec
import numpy as np

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.outputs import Scored, result_of
from cutlayer.formats.release import HeadSpec
from cutlayer.heads.ranking import Ranked, Ranker
from cutlayer.service.logs import fields
from cutlayer.service.queue.records import Job
from cutlayer.workers.inference import devices
from cutlayer.workers.inference.batch_size import BatchSize

log = logging.getLogger(__name__)

# The scores that a batch may rank in vain, beyond as many again as its jobs ask for.
SPARE_SCORES = 4096
# Two rows fitted when the head was warmed. So if one does not, something else holds the memory, perhaps briefly.
MEMORY_TRIES = 10
MEMORY_PAUSE_SECONDS = 0.3


class HeadRunner:
    def __init__(
        self, ranker: Ranker, spec: HeadSpec, features: FeatureSpec, device: str, fixed_rows: int | None = None
    ) -> None:
        self.ranker = ranker
        self.labels = np.array(spec.labels, dtype=object)
        self.threshold = spec.threshold
        self.features = features
        self.device = device
        self.size = BatchSize(fixed_rows)

    def warm(self) -> None:
        """Run on zeros, so that a head that cannot run is found now, and its first batch has a size that suits it."""
        rows = self.features.decode(bytearray(2 * self.features.row_bytes))
        k = min(2, len(self.labels))
        # The first run pays for start-up, so the second is the one that is timed.
        self._rank_together(rows, k)
        started = time.perf_counter()
        self._rank_together(rows[:1], k)
        self.size.start(time.perf_counter() - started)

    def run(self, jobs: Sequence[Job], features: Sequence[bytes]) -> list[tuple[Sequence[Job], Ranked | str]]:
        """Rank the jobs' rows together. If that fails, halve the batch until the failure is one job's alone."""
        k = max(job.top_k for job in jobs)
        scores_asked = sum(job.rows * job.top_k for job in jobs)
        # One job that ranks thousands of labels must not make every row of the batch do so.
        if k * sum(job.rows for job in jobs) <= 2 * scores_asked + SPARE_SCORES:
            outcome = self._rank_or_explain(bytearray().join(features), k)
            if not isinstance(outcome, str):
                return [(jobs, outcome)]
            if len(jobs) == 1:
                log.warning(outcome, extra=fields(jobs=[jobs[0].id]))
                return [(jobs, outcome)]
        half = len(jobs) // 2
        return self.run(jobs[:half], features[:half]) + self.run(jobs[half:], features[half:])

    def encode(self, jobs: Sequence[Job], ranked: Ranked | str) -> dict[str, bytes | str]:
        """Each job's results as JSON, or why it has none."""
        if isinstance(ranked, str):
            return {job.id: ranked for job in jobs}
        score_table, index_table = ranked
        # Flat lists, with `width` items for each row, are much cheaper to make than a list for each row.
        width = score_table.shape[1]
        scores = score_table.astype(np.float64).round(6).ravel().tolist()
        scored = list(map(Scored, self.labels[index_table.ravel()].tolist(), scores))
        outcomes: dict[str, bytes | str] = {}
        end = 0
        for job in jobs:
            start, end = end, end + job.rows * width
            if math.isfinite(sum(scores[start:end])):
                results = [result_of(scored[at : at + job.top_k], self.threshold) for at in range(start, end, width)]
                outcomes[job.id] = msgspec.json.encode(results)
            else:
                outcomes[job.id] = "The head's scores for this job's features are not finite."
        return outcomes

    def _rank_or_explain(self, features: bytearray, k: int) -> Ranked | str:
        rows = self.features.decode(features)
        started = time.perf_counter()
        try:
            ranked = self._rank_within_memory(rows, k)
        except Exception as error:
            devices.require_usable(self.device, error)
            # The error's text is left out of the result and the log, because it can quote features.
            return f"The head failed on this job's features, with {type(error).__name__}."
        self.size.observe(len(rows), time.perf_counter() - started)
        return ranked

    def _rank_within_memory(self, rows: Array, k: int, tries: int = MEMORY_TRIES) -> Ranked:
        if len(rows) > self.size.fitting:
            step = self.size.fitting
            parts = [self._rank_within_memory(rows[start : start + step], k) for start in range(0, len(rows), step)]
            return np.concatenate([scores for scores, _ in parts]), np.concatenate([indices for _, indices in parts])
        try:
            return self._rank_together(rows, k)
        except Exception as error:
            if not devices.is_out_of_memory(error) or (len(rows) == 1 and not tries):
                raise
        # Outside the handler, whose traceback keeps the failed run's tensors alive.
        if len(rows) == 1:
            time.sleep(MEMORY_PAUSE_SECONDS)
            return self._rank_within_memory(rows, k, tries - 1)
        self.size.overflowed(len(rows))
        log.warning("The device ran out of memory. Batches now hold %d rows at most", self.size.fitting)
        return self._rank_within_memory(rows, k)

    def _rank_together(self, rows: Array, k: int) -> Ranked:
        scores, indices = self.ranker(rows, k)
        if scores.shape != (len(rows), k):
            raise ValueError("The head did not return one row of scores for each row of features.")
        return scores, indices
