"""The ledger's connection and migrations, on SQLite and on PostgreSQL."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, update

from cutlayer.errors import FormatError, InputError
from cutlayer.service.ledger import migrations
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.errors import LedgerNeeded, LedgerUnavailable
from cutlayer.service.ledger.schema import metadata
from cutlayer.service.ledger.tables import progress
from cutlayer.service.settings import Settings
from tests.support.service import free_port

FIRST_USE = """
import sys
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.settings import Settings
ledger = Ledger.open(Settings(home=sys.argv[1], database_url=sys.argv[2]))
print(flush=True)
input()
with ledger.write() as connection:
    connection.exec_driver_sql("UPDATE cutlayer_progress SET batch = batch + 1")
"""


def test_the_migrations_make_the_declared_tables(ledger):
    assert len(set(migrations.revisions())) == len(migrations.revisions())
    with ledger.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
    assert all(name.startswith("cutlayer_") for name in metadata.tables)


def test_processes_that_start_together_migrate_once(tmp_path, database_url):
    command = [sys.executable, "-c", FIRST_USE, str(tmp_path), database_url]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert [process.wait() for process in processes] == [0, 0]
    with Ledger.open(Settings(home=str(tmp_path), database_url=database_url)).read() as connection:
        assert connection.scalars(select(progress.c.batch)).all() == [2]


def test_writers_take_turns_and_a_failed_one_changes_nothing(ledger):
    def add_one(fails=False):
        with ledger.write() as connection:
            connection.execute(update(progress).values(batch=connection.scalar(select(progress.c.batch)) + 1))
            assert not fails

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, [False] * 20))
    with pytest.raises(AssertionError):
        add_one(fails=True)
    with ledger.read() as connection:
        assert connection.scalar(select(progress.c.batch)) == 20


def test_tables_from_a_newer_cutlayer_are_refused(ledger):
    with ledger.write() as connection:
        connection.exec_driver_sql(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(FormatError, match="newer cutlayer"), Ledger(ledger.engine, ledger.place).read():
        pass


def test_each_wrong_setting_is_named_without_the_password():
    with pytest.raises(LedgerNeeded, match=r"Usage needs the ledger.*DATABASE_URL"):
        Ledger.require(Settings(redis_url="redis://127.0.0.1"), "Usage")
    for url in ("mysql://u:hunter2@127.0.0.1/d", "hunter2", "postgresql://u:hunter2@127.0.0.1:port/d"):
        with pytest.raises(InputError, match="DATABASE_URL must look like") as raised:
            Ledger.open(Settings(database_url=url))
        assert "hunter2" not in str(raised.value)
    absent = Ledger.open(Settings(database_url=f"postgres://u:hunter2@127.0.0.1:{free_port()}/d"))
    with pytest.raises(LedgerUnavailable, match="refused") as raised, absent.read():
        pass
    assert "hunter2" not in str(raised.value)


def test_commands_and_senders_start_without_the_database_libraries():
    modules = (
        "cutlayer.cli, cutlayer.service.ops.checks, cutlayer.service.ops.status, cutlayer.workers.webhooks.__main__"
    )
    code = f"import sys, {modules}; sys.exit(bool({{'sqlalchemy', 'alembic', 'psycopg'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
