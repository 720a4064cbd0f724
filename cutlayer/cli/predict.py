"""`cutlayer predict`: what a phone does, from the command line."""

import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from cutlayer.cli.common import Json, printable
from cutlayer.errors import InputError

commands = typer.Typer()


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

    if missing := [str(file) for file in files if not file.is_file()]:
        raise InputError(f"There is no such file: {', '.join(missing[:5])}.")
    model = Client(max_bits=max_bits, timeout=timeout).model(name)
    # Where each sample in flight came from: its file, its row, and how many rows the file has.
    origins: deque[tuple[Path, int, int]] = deque()

    def samples() -> Iterator[Any]:
        for file in files:
            found = model.extractor.read(file)
            for row, sample in enumerate(found):
                origins.append((file, row, len(found)))
                yield sample

    documents = []
    # Results on a terminal show progress by themselves.
    quiet = not sys.stderr.isatty() or (sys.stdout.isatty() and not as_json)
    with Progress(console=Console(stderr=True), transient=True, disable=quiet, redirect_stdout=False) as progress:
        bar = progress.add_task("Predicting", total=len(files))
        for result in model.predict_many(samples(), head=head, top_k=top_k):
            file, row, rows = origins.popleft()
            progress.advance(bar, 1 / rows)
            if as_json:
                documents.append({"file": str(file), "row": row, **msgspec.structs.asdict(result)})
            else:
                place = printable(f"{file}:{row}" if rows > 1 else str(file))
                label = "(no match)" if result.label is None else printable(result.label)
                print(f"{place}\t{label}\t{result.score:.3f}")
    if as_json:
        print(msgspec.json.encode(documents).decode())
