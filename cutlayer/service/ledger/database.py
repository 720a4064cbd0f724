"""The connection to the ledger, and its two kinds of transaction."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, Table, exc
from sqlalchemy.dialects import postgresql, sqlite

from cutlayer.errors import InputError
from cutlayer.service import ledger_file
from cutlayer.service.ledger import migrations
from cutlayer.service.ledger.errors import LedgerNeeded, LedgerUnavailable
from cutlayer.service.settings import DATABASE_URL_FORM, Settings

MOST_CONNECTIONS = 16
# The number of PostgreSQL's advisory lock that writers hold: "cutlayer" in ASCII.
_WRITER_LOCK = 0x6375746C61796572
_BEGIN_WRITE = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": (
        f"SET LOCAL lock_timeout = '{ledger_file.LOCK_SECONDS}s';"
        # A writer that is frozen, or cut off, must not keep the lock.
        f"SET LOCAL idle_in_transaction_session_timeout = '{2 * ledger_file.LOCK_SECONDS}s';"
        f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
    ),
}
# DATABASE_URL's own query overrides these.
_POSTGRESQL_OPTIONS = {"connect_timeout": "2", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
# Alembic keeps the running migration in a global.
_migrating = threading.Lock()


class Ledger:
    """Any thread may use it. It connects when it is first used, and then brings the tables up to date."""

    def __init__(self, engine: Engine, place: str, file: Path | None = None) -> None:
        self.engine = engine
        # Where it is, without its password.
        self.place = place
        # None for PostgreSQL.
        self.file = file
        self._is_migrated = False

    @staticmethod
    def open(settings: Settings) -> "Ledger | None":
        if settings.database_url:
            return Ledger._postgresql(settings.database_url)
        return Ledger.in_file(ledger_file.path(settings)) if settings.has_ledger else None

    @staticmethod
    def require(settings: Settings, purpose: str) -> "Ledger":
        """`purpose` opens the error's sentence, as in "Listing jobs"."""
        if ledger := Ledger.open(settings):
            return ledger
        raise LedgerNeeded(purpose)

    @staticmethod
    def in_file(file: Path) -> "Ledger":
        url = URL.create("sqlite", database=str(file))
        return Ledger(_engine(url, creator=lambda: ledger_file.connect(file)), f"in {file}", file)

    @staticmethod
    def _postgresql(text: str) -> "Ledger":
        try:
            url = sqlalchemy.make_url(text)
        except (exc.ArgumentError, ValueError):
            raise InputError(DATABASE_URL_FORM) from None
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_OPTIONS, **url.query})
        # Without prepared statements, it also works through a pooler such as PgBouncer.
        engine = _engine(url, pool_pre_ping=True, connect_args={"prepare_threshold": None})
        host = url.host or url.query.get("host", "")
        return Ledger(engine, f"at {host}:{url.port or 5432}/{url.database or ''}")

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        """For queries. Each statement sees all that was committed before it began, and waits for no writer."""
        with self._translating_errors():
            self._migrate_once()
            with self.engine.connect() as connection:
                yield connection

    @contextlib.contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction, which is on the disk once the block ends. Keep it short.

        In the whole service one runs at a time, on PostgreSQL as on SQLite, so what it has read stays true.
        """
        with self._translating_errors():
            self._migrate_once()
            with self._as_only_writer() as connection:
                yield connection

    def ask_for_scrub(self) -> None:
        """Have the home's last command write the SQLite file anew, so that nothing deleted is left in it."""
        if self.file:
            ledger_file.ask_for_scrub(self.file)

    def close(self) -> None:
        self.engine.dispose()

    @contextlib.contextmanager
    def _as_only_writer(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql(_BEGIN_WRITE[connection.dialect.name])
            yield connection

    def _migrate_once(self) -> None:
        if self._is_migrated:
            return
        with self.engine.connect() as connection:
            is_current = migrations.is_current(connection)
        if not is_current:
            with _migrating, self._as_only_writer() as connection:
                migrations.upgrade(connection)
        self._is_migrated = True

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            # Only the first line, since PostgreSQL's details can quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            remedy = "Check the free space on its disk" if self.file else "Check that it runs, and DATABASE_URL"
            raise LedgerUnavailable(f"The ledger {self.place} failed: {cause}. {remedy}.") from None


def _engine(url: URL, **options: object) -> Engine:
    return sqlalchemy.create_engine(
        url,
        poolclass=sqlalchemy.QueuePool,
        pool_size=MOST_CONNECTIONS,
        max_overflow=0,
        pool_timeout=ledger_file.LOCK_SECONDS,
        # The connection that was used last has the warmest cache.
        pool_use_lifo=True,
        hide_parameters=True,
        **options,
    )


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that has `on_conflict_do_update`, `on_conflict_do_nothing` and `excluded`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def insert_many(connection: Connection, table: Table, columns: Sequence[str], rows: list[tuple[object, ...]]) -> None:
    """Hand numbers and bytes straight to the driver. SQLAlchemy's work on each row would cost as much as SQLite's."""
    marks = ", ".join(["?" if connection.dialect.name == "sqlite" else "%s"] * len(columns))
    connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES ({marks})", rows)
