"""The `usage` command: what each key has asked of each model, by day."""

import sys
from datetime import date, datetime
from typing import Annotated

import typer

from cutlayer.cli.common import Json, report, table
from cutlayer.cli.session import session
from cutlayer.cli.spreadsheet import csv_text
from cutlayer.errors import InputError

commands = typer.Typer()
_DAY = ["%Y-%m-%d"]


@commands.command()
def usage(
    key: Annotated[str | None, typer.Option(help="Only this key, by its name or its id.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=_DAY, help="The first day to show.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=_DAY, help="The last day to show.")] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print only CSV on standard output.")] = False,
) -> None:
    """Show jobs, rows, bytes and head time for each key, model and day in UTC."""
    if as_json and as_csv:
        raise InputError("Pass --json or --csv, not both.")
    with session() as (client, settings):
        from cutlayer.service.ledger import usage as stored
        from cutlayer.service.ledger.database import Ledger
        from cutlayer.service.registry.api_keys import Keys
        from cutlayer.service.registry.catalog import unknown_name
        from cutlayer.service.registry.models import Models

        ledger = Ledger.require(settings, "Usage")
        # Revoked keys too, since their usage stays.
        names = {each.id: each.name for each in Keys(client).all()}
        if key and key not in {*names, *names.values()}:
            raise unknown_name("key", key, list(set(names.values())))
        if model:
            Models(client).require(model)
        with ledger.read() as connection:
            days = stored.read(connection, since.date() if since else date.min, until.date() if until else date.max)
        ledger.close()

    rows = [
        {
            "day": day.day.isoformat(),
            "key": names.get(day.key, day.key),
            "key_id": day.key,
            "model": day.model,
            **{count: round(getattr(day, count), 6) for count in stored.COUNTS},
        }
        for day in days
        if key in (None, day.key, names.get(day.key)) and model in (None, day.model)
    ]
    if as_csv:
        header = ["day", "key", "key_id", "model", *stored.COUNTS]
        sys.stdout.buffer.write(csv_text([header, *(row.values() for row in rows)]).encode())
    else:
        report(rows, table(rows) or "No job has ended on those days.", as_json)
