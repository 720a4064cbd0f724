"""The columns of a bulk run's results, which follow from what the model's heads answer with."""

import json
from collections.abc import Sequence

import numpy as np

from cutlayer.cli.bulk.answers import Answer
from cutlayer.cli.bulk.lines import Line
from cutlayer.client import Model
from cutlayer.client.cache import OfferedOutput
from cutlayer.errors import InputError, JobError
from cutlayer.formats.outputs import Result

_OURS = ("file", "row", "version", "error")


class Columns:
    """Where each line came from, its ids, each head's answer, the version that gave it, and the line's error."""

    def __init__(self, model: Model, heads: Sequence[str] | None, top_k: int, ids: Sequence[str]) -> None:
        if unknown := [head for head in heads or () if head not in model.heads]:
            raise InputError(f'"{model.name}" has no head "{unknown[0]}". Its heads are: {", ".join(model.heads)}.')
        self._top_k = top_k
        self._names = {head: self._names_for(model.output(head)) for head in heads or model.heads[:1]}
        answers = [
            f"{head}.{name}" if len(self._names) > 1 or name in _OURS else name
            for head, names in self._names.items()
            for name in names
        ]
        self._no_answer = [None] * len(answers)
        kept = [f"input.{name}" if name.lower() in (*_OURS, *map(str.lower, answers)) else name for name in ids]
        self.header = [*kept, "file", "row", *answers, "version", "error"]

    def cells(self, line: Line, outcome: Answer | str) -> list[object]:
        place = [*line.ids, str(line.file), line.row]
        if isinstance(outcome, str):
            return [*place, *self._no_answer, None, outcome]
        answers: list[object] = []
        for head, names in self._names.items():
            cells = self._cells_for(outcome.result.heads.get(head, outcome.result))
            if len(cells) != len(names):
                raise JobError(f'The head "{head}" of version {outcome.version} answers with other columns.')
            answers += cells
        return [*place, *answers, outcome.version, None]

    def _names_for(self, output: OfferedOutput) -> list[str]:
        if output.kind == "numbers":
            if output.names or output.shape == (1,):
                return list(output.names or ["value"])
            return ["_".join(["value", *map(str, index)]) for index in np.ndindex(*output.shape)]
        if output.kind == "tags":
            return ["tags", "scores"]
        return [
            "label",
            "score",
            *(f"{name}_{rank}" for rank in range(2, self._top_k + 1) for name in ("label", "score")),
        ]

    def _cells_for(self, result: Result) -> list[object]:
        if result.values is not None:
            return list(np.ravel(result.values).tolist())
        if result.tags is not None:
            return [_joined([tag.label for tag in result.tags]), "|".join(str(tag.score) for tag in result.tags)]
        others = [cell for scored in result.top[1:] for cell in (scored.label, scored.score)]
        # A head may have fewer labels than were asked for.
        return [result.label, result.score, *others, *[None] * (2 * self._top_k - 2 - len(others))]


def _joined(tags: list[str]) -> str:
    """Tags between bars or, where that could be misread, as a JSON list."""
    if any("|" in tag or tag.startswith("[") for tag in tags):
        return json.dumps(tags, ensure_ascii=False)
    return "|".join(tags)
