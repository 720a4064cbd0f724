"""The input of a bulk run, as the lines that the results will have: one for each sample, good or bad."""

import functools
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cutlayer.device.inputs import feeds
from cutlayer.device.inputs.samples import Samples
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.errors import InputError
from cutlayer.formats.inputs import Input
from cutlayer.formats.release import digest, file_digest
from cutlayer.terminal import printable

# Such as id, UUID, order_id, Order ID and orderId, but not grid or paid.
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid|guid))|.*[a-z](Id|ID)")
_READING = Reading(lenient=True, in_parts=True)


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


class Lines:
    def __init__(self, spec: Input, files: Sequence[Path]) -> None:
        self._files = files
        self._spec = spec
        # What `id_columns` has read already, which may be a whole large workbook.
        self._begun: dict[Path, Iterator[Samples]] = {}
        self._content_up_to = functools.lru_cache(1)(self._hash_files)

    def id_columns(self, wanted: Sequence[str]) -> list[str]:
        """The wanted columns as the first readable file spells them, or else those that are named like ids."""
        # A file is hashed before it is read, so that a change in between keeps the run from going on later.
        self._content_up_to(0)
        errors = []
        for file in self._files:
            try:
                first = next(parts := self._parts(file))
            except (InputError, OSError) as error:
                errors.append(error)
                continue
            self._begun[file] = itertools.chain([first], parts)
            if (table := first.table) is not None:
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
            yield from self._of_file(Position(index, start.lines if index == start.file else 0, content), id_columns)

    def _parts(self, file: Path) -> Iterator[Samples]:
        return self._begun.pop(file, None) or iter(feeds.read_parts(self._spec, file, _READING))

    def _of_file(self, start: Position, id_columns: Sequence[str]) -> Iterator[Line]:
        file, count, told = self._files[start.file], 0, set[str]()
        try:
            for part in self._parts(file):
                skipped = min(max(start.lines - count, 0), len(part))
                count += skipped
                for note in part.notes:
                    if note not in told and skipped < len(part):
                        told.add(note)
                        print(printable(note), file=sys.stderr)
                ids = [_cells(part, name) for name in id_columns]
                for i in range(skipped, len(part)):
                    count += 1
                    after = Position(start.file, count, start.content)
                    yield Line(file, part.row(i), [cells[i] for cells in ids], part[i], part.faults.get(i), after)
            if not count:
                raise InputError(f"{file.name} holds no sample.")
        except (InputError, OSError) as error:
            if count >= start.lines:
                fault = f"The rest of the file cannot be read. {error}" if count else str(error)
                yield Line(
                    file, None, [""] * len(id_columns), None, fault, Position(start.file, count + 1, start.content)
                )

    def _hash_files(self, last: int) -> str:
        return functools.reduce(_with_file, self._files[: last + 1], "")


def _cells(part: Samples, column: str) -> list[str]:
    """A column's cell for each sample. They are empty if this file lacks the column."""
    if part.table is None or column not in part.table:
        return [""] * len(part)
    cells = part.table.texts(column)
    return (cells if part.table_rows is None else cells.gather(part.table_rows)).to_list()


def _with_file(content: str, file: Path) -> str:
    try:
        return digest(f"{content} {file_digest(file)}".encode())
    except OSError:
        return digest(f"{content} unreadable".encode())
