"""How often a release's heads are right on the audited samples, and which answers may make the floor."""

from dataclasses import dataclass

import msgspec
import numpy as np
import torch

from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.outputs import NumbersOutput
from cutlayer.formats.release import HeadSpec, Release
from cutlayer.heads import served
from cutlayer.training.auditor.findings import Task
from cutlayer.training.auditor.floors import Answer
from cutlayer.training.auditor.samples import Selection
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.data.labels import Labels, key
from cutlayer.training.tasks import classes
from cutlayer.training.tasks.kinds import VECTOR_TASKS

NO_MATCH = -1
NOT_A_LABEL = -2
_BATCH_ROWS = 256
_CELLS_TO_GLANCE_AT = 100
_SPELLINGS_OF_A_BLANK = 5


@dataclass(frozen=True)
class Scored:
    """The heads' scores, and the answers that may make the floor."""

    tasks: dict[str, Task]
    answers: list[Answer]
    notes: list[str]


def answers(release: Release, head: HeadSpec, features: Array) -> Array:
    """The index of each row's label, or `NO_MATCH`."""
    with torch.random.fork_rng(devices=[]):
        rank = served.load(head, release.weights(head), release.index.features, "cpu")
    batches = (features[start : start + _BATCH_ROWS] for start in range(0, len(features), _BATCH_ROWS))
    scores, best = zip(*(rank(batch, 1) for batch in batches), strict=True)
    matched = np.concatenate(scores)[:, 0] >= (-np.inf if head.threshold is None else head.threshold)
    return np.where(matched, _positions(head)[np.concatenate(best)[:, 0]], NO_MATCH)


def vector_answers(release: Release, head: HeadSpec, features: Array) -> Array:
    """Each row's score for every tag, or its numbers."""
    with torch.random.fork_rng(devices=[]):
        answer = served.load(head, release.weights(head), release.index.features, "cpu")
    batches = (features[start : start + _BATCH_ROWS] for start in range(0, len(features), _BATCH_ROWS))
    values = np.concatenate([answer(batch, 1)[0] for batch in batches])
    if not np.isfinite(values).all():
        raise InputError(f'The head "{head.name}" gives NaN or an infinity for some samples, so it cannot be scored.')
    return values


def measure(release: Release, data: Dataset, chosen: Selection, features: Array) -> Scored:
    """Score each head whose columns the data has. `features` are those of the chosen samples.

    The floor is the true labels of those heads, and only without any is it a head's answers, which could carry
    anything. A gallery is no part of it: its features are an embedding, and are sent for people in no gallery too.
    """
    scored, used = Scored({}, [], []), []
    for head in release.index.heads:
        if columns := _columns_of(head, release, data):
            used += columns
            measure_head = _measure_vectors if head.output.kind in VECTOR_TASKS else _measure_classes
            measure_head(release, head, columns, data, chosen, features, scored)
    for column in data.columns.labels:
        if column not in used:
            scored.notes.append(f'"{column}" has no head, so it does not count as a right answer.')
    first = release.index.heads[0]
    if not used and first.kind != "gallery" and chosen.attacked:
        run = vector_answers if first.output.kind in VECTOR_TASKS else answers
        scored.answers.append(Answer(first, [], run(release, first, features[: chosen.attacked])))
    return scored


def _measure_classes(
    release: Release, head: HeadSpec, columns: list[str], data: Dataset, chosen: Selection, features: Array, out: Scored
) -> None:
    (column,) = columns
    test, truth = chosen.index[chosen.is_test], _truth(data, column, head)
    if head.kind != "gallery" and (truth == NOT_A_LABEL).all():
        raise InputError(f'"{column}" holds none of the head\'s labels, such as "{head.labels[0]}".')
    scorable = truth[test] != NOT_A_LABEL if head.kind == "gallery" else np.ones(len(test), bool)
    if not scorable.any():
        out.notes.append(f'"{head.name}" is not scored, because no test sample has a label that it holds.')
        return
    # A gallery's accuracy is that of its nearest label. What its threshold refuses is a rate of its own.
    given = answers(release, msgspec.structs.replace(head, threshold=None), features)[chosen.is_test]
    task = out.tasks[head.name] = _score(given[scorable], truth[test][scorable], head, column)
    if head.kind == "exported" and (rival := _rival(data, task, head, test, given)):
        out.notes.append(f'The head predicts "{rival}" and not "{column}", so "{column}" is not its right answer.')
    elif head.kind != "gallery":
        out.answers.append(Answer(head, columns, truth[chosen.index[: chosen.attacked]], task.skill))


def _measure_vectors(
    release: Release, head: HeadSpec, columns: list[str], data: Dataset, chosen: Selection, features: Array, out: Scored
) -> None:
    task = VECTOR_TASKS[head.output.kind].read(data, columns, value_names(head))
    test = chosen.index[chosen.is_test]
    metrics = task.score(vector_answers(release, head, features)[chosen.is_test], test, data.sources()[test])
    scores = out.tasks[head.name] = Task.of_metrics(metrics, task.output, columns)
    out.notes.extend(note for note in task.notes if note not in data.notes)
    out.answers.append(Answer(head, columns, task.truth[chosen.index[: chosen.attacked]], scores.skill))


def value_names(head: HeadSpec) -> list[str]:
    """The name of each tag or number that a head gives."""
    if isinstance(head.output, NumbersOutput):
        return list(head.output.names) or [f"value {i + 1}" for i in range(head.width)]
    return head.labels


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


def vector_columns(release: Release, data: Dataset) -> list[str]:
    """The labels that hold a head's true tags or numbers."""
    heads = (head for head in release.index.heads if head.output.kind in VECTOR_TASKS)
    return [column for head in heads for column in _columns_of(head, release, data) if column in data.columns.labels]


def _columns_of(head: HeadSpec, release: Release, data: Dataset) -> list[str]:
    """The columns of the head's true answers, if the data has them."""
    first, *others = release.index.heads
    if (own := _named_columns(head, data)) or head is not first:
        return own
    # A packaged head need not be named after a column, so it gets the labels that are left. One class takes only one.
    taken = {column for other in others for column in _named_columns(other, data)}
    left = [column for column in data.columns.labels if column not in taken]
    return left if head.output.kind in VECTOR_TASKS else left[:1]


def _named_columns(head: HeadSpec, data: Dataset) -> list[str]:
    """The columns that the head was trained on or is named after, or else the labels named as its tags or numbers."""
    own = head.config.get("columns", [head.name])
    if all(column in data.table for column in own):
        return list(map(data.table.find, own))
    if head.output.kind not in VECTOR_TASKS:
        return []
    labels = {key(column): column for column in data.columns.labels}
    names = list(map(key, value_names(head)))
    return [labels[name] for name in names] if labels.keys() >= set(names) else []


def _truth(data: Dataset, column: str, head: HeadSpec) -> Array:
    labels = data.labels(column)
    return np.asarray(label_positions(labels, head)[labels.ids])


def _score(given: Array, truth: Array, head: HeadSpec, column: str) -> Task:
    return Task(*classes.score(given, truth, len(set(head.labels))), column)


def _rival(data: Dataset, task: Task, head: HeadSpec, test: Array, given: Array) -> str | None:
    """Another column that the head predicts well and far better, which shows that its task was wrongly named."""
    needed = max(0.5, 2 * task.skill)
    if needed > 1:
        return None
    for other in fitting_columns(data, head):
        labels = data.labels(other, required=False)
        if other != task.column and (labels.ids[test] >= 0).all():
            truth = label_positions(labels, head)[labels.ids[test]]
            if _score(given, truth, head, other).skill >= needed:
                return other
    return None
