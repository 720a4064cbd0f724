"""`cutlayer cut`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cutlayer.cli.common import Json, report, require, table
from cutlayer.cli.training import Data, Group, Limit, Private, Seed, Split
from cutlayer.errors import InputError
from cutlayer.terminal import printable
from cutlayer.training.options import LIMIT, Output

commands = typer.Typer()


@commands.command()
def cut(
    model: Annotated[str, typer.Argument(help="A Hugging Face or timm model: its name on the hub, or its folder.")],
    data: Data,
    out: Annotated[Path | None, typer.Option(help="The folder to write the release to.", metavar="DIR")] = None,
    list_places: Annotated[bool, typer.Option("--list", help="Show the places to cut at, and stop.")] = False,
    label: Annotated[
        list[str] | None,
        typer.Option(help="Fit a new classifier for this column. Default: a folder's classes, or none.", metavar="COL"),
    ] = None,
    output: Annotated[Output | None, typer.Option(help="What the answers are, if the guess is wrong.")] = None,
    private: Private = None,
    at: Annotated[
        str | None, typer.Option(help="A name or number from --list. Default: a tenth of the weights.", metavar="PLACE")
    ] = None,
    bytes: Annotated[
        int | None, typer.Option(help="The most to send. Default: the fewest that keep the answers.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="A photo's longer side, or the most tokens or sound samples.")
    ] = None,
    hide: Annotated[bool, typer.Option(help="Also train against rebuilding and the private labels.")] = False,
    epochs: Annotated[int | None, typer.Option(help="Passes over the data. Default: some minutes' worth.")] = None,
    input: Annotated[
        list[str] | None, typer.Option(help="The column or array that holds the samples.", metavar="COL")
    ] = None,
    split: Split = None,
    group: Group = None,
    limit: Limit = LIMIT,
    seed: Seed = 0,
    overwrite: Annotated[bool, typer.Option(help="Replace what is in --out, even an enrolled gallery.")] = False,
    as_json: Json = False,
) -> None:
    """Cut a finished model in two: a small part for the phone, and the rest for the server."""
    require("train")
    from cutlayer import training

    if list_places:
        places = training.list_places(model, data, size=size, input=input or ())
        return report(places, _places_table(places), as_json)
    if out is None:
        raise InputError("Name the release's folder with --out, or pass --list to see the places.")
    result = training.cut(
        model,
        data,
        out=out,
        label=label or (),
        output=output,
        private=private or (),
        split=split,
        group=group,
        input=input or (),
        at=at,
        bytes=bytes,
        size=size,
        hide=hide,
        epochs=epochs,
        limit=limit,
        seed=seed,
        overwrite=overwrite,
    )
    return report(result, _summary(result, out), as_json)


def _places_table(places: list[dict[str, Any]]) -> str:
    rows = [
        {
            "": f"{place['number']}{'*' if place['default'] else ''}",
            "place": place["place"],
            "shape": "×".join(map(str, place["shape"])),
            "weights": f"{place['device_share']:.1%}",
            "work": f"{place['work_share']:.0%}",
            "bundle": f"{place['bundle_bytes'] / 1e6:.1f} MB",
            "time": f"{place['device_ms']:,.0f} ms",
        }
        for place in places
    ]
    return f"{table(rows)}\nEach row is what the phone would hold and do. Times are on one core here. * is the default."


def _summary(result: dict[str, Any], release: Path) -> str:
    from cutlayer.training.auditor import cut_findings, summary

    found = result["cut"]
    opening = (
        f"Cut after {printable(found['place'])}. The phone holds {found['device_share']:.0%} of the weights and does "
        f"{found['work_share']:.0%} of the work. On {found['samples']:,} test samples:"
    )
    ways = table(cut_findings.table(found, result["reconstruction"]))
    audit = map(printable, summary.plain_words(result))
    return "\n".join([opening, ways, *found["conclusions"], "", *audit, f"Report: {release / 'report.html'}"])
