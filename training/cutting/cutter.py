"""The steps of a cut, from recording the unsplit model to the finished halves and their table."""

import copy
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from cutlayer.device.extractor import Extractor
from cutlayer.formats.features import Array
from cutlayer.training import progress
from cutlayer.training.auditor import cut_findings
from cutlayer.training.auditor import plans as audit_plans
from cutlayer.training.cutting import activations, distilling, exporting, graphs, hiding, questions
from cutlayer.training.cutting.activations import Activations
from cutlayer.training.cutting.comparing import Comparison, Contenders
from cutlayer.training.cutting.distilling import Student
from cutlayer.training.cutting.places import Place
from cutlayer.training.cutting.plans import Plan
from cutlayer.training.cutting.questions import Question
from cutlayer.training.data.dataset import Dataset, Labels
from cutlayer.training.data.splits import Split
from cutlayer.training.fit import fitting
from cutlayer.training.options import Rule
from cutlayer.training.tasks.task import VectorTask

_MOST_VALIDATED = 500
_MOST_COMPARED = 1000
# The samples that judge a bundle's narrower weights, and how much closeness those may cost.
_WEIGHT_CHECK_SAMPLES = 160
_WEIGHT_SLACK = 0.01
_HEAD_CHECK_ROWS = 4
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Choices:
    """The user's options. `bytes` is None where training is to choose the size."""

    place: Place
    bytes: int | None
    hide: bool
    epochs: int | None
    rule: Rule
    seed: int


class Cutter:
    """Making one runs the unsplit model on the samples. `task` is what `--label` asks for, if anything."""

    def __init__(
        self, plan: Plan, data: Dataset, parts: Split, task: Labels | VectorTask | None, choices: Choices
    ) -> None:
        self.plan, self.data, self.choices, self.device = plan, data, choices, fitting.device()
        self.layout = plan.layout(choices.place, choices.bytes)
        self.budget = plan.budget(choices.place, len(parts.train), choices.epochs)
        rng = np.random.default_rng(choices.seed)
        limits = ((parts.train, self.budget.samples), (parts.val, _MOST_VALIDATED), (parts.test, _MOST_COMPARED))
        self.parts = Split(*(rng.permutation(index)[:most] for index, most in limits))
        self.halves = plan.survey.halves(choices.place)
        for half in (self.halves.front, self.halves.rest):
            graphs.move(half, self.device, torch.channels_last)
        self.train, self.val = self._record(self.parts.train, self.budget.views), self._record(self.parts.val, 1)
        self.question = self._question(task)

    def finish(self) -> fitting.Fitted:
        """Train the codec, export both halves and measure them."""
        student, outcome = self._distil()
        rest, features = self.halves.rest, self.layout.features(student.encoder.channels)
        served, alone = self._refitted(student, rest), self._refitted(student, None)
        checked = torch.arange(len(self.val))[:_WEIGHT_CHECK_SAMPLES]
        taught = self.question.top(self.val.embedding[checked])
        closeness = served.goal.closeness(served.top(student.embeddings(rest, self.val, checked)), taught)

        self._move(student, _CPU, torch.contiguous_format)
        server = exporting.ServerHalf(student, rest, served.top)

        def keeps_answers(extractor: Extractor) -> bool:
            outputs = server.answer(self.data.extract(extractor, self.parts.val[:_WEIGHT_CHECK_SAMPLES]))
            return served.goal.closeness(outputs, taught) >= closeness - _WEIGHT_SLACK

        phone = exporting.PhoneHalf(self.plan.source, self.halves.front, student)
        bundle = exporting.bundle(self.plan.source, phone, features, keeps_answers)
        sent = self.data.extract(Extractor(bundle), self.parts.test)
        outputs, weights = server.answer(sent), exporting.head_weights(server, sent[:_HEAD_CHECK_ROWS])

        self._move(student, self.device, torch.channels_last)
        contenders = Contenders(self.plan.source, self.halves, student, self.question, alone)
        table = contenders.compare(self.data, self.parts.test, outputs, features.row_bytes)
        summary = {"seed": self.choices.seed, "cut": msgspec.to_builtins(self._findings(table, outcome))}
        return fitting.Fitted(bundle, [(served.head(weights, outputs.shape[1]), weights)], summary)

    def _record(self, index: Array, views: int) -> Activations:
        samples = progress.track(self.data.take(index), f"Running the model on {len(index):,} samples", len(index))
        return activations.record(self.halves, self.plan.source.batches(samples), len(index), views, self.device)

    def _question(self, task: Labels | VectorTask | None) -> Question:
        embeddings = self.train.embedding[: len(self.parts.train)]
        if task is None:
            has_classifier = self.plan.survey.ends_in_classifier
            return questions.own(self.plan.source, self.halves.top, embeddings, has_classifier, self.data)
        question = questions.new(task, self.data.columns.labels[0], embeddings, self.parts.train)
        return question.refitted(
            (embeddings, self.parts.train), (self.val.embedding, self.parts.val), self.choices.rule.t3
        )

    def _distil(self) -> tuple[Student, distilling.Outcome]:
        question, choices = self.question, self.choices
        classes = None
        if question.is_new and isinstance(question.truth, np.ndarray):
            classes = self._for_each_view(question.truth[self.parts.train])
        secrets = self._secrets(classes) if choices.hide else None
        top = copy.deepcopy(question.top)
        graphs.move(top, self.device)
        lesson = distilling.Lesson(
            self.train, self.val, self.halves.rest, top, question.goal, classes, choices.rule, secrets
        )
        sizes = self.layout.sizes() if choices.bytes is None else [self.layout.channels_within(choices.bytes)]
        return distilling.distil(lesson, self.layout, sizes, self.budget.steps, self.device)

    def _for_each_view(self, ids: Array) -> Tensor:
        return torch.tensor(ids, dtype=torch.long).repeat(self.budget.views)

    def _secrets(self, classes: Tensor | None) -> list[Tensor]:
        """Each private label as the audit will score it, less what the class already says of it."""
        task = torch.zeros(len(self.train), dtype=torch.long) if classes is None else classes
        secrets = (audit_plans.secrets(self.data, column, self.parts.train)[-1] for column in self.data.columns.private)
        return [hiding.secret_values(self._for_each_view(secret.ids), task) for secret in secrets]

    def _refitted(self, student: Student, rest: nn.Module | None) -> Question:
        """A new classifier learns last from the embeddings that it will be given, through `rest` or the phone alone."""
        if not self.question.is_new:
            return self.question
        train, val = (
            (student.embeddings(rest, recorded, torch.arange(len(index))), index)
            for recorded, index in ((self.train, self.parts.train), (self.val, self.parts.val))
        )
        return self.question.refitted(train, val, self.choices.rule.t3)

    def _move(self, student: Student, device: torch.device, memory_format: torch.memory_format) -> None:
        for module in (student, self.halves.front, self.halves.rest):
            graphs.move(module, device, memory_format)

    def _findings(self, table: Comparison, outcome: distilling.Outcome) -> cut_findings.Cut:
        place, hidden = self.choices.place, self.choices.hide
        sizes = ((self.layout.features(channels).row_bytes, value) for channels, value in outcome.closeness.items())
        return cut_findings.Cut(
            place=place.name,
            bytes=table.cut.bytes,
            device_share=round(place.device_share, 4),
            work_share=round(place.work_share, 4),
            hidden=hidden,
            measure=self.question.measure,
            agreement=table.cut.agreement,
            accuracy=table.cut.accuracy,
            unsplit_accuracy=table.unsplit.accuracy,
            device_alone_accuracy=table.alone.accuracy,
            upload_bytes=table.upload_bytes,
            samples=len(self.parts.test),
            ways=table.ways,
            sizes=[cut_findings.Size(size, round(closeness, 4)) for size, closeness in sizes],
            steps=outcome.steps,
            ended_by=outcome.ended_by,
            conclusions=list(
                cut_findings.conclusions(table.unsplit, table.alone, table.cut, table.upload_bytes, hidden)
            ),
        )
