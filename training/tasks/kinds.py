"""Finds the kind of task that suits an output, or that a label's values point to."""

from typing import get_args

import numpy as np

from cutlayer.device.inputs.tables.numerals import is_number
from cutlayer.device.inputs.tables.table import AmbiguousNumber
from cutlayer.errors import InputError
from cutlayer.training.data import vector_labels
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.options import Output
from cutlayer.training.tasks.numbers import Numbers
from cutlayer.training.tasks.tags import Tags
from cutlayer.training.tasks.task import VectorTask

VECTOR_TASKS: dict[str, type[VectorTask]] = {"tags": Tags, "numbers": Numbers}
# Numbers with no more values than this, such as a rating's stars, may well be classes.
_MOST_NUMBERED_CLASSES = 20
_SAMPLES_PER_CLASS = 10
_LONE_VALUES = 1 / 3


def read(data: Dataset, output: Output | None) -> tuple[VectorTask | None, list[str]]:
    """The tags or numbers in the data's labels, or None if those are classes, and lines that say what was read."""
    if output not in (None, *get_args(Output)):
        raise InputError(f'--output is "{output}". It must be class, tags or numbers.')
    output, remarks = (output, []) if output else _infer(data)
    if output == "class":
        return None, remarks
    task = VECTOR_TASKS[output].read(data, data.columns.labels)
    return task, [*remarks, task.describe(), *task.notes]


def _infer(data: Dataset) -> tuple[Output, list[str]]:
    """The output for labels that came without `--output`, and notes on that choice."""
    outputs = {column: _suggested(data, column) for column in data.columns.labels}
    (first, output), *others = outputs.items()
    for column, other in others:
        if other != output:
            raise InputError(
                f'"{first}" looks like a label for --output {output}, and "{column}" like one for --output {other}. '
                "Choose one with --output. `cutlayer train-head` can add a head of another kind afterwards."
            )
    if output != "class":
        return output, [f'"{first}" holds {output} and not classes, so this trains with --output {output}.']
    return output, [hint for column in outputs if (hint := _hint(data, column))]


def _hint(data: Dataset, column: str) -> str | None:
    """A remark on a label that is read as classes, but could be meant otherwise."""
    if vector_labels.looks_like_lists(data.table, column):
        return f'Each cell of "{column}" is one class. If it lists tags, pass --output tags.'
    names = data.labels(column, required=False).names
    if len(names) > _MOST_NUMBERED_CLASSES and all(map(is_number, names)):
        return f'Each number in "{column}" is one class. If it is a quantity, pass --output numbers.'
    return None


def _suggested(data: Dataset, column: str) -> Output:
    if not data.table.has_one_value_per_row(column):
        return "tags" if np.isin(data.table[column], (0, 1)).all() else "numbers"
    if data.table.holds_lists(column):
        return "tags"
    if vector_labels.looks_like_lists(data.table, column):
        labels = data.labels(column, required=False)
        if (labels.ids >= 0).all() and len(labels.names) <= len(data) / 2:
            return "class"
        if all(map(is_number, labels.names)):
            raise InputError(
                f'The commas in "{column}" could lie between numbered tags, or inside numbers. '
                "Pass --output tags or --output numbers."
            )
        # These would be refused as classes.
        return "tags"
    try:
        numbers = data.table.parse(column)
    except AmbiguousNumber:
        return "class"
    values, counts = np.unique(numbers.values[np.isfinite(numbers.values)], return_counts=True)
    if numbers.unreadable.any() or len(values) <= _MOST_NUMBERED_CLASSES:
        return "class"
    has_fractions = (values != np.round(values)).any()
    if has_fractions and counts.mean() < _SAMPLES_PER_CLASS:
        return "numbers"
    if has_fractions or np.mean(counts == 1) > _LONE_VALUES:
        raise InputError(
            f'"{column}" has {len(values):,} different numbers in {len(data):,} samples. Pass --output numbers if it '
            "is a measurement, or --output class if each number names a class. An id cannot be a label."
        )
    return "class"
