"""Copies of the whole ledger, for backups. A copy is an SQLite file, whichever database the ledger is in."""

import contextlib
from pathlib import Path

from sqlalchemy import Connection, delete, func, insert, select

from cutlayer.errors import InputError
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.schema import metadata
from cutlayer.service.ledger.tables import progress

ROWS_AT_ONCE = 1000


def write(ledger: Ledger, file: Path) -> None:
    """Write the ledger as it is at one moment to a new file. The file holds nothing of deleted rows."""
    with ledger.read() as source:
        if ledger.file:
            source.exec_driver_sql("VACUUM INTO ?", (str(file),))
            return
        source.execution_options(isolation_level="REPEATABLE READ")
        with contextlib.closing(Ledger.in_file(file)) as copy, copy.write() as target:
            _copy_tables(source, target)


def restore(file: Path, ledger: Ledger) -> None:
    """Fill an empty ledger from a copy, which is used up. A copy from an older cutlayer is migrated."""
    if ledger.file:
        if ledger.file.exists():
            raise InputError(f"{ledger.file} already exists. Restore into an empty CUTLAYER_HOME.")
        ledger.file.parent.mkdir(mode=0o700, exist_ok=True)
        file.rename(ledger.file)
        return
    with contextlib.closing(Ledger.in_file(file)) as copy, copy.read() as source, ledger.write() as target:
        if any(target.execute(select(table).limit(1)).first() for table in metadata.sorted_tables if table != progress):
            raise InputError(f"The ledger {ledger.place} is not empty. Point DATABASE_URL at an empty database.")
        _copy_tables(source, target)
        # PostgreSQL's counters do not notice the numbers that were copied.
        for table in metadata.sorted_tables:
            if (column := table.autoincrement_column) is not None:
                counter = func.pg_get_serial_sequence(table.name, column.name)
                target.execute(select(func.setval(counter, func.max(column))))


def _copy_tables(source: Connection, target: Connection) -> None:
    target.execute(delete(progress))
    for table in metadata.sorted_tables:
        rows = source.execute(select(table).execution_options(yield_per=ROWS_AT_ONCE))
        for some in rows.mappings().partitions():
            target.execute(insert(table), [dict(row) for row in some])
