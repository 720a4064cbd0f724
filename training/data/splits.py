"""Divides samples so that those which resemble each other by origin stay on one side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.training.data.dataset import Dataset, joint
from cutlayer.training.data.roles import split_part

BLOCKS = 5


@dataclass(frozen=True)
class Split:
    train: Array
    val: Array
    test: Array


def assign_folds(units: Array, strata: Array, folds: int, rng: np.random.Generator) -> Array:
    """Each sample's fold. Samples of one unit share a fold, and each stratum's units are spread evenly over them."""
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), strata[first]))
    fold: Array = np.argsort(order) % folds
    return np.asarray(fold[unit])


def blocks(recordings: Array, overlap: int) -> Array:
    """Time blocks within each recording. Windows that overlap an earlier block get -1."""
    starts = np.flatnonzero(np.r_[True, np.diff(recordings) != 0])
    lengths = np.diff(np.r_[starts, len(recordings)])
    # Short recordings get fewer blocks, so that gaps take at most a third of them.
    counts = np.clip(lengths // (3 * overlap or 1), 1, BLOCKS)
    position = np.arange(len(recordings)) - starts.repeat(lengths)
    count, length = counts.repeat(lengths), lengths.repeat(lengths)
    block = position * count // length
    in_gap = np.maximum(position - overlap, 0) * count // length != block
    return np.where(in_gap, -1, np.arange(len(starts)).repeat(lengths) * BLOCKS + block)


def units(data: Dataset, index: Array, cells: Array, least: int, twins: Array | None = None) -> tuple[Array, str]:
    """The unit of each sample in `index`, and the name of that kind of unit.

    A unit is a set of samples that must stay on one side: a group, a recording, a time block, or a sample with its
    copies, which have the same value in `twins`. The largest kind is chosen of which a typical class in `cells` has
    `least`. Windows in the gap between two time blocks get -1.
    """
    groups = data.groups()
    choices = [] if groups is None else [(groups[index], "group")]
    if data.recordings is not None:
        choices.append((data.recordings[index], "recording"))
    for unit, name in choices:
        pairs = np.unique(np.stack([cells, unit], axis=1), axis=0)
        if np.median(np.bincount(pairs[:, 0])[cells]) >= least:
            return unit, name
    if data.recordings is not None:
        return blocks(data.recordings[index], data.overlap), "time block"
    if twins is None:
        return index, "sample"
    return np.unique(twins[index], return_inverse=True)[1], "sample"


def given(data: Dataset) -> Array | None:
    """Each sample's part by the split column: "train", "val" or "test"."""
    parts = _as_written(data)
    if parts is not None and tests_on_val(data):
        return np.where(parts == "val", "test", parts)
    return parts


def tests_on_val(data: Dataset) -> bool:
    """Whether the data has only train and val, as many sets do. Its val samples are then the test."""
    parts = _as_written(data)
    return parts is not None and set(np.unique(parts)) == {"train", "val"}


def _as_written(data: Dataset) -> Array | None:
    if not (column := data.columns.split):
        return None
    labels = data.labels(column)
    for i, name in enumerate(labels.names):
        if split_part(name) is None:
            place = data.table.place(int(np.argmax(labels.ids == i)))
            raise InputError(f'{place}: "{column}" holds "{name}". Its values must be train, val or test.')
    return np.array([split_part(name) for name in labels.names])[labels.ids]


def split(data: Dataset, targets: Sequence[Array], fingerprints: Array, seed: int) -> Split:
    """Follow the split column, or else hold out a fifth for the test and a tenth for validation.

    `targets` are the classes of each label, or other strata of which each part should get its share, or none.
    """
    rng = np.random.default_rng(seed)
    strata = targets or [np.zeros(len(data), int)]
    parts = given(data)
    if parts is None:
        parts = np.full(len(data), "train")
        _hold_out(data, parts, strata, fingerprints, "test", 5, rng)
    else:
        _check_groups(data, parts)
    if "val" not in parts and "train" in parts:
        _hold_out(data, parts, strata, fingerprints, "val", 8, rng)
    result = Split(*(np.flatnonzero(parts == part) for part in ("train", "val", "test")))
    for part, index in vars(result).items():
        if not len(index):
            remedy = f'Mark some in "{data.columns.split}".' if data.columns.split else "More data is needed."
            raise InputError(f"No samples are left for {part}, of {len(data)} in all. {remedy}")
    for column, ids in zip(data.columns.labels, targets, strict=False):
        if len(np.unique(ids[result.train])) < 2:
            raise InputError(f'The training samples have only one class of "{column}". It takes two or more.')
    return result


def _check_groups(data: Dataset, parts: Array) -> None:
    if not data.columns.group:
        return
    groups = data.labels(data.columns.group)
    shared = np.intersect1d(groups.ids[parts == "train"], groups.ids[parts == "test"])
    if len(shared):
        name = groups.names[shared[0]]
        raise InputError(f'Group "{name}" is in both train and test. Drop --group, or change the split column.')


def _hold_out(
    data: Dataset,
    parts: Array,
    targets: Sequence[Array],
    twins: Array,
    part: str,
    one_in: int,
    rng: np.random.Generator,
) -> None:
    """Move about one in `one_in` of the training units to `part`."""
    index = np.flatnonzero(parts == "train")
    cells = joint(targets)[index]
    unit, name = units(data, index, cells, least=3, twins=twins)
    groups = data.groups()
    if groups is not None and part == "test":
        unit = groups[index]
        if len(np.unique(unit)) < 2:
            raise InputError(f'"{data.columns.group}" has one value, so it cannot divide train from test.')
    elif name == "recording":
        unit = _divide_only_recordings(unit, [ids[index] for ids in targets], data.overlap)
    in_gap = unit == -1
    parts[index[in_gap]] = "gap"
    index, unit, cells = index[~in_gap], unit[~in_gap], cells[~in_gap]
    # The second fold, so that the first unit of all, and a class with only that one, stays in training.
    held = assign_folds(unit, cells, one_in, rng) == 1
    parts[index[_cover_classes(held, unit, [ids[index] for ids in targets], rng)]] = part


def _divide_only_recordings(recordings: Array, targets: Sequence[Array], overlap: int) -> Array:
    """Recordings as units, except that a class's only recording is cut into time blocks, to be on both sides."""
    is_only = np.zeros(len(recordings), bool)
    for ids in targets:
        pairs = np.unique(np.stack([ids, recordings], axis=1), axis=0)
        is_only |= np.bincount(pairs[:, 0])[ids] == 1
    block = blocks(recordings, overlap)
    # Blocks are numbered after the recordings.
    block = np.where(block < 0, -1, block + recordings.max() + 1)
    return np.where(is_only, block, recordings)


def _cover_classes(held: Array, unit: Array, targets: Sequence[Array], rng: np.random.Generator) -> Array:
    """Move whole units so that each class is both trained on and held out, as far as its units allow."""
    unit = np.unique(unit, return_inverse=True)[1]
    # Each task's classes get numbers of their own. `sizes` counts the samples of each class in each unit.
    offsets = np.cumsum([0, *(ids.max() + 1 for ids in targets)])
    classes = np.concatenate([ids + offset for ids, offset in zip(targets, offsets, strict=False)])
    sizes = sparse.csr_array((np.ones(len(classes), np.int64), (np.tile(unit, len(targets)), classes)))
    by_class = sizes.tocsc()
    is_held = np.zeros(sizes.shape[0], bool)
    is_held[unit[held]] = True
    totals = np.bincount(classes)
    in_training = totals - np.bincount(classes[np.tile(held, len(targets))], minlength=len(totals))

    def units_of(label: int) -> Array:
        return rng.permutation(by_class.indices[by_class.indptr[label] : by_class.indptr[label + 1]])

    def contents(chosen: int) -> tuple[Array, Array]:
        span = slice(sizes.indptr[chosen], sizes.indptr[chosen + 1])
        return sizes.indices[span], sizes.data[span]

    for label in np.flatnonzero(totals).tolist():
        if in_training[label] == 0:
            chosen = units_of(label)[0]
            labels, counts = contents(chosen)
            is_held[chosen] = False
            in_training[labels] += counts
    for label in np.flatnonzero(totals).tolist():
        if in_training[label] < totals[label]:
            continue
        for chosen in units_of(label):
            labels, counts = contents(chosen)
            # Training compares pairs of a class, so it keeps at least two samples of each.
            if (in_training[labels] - counts >= 2).all():
                is_held[chosen] = True
                in_training[labels] -= counts
                break
    # Where each unit is a class of its own, some class must be unseen for anything to be held out.
    return is_held[unit] if is_held.any() else held


def overlapping(data: Dataset, used: Array) -> Array:
    """Mark the samples in the mask `used`, and the windows that share steps with them."""
    marked = used.copy()
    for k in range(1, data.overlap + 1):
        assert data.recordings is not None
        same = data.recordings[k:] == data.recordings[:-k]
        marked[k:] |= used[:-k] & same
        marked[:-k] |= used[k:] & same
    return marked
