"""Columns that name files: finding the images or recordings that they mean, and refusing all other files."""

import glob
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from cutlayer.device.inputs.file_names import usual_suffix
from cutlayer.device.inputs.tables.numerals import is_number
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.training.data import media
from cutlayer.training.data.media import Medium

_TOP_ROWS = 200


def file_column(table: Table, names: list[str], medium: Medium) -> str | None:
    """The one of these columns that names files of this medium."""
    return only_column(table, file_columns(table, names, medium), medium)


def file_columns(table: Table, names: list[str], medium: Medium) -> list[str]:
    return [name for name in names if usual_suffix(top_cells(table, name)) in medium.suffixes]


def only_column(table: Table, fitting: list[str], medium: Medium) -> str | None:
    """The column that could name the files. A row number or a mask can fit as well as the right one does."""
    if len(fitting) > 1:
        raise InputError(
            f"Several columns of {table.name} could name the {medium.noun}s: {listed(fitting)}. Pass --input for one."
        )
    return fitting[0] if fitting else None


def top_cells(table: Table, name: str) -> list[str]:
    """A column's first cells, or none if it starts with numbers, as most columns of a wide table do."""
    if not table.is_text(name) or all(map(is_number, table.top(name, 5))):
        return []
    return table.top(name, _TOP_ROWS)


def refuse_file_names(source: str, column: str, cells: Sequence[str], folder: Path | None = None) -> None:
    """Raise if the cells name files. A name often holds its label, so a model of names would look perfect.

    With `folder`, names without an ending are looked for in it and in its subfolders.
    """
    suffix = usual_suffix(cells)
    if suffix is None and folder is not None and cells:
        found = [_suffix_on_disk(folder, cell) for cell in (cells[0], cells[len(cells) // 2], cells[-1])]
        suffix = found[0] if all(found) else None
    if suffix is None:
        return
    if nouns := [medium.noun for medium in media.ALL if suffix in medium.suffixes]:
        remedy = f"To train on the {nouns[0]}s, give their folder, with a labels.csv in it, and leave out --kind."
    else:
        remedy = (
            "Of files, only images and WAV, FLAC, Ogg or MP3 recordings can be read. Convert them, put what they hold "
            f"in a table or an .npz, or pass --ignore {column} to train on the other columns."
        )
    raise InputError(f'"{column}" in {source} names {suffix} files, and their names are not an input. {remedy}')


def _suffix_on_disk(folder: Path, cell: str) -> str | None:
    name = cell.replace("\\", "/").rpartition("/")[2]
    if not 0 < len(name) <= 200 or name.startswith(".") or not name.isprintable():
        return None
    patterns = (f"{glob.escape(name)}.*", f"*/{glob.escape(name)}.*")
    return usual_suffix([path.name for pattern in patterns for path in folder.glob(pattern)])


def path_key(name: str) -> str:
    """What the spellings of one path share. Macs decompose accents, and they and Windows ignore letter case."""
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()


def listed_paths(table: Table, column: str, folder: Path) -> list[Path]:
    """The file that each cell names, relative to `folder`."""
    finder = _Finder()
    names = [Path(str(cell).replace("\\", "/")) for cell in table[column]]
    if not finder.find(folder, names[0]):
        # Lists often give bare names, with the files in a folder beside them.
        bare = Path(names[0].name)
        homes = [home for home in sorted(folder.iterdir()) if home.is_dir() and finder.find(home, bare)]
        # Beside train and test folders that number their files alike, train.csv lists those in train.
        homes = [home for home in homes if path_key(table.name).startswith(path_key(f"{home.name}."))] or homes
        if len(homes) > 1:
            places = listed((f"{home.name}/{bare}" for home in homes), 5)
            raise InputError(f'{table.place(0)}: "{bare}" fits several files: {places}. Give each file its folder.')
        if homes:
            folder, names = homes[0], [Path(name.name) for name in names]
    paths = []
    for row, name in enumerate(names):
        path = finder.find(folder, name)
        if path is None:
            raise InputError(f"{table.place(row)}: there is no file {folder / name}.")
        paths.append(path)
    return paths


class _Finder:
    """Finds files by any spelling of their paths. It lists each folder at most once."""

    def __init__(self) -> None:
        self._entries = cache(self._list)

    def find(self, folder: Path, name: Path) -> Path | None:
        path = folder
        try:
            if (folder / name).is_file():
                return folder / name
            for part in name.parts:
                matches = [path / part] if (path / part).exists() else self._entries(path).get(path_key(part), [])
                if len(matches) != 1:
                    return None
                path = matches[0]
        except OSError:
            return None
        return path if path.is_file() else None

    @staticmethod
    def _list(folder: Path) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        for path in folder.iterdir():
            entries.setdefault(path_key(path.name), []).append(path)
        return entries
