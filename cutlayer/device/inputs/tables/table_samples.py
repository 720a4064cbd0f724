"""The samples for a trained extractor in a table or a text file. Each keeps the number of its row."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cutlayer.device.inputs import file_names
from cutlayer.device.inputs.rows import fold
from cutlayer.device.inputs.samples import Samples
from cutlayer.device.inputs.tables import findings, recordings, table_files
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.tables.table_views import Rows, Selection, Texts
from cutlayer.device.inputs.text_files import TextFile
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import TableInput, TextInput, WindowInput

# Scripts without spaces have about a word in every two characters. Letters joined to digits, as in a timestamp or an
# id, are not a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|(?<![0-9])[^\W\d_]+")
_USUAL_TEXT_NAME = re.compile(
    r"(.*_)?(text|body|comment|content|description|input|message|prompt|query|question|review|sentence|tweet)s?"
)


def read(spec: TableInput | TextInput | WindowInput, path: Path, reading: Reading) -> Iterator[Samples]:
    """The file's samples, in one or more parts."""
    match spec:
        case TableInput():
            yield from _numbered(_rows(spec, path, reading))
        case WindowInput():
            # Where recordings begin and end is judged from all of the file.
            (table,) = table_files.parts(path, spec.channels, reading._replace(in_parts=False))
            yield _windows(spec, table)
        case TextInput() if path.suffix.lower() in (*table_files.SUFFIXES, ".json") or _has_tabs_on_every_line(path):
            yield from _numbered(_texts(spec, path, reading))
        case TextInput():
            yield _lines(path, reading)


def _numbered(parts: Iterator[Samples]) -> Iterator[Samples]:
    """Where a format does not number its rows, each part counts on from the last."""
    start = 0
    for part in parts:
        yield replace(part, rows=np.arange(start, start + len(part))) if part.rows is None else part
        start += len(part)


def _rows(spec: TableInput, path: Path, reading: Reading) -> Iterator[Samples]:
    for table in table_files.parts(path, [column.name for column in spec.columns], reading):
        rows = Rows(table, spec)
        yield _without_blanks(table, rows, rows.blank, [*rows.notes, *_unknown_categories(table, rows)])


def mean_words(cells: Sequence[str]) -> float:
    return float(np.mean([len(_WORD.findall(cell)) for cell in cells]))


def _windows(spec: WindowInput, table: Table) -> Samples:
    signal = table.signal(spec.channels)
    channels = set(map(table.find, spec.channels))
    others = [name for name in table.columns if name not in channels]
    order = np.arange(len(signal))
    recordings.refuse_interleaved(table, others, signal, order)
    breaks = recordings.find_breaks(table, others, order, spec.length)
    found = recordings.divide(table, breaks, len(signal), spec.length, spec.stride)
    notes = [*table.notes, *findings.number_notes(table, spec.channels), *found.notes(table, order)]
    if len(found.starts) > 1:
        counts = [len(starts) for starts in found.starts if len(starts)]
        notes.append(f"The first window of each recording is number {listed(np.cumsum([0, *counts[:-1]]))}.")
    starts = np.concatenate(found.starts)
    samples = Samples([signal[start : start + spec.length] for start in starts], None, notes, len(found.starts) > 1)
    if table.faults is None:
        return samples
    # Each window gets the fault of its first bad step. The number after the last step stands for none.
    bad_steps = np.array([*sorted(table.faults), len(signal)])
    next_bad = bad_steps[np.searchsorted(bad_steps, starts)]
    faults = {i: table.faults[next_bad[i]] for i in np.flatnonzero(next_bad < starts + spec.length).tolist()}
    return replace(samples, faults=faults, table=table, table_rows=starts)


def _texts(spec: TextInput, path: Path, reading: Reading) -> Iterator[Samples]:
    column = None
    for table in table_files.parts(path, [spec.column] if spec.column else [], reading):
        column = column or _text_column(table, spec)
        notes = [] if spec.column and spec.column in table else [f'The text is in "{column}" of {table.name}.']
        texts = Texts(table, column)
        yield _without_blanks(table, texts, texts.blank, notes)


def _text_column(table: Table, spec: TextInput) -> str:
    """The column that the model was trained on. For a model that names none, the only column of sentences."""
    if spec.column and (spec.column in table or len(table.columns) > 1):
        return table.find(spec.column)
    first, *others = table.columns
    # Only the formats with row numbers have a header to find, and above one column of text it looks like any row.
    if not others and table.row_numbers is not None and not _USUAL_TEXT_NAME.fullmatch(fold(first)):
        raise InputError(
            f'{table.name} seems to have no header: "{first}" could be its first text. Name the column '
            f'"{spec.column or "text"}" in the first row, or save the texts as a .txt file with one on each line.'
        )
    tops = {name: table.top(name, 1000) for name in table.columns}
    words = {name: mean_words(top) for name, top in tops.items() if not file_names.usual_suffix(top)}
    sentences = [name for name, count in words.items() if count >= 3]
    candidates = sentences or [name for name, count in words.items() if count > 0.5]
    if not candidates:
        raise InputError(f"{table.name} has no column of text. Its columns are: {listed(table.columns)}.")
    if len(candidates) > 1:
        raise InputError(f"{table.name} has several columns of text: {listed(candidates)}. Keep only the model's.")
    return candidates[0]


def _unknown_categories(table: Table, rows: Rows) -> list[str]:
    notes = []
    for i, column in enumerate(rows.spec.columns):
        if column.categories is not None and (unknown := rows.encoded[:, i] < 0).any():
            values = table.texts(column.name).filter(unknown).unique(maintain_order=True)
            if named := [f'"{value}"' for value in values if value]:
                notes.append(f'"{column.name}" in {table.name} counts as missing where it holds {listed(named, 5)}.')
    return notes


def _without_blanks(table: Table, samples: Sequence[Any], blank: Array, notes: list[str]) -> Samples:
    numbers, notes = table.row_numbers, [*table.notes, *notes]
    if table.faults is not None:
        table.refuse(np.flatnonzero(blank), lambda _: "the row has no value in the columns that the model takes.")
        return Samples(samples, numbers, notes, table.has_gaps, table.faults, table)
    if not blank.any():
        return Samples(samples, numbers, notes, table.has_gaps)
    if blank.all():
        raise InputError(f"No row of {table.name} has a value in the columns that the model takes.")
    places = (table.place(row).removeprefix(f"{table.name}, ") for row in np.flatnonzero(blank).tolist())
    notes.append(f"Left out of {table.name} for having no input: {listed(places, 10)}.")
    kept = np.flatnonzero(~blank)
    return Samples(Selection(samples, kept), kept if numbers is None else numbers[kept], notes, has_gaps=True)


def _has_tabs_on_every_line(path: Path) -> bool:
    """Whether a file of text is a table, although its name does not say so."""
    filled = (line for line in TextFile(path, lenient=True) if line.strip())
    top = list(itertools.islice(filled, 2))
    if len(top) < 2 or "\t" not in top[0].strip() or _is_json(top[0].strip()):
        return False
    return all("\t" in line for line in itertools.chain(top, filled))


def _lines(path: Path, reading: Reading) -> Samples:
    """A text from each line, unless the lines are a JSON document."""
    file = TextFile(path, reading.lenient)
    lines = [line.strip() for line in file]
    kept = [row for row, line in enumerate(lines) if line]
    if not kept:
        raise InputError(f"{path.name} has no text.")
    if _is_json(lines[kept[0]]) or _is_json("".join(lines)):
        raise InputError(f"{path.name} holds JSON, which is read only from a .jsonl file with an object a line.")
    notes = file.notes
    if blank := [row + 1 for row in range(kept[-1]) if not lines[row]]:
        notes.append(f"Left out of {path.name} as blank: line {listed(blank, 10)}.")
    faults = {
        i: f"{path.name}, line {row + 1}: {fault}" for i, row in enumerate(kept) if (fault := file.fault(row + 1))
    }
    return Samples([lines[row] for row in kept], np.array(kept), notes, faults=faults)


def _is_json(text: str) -> bool:
    try:
        return text.startswith(("[", "{")) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False
