"""Tells a column of file names from a column of text."""

import mimetypes
import posixpath
from collections import Counter
from collections.abc import Sequence

from cutlayer.device.inputs import audio, image

_MEDIA = {".aac", ".m4a", ".mkv", ".mov", ".mp4", ".webm", *audio.SUFFIXES, *image.SUFFIXES}
_DATA = {".dat", ".dcm", ".docx", ".edf", ".gz", ".mat", ".md", ".nii", ".npy", ".npz", ".parquet", ".pt", ".xlsx"}
# Python's own list of endings, which unlike the system's is the same everywhere.
_SUFFIXES = {*_MEDIA, *_DATA, *mimetypes.MimeTypes().types_map[True]}


def usual_suffix(cells: Sequence[str]) -> str | None:
    """The commonest ending, such as .wav, if most of the filled cells are names of files."""
    filled = [cell for cell in cells if cell]
    suffixes = Counter(suffix for cell in filled if (suffix := _suffix(cell)))
    return suffixes.most_common(1)[0][0] if suffixes.total() > len(filled) / 2 else None


def _suffix(cell: str) -> str | None:
    suffix = posixpath.splitext(cell)[1].lower()
    # A web address or an email address may be the text to classify, unless it plainly names a picture or a sound.
    known = _MEDIA if "://" in cell or "@" in cell else _SUFFIXES
    return suffix if suffix in known else None
