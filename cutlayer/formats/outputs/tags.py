"""`tags`: any number of labels at once. The head returns a logit for each, and each is judged alone."""

import itertools
from collections.abc import Sequence

import numpy as np

from cutlayer.formats.outputs import ranks
from cutlayer.formats.outputs.base import Agreement, Answers, DescribedHead, OutputKind, Reader
from cutlayer.formats.outputs.results import Result

THRESHOLD = 0.5


class TagsOutput(OutputKind, frozen=True, tag="tags"):
    """Its one answer is every label's score. A result's `top` ranks labels whether or not they apply."""

    def result_size(self, labels: int, top_k: int) -> int:
        return labels + min(top_k, labels)

    def reader(self, head: DescribedHead) -> Reader:
        # A sigmoid that cannot overflow.
        return lambda logits, _: (0.5 + 0.5 * np.tanh(logits / 2),)

    def results(self, head: DescribedHead, answers: Answers, top_ks: Sequence[int]) -> list[Result]:
        (scores,) = answers
        applies = scores > THRESHOLD
        rows, columns = np.nonzero(applies)
        order = np.lexsort((-scores[rows, columns], rows))
        all_tags = ranks.scored(head.labels, scores[rows, columns][order], columns[order])
        spans = itertools.pairwise([0, *applies.sum(axis=1).cumsum().tolist()])
        tops = ranks.tops(head.labels, ranks.best(scores, max(top_ks)), top_ks)
        return [
            Result(top[0].label if end > start else None, top[0].score, top, tags=all_tags[start:end])
            for top, (start, end) in zip(tops, spans, strict=True)
        ]

    def compare(self, exact: Answers, other: Answers) -> Agreement:
        (scores,), (other_scores,) = exact, other
        is_same = ((scores > THRESHOLD) == (other_scores > THRESHOLD)).all(axis=1)
        return Agreement.of_scores("tags", is_same, abs(scores - other_scores).max(axis=1))
