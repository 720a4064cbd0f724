"""A bulk run from start to end: whether it may go on with an earlier one, and then its lines."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from cutlayer.cli.bulk.answers import Answer, Answered, Asker
from cutlayer.cli.bulk.columns import Columns
from cutlayer.cli.bulk.lines import Lines
from cutlayer.cli.bulk.results_file import Plan, Progress, ResultsFile, Writer
from cutlayer.client import Model
from cutlayer.errors import InputError
from cutlayer.formats.release import digest
from cutlayer.terminal import printable


class Options(NamedTuple):
    heads: list[str] | None
    top_k: int
    ids: list[str]
    wait_seconds: float
    overwrite: bool


class BulkRun:
    def __init__(self, model: Model, files: Sequence[Path], out: Path, options: Options) -> None:
        # A model from the cache might no longer be the one that answers.
        model.refresh()
        self._model = model
        self._options = options
        self._results = ResultsFile(out)
        own_files = self._results.own_files
        own_names = {path.name for path in own_files} | {out.name}
        inputs = [file for file in files if not (file.name in own_names and file.resolve() in own_files)]
        if not inputs:
            raise InputError(f"{out} is the only input. Name another file for the results.")
        self._lines = Lines(model.extractor.input, inputs)
        names = digest(b"\0".join(map(os.fsencode, inputs)))
        self._plan = Plan(model.name, model.release, options.heads or [], options.top_k, options.ids, names)

    def run(self, show: Callable[[int, int], object]) -> Progress:
        """`show` is told how many lines are written, and how many files are finished."""
        options = self._options
        with self._results.locked():
            progress = self._earlier_progress() or Progress(1, self._plan, self._lines.id_columns(options.ids))
            columns = Columns(self._model, options.heads, options.top_k, progress.id_columns)
            asker = Asker(self._model, options.heads, options.top_k, options.wait_seconds)
            answers = asker.answers(self._lines.after(progress.position, progress.id_columns))
            with contextlib.closing(answers), self._results.writing(progress) as writer:
                if progress.size:
                    _tell(f"Going on after the {_line_count(progress):,} lines that {self._results.path} has.")
                else:
                    writer.add([columns.header])
                try:
                    for answered in answers:
                        self._write(writer, columns, answered)
                        show(_line_count(writer.progress), writer.progress.position.file)
                except BaseException as error:
                    advice = "" if isinstance(error, InputError) else " Run the same command again to go on."
                    _tell(f"{self._results.path} is unfinished, with {_line_count(writer.progress):,} lines.{advice}")
                    raise
        return writer.progress

    def _earlier_progress(self) -> Progress | None:
        progress = None if self._options.overwrite else self._results.unfinished()
        # A run that wrote no line has nothing to protect, and may have stopped because it was planned wrongly.
        if progress is None or not _line_count(progress):
            return None
        if (progress.plan.model, progress.plan.release) != (self._plan.model, self._plan.release):
            raise self._results.cannot_go_on(f'it was not begun with the current version of "{self._model.name}"')
        if progress.plan.files != self._plan.files:
            raise self._results.cannot_go_on("it was begun with other input files")
        if progress.plan != self._plan:
            raise self._results.cannot_go_on("it was begun with another --head, --top-k or --id")
        if not self._lines.is_unchanged(progress.position):
            raise self._results.cannot_go_on("its input has changed")
        return progress

    def _write(self, writer: Writer, columns: Columns, answered: Answered) -> None:
        before = writer.progress
        versions = Counter(outcome.version for _, outcome in answered if isinstance(outcome, Answer))
        if versions.keys() - before.answered.keys():
            self._require_same_release()
        writer.add(
            (columns.cells(line, outcome) for line, outcome in answered),
            position=answered[-1][0].after,
            answered=dict(versions + Counter(before.answered)),
            errors=before.errors + len(answered) - versions.total(),
        )

    def _require_same_release(self) -> None:
        """A version that answers without being current is a canary. Its lines say so, and so does the summary."""
        self._model.refresh()
        if self._model.release != self._plan.release:
            raise self._results.cannot_go_on(f'another version of "{self._model.name}" has become current')


def _line_count(progress: Progress) -> int:
    return sum(progress.answered.values()) + progress.errors


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr)
