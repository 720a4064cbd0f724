"""The SQLite file that is the home's ledger. The home's last command cleans it, and needs no SQLAlchemy for that."""

import contextlib
import logging
import sqlite3
import sys
from pathlib import Path

from cutlayer.service.settings import Settings

log = logging.getLogger(__name__)

# How long a write waits for another writer.
LOCK_SECONDS = 10
_PRAGMAS = (
    "journal_mode = WAL",
    # A job leaves Redis once it is committed here, so a commit must be on the disk.
    "synchronous = FULL",
    "secure_delete = ON",
    # Random ids dirty a page each. A longer log lets more of them share one write to the database.
    "wal_autocheckpoint = 8192",
    f"journal_size_limit = {64 << 20}",
    "cache_size = -16384",
    # Every commit empties the other connections' caches, and a mapped page costs them no system call to read again.
    f"mmap_size = {1 << 40}",
)


def path(settings: Settings) -> Path:
    return settings.home_path / "ledger" / "ledger.sqlite"


def connect(file: Path) -> sqlite3.Connection:
    """Open the file, or make it. The connection begins no transaction by itself."""
    assert sys.platform != "win32"
    import fcntl

    file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(mode=0o700, exist_ok=True)
    connection = sqlite3.connect(file, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)
    # SQLite fails, and does not wait, when two connections change a new file's journal mode at once.
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not file.stat().st_size:
            # It lets free pages be given back to a full disk, and can only be set on a new file.
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
    return connection


def ask_for_scrub(file: Path) -> None:
    if file.exists():
        file.with_suffix(".erased").touch()


def scrub_if_asked(file: Path) -> None:
    """Write the file anew, so that it holds nothing of an erased subject.

    `secure_delete` zeroes a deleted row, but not the copies that it left behind when it was moved between pages.
    """
    request = file.with_suffix(".erased")
    if not request.exists():
        return
    try:
        with contextlib.closing(connect(file)) as connection:
            connection.execute("VACUUM")
            is_in_use, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except (sqlite3.Error, OSError) as error:
        log.warning("The ledger could not be rewritten, and may hold traces of erased subjects: %s", error)
        return
    if not is_in_use:
        request.unlink()
