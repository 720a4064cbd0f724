"""Reads a folder of images or recordings, whose labels are in a table beside them or are its subfolders' names."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from cutlayer.device.inputs.folders import files_under
from cutlayer.device.inputs.tables import table_files
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.wording import counted, listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import Input
from cutlayer.training.columns import Columns
from cutlayer.training.data import class_folders, file_lists, media, table_data
from cutlayer.training.data.dataset import Dataset, kind
from cutlayer.training.data.media import Medium
from cutlayer.training.data.roles import mentioned_part, resolve

_TABLE_NAMES = ("labels", "metadata")


def read(folder: Path, columns: Columns, spec: Input | None) -> Dataset:
    files = files_under(folder)
    medium = media.commonest(files, kind(spec) if spec else columns.kind)
    samples = medium.among(files)
    tables = _label_tables(folder, files, columns)
    if tables:
        data, used = _from_tables(folder, tables, medium, samples, columns, spec)
    elif samples:
        data, used = _from_subfolders(folder, medium, samples, columns, spec)
    else:
        readable = "of files only images and WAV, FLAC, Ogg or MP3 recordings can be read"
        found = f" It holds {_by_suffix(files)}, and {readable}." if files else ""
        raise InputError(f"{folder} has no {medium.noun}s and no labels.csv.{found}")

    notes = list(data.notes)
    if unlisted := [path.relative_to(folder) for path in samples if path not in used]:
        reason = "that no row names" if tables else "in a test folder without classes"
        notes.append(f"Left out {counted(len(unlisted), medium.noun)} {reason}: {listed(unlisted, 5)}.")
    if others := sorted(set(files) - {*samples, *tables}):
        names = listed((path.relative_to(folder) for path in others), 5)
        notes.append(f"Left out {_by_suffix(others)}, which are not {medium.noun}s that can be read: {names}.")
    return replace(data, notes=notes)


def _by_suffix(files: list[Path]) -> str:
    counts = Counter(path.suffix.lower() or "other" for path in files)
    return listed((counted(count, f"{suffix} file") for suffix, count in counts.most_common()), 5)


def _label_tables(folder: Path, files: list[Path], columns: Columns) -> list[Path]:
    """The table at the top that gives the labels, or else one for each subfolder that has its own."""
    tables = [path for path in files if path.suffix.lower() in table_files.SUFFIXES]
    at_top = [path for path in tables if path.parent == folder]
    for name in _TABLE_NAMES:
        if named := [path for path in at_top if path.stem.lower() == name]:
            return named[:1]
    if nested := {path.parent: path for path in reversed(tables) if path.stem.lower() in _TABLE_NAMES}:
        return sorted(nested.values())
    fitting = [path for path in at_top if _has_labels(path, columns)]
    if len(fitting) > 1:
        names = listed(path.name for path in fitting)
        raise InputError(f"Several tables in {folder} have the label's column: {names}. Give one of them as the data.")
    return fitting


def _has_labels(path: Path, columns: Columns) -> bool:
    """Whether a table of any name has the labels for some files. A list of the classes alone does not count."""
    if not columns.labels:
        return False
    try:
        table = table_files.read(path, columns.labels)
    except InputError:
        return False
    if not all(name in table for name in columns.labels):
        return False
    labels = table.texts(columns.labels[0])
    return labels.n_unique() < len(labels)


def _from_subfolders(
    folder: Path, medium: Medium, files: list[Path], columns: Columns, spec: Input | None
) -> tuple[Dataset, set[Path]]:
    """The data set, and the files that have a class."""
    unlabelled = class_folders.unlabelled_test(folder, files) if columns.labels else set()
    samples = [path for path in files if path not in unlabelled]
    table, notes = class_folders.describe(folder, samples, columns, medium.noun)
    data = table_data.files(medium, samples, table, resolve(table, columns), spec)
    return replace(data, notes=[*notes, *data.notes]), set(samples)


def _from_tables(
    folder: Path, paths: list[Path], medium: Medium, files: list[Path], columns: Columns, spec: Input | None
) -> tuple[Dataset, set[Path]]:
    """The data set, and the files that a row names."""
    tables = [table_data.open_table(path, columns, spec) for path in paths]
    # Measurements of recordings are often kept beside them, and are the input once the files' column is set aside.
    is_set_aside = medium is media.RECORDINGS and _sets_files_aside(tables[0], medium, columns)
    if (not files or is_set_aside) and paths[0].parent == folder:
        return table_data.read(tables[0], folder, columns, spec), set()

    pairs = zip(tables, paths, strict=True)
    found = [_listed_files(table, path.parent, medium, files, columns) for table, path in pairs]
    samples = [path for _, listed_paths in found for path in listed_paths]
    table = tables[0] if paths[0].parent == folder else _joined(folder, paths, tables)
    column = found[0][0]
    notes = [f'The labels are in {table.name}, where "{column}" names the {medium.noun}s.']
    if columns.labels == ["label"] and "label" not in table and len({path.parent for path in samples}) > 1:
        # Beside a table of other facts, the subfolders are still the classes.
        classes, class_notes = class_folders.describe(folder, samples, columns, medium.noun)
        table = replace(table, columns={**classes.columns, **table.columns})
        notes = [f'{table.name} has no column "label", so the subfolders are the classes.', *class_notes]
    columns = resolve(table, columns)
    taken = {column, *columns.named, *columns.ignore}
    if unused := [name for name in table.columns if name not in taken]:
        notes.append(f"Not used: {listed(unused)}.")
    data = table_data.listed_files(medium, samples, table, folder, columns, spec)
    return replace(data, notes=[*notes, *data.notes]), set(samples)


def _sets_files_aside(table: Table, medium: Medium, columns: Columns) -> bool:
    """Whether a column names the files, and --input or --ignore leaves it out."""
    candidates = _candidates(table, columns)
    others = [name for name in table.columns if name not in candidates]
    return not file_lists.file_columns(table, candidates, medium) and bool(
        file_lists.file_columns(table, others, medium)
    )


def _candidates(table: Table, columns: Columns) -> list[str]:
    """The columns that may name the samples' files."""
    ignored = {table.find(name) for name in (*columns.ignore, *columns.named) if name in table}
    return [table.find(name) for name in columns.inputs] or [name for name in table.columns if name not in ignored]


def _joined(folder: Path, paths: list[Path], tables: list[Table]) -> Table:
    """The subfolders' tables as one. Where those are named train and test, they give the split."""
    names = [name for name in tables[0].columns if all(name in table for table in tables)]
    cells: dict[str, Array] = {
        name: np.concatenate([np.array(table.texts(name).to_list(), object) for table in tables]) for name in names
    }
    counts = [table.row_count for table in tables]
    parts = [mentioned_part(path.parent.name) for path in paths]
    if all(parts) and len(set(parts)) > 1 and not any(name.lower() == "split" for name in names):
        cells["split"] = np.repeat(np.array(parts), counts)
    notes = [note for table in tables for note in table.notes]
    if partial := sorted({name for table in tables for name in table.columns if name not in cells}):
        notes.append(f"Left out, because not every table has them: {listed(partial)}.")
    unusable = {name: reason for table in tables for name, reason in table.unusable.items()}
    return Table(listed(path.relative_to(folder) for path in paths), cells, notes=notes, unusable=unusable)


def _listed_files(
    table: Table, folder: Path, medium: Medium, files: list[Path], columns: Columns
) -> tuple[str, list[Path]]:
    """The column that names the files, with or without their endings, and the file of each row."""
    names = _candidates(table, columns)
    if column := file_lists.file_column(table, names, medium):
        return column, file_lists.listed_paths(table, column, folder)

    by_stem = defaultdict(set)
    for path in files:
        if path.is_relative_to(folder):
            by_stem[file_lists.path_key(path.stem)].add(path)
            by_stem[file_lists.path_key(path.relative_to(folder).with_suffix("").as_posix())].add(path)
    fitting = {}
    for name in names:
        matches = [by_stem.get(file_lists.path_key(cell), set()) for cell in table.texts(name)]
        paths = [min(match) for match in matches if len(match) == 1]
        if len(paths) == len(matches) and len(set(paths)) > len(paths) / 2:
            fitting[name] = paths
    if column := file_lists.only_column(table, list(fitting), medium):
        return column, fitting[column]
    for name in names:
        file_lists.refuse_file_names(table.name, name, file_lists.top_cells(table, name))
    raise InputError(f"No column of {table.name} names the {medium.noun}s beside it. Add one with each file's path.")
