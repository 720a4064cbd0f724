"""Sensor recordings: cutting them into windows, and finding them again in windows that are already cut."""

import itertools

import numpy as np

from cutlayer.errors import InputError
from cutlayer.inputs import Input, WindowInput
from cutlayer.inputs.tables import Table
from cutlayer.training.dataset import Dataset, joint
from cutlayer.training.options import Columns
from cutlayer.wire import Array

_LONGEST_OVERLAP = 256


def cut(signal: Array, channels: list[str], table: Table, columns: Columns, spec: Input | None) -> Dataset:
    """Cut rows in time order into windows. None crosses a change of recording, label, private label, group or split."""
    assert columns.window
    length = columns.window
    stride = columns.stride or length // 2
    order = np.arange(len(signal))
    if columns.recording:
        # The rows of several recordings may be interleaved.
        ids = joint([np.unique(table[name], return_inverse=True)[1] for name in columns.recording])
        order = np.argsort(np.unique(ids, return_index=True)[1][ids], kind="stable")
        signal = signal[order]
    # An id or a trial's number marks where a recording ends, whether or not it was named.
    marks = [
        cells[order]
        for name, cells in table.columns.items()
        if cells.ndim == 1 and name not in channels and (name in columns.named or _is_steady(cells[order], length))
    ]
    edges = np.flatnonzero(np.r_[True, _changes(marks, len(signal)), True])
    starts = [np.arange(a, b - length + 1, stride) for a, b in itertools.pairwise(edges)]
    first = np.concatenate(starts)
    if not len(first):
        raise InputError(
            f"No recording in {table.name} has the {length} rows that a window takes; the longest has "
            f"{np.diff(edges).max()}. Rows must be in time order. If recordings are interleaved, pass --recording."
        )
    short = sum(not len(part) for part in starts)
    described = {name: cells[order[first]] for name, cells in table.columns.items() if name not in channels}
    return Dataset(
        spec or WindowInput(length, stride, channels),
        [signal[start : start + length] for start in first],
        Table(table.name, described, None if table.lines is None else table.lines[order[first]]),
        columns,
        recordings=np.repeat(np.arange(len(starts)), [len(part) for part in starts]),
        overlap=(length - 1) // stride,
        notes=[f"{short} of {len(starts)} recordings are shorter than a window, and are left out."] * bool(short),
    )


def recover(windows: Array, table: Table) -> tuple[Array | None, int]:
    """Recordings and overlap of windows [rows, steps, channels], if they are still in time order."""
    marks = [cells for cells in table.columns.values() if cells.ndim == 1]
    probes = range(0, len(windows), max(1, len(windows) // 64))
    overlap = int(np.quantile([_reach(windows, i) for i in probes], 0.75, method="higher"))
    if not overlap:
        return None, 0
    # A split column changes at random in a careless file, and a start time always does. Neither ends a recording.
    return np.r_[0, np.cumsum(_changes([m for m in marks if _is_steady(m, 4)], len(windows)))], overlap


def _reach(windows: Array, i: int) -> int:
    """How many of the next windows begin inside this one."""
    for k, later in enumerate(windows[i + 1 : i + _LONGEST_OVERLAP]):
        offsets = np.flatnonzero((windows[i, 1:] == later[0]).all(axis=1)) + 1
        if not any(np.array_equal(windows[i, offset:], later[:-offset]) for offset in offsets):
            return k
    return 0


def _is_steady(cells: Array, length: int) -> bool:
    return bool(_changes([cells], len(cells)).sum() * length < len(cells))


def _changes(marks: list[Array], rows: int) -> Array:
    changed = np.zeros(rows - 1, bool)
    for cells in marks:
        # NaN differs from itself.
        changed |= (cells[1:] != cells[:-1]) & ((cells[1:] == cells[1:]) | (cells[:-1] == cells[:-1]))
    return changed
