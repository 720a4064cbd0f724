"""`cutlayer predict`: what a phone does, from the command line."""

import contextlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import typer

from cutlayer.cli.common import Json, printable
from cutlayer.errors import InputError

if TYPE_CHECKING:
    from cutlayer.client import Model

commands = typer.Typer()


class Origin(NamedTuple):
    file: Path
    row: int
    rows: int
    sample: Any

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.row}" if self.rows > 1 else str(self.file))


@contextlib.contextmanager
def _naming_the_file(model: "Model", flying: Iterable[Origin]) -> Iterator[None]:
    """Samples are extracted in batches, so the one at fault is found by trying each alone."""
    try:
        yield
    except InputError:
        for origin in flying:
            try:
                model.extract([origin.sample])
            except InputError as error:
                raise InputError(str(error) if origin.file.name in str(error) else f"{origin}: {error}") from None
        raise


@commands.command()
def predict(
    name: Annotated[str, typer.Argument(help="The model.")],
    files: Annotated[list[Path], typer.Argument(help="Images, arrays, tables, recordings or lines of text.")],
    head: Annotated[str | None, typer.Option(help="Which of the model's heads answers.")] = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many labels each result ranks.")] = 5,
    max_bits: Annotated[float | None, typer.Option(help="Refuse an extractor that sends more bits a sample.")] = None,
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
    model = Client(max_bits=max_bits, timeout=timeout).model(name)
    flying: deque[Origin] = deque()

    def samples() -> Iterator[Any]:
        for file in files:
            found = model.extractor.read(file)
            for row, sample in enumerate(found):
                flying.append(Origin(file, row, len(found), sample))
                yield sample

    documents = []
    # Results on a terminal show progress by themselves.
    quiet = not sys.stderr.isatty() or (sys.stdout.isatty() and not as_json)
    progress = Progress(console=Console(stderr=True), transient=True, disable=quiet, redirect_stdout=False)
    with progress, _naming_the_file(model, flying):
        bar = progress.add_task("Predicting", total=len(files))
        for result in model.predict_many(samples(), head=head, top_k=top_k):
            origin = flying.popleft()
            progress.advance(bar, 1 / origin.rows)
            if as_json:
                documents.append({"file": str(origin.file), "row": origin.row, **msgspec.structs.asdict(result)})
            else:
                label = "(no match)" if result.label is None else printable(result.label)
                print(f"{origin}\t{label}\t{result.score:.3f}")
    if as_json:
        print(msgspec.json.encode(documents).decode())
