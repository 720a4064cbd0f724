"""Reads each file's class and split from the folders that it lies in."""

from pathlib import Path

import numpy as np

from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.training.columns import Columns
from cutlayer.training.data.roles import mentioned_part, split_part

# The folders between the data set's own and a file, outermost first.
Route = tuple[str, ...]


def describe(folder: Path, files: list[Path], columns: Columns, noun: str) -> tuple[Table, list[str]]:
    """A table with each file's class, and its split if the folders give one, and notes on the layout."""
    if outside := [path for path in files if not path.is_relative_to(folder)]:
        raise InputError(f"{outside[0]} is outside {folder}, so no subfolder gives its class.")
    routes = _routes(folder, files)
    parts, notes = split_by_folder(folder, files)
    described = {} if parts is None else {"split": parts}
    if _split_folders(routes, files):
        routes = _without_wrappers([_below_split(route) for route in routes])

    if columns.labels and not all(routes):
        raise InputError(f"{files[routes.index(())]} is in no class's subfolder, and there is no labels.csv.")
    if deeper := sorted({"/".join(route[:2]) for route in routes if len(route) > 1}):
        notes.append(f"Folders inside a class are not classes of their own: {listed(deeper, 5)}.")
    # Subfolders are the only label there is, so they go by whichever name was asked for.
    name = columns.labels[0] if columns.labels else "label"
    described[name] = np.array([route[0] if route else "" for route in routes])
    notes.insert(0, f'"{name}" is the name of each {noun}\'s subfolder.')
    return Table(folder.resolve().name, described), notes


def split_by_folder(folder: Path, files: list[Path]) -> tuple[Array | None, list[str]]:
    """Each file's part, with a note, if the outermost folders have names such as train and test."""
    if not all(path.is_relative_to(folder) for path in files):
        return None, []
    routes = _routes(folder, files)
    parts = _split_folders(routes, files)
    if len(set(parts.values())) < 2:
        return None, []
    note = f"The split follows the folders: {listed(f'{name} ({part})' for name, part in parts.items())}."
    return np.array([parts[route[0]] for route in routes]), [note]


def unlabelled_test(folder: Path, files: list[Path]) -> set[Path]:
    """The files of a test folder that has no classes while the other folders do, as a competition's has."""
    routes = dict(zip(files, _routes(folder, files), strict=True))
    test = {path for path, route in routes.items() if route and split_part(route[0]) == "test"}
    others_have_classes = any(len(route) > 1 for path, route in routes.items() if path not in test)
    return test if others_have_classes and all(len(routes[path]) == 1 for path in test) else set()


def _routes(folder: Path, files: list[Path]) -> list[Route]:
    return _without_wrappers([path.relative_to(folder).parts[:-1] for path in files])


def _without_wrappers(routes: list[Route]) -> list[Route]:
    """Skip folders that hold all the others, as an unpacked archive often has."""
    while all(len(route) > 1 and route[0] == routes[0][0] for route in routes):
        routes = [route[1:] for route in routes]
    return routes


def _split_folders(routes: list[Route], files: list[Path]) -> dict[str, str]:
    """The part that each outermost folder stands for, or nothing if those folders are classes."""
    names = sorted({route[0] for route in routes if route})
    parts = {name: part for name in names if (part := mentioned_part(name))}
    # A class may be called train or test_tube. But it has no folders inside it, or no other part beside it.
    has_classes_inside = any(len(route) > 1 and split_part(route[0]) for route in routes)
    has_several_parts = len(set(parts.values())) > 1 and (
        len(parts) == len(names) or any(len(route) > 1 and route[0] in parts for route in routes)
    )
    has_train_and_test = {"train", "test"} <= set(map(split_part, names))
    if not (has_classes_inside or has_several_parts or has_train_and_test):
        return {}
    for route, path in zip(routes, files, strict=True):
        if not route or route[0] not in parts:
            stray = path.parents[len(route) - 1] if route else path
            raise InputError(f"{stray} is beside split folders, but is not train, val or test. Move it.")
    return parts


def _below_split(route: Route) -> Route:
    """Archives often repeat the split's folder, as in training_set/training_set/cat."""
    return route[2:] if len(route) > 2 and route[1] == route[0] else route[1:]
