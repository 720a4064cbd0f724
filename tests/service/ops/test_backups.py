"""Backups of a home with a ledger, and the usage that they carry."""

import csv
from unittest import mock

import pytest

from cutlayer.errors import InputError
from cutlayer.service.ledger import copies, job_rows
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.mover import Mover
from cutlayer.service.ops import backups
from cutlayer.service.redis.embedded import EmbeddedRedis
from tests.support.queue import new, run_to_end
from tests.support.service import Service


def test_jobs_that_move_during_a_backup_are_restored_once_into_the_other_database(
    make_service, database_url, postgresql, tmp_path
):
    service = make_service(database_url=database_url)
    key_id, file = service.key.split("_")[1], tmp_path / "backup.tar"
    mover = Mover(service.redis, Ledger.open(service.settings))
    service.jobs.sweep()
    ended = run_to_end(service.jobs, [new("moved", key_id, rows=2)])
    mover.move_all()
    ended += run_to_end(service.jobs, [new("moving", key_id)])

    def move_first(*arguments, write=copies.write):
        mover.move_all()
        write(*arguments)

    with mock.patch.object(copies, "write", move_first):
        backups.write(service.redis, EmbeddedRedis(service.settings), file)

    restored = Service(tmp_path / "restored", database_url="" if database_url else postgresql.new_database())
    backups.restore(EmbeddedRedis(restored.settings), file)
    with restored:
        ledger = Ledger.open(restored.settings)
        ended += run_to_end(restored.jobs, [new("later", "revoked")])
        Mover(restored.redis, ledger).move_all()
        with ledger.read() as connection:
            assert job_rows.find(connection, ["moved", "moving", "later"], 0) == ended
        rows = csv.DictReader(restored.cli("usage", "--csv").splitlines())
        assert {row["key_id"]: (row["jobs"], row["rows"]) for row in rows} == {
            key_id: ("2", "3"),
            "revoked": ("1", "1"),
        }

    if database_url:
        with pytest.raises(InputError, match="is not empty"):
            backups.restore(EmbeddedRedis(Service(tmp_path / "third", database_url=database_url).settings), file)
    else:
        assert [row["jobs"] for row in service.cli("usage", "--key", key_id, "--model", "m", "--json")] == [2]
        assert "No job has ended" in service.cli("usage", "--until", "2020-01-01")
