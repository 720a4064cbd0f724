"""`match`: the nearest label in a gallery, if it is near enough."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from cutlayer.formats.outputs import ranks
from cutlayer.formats.outputs.base import Agreement, Answers, DescribedHead, OutputKind
from cutlayer.formats.outputs.results import Result, Scored


class MatchOutput(OutputKind, frozen=True, tag="match"):
    """Its answers are each row's best scores, and their labels' indices.

    It has no reader. A gallery's search gives the answers itself, since every label's score would not fit in memory.
    """

    format: ClassVar[Literal[1, 2]] = 1

    def results(self, head: DescribedHead, answers: Answers, top_ks: Sequence[int]) -> list[Result]:
        return [match_result(top, head.threshold) for top in ranks.tops(head.labels, answers, top_ks)]

    def compare(self, exact: Answers, other: Answers) -> Agreement:
        return ranks.compare_best(exact, other)


def match_result(top: list[Scored], threshold: float | None) -> Result:
    """The result for a row's nearest labels. A best score under the threshold is no match."""
    nearest = top[0]
    matched = threshold is None or nearest.score >= threshold
    return Result(nearest.label if matched else None, nearest.score, top, match=matched)
