"""Sensor recordings: cutting them into windows, and finding them again in windows that are already cut."""

import itertools
from dataclasses import replace

import numpy as np

from cutlayer.device.inputs.tables import recordings
from cutlayer.device.inputs.tables.table import Table
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import Input, WindowInput
from cutlayer.training.columns import Columns
from cutlayer.training.data import labels
from cutlayer.training.data.dataset import Dataset, joint


def cut(signal: Array, channels: list[str], table: Table, columns: Columns, spec: Input | None) -> Dataset:
    """Cut rows in time order into windows. None crosses a change of recording, label, private label, group or split."""
    assert columns.window
    length = columns.window
    stride = columns.stride or length // 2
    order = np.arange(len(signal))
    classes = {name: labels.read(table, name, as_written=name == columns.identity).ids for name in columns.named}
    if columns.recording:
        # The rows of several recordings may be interleaved.
        ids = joint([classes[name] for name in columns.recording])
        order = np.argsort(np.unique(ids, return_index=True)[1][ids], kind="stable")
        signal = signal[order]
    others = [name for name in table.columns if name not in channels]
    # A device's number, as it alternates, passes for a channel unless the channels were named.
    guessed = [] if spec or columns.inputs else [name for name in channels if name in table]
    suspects = [name for name in (*others, *guessed) if name not in (*columns.named, *columns.ignore)]
    recordings.refuse_interleaved(table, suspects, signal, order)
    breaks = {name: np.diff(classes[name][order]) != 0 for name in columns.named}
    breaks |= recordings.find_breaks(table, [name for name in others if name not in breaks], order, length)
    found = recordings.divide(table, breaks, len(signal), length, stride)
    first = np.concatenate(found.starts)
    rows = order[first]
    described = replace(
        table,
        columns={name: table.take(name, rows) for name in others},
        lines=None if table.lines is None else table.lines[rows],
        row_numbers=None,
    )
    return Dataset(
        spec or WindowInput(length, stride, channels),
        [signal[start : start + length] for start in first],
        described,
        columns,
        recordings=np.repeat(np.arange(len(found.starts)), [len(part) for part in found.starts]),
        overlap=(length - 1) // stride,
        notes=found.notes(table, order),
    )


def recover(windows: Array) -> tuple[Array | None, int]:
    """Recordings and overlap of windows [rows, steps, channels], if they overlap and are still in time order."""
    follows = np.array([_begins_inside(later, earlier) for earlier, later in itertools.pairwise(windows)], bool)
    if 2 * follows.sum() <= len(follows):
        return None, 0
    starts = np.flatnonzero(follows)
    reaches = []
    for i in starts[:: len(starts) // 64 + 1]:
        later = windows[i + 1 : i + windows.shape[1]]
        reaches.append(next((k for k, x in enumerate(later) if not _begins_inside(x, windows[i])), len(later)))
    return np.r_[0, np.cumsum(~follows)], int(np.quantile(reaches, 0.75, method="higher"))


def _begins_inside(later: Array, earlier: Array) -> bool:
    """Whether one window starts with the last steps of another."""
    offsets = np.flatnonzero((earlier[1:] == later[0]).all(axis=1)) + 1
    return any(np.array_equal(earlier[offset:], later[:-offset]) for offset in offsets)
