"""`cutlayer models compare`."""

from typing import Annotated

import msgspec
import typer

from cutlayer.cli.common import Json, report
from cutlayer.cli.session import session
from cutlayer.terminal import printable


def compare(
    name: str,
    days: Annotated[int, typer.Option(min=1, max=90, help="How many days to look back.")] = 7,
    as_json: Json = False,
) -> None:
    """Show each version's accuracy from feedback, its latency, and how far its answers have drifted from its audit."""
    with session() as (client, settings):
        from cutlayer.service.ledger.database import Ledger
        from cutlayer.service.ops import comparison
        from cutlayer.service.registry.models import Models

        model = Models(client).require(name)
        baselines = comparison.read_baselines(client, model)
        with Ledger.require(settings, "Comparing versions").read() as connection:
            standings = comparison.compare(connection, model, baselines, days)

    blocks = []
    for each in standings:
        lines = {
            "Jobs": f"{each.jobs:,}, of which {each.failed:,} failed",
            "Latency": f"median {each.median_ms:g} ms, p99 {each.p99_ms:g} ms" if each.median_ms is not None else "",
            "Feedback": f"{each.describe_grade()}, from {each.answers:,} answers" if each.answers else "none",
            f"Against version {model.current.number}": each.describe_difference(),
            "Labels moved": comparison.describe_drift(each.label_drift),
            "Scores moved": comparison.describe_drift(each.score_drift),
        }
        title = f'Version {each.version} ({each.state}), head "{printable(each.head)}"'
        blocks.append("\n".join([title, *(f"  {label + ':':<22}{text}" for label, text in lines.items() if text)]))
    report(msgspec.to_builtins(standings), "\n\n".join(blocks), as_json)
