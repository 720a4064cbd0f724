"""Reads a data set from a table, whose inputs are sensor rows, files, a text, or numbers and categories."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from cutlayer.device.inputs import image
from cutlayer.device.inputs.tables import table_files
from cutlayer.device.inputs.tables.findings import number_notes
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.tables.table_views import Rows, Texts
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.inputs import ArrayInput, ImageInput, Input, TableInput, TextInput, WindowInput
from cutlayer.training.columns import Columns
from cutlayer.training.data import class_folders, column_types, file_lists, media, recordings, sensor_windows, specs
from cutlayer.training.data.dataset import Dataset, kind
from cutlayer.training.data.media import Medium
from cutlayer.training.data.roles import resolve


def open_table(path: Path, columns: Columns, spec: Input | None) -> Table:
    expected = [*columns.named, *columns.inputs, *columns.ignore]
    match spec:
        case TableInput():
            expected += [column.name for column in spec.columns]
        case WindowInput():
            expected += spec.channels
    return table_files.read(path, expected)


def read(table: Table, folder: Path, columns: Columns, spec: Input | None) -> Dataset:
    """The data set in a table. Paths in it are relative to `folder`."""
    columns = resolve(table, columns)
    free = _input_columns(table, columns)
    wanted = kind(spec) if spec else columns.kind
    if isinstance(spec, WindowInput):
        columns = msgspec.structs.replace(columns, window=spec.length, stride=columns.stride or spec.stride)
    if columns.window:
        return _windows(table, free, columns, spec)
    if isinstance(spec, TableInput):
        return _rows(table, columns, spec, notes=[])
    if isinstance(spec, ArrayInput):
        return Dataset(spec, table.signal(free), table, columns, notes=number_notes(table, free))
    for medium in media.fitting(wanted):
        if column := file_lists.file_column(table, free, medium):
            data = listed_files(medium, file_lists.listed_paths(table, column, folder), table, folder, columns, spec)
            note = _only_input(f'the {medium.noun} that "{column}" names', column, free)
            return replace(data, notes=[note, *data.notes])

    table = table.with_inputs(free)
    for name in free:
        file_lists.refuse_file_names(table.name, name, file_lists.top_cells(table, name))
    if wanted in (None, "text") and (text := column_types.text_column(table, free, certain=wanted == "text")):
        file_lists.refuse_file_names(table.name, text, file_lists.top_cells(table, text), folder)
        return _texts(table, text, free, columns, spec)
    spec, notes = column_types.table_spec(table, free, chosen=bool(columns.inputs))
    return _rows(table, columns, spec, notes)


def files(medium: Medium, paths: list[Path], table: Table, columns: Columns, spec: Input | None) -> Dataset:
    """The data set in which each row of `table` describes one of `paths`."""
    if medium is media.RECORDINGS:
        return recordings.read(paths, table, columns, spec)
    if not isinstance(spec, ImageInput):
        some = paths[:: max(1, len(paths) // 16)]
        sizes = [image.pixels(ImageInput(specs.IMAGE_SIDE, specs.IMAGE_SIDE), path).shape[:2] for path in some]
        spec = specs.small_image(*np.median(sizes, axis=0).tolist())
    return Dataset(spec, paths, table, columns)


def listed_files(
    medium: Medium, paths: list[Path], table: Table, folder: Path, columns: Columns, spec: Input | None
) -> Dataset:
    """The files that a table names. If it gives no split, the folders that they lie in may."""
    notes: list[str] = []
    if not columns.split and "split" not in table:
        parts, notes = class_folders.split_by_folder(folder, paths)
        if parts is not None:
            table = replace(table, columns={**table.columns, "split": parts})
            columns = msgspec.structs.replace(columns, split="split")
    data = files(medium, paths, table, columns, spec)
    for column in columns.labels:
        if not data.holds_vectors(column):
            _check_one_label_each(data, column)
    return replace(data, notes=[*notes, *data.notes])


def _check_one_label_each(data: Dataset, column: str) -> None:
    labels = data.labels(column, required=False)
    first_rows: dict[Path, int] = {}
    for row, path in enumerate(data.samples):
        earlier, later = labels.ids[first_rows.setdefault(path, row)], labels.ids[row]
        if earlier != later and min(earlier, later) >= 0:
            raise InputError(
                f'{data.table.place(row)}: {path.name} is listed again, with "{labels.names[later]}" as its "{column}" '
                f'after "{labels.names[earlier]}". A file has one class in each task, so keep one of the rows. '
                "Several tags go in one cell, with | between them."
            )


def _input_columns(table: Table, columns: Columns) -> list[str]:
    """The columns that may be inputs: those that were chosen, or else all that have no other part."""
    taken = {*columns.named, *columns.ignore}
    free = list(dict.fromkeys(map(table.find, columns.inputs))) or [name for name in table.columns if name not in taken]
    if both := [name for name in free if name in taken]:
        raise InputError(f'"{both[0]}" cannot be an input, because it is also named as another kind of column.')
    if not free:
        raise InputError(f"{table.name} has no column left to be the input. Its columns are: {listed(table.columns)}.")
    return free


def _rows(table: Table, columns: Columns, spec: TableInput, notes: list[str]) -> Dataset:
    rows = Rows(table, spec)
    return Dataset(spec, rows, table, columns, notes=[*notes, *rows.notes])


def _windows(table: Table, free: list[str], columns: Columns, spec: Input | None) -> Dataset:
    if isinstance(spec, WindowInput):
        channels = spec.channels
    else:
        channels = free if columns.inputs else column_types.channels(table.with_inputs(free), free)
    found = [table.find(name) for name in channels]
    data = sensor_windows.cut(table.signal(found), found, table, columns, spec)
    notes = [f"The channels are: {listed(found)}.", *number_notes(table, found), *data.notes]
    if unused := [name for name in free if name not in found]:
        notes.append(f"Left out as clocks, ids or text: {listed(unused)}.")
    return replace(data, notes=notes)


def _texts(table: Table, column: str, free: list[str], columns: Columns, spec: Input | None) -> Dataset:
    if len(columns.inputs) > 1:
        raise InputError(f'A text model takes one column, such as "{column}". Join the inputs, or use --kind table.')
    samples = Texts(table, column)
    if samples.blank.any():
        raise InputError(f'{table.place(int(samples.blank.argmax()))}: "{column}" is empty. Fill it or drop the row.')
    note = _only_input(f'the text in "{column}"', column, free)
    if len(free) > 1:
        note += " For another input, pass --input or --kind table."
    columns = msgspec.structs.replace(columns, inputs=[column])
    return Dataset(spec or TextInput(specs.MAX_TOKENS, column), samples, table, columns, notes=[note])


def _only_input(description: str, column: str, free: list[str]) -> str:
    unused = [name for name in free if name != column]
    return f"The input is {description}." + (f" Not used: {listed(unused)}." if unused else "")
