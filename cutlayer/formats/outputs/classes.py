"""`class`: one label out of several. The head returns a logit for each."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import msgspec
import numpy as np

from cutlayer.formats.features import Array
from cutlayer.formats.outputs import ranks, score_correction
from cutlayer.formats.outputs.base import Agreement, Answers, DescribedHead, OutputKind, Reader
from cutlayer.formats.outputs.results import Result


class ClassOutput(OutputKind, frozen=True, tag="class"):
    """Its answers are each row's best scores, and their labels' indices.

    If the head's config says `independent`, as after a sigmoid, it returns the logarithms of scores that need not add
    up to 1. A `correction` there is applied to the scores.
    """

    format: ClassVar[Literal[1, 2]] = 1

    def reader(self, head: DescribedHead) -> Reader:
        rank = _best_independently if head.config.get("independent") else _best_by_softmax
        if "correction" not in head.config:
            return rank
        correction = msgspec.convert(head.config["correction"], score_correction.Correction)
        offsets = np.array(correction.offsets)

        def read(logits: Array, k: int) -> Answers:
            scores, indices = rank(logits, k)
            return score_correction.correct(scores, indices, correction.slope, offsets), indices

        return read

    def results(self, head: DescribedHead, answers: Answers, top_ks: Sequence[int]) -> list[Result]:
        return [Result(top[0].label, top[0].score, top) for top in ranks.tops(head.labels, answers, top_ks)]

    def compare(self, exact: Answers, other: Answers) -> Agreement:
        return ranks.compare_best(exact, other)


def _best_by_softmax(logits: Array, k: int) -> Answers:
    best, indices = ranks.best(logits, k)
    # A NaN or an infinite logit anywhere in a row makes its scores NaN, which fails that job.
    with np.errstate(invalid="ignore", over="ignore"):
        highest = best[:, :1]
        return np.exp(best - highest) / np.exp(logits - highest).sum(axis=1, keepdims=True), indices


def _best_independently(logarithms: Array, k: int) -> Answers:
    best, indices = ranks.best(logarithms, k)
    has_nan = np.isnan(logarithms).any(axis=1, keepdims=True)
    return np.where(has_nan, np.float32("nan"), np.exp(np.minimum(best, 0))), indices
