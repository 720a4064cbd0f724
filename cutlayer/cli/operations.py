"""Commands for an operator: status, usage, webhook deliveries, backup and restore."""

import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from cutlayer.cli import usage
from cutlayer.cli.common import Json, report, require, table
from cutlayer.cli.session import clean_up_on_signals, home_redis, session
from cutlayer.errors import InputError
from cutlayer.terminal import printable

if TYPE_CHECKING:
    from cutlayer.service.ops.status import ServiceStatus
    from cutlayer.service.ops.storage_status import LedgerStatus
    from cutlayer.service.webhooks.deliveries import Deliveries

REPLAY_STEP = 1000
PROGRESS_EVERY = 5 * REPLAY_STEP

commands = typer.Typer()
deliveries = typer.Typer(help="List webhook deliveries, and replay them.", no_args_is_help=True)
commands.add_typer(deliveries, name="deliveries")
commands.add_typer(usage.commands)


@commands.command()
def status(
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if there is a problem, for a monitor.")] = False,
    as_json: Json = False,
) -> None:
    """Show pools, workers, the ledger and durability, and name what is wrong."""
    with session() as (client, settings):
        from cutlayer.service.ops import checks
        from cutlayer.service.ops.status import ServiceStatus
        from cutlayer.service.registry.release_store import ReleaseStore

        found, store = ServiceStatus.read(client, settings), ReleaseStore(settings)
        if settings.database_url and not (found.ledger and found.ledger.fault):
            found.problems += checks.database_faults(settings)
        found.problems += checks.emptiness(client, settings) + checks.store_faults(client, store)
    report(found, _describe(found, checks.redis_place(settings), str(store)), as_json)
    if check and found.problems:
        raise typer.Exit(1)


def _describe(found: "ServiceStatus", redis_place: str, store: str) -> str:
    from cutlayer.service.redis.durability import MEANING

    room = "" if found.least_room_bytes is None else f", {found.least_room_bytes / 2**20:,.0f} MiB left for jobs"
    pools = [{"pool": name, **msgspec.structs.asdict(pool)} for name, pool in found.pools.items()]
    workers = [
        {"worker": w.name, "device": w.device, "pools": w.pools, "rows_per_second": sum(w.rows_per_second.values())}
        for w in found.workers
    ]
    parts = [
        f"Redis {printable(found.durability.version)} {redis_place}{room}\n"
        f"Durability: {found.durability.level} ({MEANING[found.durability.level]})\n"
        f"Ledger: {printable(_describe_ledger(found.ledger))}\n"
        f"Release store: {store}\n"
        f"Webhooks: {found.webhooks.pending} pending, {found.webhooks.failed} failed",
        table(pools) or "No model is published yet.",
        table(workers) or "No worker is running.",
        *(f"Limit: {printable(str(refusal))}" for refusal in found.refusals if not refusal.is_problem),
        "\n".join(f"Problem: {printable(problem)}" for problem in found.problems) or "No problem found.",
    ]
    return "\n\n".join(parts)


def _describe_ledger(ledger: "LedgerStatus | None") -> str:
    if not ledger:
        return "none, so ended jobs stay in Redis. DATABASE_URL gives the service one"
    waiting = f"{ledger.waiting:,} waiting to be moved"
    if ledger.bytes is None or ledger.room_bytes is None:
        return f"{ledger.place or 'no mover is running'}, {waiting}"
    return (
        f"{ledger.place}, {ledger.bytes / 2**20:,.0f} MiB of jobs, {ledger.room_bytes / 2**20:,.0f} MiB left, {waiting}"
    )


@deliveries.command("list")
def list_deliveries(
    limit: Annotated[int, typer.Option(min=1, help="The most to show for each key and status.")] = 50,
    as_json: Json = False,
) -> None:
    """Show failed and pending deliveries, with their attempts."""
    with session() as (client, _):
        from cutlayer.service.registry.api_keys import Keys
        from cutlayer.service.webhooks.deliveries import Deliveries

        found = [
            (key.name, delivery)
            for key in Keys(client).all()
            for kind in ("failed", "pending")
            for delivery in Deliveries(client).listing(key.id, kind, limit)
        ]
    rows = [
        {
            "id": delivery.id,
            "key": name,
            "status": delivery.status,
            "attempts": len(delivery.attempts),
            "last": (delivery.attempts[-1].error or delivery.attempts[-1].status) if delivery.attempts else None,
        }
        for name, delivery in found
    ]
    report([delivery for _, delivery in found], table(rows) or "No delivery is failed or pending.", as_json)


@deliveries.command()
def replay(
    ids: Annotated[list[str] | None, typer.Argument(help="Deliveries to send now.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Send every failed delivery again.")] = False,
    as_json: Json = False,
) -> None:
    """Send deliveries again, with their retries begun anew."""
    if not ids and not failed:
        raise InputError("Name the deliveries to replay, or pass --failed for all that have failed.")
    with session() as (client, _):
        from cutlayer.service.registry.api_keys import Keys
        from cutlayer.service.webhooks.deliveries import Deliveries

        stored, names = Deliveries(client), list(ids or ())
        if failed:
            for key_id in Keys(client).fields():
                names += stored.names(key_id, "failed")
        replayed = _replay_in_steps(stored, list(dict.fromkeys(names)))
    # A failed delivery that has expired since it was listed is no mistake of the caller's.
    if missed := sorted(set(ids or ()) - set(replayed)):
        raise InputError(f"These are neither failed nor pending, and were not sent: {', '.join(missed)}.")
    report({"replayed": replayed}, f"{len(replayed):,} deliveries are due again.", as_json)


def _replay_in_steps(stored: "Deliveries", names: list[str]) -> list[str]:
    """Replay deliveries, and return those that are due again. Each step is short, so that jobs go on meanwhile."""
    replayed: list[str] = []
    for start in range(0, len(names), REPLAY_STEP):
        step = names[start : start + REPLAY_STEP]
        replayed += itertools.compress(step, stored.replay_many(step))
        done = start + len(step)
        if done % PROGRESS_EVERY == 0:
            print(f"Replayed {done:,} of {len(names):,}.", file=sys.stderr)
    return replayed


@commands.command()
def backup(file: Path) -> None:
    """Write the home's keys, models, releases, jobs and ledger to one file, while the service runs or not."""
    with session() as (client, settings):
        embedded = home_redis(settings)
        from cutlayer.service.ops import backups

        backups.write(client, embedded, file)
    print(f"Wrote {file}. It holds secrets and waiting jobs' features, but not the publisher's private key.")


@commands.command()
def restore(file: Path) -> None:
    """Fill an empty home from a backup."""
    require("service")
    from cutlayer.service.ops import backups
    from cutlayer.service.settings import Settings

    settings = Settings.load()
    clean_up_on_signals()
    backups.restore(home_redis(settings), file)
    print(f"Restored {settings.home_path}.")


@commands.command()
def repair() -> None:
    """Cut the home's damaged Redis log off at its first fault, so that the service starts with what came before."""
    require("service")
    from cutlayer.service.settings import Settings

    clean_up_on_signals()
    copy = home_redis(Settings.load()).repair()
    if copy is None:
        print("Redis's log is not damaged. Nothing has changed.")
        return
    print(
        "Redis starts again. Jobs that were accepted after the fault are gone, and so are later changes to keys and "
        "models: check `cutlayer keys list` and `cutlayer models list`.\n"
        f"The damaged log is kept in {copy}. It holds features, so delete it once you no longer need it."
    )
