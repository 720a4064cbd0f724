"""Commands that make and measure releases."""

import typer

commands = typer.Typer()
