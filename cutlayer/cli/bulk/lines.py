"""The input of a bulk run, as the lines that the results will have: one for each sample, good or bad."""

import functools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cutlayer.device.inputs import feeds
from cutlayer.device.inputs.samples import Samples
from cutlayer.errors import InputError
from cutlayer.formats.inputs import Input
from cutlayer.formats.release import digest, file_digest
from cutlayer.terminal import printable

# Such as id, UUID, order_id, Order ID and orderId, but not grid or paid.
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid))|.*[a-z](Id|ID)")


class Position(msgspec.Struct, frozen=True, gc=False):
    """A place in the input: after this many lines of this file. `content` is a hash of all files up to that one."""

    file: int = 0
    lines: int = 0
    content: str = ""


class Line(NamedTuple):
    """A sample, or the `fault` that keeps it from being one. A file that cannot be read has one line, with no row."""

    file: Path
    row: int | None
    ids: list[str]
    sample: Any
    fault: str | None
    after: Position
    # The share of all the input that is done after it.
    share_done: float


class Lines:
    def __init__(self, spec: Input, files: Sequence[Path]) -> None:
        self._files = files
        # The first file is asked for twice, and may be a large table.
        self._read = functools.lru_cache(1)(functools.partial(feeds.read, spec, lenient=True))
        self._content_up_to = functools.lru_cache(1)(self._hash_files)

    def id_columns(self, wanted: Sequence[str]) -> list[str]:
        """The wanted columns as the first readable file spells them, or else those that are named like ids."""
        # A file is hashed before it is read, so that a change in between keeps the run from going on later.
        self._content_up_to(0)
        errors = []
        for file in self._files:
            try:
                table = self._read(file).table
            except (InputError, OSError) as error:
                errors.append(error)
                continue
            if table is not None:
                return [table.find(name) for name in wanted] or list(filter(_ID_NAME.fullmatch, table.columns))
            if wanted:
                raise InputError(f'{file} is not a table, so leave out --id. The column "file" names each sample.')
            return []
        raise errors[0]

    def is_unchanged(self, position: Position) -> bool:
        """Whether the files up to a position hold what they held. Later ones have not been used yet."""
        return not position.lines or self._content_up_to(position.file) == position.content

    def after(self, start: Position, id_columns: Sequence[str]) -> Iterator[Line]:
        content = self._content_up_to(start.file)
        for index in range(start.file, len(self._files)):
            if index > start.file:
                content = _with_file(content, self._files[index])
            yield from self._of_file(index, start.lines if index == start.file else 0, content, id_columns)

    def _of_file(self, index: int, skipped: int, content: str, id_columns: Sequence[str]) -> Iterator[Line]:
        file = self._files[index]
        try:
            found = self._read(file)
            if not found:
                raise InputError(f"{file.name} holds no sample.")
        except (InputError, OSError) as error:
            if not skipped:
                after, share_done = Position(index, 1, content), (index + 1) / len(self._files)
                yield Line(file, None, [""] * len(id_columns), None, str(error), after, share_done)
            return
        finally:
            # Or this table would stay in memory while the next one is read.
            self._read.cache_clear()
        for note in found.notes:
            print(printable(note), file=sys.stderr)
        ids = [_cells(found, name) for name in id_columns]
        for number in range(skipped, len(found)):
            yield Line(
                file=file,
                row=found.row(number),
                ids=[cells[number] if cells is not None else "" for cells in ids],
                sample=found[number],
                fault=found.faults.get(number),
                after=Position(index, number + 1, content),
                share_done=(index + (number + 1) / len(found)) / len(self._files),
            )

    def _hash_files(self, last: int) -> str:
        return functools.reduce(_with_file, self._files[: last + 1], "")


def _cells(found: Samples, column: str) -> Any:
    """A column's cell for each sample, or None if this file lacks the column."""
    if found.table is None or column not in found.table:
        return None
    cells = found.table.texts(column)
    return cells if found.table_rows is None else cells.gather(found.table_rows)


def _with_file(content: str, file: Path) -> str:
    try:
        return digest(f"{content} {file_digest(file)}".encode())
    except OSError:
        return digest(f"{content} unreadable".encode())
