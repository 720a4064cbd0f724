"""Says what reading understood, so that a user can see a misreading before training starts."""

import numpy as np

from cutlayer.device.inputs.wording import listed
from cutlayer.formats.inputs import ArrayInput, AudioInput, ImageInput, TableInput, TextInput, WindowInput
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.data.splits import Split, tests_on_val

_MOST_CLASSES = 40


def describe(dataset: Dataset) -> list[str]:
    """Lines that give the kind of input, each task's classes, and all that was left out, retyped or merged."""
    return [
        f"Read {len(dataset):,} {_samples(dataset)} from {dataset.table.name}.",
        *(_classes(dataset, column) for column in dataset.columns.labels),
        *dataset.notes,
    ]


def describe_split(dataset: Dataset, parts: Split) -> list[str]:
    """Lines that give the size of each part, the samples that are in none, and the classes that a part lacks."""
    lines = [f"{len(parts.train):,} samples to train, {len(parts.val):,} to validate, {len(parts.test):,} to test."]
    if tests_on_val(dataset):
        lines.append("The data has no test part, so its validation part is the test. Some training samples validate.")
    if in_gaps := len(dataset) - len(parts.train) - len(parts.val) - len(parts.test):
        lines.append(f"Left out {in_gaps:,} windows that would share steps with two parts.")
    for column in dataset.columns.labels:
        labels = dataset.labels(column)
        for part, index in (("training", parts.train), ("test", parts.test)):
            absent = np.setdiff1d(labels.ids, labels.ids[index])
            if len(absent):
                names = listed((labels.names[i] for i in absent), 10)
                lines.append(f'The {part} samples lack these classes of "{column}": {names}.')
    return lines


def _samples(dataset: Dataset) -> str:
    match dataset.spec:
        case ImageInput():
            return "images"
        case AudioInput(rate=rate, length=length):
            return f"recordings, to be heard at {rate:,} Hz for up to {length / rate:.2f} seconds,"
        case TextInput():
            return "texts"
        case TableInput():
            return "table rows"
        case WindowInput(length=length, channels=channels):
            return f"windows of {length} steps and {len(channels)} channels"
        case ArrayInput(shape=shape):
            return f"arrays of shape {shape}"


def _classes(dataset: Dataset, column: str) -> str:
    labels = dataset.labels(column)
    counts = np.bincount(labels.ids, minlength=len(labels.names))
    entries = [f"{name} ({count:,})" for name, count in zip(labels.names, counts.tolist(), strict=True)]
    classes = "1 class" if len(entries) == 1 else f"{len(entries):,} classes"
    line = f'"{column}" has {classes}: {", ".join(entries[:_MOST_CLASSES])}'
    rest = counts[_MOST_CLASSES:]
    if not len(rest):
        return f"{line}."
    return f"{line}, and {len(rest):,} more with {rest.min():,} to {rest.max():,} samples each."
