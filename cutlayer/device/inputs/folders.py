"""Lists the files in a folder of samples."""

import os
from pathlib import Path

# Besides names with a leading dot, these are what Macs, Windows and network drives add to a folder.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "@Recycle", "#recycle", "$RECYCLE.BIN", "System Volume Information")


def files_under(folder: Path) -> list[Path]:
    """Every file under the folder, except hidden ones. Archives made on a Mac add those, with the same endings."""
    files = []
    for root, folders, names in os.walk(folder, followlinks=True):
        here = Path(root)
        # A link back to a folder above would list its files again and again.
        above = {path.resolve() for path in (here, *here.parents)}
        folders[:] = [name for name in folders if not _is_hidden(name) and (here / name).resolve() not in above]
        files += [here / name for name in names if not _is_hidden(name)]
    return sorted(files, key=lambda path: path.parts)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", *_SYSTEM_FOLDERS))
