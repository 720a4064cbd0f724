"""Jobs that ask several heads. Each head runs once, on the jobs of the batch that ask it."""

from collections.abc import Mapping, Sequence

import msgspec

from cutlayer.service.queue.records import Job
from cutlayer.service.settings import Settings
from cutlayer.workers.inference.disclosure import GalleryHead
from cutlayer.workers.inference.head_runner import HeadRunner, Outcomes, Parts

_rows = msgspec.json.Decoder(list[msgspec.Raw])


def heads_asked(jobs: Sequence[Job]) -> list[str]:
    return list(dict.fromkeys(name for job in jobs for name in _heads_of(job)))


def _heads_of(job: Job) -> Mapping[str, str | None]:
    # A head may have the very name that stands for several, and its own jobs then share their lane.
    return job.heads or {job.head: job.head_id}


class SeveralHeads:
    """Stands in for a `HeadRunner`, for one batch."""

    def __init__(self, runners: Mapping[str, HeadRunner | GalleryHead]) -> None:
        self.runners = runners

    def run_seconds(self, settings: Settings) -> float:
        return sum(runner.run_seconds(settings) for runner in self.runners.values())

    def run(self, jobs: Sequence[Job], features: Sequence[bytes]) -> dict[str, Parts]:
        parts = {}
        for name, runner in self.runners.items():
            asking = [number for number, job in enumerate(jobs) if name in _heads_of(job)]
            parts[name] = runner.run([jobs[number] for number in asking], [features[number] for number in asking])
        return parts

    def encode(self, parts: Mapping[str, Parts]) -> Outcomes:
        by_head = {name: runner.encode(parts[name]) for name, runner in self.runners.items()}
        jobs = {job.id: job for head_parts in parts.values() for some_jobs, _ in head_parts for job in some_jobs}
        return {
            job.id: _join({name: by_head[name][job.id] for name in job.heads})
            if job.heads
            else by_head[job.head][job.id]
            for job in jobs.values()
        }


def _join(outcomes: Mapping[str, bytes | str]) -> bytes | str:
    """One job's results from those of each head. If one head failed, so does the job."""
    columns = []
    for name, outcome in outcomes.items():
        if isinstance(outcome, str):
            return f'The head "{name}" gave no result. {outcome}'
        columns.append(_rows.decode(outcome))
    return msgspec.json.encode([{"heads": dict(zip(outcomes, row, strict=True))} for row in zip(*columns, strict=True)])
