"""Puts the device's own scores into results.

Short features cannot tell the server how doubtful a sample is, so the server's score is about the same for every
sample of a class. The extractor knows, and that knowledge never leaves the device.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cutlayer.formats.bundle import ScoredHead
from cutlayer.formats.features import Array
from cutlayer.formats.outputs import Result, Scored


@dataclass(frozen=True)
class DeviceScores:
    """The scores of one job's samples: a row for each, with the labels of all `heads` side by side."""

    heads: Sequence[ScoredHead]
    rows: Array

    def apply_each(self, head_ids: Mapping[str, str | None], results: list[Result]) -> list[Result]:
        """As `apply`, for the results of a job that asked these heads."""
        columns = [
            self.apply(head_id, [result.heads[name] for result in results]) for name, head_id in head_ids.items()
        ]
        return [Result(heads=dict(zip(head_ids, row, strict=True))) for row in zip(*columns, strict=True)]

    def apply(self, head_id: str | None, results: list[Result]) -> list[Result]:
        """The results with these scores, if the head that answered is one that they were calibrated with."""
        start = 0
        for head in self.heads:
            end = start + len(head.labels)
            if head.head_id == head_id and len(results) == len(self.rows):
                return _rescore(results, head.labels, self.rows[:, start:end])
            start = end
        return results


def _rescore(results: list[Result], labels: list[str], chances: Array) -> list[Result]:
    columns: dict[str | None, int] = {label: column for column, label in enumerate(labels)}
    if any(result.label not in columns for result in results):
        return results
    rows, answers = np.arange(len(results)), [columns[result.label] for result in results]
    # The server's label stays the answer, so it comes first and no other label gets more.
    order = -chances
    order[rows, answers] = -np.inf
    ranking = order.argsort(axis=1, kind="stable")[:, : max(1, len(results[0].top))]
    ranked = np.take_along_axis(chances, ranking, axis=1).astype(np.float64)
    ranked = np.minimum(ranked, ranked[:, :1]).clip(0, 1).round(6)
    tops = (
        [Scored(labels[column], score) for column, score in zip(row, scores, strict=True)]
        for row, scores in zip(ranking.tolist(), ranked.tolist(), strict=True)
    )
    return [Result(top[0].label, top[0].score, top) for top in tops]
