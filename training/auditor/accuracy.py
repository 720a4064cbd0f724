"""How often a release's heads are right on the audited samples, and which of their labels make the floor."""

from dataclasses import dataclass

import numpy as np
import torch

from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.release import HeadSpec, Release
from cutlayer.heads import served
from cutlayer.training.auditor import intervals
from cutlayer.training.auditor.findings import Task
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.data.labels import Labels, key

NO_MATCH = -1
NOT_A_LABEL = -2
_BATCH_ROWS = 256
_GAIN_OVER_A_GUESS = 0.03
# A model may give up some accuracy to find a rare class, but only for this much balanced accuracy.
_GAIN_WORTH_LOWER_ACCURACY = 0.1
_CELLS_TO_GLANCE_AT = 100
_SPELLINGS_OF_A_BLANK = 5


@dataclass(frozen=True)
class Scored:
    """The heads' scores, and the floor's tasks: each column's true labels in the whole data set, and their heads."""

    tasks: dict[str, Task]
    floor: dict[str, Array]
    floor_heads: list[HeadSpec]
    notes: list[str]

    @property
    def floor_skill(self) -> float:
        """That of the best head in the floor."""
        return max((_skill(self.tasks[head.name]) for head in self.floor_heads), default=1.0)


def answers(release: Release, head: HeadSpec, features: Array) -> Array:
    """The index of each row's label, or `NO_MATCH`."""
    with torch.random.fork_rng(devices=[]):
        rank = served.load(head, release.weights(head), release.index.features, "cpu")
    batches = (features[start : start + _BATCH_ROWS] for start in range(0, len(features), _BATCH_ROWS))
    scores, best = zip(*(rank(batch, 1) for batch in batches), strict=True)
    matched = np.concatenate(scores)[:, 0] >= (-np.inf if head.threshold is None else head.threshold)
    return np.where(matched, _positions(head)[np.concatenate(best)[:, 0]], NO_MATCH)


def measure(release: Release, data: Dataset, index: Array, features: Array, is_test: Array) -> Scored:
    """Score each head whose column the data has. `features` are those of `index`, and `is_test` marks the ones to use.

    The floor is the true labels of those heads, never their answers, which could carry anything. A gallery's labels
    are not part of it: its features are an embedding, and are sent for people who are in no gallery too.
    """
    tasks, floor, floor_heads, notes, columns = {}, {}, [], [], []
    test = index[is_test]
    for head in release.index.heads:
        column = _column_of(head, release, data)
        if column is None:
            continue
        columns.append(column)
        truth = _truth(data, column, head)
        if head.kind != "gallery" and (truth == NOT_A_LABEL).all():
            raise InputError(f'"{column}" holds none of the head\'s labels, such as "{head.labels[0]}".')
        scorable = truth[test] != NOT_A_LABEL if head.kind == "gallery" else np.ones(len(test), bool)
        if not scorable.any():
            notes.append(f'"{head.name}" is not scored, because no test sample has a label that it holds.')
            continue
        given = answers(release, head, features)[is_test]
        task = tasks[head.name] = _score(given[scorable], truth[test][scorable], head, column)
        if head.kind == "exported" and (rival := _rival(data, task, head, test, given)):
            notes.append(f'The head predicts "{rival}" and not "{column}", so "{column}" is not its right answer.')
        elif head.kind != "gallery":
            floor[column] = truth
            floor_heads.append(head)
    for column in data.columns.labels:
        if column not in columns:
            notes.append(f'"{column}" has no head, so it does not count as a right answer.')
    return Scored(tasks, floor, floor_heads, notes)


def label_positions(labels: Labels, head: HeadSpec) -> Array:
    """Where each of a column's values is among the head's labels. A packaged head's data may give indices."""
    positions = _positions(head).tolist()
    index = dict(zip(map(key, head.labels), positions, strict=True)) | dict(zip(head.labels, positions, strict=True))
    if head.kind == "exported" and not index.keys() >= set(map(key, labels.names)):
        index = {str(i): position for i, position in enumerate(positions)} | index
    return np.array([index.get(name, index.get(key(name), NOT_A_LABEL)) for name in labels.names], int)


def _positions(head: HeadSpec) -> Array:
    """One position for each of the head's labels. A label that repeats, as "crane" does in ImageNet, has its last."""
    last = {name: i for i, name in enumerate(head.labels)}
    return np.array([last[name] for name in head.labels])


def fitting_columns(data: Dataset, head: HeadSpec) -> list[str]:
    """The columns that could hold the head's true labels: those that are not private, and have no other values."""
    found = []
    for name, cells in data.table.columns.items():
        if cells.ndim != 1 or (name in data.columns.named and name not in data.columns.labels):
            continue
        # A wide table has thousands of columns of numbers, which are slow to read as labels.
        if len(set(map(key, map(str, cells[:_CELLS_TO_GLANCE_AT])))) > len(head.labels) + _SPELLINGS_OF_A_BLANK:
            continue
        labels = data.labels(name, required=False)
        if len(labels.names) > 1 and (label_positions(labels, head) >= 0).all():
            found.append(name)
    return found


def _column_of(head: HeadSpec, release: Release, data: Dataset) -> str | None:
    if head.name in data.table:
        return data.table.find(head.name)
    # A packaged head is not named after a column, so its column is the first label.
    return data.columns.labels[0] if head is release.index.heads[0] else None


def _truth(data: Dataset, column: str, head: HeadSpec) -> Array:
    labels = data.labels(column)
    return np.asarray(label_positions(labels, head)[labels.ids])


def _score(given: Array, truth: Array, head: HeadSpec, column: str) -> Task:
    right, classes = (given == truth).astype(float), np.unique(truth, return_inverse=True)[1]
    accuracy, balanced = float(right.mean()), intervals.balanced(right, classes)
    chance, commonest = 1 / len(set(head.labels)), float(np.bincount(classes).max() / len(classes))
    needed = _GAIN_OVER_A_GUESS if accuracy > commonest else _GAIN_WORTH_LOWER_ACCURACY
    beats_guess = balanced >= chance + needed
    return Task(round(accuracy, 4), round(balanced, 4), round(chance, 4), round(commonest, 4), beats_guess, column)


def _skill(task: Task) -> float:
    """How far the head's balanced accuracy lies on the way from chance, at 0, to certainty, at 1."""
    return max(0.0, task.balanced_accuracy - task.chance) / (1 - task.chance or 1)


def _rival(data: Dataset, task: Task, head: HeadSpec, test: Array, given: Array) -> str | None:
    """Another column that the head predicts well and far better, which shows that its task was wrongly named."""
    needed = max(0.5, 2 * _skill(task))
    if needed > 1:
        return None
    for other in fitting_columns(data, head):
        labels = data.labels(other, required=False)
        if other != task.column and (labels.ids[test] >= 0).all():
            truth = label_positions(labels, head)[labels.ids[test]]
            if _skill(_score(given, truth, head, other)) >= needed:
                return other
    return None
