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

from cutlayer.cli.common import Json
from cutlayer.errors import InputError
from cutlayer.terminal import printable

if TYPE_CHECKING:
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
    files: Annotated[list[Path], typer.Argument(help="Images, arrays, tables, recordings or lines of text.")],
    head: Annotated[list[str] | None, typer.Option(help="The head that answers. Repeat it for several.")] = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many labels each result ranks.")] = 5,
    max_bits: Annotated[float | None, typer.Option(help="Refuse an extractor that sends more bits a sample.")] = None,
    require_verdict: Annotated[
        list[str] | None, typer.Option(help="Refuse an extractor whose audit had another verdict. Repeats.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for each job.")] = 30,
    as_json: Json = False,
) -> None:
    """Extract features here and have the server answer. Reads CUTLAYER_URL, CUTLAYER_KEY and CUTLAYER_PUBLISHER."""
    from rich.console import Console
    from rich.progress import Progress

    from cutlayer.client import Client

    if folder := next(filter(Path.is_dir, files), None):
        raise InputError(f"{folder} is a folder. Name the files in it: {folder / '*'}")
    if missing := [str(file) for file in files if not file.is_file()]:
        raise InputError(f"There is no such file: {', '.join(missing[:5])}.")
    model = Client(max_bits=max_bits, require_verdict=require_verdict or None, timeout=timeout).model(name)
    heads = list(dict.fromkeys(head)) if head else None

    # Results on a terminal show progress by themselves.
    quiet = not sys.stderr.isatty() or (sys.stdout.isatty() and not as_json)
    progress = Progress(console=Console(stderr=True), transient=True, disable=quiet, redirect_stdout=False)
    # JSON waits in a file, so that a run that fails prints none of it and a long run holds none of it in memory.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as documents:
        with progress:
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
