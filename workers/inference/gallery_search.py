"""One batch of searches in live galleries. All its small galleries are searched in one call."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cutlayer.formats.outputs import Result, Scored
from cutlayer.formats.outputs.matches import match_result
from cutlayer.matching import Entries, Matcher, Matches
from cutlayer.service.ledger.galleries.revisions import SMALL
from cutlayer.service.queue.non_matches import NonMatches
from cutlayer.service.queue.records import Job
from cutlayer.service.settings import Settings
from cutlayer.workers.inference.batch_size import BatchSize
from cutlayer.workers.inference.disclosure import NO_MATCH, disclose
from cutlayer.workers.inference.gallery_cache import Found, Missing
from cutlayer.workers.inference.head_runner import Outcomes
from cutlayer.workers.inference.large_gallery import LargeGallery

log = logging.getLogger(__name__)

OUTDATED = (
    "This gallery's entries were all made by another extractor, so these features cannot match them. "
    "Enrol them again with this one."
)


class _Query(NamedTuple):
    job: Job
    features: bytes


# The jobs in groups that were searched together, each with its rows' matches.
Searched = list[tuple[list[Job], Matches]]


class GallerySearch:
    """Stands in for a `HeadRunner`. A job whose gallery is still loading gets no outcome, and so waits again."""

    def __init__(
        self, galleries: Mapping[str, Found], matcher: Matcher, size: BatchSize, non_matches: NonMatches
    ) -> None:
        # By job id.
        self.galleries = galleries
        self.matcher = matcher
        self.size = size
        self.non_matches = non_matches

    def run_seconds(self, settings: Settings) -> float:
        return self.size.run_seconds(settings)

    def run(self, jobs: Sequence[Job], features: Sequence[bytes]) -> Searched:
        started = time.perf_counter()
        small: list[tuple[_Query, Entries]] = []
        large: dict[tuple[LargeGallery, int], list[_Query]] = defaultdict(list)
        for query in map(_Query, jobs, features):
            gallery, label = self.galleries[query.job.id], query.job.label
            if isinstance(gallery, Missing):
                continue
            if label is not None:
                small.append((query, self._entries_of(gallery, label)))
            elif isinstance(gallery, LargeGallery):
                # By top_k too, so that one job that ranks thousands of labels does not make every row do so.
                large[gallery, query.job.top_k].append(query)
            else:
                small.append((query, gallery))

        searched = [self._search_small(small)] if small else []
        searched += (self._search_large(gallery, queries, k) for (gallery, k), queries in large.items())
        if rows := sum(len(matches.scores) for _, matches in searched):
            self.size.observe(rows, time.perf_counter() - started)
        return searched

    def encode(self, parts: Searched) -> Outcomes:
        results: dict[str, list[Result]] = {}
        for jobs, matches in parts:
            results |= _results(jobs, matches)
        outcomes = disclose(self.non_matches, [job for jobs, _ in parts for job in jobs], results)
        return outcomes | {job_id: OUTDATED for job_id, found in self.galleries.items() if found is Missing.OUTDATED}

    def _entries_of(self, gallery: Entries | LargeGallery, label: str) -> Entries:
        if isinstance(gallery, LargeGallery):
            return gallery.entries_of(label)
        size = self.matcher.features.row_bytes
        rows = [gallery.features[at * size : (at + 1) * size] for at, its in enumerate(gallery.labels) if its == label]
        return Entries([label] * len(rows), b"".join(rows))

    def _search_small(self, searches: list[tuple[_Query, Entries]]) -> tuple[list[Job], Matches]:
        jobs = [query.job for query, _ in searches]
        rows = self.matcher.features.decode(b"".join(query.features for query, _ in searches))
        k = min(max(job.top_k for job in jobs), SMALL)
        galleries = [gallery for _, gallery in searches]
        return jobs, self.matcher.search_each(galleries, rows, [job.rows for job in jobs], k)

    def _search_large(self, gallery: LargeGallery, queries: list[_Query], k: int) -> tuple[list[Job], Matches]:
        rows = self.matcher.features.decode(b"".join(query.features for query in queries))
        return [query.job for query in queries], gallery.search(self.matcher, rows, k)


def _results(jobs: Sequence[Job], matches: Matches) -> dict[str, list[Result]]:
    scores, labels = matches.scores.astype(np.float64).round(6).tolist(), matches.labels.tolist()
    thresholds = matches.thresholds.tolist()

    def result(row: int, k: int) -> Result:
        ranked = zip(labels[row][:k], scores[row], strict=False)
        top = [Scored(label, score) for label, score in ranked if label is not None]
        return match_result(top, thresholds[row]) if top else NO_MATCH

    results, end = {}, 0
    for job in jobs:
        start, end = end, end + job.rows
        results[job.id] = [result(row, job.top_k) for row in range(start, end)]
    return results
