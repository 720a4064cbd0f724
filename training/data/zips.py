"""Unpacks a zipped data set into a temporary folder."""

import atexit
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

from cutlayer.device.inputs import archives
from cutlayer.errors import InputError


def unpack(path: Path) -> Path:
    """The folder of the archive's content. Samples are read from it late, so it lasts as long as the process."""
    home = Path(tempfile.mkdtemp(prefix="cutlayer-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    # Messages call a data set by its folder's name.
    folder = home / path.name
    folder.mkdir()
    try:
        archives.check_expansion(path, remedy="Unpack it yourself, and give the folder.")
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise InputError(f"{path.name} cannot be unpacked: {error}. Unpack it yourself, and give the folder.") from None
    # Zipping a folder puts that folder around everything, labels.csv included.
    inside = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
