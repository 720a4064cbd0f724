"""Deletes a retired version's files for good. Its record stays, so that its number is not given out again."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from cutlayer.errors import InputError
from cutlayer.formats.release import Index
from cutlayer.service.queue.search import START, JobFilter, search_in_steps
from cutlayer.service.queue.worker_reports import WorkerReports
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client
from cutlayer.service.registry.models import Model, Models, Version
from cutlayer.service.registry.release_store import ReleaseStore


class Deleted(NamedTuple):
    files: list[str]
    # The versions, each as "NAME VERSION", that keep one of its heads' weights in the store.
    heads_kept_for: list[str]


def files_of(store: ReleaseStore, release: str) -> list[str]:
    index = Index.read(store.read(release))
    return [*(head.weights for head in index.heads), index.extractor, release]


def kept_versions(models: Iterable[Model]) -> list[tuple[Model, Version]]:
    return [(model, version) for model in models for version in model.versions if not version.is_deleted]


def delete_version(client: Client, store: ReleaseStore, name: str, number: int) -> Deleted:
    """Files that another version has too are left. After an interruption, running it again deletes the rest."""
    models = Models(client)
    version = _require_retired(models.require(name), number)
    for status in ("queued", "running"):
        if any(search_in_steps(client, JobFilter(model=name, version=number, status=status), START, 1)):
            raise InputError(f'Version {number} of "{name}" has unfinished jobs. Delete it when they have ended.')
    files = version.deleted_files or files_of(store, version.release)

    def mark(_: Model | None) -> Model:
        model = models.require(name)
        marked = replace(_require_retired(model, number), deleted_files=files)
        return replace(model, versions=[marked if each.number == number else each for each in model.versions])

    # The record first, so that nothing promotes or backs up a version whose files are half gone.
    models.change(name, mark)
    others = kept_versions(models.all())
    # A release that is being published has no record yet.
    releases = {other.release for _, other in others} | {staged.release for staged in WorkerReports(client).staged()}
    needed = {release: set(files_of(store, release)) for release in releases}
    unneeded = [file for file in dict.fromkeys(files) if not any(file in theirs for theirs in needed.values())]
    for file in unneeded:
        store.delete(file)

    kept_baselines = {other.extractor + head_id for _, other in others for head_id in other.head_ids.values()}
    for baseline in {version.extractor + head_id for head_id in version.head_ids.values()} - kept_baselines:
        client.hdel(keyspace.BASELINES, baseline)
    weights = set(files) - {version.extractor, version.release}
    return Deleted(
        unneeded, [f"{model.name} {other.number}" for model, other in others if weights & needed[other.release]]
    )


def clear_cache(client: Client, store: ReleaseStore) -> None:
    """With a remote store, each host holds copies of its files, and must remove the deleted ones by itself."""
    for model in Models(client).all() if store.url else ():
        for version in model.versions:
            for file in version.deleted_files:
                store.forget_if_gone(file)


def _require_retired(model: Model, number: int) -> Version:
    version = model.version(number)
    if not version.retired:
        command = f"cutlayer models retire {model.name} {number}"
        raise InputError(f'Version {number} of "{model.name}" is not retired. First run: {command}')
    return version
