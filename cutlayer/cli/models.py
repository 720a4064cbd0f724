"""Commands that publish releases and manage a model's versions."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cutlayer.cli.common import Json, installed, report, require, table, when
from cutlayer.cli.compare import compare
from cutlayer.cli.session import session
from cutlayer.errors import FormatError, InputError
from cutlayer.terminal import printable

if TYPE_CHECKING:
    from cutlayer.formats.release import Release
    from cutlayer.service.registry.models import Model

commands = typer.Typer()
models = typer.Typer(help="List, compare, promote, roll back and retire versions.")
commands.add_typer(models, name="models")
models.command()(compare)

Pool = Annotated[
    str | None, typer.Option(help="The pool whose workers run this model. It stays as it was if not given.")
]


@commands.command()
def publish(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A release, from `cutlayer train` or package().")],
    name: Annotated[str, typer.Option(help="The model's name.")],
    unaudited: Annotated[bool, typer.Option("--unaudited", help="Publish a release that has no audit.")] = False,
    accept_leak: Annotated[
        bool, typer.Option("--accept-leak", help="Publish a release whose audit failed. It is signed as failed.")
    ] = False,
    fast: Annotated[
        Path | None,
        typer.Option(metavar="F.npy", help="Use lower precision, if it agrees with float32 on these features."),
    ] = None,
    canary: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Give it only this share of the current version's jobs, to try it."),
    ] = None,
    pool: Pool = None,
    new_publisher: Annotated[
        bool, typer.Option("--new-publisher", help="Sign with a key that installed apps may not have pinned.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Sign a release, and make it the model's current version."""
    from cutlayer.formats.release import Release

    with session() as (client, settings):
        from cutlayer.service.registry.rollout import Rollout

        release = _faster(Release.open(folder), fast) if fast else Release.open(folder)
        model = Rollout(client, settings).publish(
            release,
            name,
            pool=pool,
            unaudited=unaudited,
            accept_leak=accept_leak,
            new_publisher=new_publisher,
            canary=canary,
            try_heads=lambda: _try_heads(release),
        )
    if model.canary:
        number, percent = model.canary.version, model.canary.percent
        text = (
            f'Version {number} of "{name}" takes {percent:g}% of version {model.current.number}\'s jobs.\n'
            f"See how it does with `cutlayer models compare {name}`. "
            f"Then `cutlayer models promote {name} {number}`, or `cutlayer models rollback {name}`."
        )
        report({"name": name, "version": number, "canary": percent, "current": model.current.number}, text, as_json)
    else:
        _announce(model, as_json, _note_on_entries(model))


def _note_on_entries(model: "Model") -> str:
    """What a new extractor means for live galleries, if an earlier version could have some."""
    earlier = [version for version in model.versions if version != model.current]
    is_new = all(version.extractor != model.current.extractor for version in earlier)
    if not is_new or not any(version.live_galleries for version in earlier):
        return ""
    return (
        "Its extractor is new, so it matches none of the entries in live galleries. Run `cutlayer gallery enroll` "
        "again for shared ones, and have phones enrol again before you retire the old version."
    )


def _faster(release: "Release", samples: Path) -> "Release":
    require("worker")
    import numpy as np

    from cutlayer.heads.fast import make_fast

    try:
        features = np.load(samples)
    except (ValueError, EOFError):
        raise InputError(f"{samples} is not an .npy file of features. `cutlayer extract` writes one.") from None
    return make_fast(release, features, say=lambda line: typer.echo(printable(line), err=True))


def _try_heads(release: "Release") -> None:
    """When no worker is running, load and run the heads in this process, if this machine can."""
    # Workers do not run on Windows.
    if sys.platform == "win32" or not installed("worker"):
        return
    from cutlayer.heads import served
    from cutlayer.workers.inference.head_runner import HeadRunner

    features = release.index.features
    for spec in release.index.heads:
        try:
            HeadRunner(served.load(spec, release.weights(spec), features, "cpu"), spec, features, "cpu").warm()
        except Exception as error:
            raise FormatError(f'The head "{spec.name}" does not load, so nothing has changed: {error}') from None


def _announce(model: "Model", as_json: bool, note: str = "", is_news: bool = True) -> None:
    version = model.current
    summary = {
        "name": model.name,
        "version": version.number,
        "sequence": version.sequence,
        "extractor": version.extractor,
        "bits": version.features.bits,
        "verdict": version.verdict,
        "limit": version.limit,
        "private": version.private,
        "pool": model.pool,
        "publisher": model.publishers[0],
    }
    tested = f" ({', '.join(version.private)}; limit {version.limit:g} points)" if version.private else ""
    text = (
        f'"{model.name}" is now version {version.number}. Bits per sample: {version.features.bits:,.6g}. '
        f"Verdict: {version.verdict}{printable(tested)}.\nPublisher: {model.publishers[0]}"
    )
    report(summary, f"{text}\n{note}".strip() if is_news else note, as_json)


@models.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_models(None, as_json)


@models.command("list")
def list_models(name: Annotated[str | None, typer.Argument()] = None, as_json: Json = False) -> None:
    """Show each version, and the jobs that it has had."""
    with session() as (client, settings):
        from cutlayer.service.queue.jobs import Jobs
        from cutlayer.service.registry.models import Models

        found = [Models(client).require(name)] if name else Models(client).all()
        totals = Jobs(client, settings).totals()
    rows = []
    for model in found:
        for version in model.versions:
            counts = totals.get((model.name, version.number), {})
            last_ms = counts.pop("last", 0)
            rows.append(
                {
                    "model": model.name,
                    "version": version.number,
                    "state": model.state_of(version),
                    "pool": model.pool,
                    "extractor": version.extractor,
                    "heads": list(version.heads),
                    "bits": round(version.features.bits, 2),
                    "verdict": version.verdict,
                    "jobs": sum(counts.values()),
                    "last_job": when(last_ms / 1000),
                }
            )
    shown = [row | {"extractor": str(row["extractor"])[:8]} for row in rows]
    report(rows, table(shown) or "No model is published yet.", as_json)


@models.command()
def promote(name: str, version: int, pool: Pool = None, as_json: Json = False) -> None:
    """Make a version current, under a newly signed statement."""
    with session() as (client, settings):
        from cutlayer.service.registry.rollout import Rollout

        _announce(Rollout(client, settings).promote(name, version, pool=pool), as_json)


@models.command()
def rollback(name: str, as_json: Json = False) -> None:
    """End a canary, or else go back to the version before, passing over any that was rolled back."""
    with session() as (client, settings):
        from cutlayer.service.registry.rollout import Rollout

        rollout = Rollout(client, settings)
        before = rollout.models.require(name)
        model = rollout.roll_back(name)
    left, note = before.current, ""
    if before.canary:
        note = f"Version {left.number} is still current. Version {before.canary.version} is no longer its canary."
    if left.extractor != model.current.extractor:
        note = (
            f"Version {left.number} still answers phones that hold its extractor. "
            f"To stop that: cutlayer models retire {name} {left.number}"
        )
    _announce(model, as_json, note, is_news=not before.canary)


@models.command()
def retire(name: str, version: int, as_json: Json = False) -> None:
    """Stop a version taking jobs. Phones that hold its extractor fetch the current one."""
    with session() as (client, settings):
        from cutlayer.service.registry.rollout import Rollout

        model = Rollout(client, settings).retire(name, version)
    retired = [each.number for each in model.versions if each.retired]
    report(
        {"name": name, "retired": retired}, f'Retired versions of "{name}": {", ".join(map(str, retired))}.', as_json
    )


@models.command()
def delete(name: str, version: int, as_json: Json = False) -> None:
    """Remove a retired version's files for good, and the gallery entries that no other version can use."""
    with session() as (client, settings):
        from cutlayer.service.ledger import deleted_versions
        from cutlayer.service.ledger.database import Ledger
        from cutlayer.service.registry.deletion import delete_version
        from cutlayer.service.registry.models import Models
        from cutlayer.service.registry.release_store import ReleaseStore

        deleted = delete_version(client, ReleaseStore(settings), name, version)
        ledger = Ledger.open(settings)
        entries = deleted_versions.forget(ledger, Models(client).require(name), version) if ledger else 0
    text = f'Deleted version {version} of "{name}". Files: {len(deleted.files)}. Gallery entries: {entries:,}.'
    if others := ", ".join(deleted.heads_kept_for):
        text += f" Its heads stay in the store, because these versions have them too: {others}."
    report({"name": name, "version": version, **deleted._asdict(), "gallery_entries": entries}, text, as_json)
