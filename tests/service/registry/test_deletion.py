"""Deleting a retired version."""

import tarfile

import pytest
from sqlalchemy import select

from cutlayer.errors import InputError
from cutlayer.formats.release import Release
from cutlayer.service.ledger import deleted_versions
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.galleries import enrolling
from cutlayer.service.ledger.galleries.enrolling import NewEntries, NewEntry
from cutlayer.service.ledger.galleries.names import Place
from cutlayer.service.ledger.galleries.tables import galleries
from cutlayer.service.registry import deletion
from cutlayer.service.registry.release_store import ReleaseStore
from cutlayer.service.settings import Settings
from tests.support import releases
from tests.support.queue import new


def test_a_deleted_version_is_in_no_store_no_cache_and_no_new_backup(make_service, packaged_release, tmp_path):
    (remote := tmp_path / "store").mkdir()
    service = make_service(store=remote.as_uri())
    first, store = service.version, ReleaseStore(service.settings)
    other_host = ReleaseStore(Settings(home=str(tmp_path / "other"), store=remote.as_uri()))
    own_files = set(deletion.files_of(store, first.release)) - {first.extractor}
    for name in [*own_files, first.extractor]:
        other_host.path(name)
    second = releases.with_heads(packaged_release, tmp_path / "second", seed=5)
    service.publish(second, "m")

    with pytest.raises(InputError, match="cutlayer models retire m 1"):
        deletion.delete_version(service.redis, store, "m", 1)
    service.jobs.sweep()
    service.jobs.submit([new("waiting")])
    with service.rollout() as rollout:
        rollout.retire("m", 1)
        with pytest.raises(InputError, match="unfinished jobs"):
            deletion.delete_version(service.redis, store, "m", 1)
        service.jobs.cancel("waiting")
        assert set(service.cli("models", "delete", "m", 1, "--json")["files"]) == own_files
        assert deletion.delete_version(service.redis, store, "m", 1).heads_kept_for == []
        with pytest.raises(InputError, match="has been deleted"):
            rollout.promote("m", 1)
        assert rollout.models.require("m").state_of(rollout.models.require("m").version(1)) == "deleted"

    deletion.clear_cache(service.redis, other_host)
    service.cli("backup", tmp_path / "backup.tar")
    with tarfile.open(tmp_path / "backup.tar") as archive:
        backed_up = {name.removeprefix("releases/") for name in archive.getnames()}
    assert set(Release.open(second).checked_files()) <= backed_up
    assert not own_files & (backed_up | {file.name for file in tmp_path.rglob("*") if "second" not in file.parts})
    assert other_host.local_path(first.extractor).exists()


def test_heads_that_another_version_has_stay_and_are_named(make_service, float_release, other_release):
    service = make_service()
    service.publish(float_release, "twin")
    service.publish(other_release, "m")
    with service.rollout() as rollout:
        rollout.retire("m", 1)
    assert deletion.delete_version(service.redis, ReleaseStore(service.settings), "m", 1) == ([], ["twin 1"])


def test_gallery_entries_go_with_the_last_version_that_can_use_them(make_service, float_release, other_release):
    service = make_service()
    service.publish(float_release, "m")
    current = service.publish(other_release, "m")
    ledger, store = Ledger.open(service.settings), ReleaseStore(service.settings)
    with ledger.write() as connection:
        for version in (service.version, current):
            entries = NewEntries(Place("k", "m", "staff", None), version.extractor, [NewEntry(b"ann", b"row")])
            enrolling.enroll(connection, entries, service.settings)
    removed = []
    with service.rollout() as rollout:
        rollout.retire("m", 2)
        for number in (1, 2):
            deletion.delete_version(service.redis, store, "m", number)
            removed.append(deleted_versions.forget(ledger, rollout.models.require("m"), number))
    with ledger.read() as connection:
        left = connection.execute(select(galleries.c.extractor, galleries.c.size)).all()
    assert (removed, left) == ([0, 1], [(current.extractor, 1)])
