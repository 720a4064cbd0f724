"""What the release answers: the question that the model was made for, or a new one from `--label`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.outputs import ClassOutput, NumbersOutput, TagsOutput
from cutlayer.formats.release import HeadSpec, digest
from cutlayer.training.auditor import accuracy
from cutlayer.training.cutting import classifiers
from cutlayer.training.cutting.classifiers import Classifier, Examples
from cutlayer.training.cutting.goals import GOALS, Goal
from cutlayer.training.cutting.sources import Source
from cutlayer.training.data.dataset import Dataset, Labels
from cutlayer.training.data.labels import key
from cutlayer.training.export import endings
from cutlayer.training.options import Output
from cutlayer.training.tasks.task import VectorTask

_OWN_HEAD = "default"
_USUAL_COLUMNS = ("label", "labels", "y", "target")
_FAR_OUT = 1e4


@dataclass(frozen=True)
class Question:
    """The answers that the cut must keep.

    Attributes:
        name: The head's name.
        output: The kind of answer.
        labels: The name of each class, tag or number. Numbers may have none.
        top: From the model's embedding to logits or numbers.
        columns: The columns of the true answers, if the data has them.
        truth: Those answers: each sample's position in `labels`, or a task of tags or numbers.
    """

    name: str
    output: Output
    labels: list[str]
    top: nn.Module
    columns: list[str] = field(default_factory=list)
    truth: Array | VectorTask | None = None

    @property
    def goal(self) -> Goal:
        return GOALS[self.output]

    @property
    def is_new(self) -> bool:
        return isinstance(self.top, Classifier)

    @property
    def measure(self) -> str | None:
        """The name of the figure that `score` gives."""
        if self.truth is None:
            return None
        return self.truth.measure if isinstance(self.truth, VectorTask) else "accuracy"

    def describe(self) -> str:
        """A sentence on the model's own answers, so that a user can see a wrong guess."""
        if self.output == "numbers":
            return "The release answers with the model's own outputs, as numbers."
        kind = "one of the model's own classes" if self.output == "class" else "the model's own tags"
        truth = f' The true ones are in "{self.columns[0]}".' if self.columns else ""
        return f"The release answers with {kind}: {listed(self.labels, 5)}.{truth}"

    def score(self, outputs: Tensor, index: Array) -> float | None:
        """How right the outputs for the samples `index` are, if their true answers are known."""
        if isinstance(self.truth, VectorTask):
            given = outputs.sigmoid() if self.output == "tags" else outputs
            return self.truth.score(given.numpy(), index, np.arange(len(index)))[0].value
        if self.truth is None:
            return None
        names = np.array(self.labels)
        return round(float(np.mean(names[outputs.argmax(1).numpy()] == names[self.truth[index]])), 4)

    def head(self, weights: bytes, width: int) -> HeadSpec:
        config: dict[str, object] = {"torch": str(torch.__version__)}
        if len(self.columns) > 1:
            config["columns"] = self.columns
        if self.output == "numbers":
            numbers = NumbersOutput((width,), tuple(self.labels))
            return HeadSpec(self.name, "exported", [], digest(weights), config, output=numbers)
        output = TagsOutput() if self.output == "tags" else ClassOutput()
        return HeadSpec(self.name, "exported", self.labels, digest(weights), config, output=output)

    def refitted(self, train: tuple[Tensor, Array], val: tuple[Tensor, Array], t3: float) -> "Question":
        """With its new classifier fitted further, to these embeddings of these samples."""
        assert isinstance(self.top, Classifier) and self.truth is not None
        truth = self.truth
        loss = truth.loss if isinstance(truth, VectorTask) else F.cross_entropy
        if isinstance(truth, VectorTask):
            targets = (torch.tensor(truth.truth).float() - self.top.centre.cpu()) / self.top.unit.cpu()
        else:
            targets = torch.tensor(truth)
        learned, held_out = (Examples(embeddings.cpu(), targets[index]) for embeddings, index in (train, val))
        top = classifiers.fit(self.top, learned, held_out, loss, t3)
        return replace(self, top=top)


def new(task: Labels | VectorTask, column: str, embeddings: Tensor, train: Array) -> Question:
    """A question for `--label`, whose classifier is still to be fitted. `embeddings` are those of `train`."""
    if isinstance(task, VectorTask):
        top = Classifier(embeddings, *map(torch.tensor, task.scaling(train)))
        return Question(task.head_name, task.output, task.names, top, task.columns, task)
    top = Classifier(embeddings, torch.zeros(len(task.names)), torch.ones(len(task.names)))
    return Question(column, "class", task.names, top, [column], task.ids)


class _Then(nn.Module):
    def __init__(self, top: nn.Module, ending: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.top, self.ending = top, ending

    def forward(self, embedding: Tensor) -> Tensor:
        return self.ending(self.top(embedding))


def own(source: Source, top: nn.Module, embeddings: Tensor, ends_in_classifier: bool, data: Dataset) -> Question:
    """The model's own question. `embeddings` are what its `top` is given for some samples."""
    outputs = top(embeddings)
    width, labels = outputs.shape[1], source.labels
    # A model from the hub gives logits. Someone's own may end in a softmax or a sigmoid.
    are_chances = source.is_own and _lie_within_one(outputs)
    if are_chances and ends_in_classifier:
        # A linear layer's outputs may lie there too, as those of a regression on shares do, but not for any input.
        are_chances = _lie_within_one(top(torch.cat([embeddings, -embeddings]) * _FAR_OUT))
    add_up = are_chances and endings.add_up_to_one(outputs)
    output = source.output
    if output is None and labels is None and (not ends_in_classifier or (width == 1 and not are_chances)):
        output = "numbers"
    output = output or ("tags" if are_chances and not add_up and width > 1 else "class")
    if output == "numbers":
        _check_labels(labels, width)
        return Question(_OWN_HEAD, output, labels or [], top)

    if are_chances:
        top = _Then(top, lambda p: p.clamp(min=1e-30).log() if add_up else p.logit(1e-7))
    if output == "class" and width == 1:
        top, width = endings.Logits(top, endings.Ending.LOGITS), 2
    _check_labels(labels, width)
    question = Question(_OWN_HEAD, output, labels or [str(i) for i in range(width)], top)
    if output == "class" and (column := own_column(data, question.labels)):
        found = data.labels(column)
        truth = accuracy.label_positions(found, question.head(b"", width))[found.ids]
        return replace(question, columns=[column], truth=truth)
    return question


def _lie_within_one(outputs: Tensor) -> bool:
    return bool(((outputs >= 0) & (outputs <= 1 + 1e-6)).all())


def _check_labels(labels: list[str] | None, width: int) -> None:
    if labels is not None and len(labels) != width:
        raise InputError(f"The model gives {width:,} outputs for a sample, but `labels` names {len(labels):,}.")


def own_column(data: Dataset, labels: Sequence[str]) -> str | None:
    """The column that holds the true answers to the model's own question, if one plainly does."""
    head = HeadSpec(_OWN_HEAD, "exported", list(labels), digest(b""))
    usual: list[str] = []
    others: list[str] = []
    for column in accuracy.fitting_columns(data, head):
        found = data.labels(column, required=False)
        is_usual = key(column) in _USUAL_COLUMNS
        # Numbers fit any model's labels as their positions, so they must use them all, under a telling name.
        by_name = set(map(key, found.names)) <= set(map(key, labels)) and not all(map(str.isdigit, found.names))
        if (found.ids >= 0).all() and (by_name or (is_usual and len(found.names) == len(labels))):
            (usual if is_usual else others).append(column)
    # Columns of "yes" and "no" all fit a model that answers so. The wrong one would also be the audit's floor.
    candidates = usual or others
    return candidates[0] if len(candidates) == 1 else None
