"""What a job with a subject learns from a gallery: the label that matched, and otherwise nothing.

A phone can read every job of its subject. So this holds whoever submitted the job, and before its results are stored.
"""

from collections.abc import Mapping, Sequence

import msgspec

from cutlayer.formats.galleries import OWN
from cutlayer.formats.outputs import Result
from cutlayer.service.queue.non_matches import NonMatches
from cutlayer.service.queue.records import Job
from cutlayer.service.settings import Settings
from cutlayer.workers.inference.head_runner import HeadRunner, Outcomes, Parts

# With a score, a caller could climb from random features to a match.
NO_MATCH = Result(match=False)
_results = msgspec.json.Decoder(list[Result])


def disclose(non_matches: NonMatches, jobs: Sequence[Job], results: Mapping[str, list[Result]]) -> Outcomes:
    """Encode the jobs' results, which rank one label where a job has a subject. A subject over its limit gets none."""
    outcomes: Outcomes = {}
    counted = {}
    for job in jobs:
        shown = results[job.id]
        if job.subject is not None:
            shown = [result if result.match else NO_MATCH for result in shown]
            if job.gallery != OWN:
                counted[job.id] = (job.key, job.subject, sum(not result.match for result in shown))
        outcomes[job.id] = msgspec.json.encode(shown)
    if counted:
        allowed = non_matches.count(list(counted.values()))
        outcomes |= {job_id: non_matches.refusal for job_id, may in zip(counted, allowed, strict=True) if not may}
    return outcomes


class GalleryHead:
    """Stands in for the `HeadRunner` of a gallery inside a release, which all subjects share."""

    def __init__(self, runner: HeadRunner, non_matches: NonMatches) -> None:
        self.runner = runner
        self.non_matches = non_matches

    def run_seconds(self, settings: Settings) -> float:
        return self.runner.run_seconds(settings)

    def run(self, jobs: Sequence[Job], features: Sequence[bytes]) -> Parts:
        narrowed = [job if job.subject is None else msgspec.structs.replace(job, top_k=1) for job in jobs]
        return self.runner.run(narrowed, features)

    def encode(self, parts: Parts) -> Outcomes:
        outcomes = self.runner.encode(parts)
        of_subjects = [job for jobs, _ in parts for job in jobs if job.subject is not None]
        results = {job.id: _results.decode(text) for job in of_subjects if isinstance(text := outcomes[job.id], bytes)}
        return outcomes | disclose(self.non_matches, [job for job in of_subjects if job.id in results], results)
