"""`cutlayer predict`: what a phone does, from the command line."""

import contextlib
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import typer

from cutlayer.cli.common import Json, report
from cutlayer.cli.session import clean_up_on_signals
from cutlayer.errors import InputError
from cutlayer.terminal import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from cutlayer.cli.bulk import results_file
    from cutlayer.client import Model
    from cutlayer.formats.outputs import Result

commands = typer.Typer()


class Origin(NamedTuple):
    """A sample, with its file, its row in that file, how many samples the file has, and whether it is all of it."""

    file: Path
    row: int
    samples_in_file: int
    is_whole_file: bool
    sample: Any

    def __str__(self) -> str:
        return printable(str(self.file) if self.is_whole_file else f"{self.file}:{self.row}")


@contextlib.contextmanager
def _naming_the_file(model: "Model", unanswered: Iterable[Origin]) -> Iterator[None]:
    """Samples are extracted in batches, so the one at fault is found by trying each alone."""
    try:
        yield
    except InputError:
        for origin in unanswered:
            try:
                model.extract([origin.sample])
            except InputError as error:
                raise InputError(str(error) if origin.file.name in str(error) else f"{origin}: {error}") from None
        raise


@commands.command()
def predict(
    name: Annotated[str, typer.Argument(help="The model.")],
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILES...", help="Images, sounds, arrays, tables or lines of text, or folders of them."),
    ],
    head: Annotated[list[str] | None, typer.Option(help="The head that answers. Repeat it for several.")] = None,
    top_k: Annotated[
        int | None, typer.Option(min=1, help="How many labels each result ranks: 5, or with --out 1.")
    ] = None,
    max_bits: Annotated[float | None, typer.Option(help="Refuse an extractor that sends more bits a sample.")] = None,
    require_verdict: Annotated[
        list[str] | None, typer.Option(help="Refuse an extractor whose audit had another verdict. Repeats.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0, help="Seconds to wait for each job: 30, or with --out 600.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Write a CSV file, at bulk priority. It goes on past bad rows, and after an interruption."),
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", help="A column to keep in --out. Repeats. By default, those named like id or order_id."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Start --out anew, even if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Extract features here and have the server answer. Reads CUTLAYER_URL, CUTLAYER_KEY and CUTLAYER_PUBLISHER."""
    from cutlayer.client import Client

    if out is None and (ids or overwrite):
        raise InputError("--id and --overwrite are for a file of results. Add --out results.csv.")
    if out is not None and (out.suffix.lower() != ".csv" or out.is_dir()):
        raise InputError(f"--out writes a CSV file, so it needs a name such as results.csv, and not {out}.")
    files, heads = _files_in(paths), list(dict.fromkeys(head)) if head else None
    client = Client(
        max_bits=max_bits, require_verdict=require_verdict or None, timeout=30 if timeout is None else timeout
    )
    model = client.model(name)
    if out is None:
        _print_results(model, files, heads, top_k or 5, as_json)
        return

    from cutlayer.cli.bulk.run import BulkRun, Options

    # Bulk jobs let others go first, so on a busy service they wait for longer.
    options = Options(heads, top_k or 1, list(dict.fromkeys(ids or ())), 600 if timeout is None else timeout, overwrite)
    clean_up_on_signals()
    with _progress_bar(quiet=False) as bar:
        task = bar.add_task("Predicting", total=len(files) if len(files) > 1 else None)
        run = BulkRun(model, files, out, options)
        done = run.run(lambda lines, finished: bar.update(task, description=f"{lines:,} lines", completed=finished))
    _summarise(out, done, as_json)


def _files_in(paths: list[Path]) -> list[Path]:
    from cutlayer.device.inputs.folders import files_under

    if missing := [str(path) for path in paths if not (path.is_file() or path.is_dir())]:
        raise InputError(f"There is no such file: {', '.join(missing[:5])}.")
    files = [file for path in paths for file in (files_under(path) if path.is_dir() else [path])]
    if not files:
        raise InputError(f"{paths[0]} holds no files.")
    return files


def _progress_bar(quiet: bool) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    hidden = quiet or not sys.stderr.isatty()
    return Progress(console=Console(stderr=True), transient=True, disable=hidden, redirect_stdout=False)


def _summarise(out: Path, done: "results_file.Progress", as_json: bool) -> None:
    answered = sum(done.answered.values())
    if not answered:
        raise InputError(f'No sample got an answer. The column "error" of {out} says why.')
    text = f"Wrote {out}: {answered:,} answered, {done.errors:,} with an error."
    if len(done.answered) > 1:
        counts = ", ".join(f"{count:,} by version {version}" for version, count in sorted(done.answered.items()))
        text += f'\nSeveral versions answered, as under a canary: {counts}. The column "version" says which.'
    report({"out": str(out), "answered": answered, "errors": done.errors, "versions": done.answered}, text, as_json)


def _print_results(model: "Model", files: list[Path], heads: list[str] | None, top_k: int, as_json: bool) -> None:
    # JSON waits in a file, so that a run that fails prints none of it and a long run holds none of it in memory.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as documents:
        # Results on a terminal show progress by themselves.
        with _progress_bar(quiet=sys.stdout.isatty() and not as_json) as progress:
            bar = progress.add_task("Predicting", total=len(files))
            for origin, answer in _answers(model, files, heads, top_k):
                progress.advance(bar, 1 / origin.samples_in_file)
                for answering, result in answer.heads.items() or [(None, answer)]:
                    if as_json:
                        _add_document(documents, origin, answering, result)
                    else:
                        _print_line(origin, answering if len(answer.heads) > 1 else None, result)
        if as_json:
            _print_array(documents)


def _answers(
    model: "Model", files: list[Path], heads: list[str] | None, top_k: int
) -> Iterator[tuple[Origin, "Result"]]:
    """Each sample in the files, with its result."""
    from cutlayer.device.inputs import feeds

    unanswered: deque[Origin] = deque()

    def samples() -> Iterator[Any]:
        for file in files:
            found = feeds.read(model.extractor.input, file)
            for note in found.notes:
                print(printable(note), file=sys.stderr)
            is_whole_file = len(found) == 1 and found.row(0) == 0 and not found.has_gaps
            for index, sample in enumerate(found):
                unanswered.append(Origin(file, found.row(index), len(found), is_whole_file, sample))
                yield sample

    with _naming_the_file(model, unanswered):
        for result in model.predict_many(samples(), heads=heads, top_k=top_k):
            yield unanswered.popleft(), result


def _print_line(origin: Origin, head: str | None, result: "Result") -> None:
    place = str(origin) if head is None else f"{origin}\t{printable(head)}"
    print(place, *_cells(result), sep="\t")


def _cells(result: "Result") -> list[str]:
    """A label and its score, or each tag and its score, or each number."""
    import numpy as np

    if result.values is not None:
        return [str(value) for value in np.ravel(result.values).tolist()]
    if result.tags is not None:
        return [cell for tag in result.tags for cell in (printable(tag.label), f"{tag.score:.3f}")] or ["(no tags)"]
    return ["(no match)" if result.label is None else printable(result.label), f"{result.score:.3f}"]


def _add_document(documents: IO[str], origin: Origin, head: str | None, result: "Result") -> None:
    """Each is written after a comma, and `_print_array` skips the first comma."""
    fields = msgspec.to_builtins(result) if result.values is None else {"values": result.values}
    document = {"file": str(origin.file), "row": origin.row, **fields}
    if head is not None:
        document["head"] = head
    documents.write(f",{msgspec.json.encode(document).decode()}")


def _print_array(documents: IO[str]) -> None:
    documents.seek(0)
    documents.read(1)
    sys.stdout.write("[")
    shutil.copyfileobj(documents, sys.stdout)
    print("]")
