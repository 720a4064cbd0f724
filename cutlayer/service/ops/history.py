"""The last hours of the service, for the console's charts: samples of its counts, which every web process takes."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from cutlayer.service.ops import histograms, request_counts
from cutlayer.service.queue.jobs import Jobs
from cutlayer.service.queue.worker_reports import WorkerReports
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script

SAMPLE_SECONDS = 10
KEEP_SECONDS = 6 * 3600
# For this long without a sample, no web process ran or Redis was away.
GAP_SECONDS = 3.5 * SAMPLE_SECONDS
SUBMISSION = ("POST", "/v1/models/<name>/jobs")


class Sample(msgspec.Struct, array_like=True, gc=False):
    """All but `unfinished` count from the service's start."""

    unfinished: int
    succeeded: int
    # Jobs that failed or expired.
    failed: int
    # Submissions, in the buckets of `request_counts.BOUNDS`.
    submissions: list[int]
    batches: float
    # The time that the oldest job of each batch had waited, in all.
    queue_seconds: float
    refusals: dict[str, int]


class Period(NamedTuple):
    """What happened between two samples. The rates are for one second, and the times are in seconds."""

    start: float
    end: float
    most_unfinished: int
    succeeded: float
    failed: float
    median_latency: float | None
    p99_latency: float | None
    mean_queue_time: float | None
    refusals: dict[str, float]


Timed = tuple[float, Sample]


class History:
    """It keeps a copy of the samples, so that a page reads only new ones, and has charts while Redis is away."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._client = jobs.client
        self._clock_offset = 0.0
        self.samples: list[Timed] = []

    @property
    def now(self) -> float:
        """The time on Redis's clock, which stamps the samples."""
        return time.time() + self._clock_offset

    def record(self) -> None:
        sample = msgspec.json.encode(self._sample())
        call(self._client, script("history_add", SAMPLE_SECONDS * 900, KEEP_SECONDS * 1000, sample))

    def read_new(self, client: Client) -> None:
        seconds, microseconds = client.time()
        self._clock_offset = seconds + microseconds / 1e6 - time.time()
        kept = [(at, sample) for at, sample in self.samples if 0 <= self.now - at <= KEEP_SECONDS]
        after = round(kept[-1][0] * 1000) if kept else 0
        new = map(_decoder.decode, client.zrangebyscore(keyspace.HISTORY, f"({after}", "+inf"))
        self.samples = kept + [(milliseconds / 1000, sample) for milliseconds, sample in new]

    def _sample(self) -> Sample:
        ended: Counter[str] = Counter()
        for counts in self._jobs.totals().values():
            ended.update(counts)
        requests, depths = request_counts.read(self._client), self._jobs.depths()
        waiting, at_once = (requests.latencies[*SUBMISSION, waits].buckets for waits in ("true", "false"))
        measures = WorkerReports(self._client).measures()
        waits = [histograms.histogram(measures, "queue_seconds", pool) for pool in depths]
        return Sample(
            unfinished=sum(depth.unfinished for depth in depths.values()),
            succeeded=ended["succeeded"],
            failed=ended["failed"] + ended["expired"],
            submissions=[one + other for one, other in zip(waiting, at_once, strict=True)],
            batches=sum(buckets[-1][1] for buckets, _ in waits),
            queue_seconds=round(sum(seconds for _, seconds in waits), 4),
            refusals=requests.refusals,
        )


_decoder = msgspec.json.Decoder(tuple[int, Sample])


def periods(samples: Sequence[Timed], since: float, seconds: float) -> Iterator[Period]:
    """The time since then, in periods of about this length. None spans a time without samples, or a loss of counts."""
    run: list[Timed] = []
    for at, sample in samples:
        if at < since:
            continue
        # A period starts at a multiple of its length, so that a chart keeps its shape from one page to the next.
        is_broken = bool(run) and not _follows(run[-1], (at, sample))
        if len(run) > 1 and (is_broken or at // seconds != run[-1][0] // seconds):
            yield _period(run)
            run = run[-1:]
        if is_broken:
            run = []
        run.append((at, sample))
    if len(run) > 1:
        yield _period(run)


def _follows(earlier: Timed, later: Timed) -> bool:
    (start, before), (end, after) = earlier, later
    kept_its_counts = after.succeeded >= before.succeeded and sum(after.submissions) >= sum(before.submissions)
    return end - start < GAP_SECONDS and kept_its_counts


def _period(run: Sequence[Timed]) -> Period:
    (start, first), (end, last) = run[0], run[-1]
    submissions = [after - before for before, after in zip(first.submissions, last.submissions, strict=True)]
    batches = last.batches - first.batches
    return Period(
        start=start,
        end=end,
        most_unfinished=max(sample.unfinished for _, sample in run[1:]),
        succeeded=(last.succeeded - first.succeeded) / (end - start),
        failed=max(last.failed - first.failed, 0) / (end - start),
        median_latency=histograms.quantile(request_counts.BOUNDS, submissions, 0.5),
        p99_latency=histograms.quantile(request_counts.BOUNDS, submissions, 0.99),
        mean_queue_time=(last.queue_seconds - first.queue_seconds) / batches if batches > 0 else None,
        refusals={
            name: count / (end - start) for name, count in (Counter(last.refusals) - Counter(first.refusals)).items()
        },
    )
