"""`cutlayer demo`: the whole path on handwritten digits, and a live gallery of drawn symbols."""

from typing import Annotated

import typer

from cutlayer.cli.common import require

commands = typer.Typer()


@commands.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after the results.")] = False,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="By default 8000, or any free one.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 lets a phone in.")] = "127.0.0.1",
) -> None:
    """Train "even or odd" on handwritten digits, serve it, and then teach a gallery new symbols."""
    require("server", "worker", "train")
    from cutlayer.cli import demo_steps

    demo_steps.run(once, host, port)
