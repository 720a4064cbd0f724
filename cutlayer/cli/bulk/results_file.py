"""A bulk run's CSV file, and the record beside it that lets the run go on after any interruption.

The record names only lines that are on disk. A run that goes on cuts off whatever was written after them, so no line
is lost or doubled. The record is removed when the run ends, so a file without one is whole.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import filelock
import msgspec

from cutlayer.cli.bulk.lines import Position
from cutlayer.cli.spreadsheet import csv_text
from cutlayer.errors import InputError
from cutlayer.files import write_atomically

SAVE_SECONDS = 1.0
_READ_BYTES = 1 << 20


class Plan(msgspec.Struct, frozen=True):
    """What must be the same for two runs to write one file."""

    model: str
    release: str
    heads: list[str]
    top_k: int
    wanted_ids: list[str]
    # A hash of the input files' names, in their order.
    files: str


class Progress(msgspec.Struct, frozen=True):
    format: Literal[1]
    plan: Plan
    id_columns: list[str]
    position: Position = Position()
    # How many samples each version of the model has answered, and how many lines have an error.
    answered: dict[int, int] = {}
    errors: int = 0
    # The length and SHA-256 of the results up to `position`.
    size: int = 0
    hash: str = hashlib.sha256().hexdigest()


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path.with_name(f"{path.name}.unfinished")
        self._lock = path.with_name(f"{path.name}.lock")

    @property
    def own_files(self) -> set[Path]:
        return {path.resolve() for path in (self.path, self.record, self._lock)}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system ends the lock with its process, so a killed run holds up nothing."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._lock).acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"Another run is writing {self.path}. Wait for it, or name another file.") from None
        try:
            with lock:
                yield
        finally:
            self._lock.unlink(missing_ok=True)

    def unfinished(self) -> Progress | None:
        """How far an earlier run came, if there is one to go on with."""
        if not self.record.exists():
            if self.path.exists():
                raise InputError(f"{self.path} exists, and is not unfinished. Pass --overwrite, or name another file.")
            return None
        # Deleting the results is a plain way to ask for a new start.
        if not self.path.exists():
            return None
        try:
            return msgspec.json.decode(self.record.read_bytes(), type=Progress)
        except msgspec.DecodeError:
            raise self.cannot_go_on(f"{self.record.name} is damaged, or from a newer cutlayer") from None

    def cannot_go_on(self, cause: str) -> InputError:
        return InputError(
            f"{self.path} cannot be continued, because {cause}. Start again with --overwrite, or name another file."
        )

    @contextlib.contextmanager
    def writing(self, progress: Progress) -> Iterator["Writer"]:
        """Add lines after those of `progress`. The run counts as finished if the block ends without an error."""
        # First, so that results which are not whole are never without their record.
        write_atomically(self.record, msgspec.json.encode(progress))
        self.path.touch()
        with self.path.open("r+b") as file:
            writer = Writer(file, self.record, progress)
            if not writer.read_earlier_lines():
                raise self.cannot_go_on("it has been edited")
            try:
                yield writer
            finally:
                writer.save()
        self.record.unlink()


class Writer:
    def __init__(self, file: BinaryIO, record: Path, progress: Progress) -> None:
        self.progress = progress
        self._file = file
        self._record = record
        self._hash = hashlib.sha256()
        self._saved = time.monotonic()

    def read_earlier_lines(self) -> bool:
        """If the file begins as the record says, cut it off there. Otherwise leave it alone, and return False."""
        while chunk := self._file.read(min(self.progress.size - self._file.tell(), _READ_BYTES)):
            self._hash.update(chunk)
        if self._hash.hexdigest() != self.progress.hash:
            return False
        self._file.truncate(self.progress.size)
        return True

    def add(self, rows: Iterable[Iterable[object]], **changes: object) -> None:
        """Write lines, and then make these changes to the progress, all in one step."""
        # A file's name can hold bytes that are not text.
        data = csv_text(rows).encode(errors="backslashreplace")
        self._file.write(data)
        self._file.flush()
        self._hash.update(data)
        size = self.progress.size + len(data)
        self.progress = msgspec.structs.replace(self.progress, size=size, hash=self._hash.hexdigest(), **changes)
        if time.monotonic() - self._saved > SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        os.fsync(self._file.fileno())
        write_atomically(self._record, msgspec.json.encode(self.progress))
        self._saved = time.monotonic()
