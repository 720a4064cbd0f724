"""The `cutlayer` command. Commands import what they need when they run, so that each starts quickly."""

import sys

import typer

from cutlayer.cli import (
    console,
    cut,
    demo,
    keys,
    link,
    models,
    operations,
    predict,
    repeated_options,
    serving,
    training,
)
from cutlayer.errors import CutlayerError
from cutlayer.terminal import printable_lines

cli = typer.Typer(
    help="Private split inference: train, publish, serve and predict.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks can print local variables, and those hold keys and features.
    pretty_exceptions_enable=False,
)
for group in (demo, training, cut, models, keys, serving, link, predict, operations, console):
    cli.add_typer(group.commands)
repeated_options.refuse_in(cli)


def main() -> None:
    try:
        cli(prog_name="cutlayer")
    except (CutlayerError, OSError) as error:
        # Messages quote names from files, servers and Redis.
        sys.exit(printable_lines(f"cutlayer: {error}"))
