"""Reads data as people keep it: an .npz, a table, or a folder or a zip of images or recordings."""

from dataclasses import replace
from pathlib import Path

from cutlayer.device.inputs import arrays
from cutlayer.device.inputs.tables import table_files
from cutlayer.errors import InputError
from cutlayer.formats.inputs import Input
from cutlayer.training.columns import Columns
from cutlayer.training.data import array_data, folders, table_data, zips
from cutlayer.training.data.dataset import Dataset, kind

__all__ = ["kind", "read"]


def read(path: str | Path, columns: Columns, spec: Input | None = None) -> Dataset:
    """Read a data set for an extractor that takes `spec`, or find the spec that suits the data."""
    path = Path(path)
    try:
        data = _read(path, columns, spec)
    except MemoryError:
        raise InputError(f"{path.name} does not fit in memory. Use fewer samples.") from None
    if spec is not None and type(spec) is not type(data.spec):
        raise InputError(f"The extractor takes {kind(spec)} samples, but {path.name} holds {kind(data.spec)} samples.")
    if columns.kind not in (None, kind(data.spec)):
        raise InputError(f"{path.name} cannot be read with --kind {columns.kind}. Sensor rows need --window.")
    classes = [name for name in data.columns.named if not (name in data.columns.labels and data.holds_vectors(name))]
    label_notes = [note for name in classes for note in data.labels(name, required=False).notes]
    return replace(data, notes=[*data.notes, *data.table.notes, *label_notes])


def _read(path: Path, columns: Columns, spec: Input | None) -> Dataset:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        return folders.read(path, columns, spec)
    if suffix == ".zip":
        return folders.read(zips.unpack(path), columns, spec)
    if suffix in arrays.SUFFIXES:
        return array_data.read(path, columns, spec)
    if suffix in (*table_files.SUFFIXES, ".txt", ".json"):
        return table_data.read(table_data.open_table(path, columns, spec), path.parent, columns, spec)
    raise InputError(
        f"{path.name} is not an .npz, a table ({', '.join(table_files.SUFFIXES)}), or a folder or a .zip of images or "
        "recordings."
    )
