"""What a release remembers of its training, so that a later audit can leave out the samples it learned from."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from cutlayer.errors import FormatError
from cutlayer.formats.features import Array
from cutlayer.formats.release import Release
from cutlayer.training.columns import Columns

FILE = "training.json"
PAGE = "report.html"


class Provenance(msgspec.Struct, frozen=True):
    format: Literal[1]
    extractor: str
    columns: Columns
    # How training went. Each report repeats it.
    summary: dict[str, Any]
    # The 8-byte fingerprints of the samples that fitted the extractor or chose its settings.
    seen: bytes

    def has_seen(self, fingerprints: Array) -> Array:
        return np.isin(fingerprints, np.frombuffer(self.seen, "<u8", len(self.seen) // 8))

    def write(self, folder: Path) -> None:
        (folder / FILE).write_bytes(msgspec.json.format(msgspec.json.encode(self)))


def read(release: Release) -> Provenance | None:
    """None for a release that `train` did not make."""
    path = release.folder / FILE
    if not path.is_file():
        # `package` can send codes too, but its heads are exported ones.
        if release.index.features.levels and release.index.heads[0].kind != "exported":
            raise FormatError(f"{path} is missing, so there is no telling which samples the extractor trained on.")
        return None
    try:
        record = msgspec.json.decode(path.read_bytes(), type=Provenance)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"{path} is damaged, or from a newer cutlayer: {error}.") from None
    if record.extractor != release.index.extractor:
        raise FormatError(f"{path} describes another extractor than this release's. Train again.")
    return record


def reading(release: Release, *labels: str) -> Columns:
    """How to read other data as this release's was read, with only these labels required."""
    known = read(release) if (release.folder / FILE).is_file() else None
    before = known.columns if known else Columns()
    return Columns(
        list(labels), inputs=before.inputs, window=before.window, stride=before.stride, recording=before.recording
    )
