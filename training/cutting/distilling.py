"""Trains the codec to keep the unsplit model's answers, and beside it the phone's part alone.

First the codec learns to give back the tensor at its place, which is cheap. Then it learns through the frozen rest of
the model, which gives most of the gain. Until a size is chosen, each sample keeps only a random number of its first
channels of codes, so that one codec works at every size and the sizes can be compared.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.training import progress
from cutlayer.training.cutting import codec, graphs, hiding
from cutlayer.training.cutting.activations import Activations
from cutlayer.training.cutting.codec import Layout
from cutlayer.training.cutting.goals import Goal, unexplained
from cutlayer.training.fit import contrastive, precision
from cutlayer.training.fit.optimizer import Optimizer
from cutlayer.training.options import Rule

BATCH = 24
# As shares of the steps through the rest of the model: how many steps come before those, and when the size is chosen.
_MATCHING = 0.15
_CHOOSING = 0.4
# The size is the smallest whose closeness to the unsplit model is within this of the best size's.
_SLACK = 0.02
_RATE = 2e-3
_DECAY = 0.05
# The weights of the losses, beside 1 for the answers.
_PLACE_WEIGHT = 0.5
_FIRST_PLACE_WEIGHT = 5.0
_LAST_WEIGHT = 2.0
_EMBEDDING_WEIGHT = 2.0
_CONTRASTIVE_WEIGHT = 0.5
_HIDING_WEIGHT = 6.0
# The adversary may rebuild this share of the input for free. A fresh attacker gets more, and the audit fails at a half.
_HARMLESS_REBUILDING = 0.25
_RULE_SAMPLES = 2048


@dataclass(frozen=True)
class Lesson:
    """What the codec learns from.

    Attributes:
        train: The unsplit model's activations for the training samples' views.
        val: Those for the validation samples, which choose the size.
        rest: The frozen model from the place to its last place and its embedding.
        top: From the embedding to the outputs.
        goal: What it means to keep those outputs.
        classes: Each row's true class, for the contrastive loss, or None.
        rule: That loss's margin, and when it may end training.
        secrets: With `--hide`, the values to hide for each private label, with a row for each of `train`. Else None.
    """

    train: Activations
    val: Activations
    rest: nn.Module
    top: nn.Module
    goal: Goal
    classes: Tensor | None
    rule: Rule
    secrets: list[Tensor] | None


@dataclass
class Outcome:
    """How training went. `closeness` is by the number of channels, as it was when the size was chosen."""

    steps: int = 0
    closeness: dict[int, float] = field(default_factory=dict)
    ended_by: Literal["rule", "budget"] = "budget"


class Student(nn.Module):
    """All that is trained: the codec, and the phone's part alone, which gets the same batches and the same losses."""

    def __init__(self, layout: Layout, channels: int, train: Activations) -> None:
        super().__init__()
        self.layout = layout
        self.scaling = codec.Scaling(layout, train.place[:: 1 + len(train) // 256].float())
        self.encoder, self.decoder = codec.Encoder(layout, channels), codec.Decoder(layout, channels)
        self.alone = codec.Alone(layout, train.embedding)

    def matrices(self) -> list[Tensor]:
        return [p for p in self.parameters() if p.ndim > 1 and min(len(p), p[0].numel()) >= 32]

    def codes(self, scaled: Tensor, mask: Tensor | None) -> Tensor:
        """Centred codes, as they are sent."""
        return codec.centred(codec.rounded(self.encoder(scaled, mask)), mask)

    @torch.no_grad()
    def embeddings(self, rest: nn.Module | None, samples: Activations, rows: Tensor) -> Tensor:
        """The embeddings of these rows through the codec and `rest`, or with no `rest`, of the phone's part alone."""
        device, found = self.scaling.mean.device, []
        self.eval()
        for some in rows.split(BATCH):
            batch = samples.take(some, device)
            with precision.quickly(device):
                scaled = self.scaling(batch.place)
                if rest is None:
                    found.append(self.alone(scaled, batch.mask))
                else:
                    rebuilt = self.decoder(self.codes(scaled, batch.mask))
                    found.append(rest(self.scaling.undo(rebuilt), *batch.masks)[1])
        return torch.cat(found).float().cpu()


def distil(
    lesson: Lesson, layout: Layout, sizes: list[int], steps: int, device: torch.device
) -> tuple[Student, Outcome]:
    """Train for `steps` steps through the rest of the model, and keep the best of `sizes` channels of codes."""
    student = Student(layout, max(sizes), lesson.train)
    graphs.move(student, device, torch.channels_last)
    return student, _Training(student, lesson, sizes, device).run(steps)


class _Training:
    def __init__(self, student: Student, lesson: Lesson, sizes: list[int], device: torch.device) -> None:
        self.student, self.lesson, self.sizes, self.device = student, lesson, sizes, device
        self.outcome = Outcome()
        self.centre = lesson.train.embedding.mean(0).to(device)
        self.recent: list[tuple[Tensor, Tensor]] = []
        self.adversary = None
        if lesson.secrets is not None:
            self.adversary = hiding.Adversary(student.layout, max(sizes), len(lesson.secrets)).to(device)
            self.adversary_optimizer = torch.optim.Adam(self.adversary.parameters(), _RATE, maximize=True)

    def run(self, steps: int) -> Outcome:
        matching, choosing = math.ceil(_MATCHING * steps), math.ceil(_CHOOSING * steps)
        parameters, matrices = list(self.student.parameters()), self.student.matrices()
        optimizer = Optimizer(parameters, _RATE, matching + steps, _DECAY, matrices, precision.quick_type(self.device))
        batches = _batches(len(self.lesson.train))
        for _ in progress.track(range(matching), "Matching the layer", matching):
            self._step(optimizer, next(batches), through_rest=False)
        for step in progress.track(range(1, steps + 1), "Matching the answers", steps):
            self._step(optimizer, next(batches), through_rest=True)
            self.outcome.steps = step
            if step == choosing and len(self.sizes) > 1:
                self._choose_size()
            if self._rule_holds() and step >= choosing:
                self.outcome.ended_by = "rule"
                break
        self.student.eval().requires_grad_(False)
        return self.outcome

    def _step(self, optimizer: Optimizer, rows: Tensor, through_rest: bool) -> None:
        student, batch = self.student.train(), self.lesson.train.take(rows, self.device)
        with precision.quickly(self.device):
            scaled = student.scaling(batch.place)
            codes = student.codes(scaled, batch.mask)
            rebuilt = student.decoder(self._shortened(codes))
            alone = student.alone(scaled, batch.mask)
            if through_rest:
                last, embedding = self.lesson.rest(student.scaling.undo(rebuilt), *batch.masks)
        loss = self._answers_loss(alone, batch, rows)
        place_loss = F.mse_loss(_without_padding(rebuilt, batch.mask), _without_padding(scaled, batch.mask)).float()
        if through_rest:
            loss = loss + self._answers_loss(embedding, batch, rows)
            loss = loss + _LAST_WEIGHT * unexplained(*(_without_padding(x, batch.mask) for x in (last, batch.last)))
            self.recent.append((rows, self._directions(embedding).detach()))
        else:
            loss = loss + _FIRST_PLACE_WEIGHT * place_loss
        if self.adversary is not None:
            loss = loss + self._hiding_loss(codes, batch, rows)
        elif through_rest:
            # This asks for the layer's own detail, which is just what `--hide` must leave out.
            loss = loss + _PLACE_WEIGHT * place_loss
        optimizer.step(loss)

    def _shortened(self, codes: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return codes
        kept = torch.tensor(self.sizes)[torch.randint(len(self.sizes), (len(codes), 1))]
        return codes * (torch.arange(codes.shape[1]) < kept)[..., None, None].to(codes.device)

    def _directions(self, embedding: Tensor) -> Tensor:
        """Embeddings at a scale on which unrelated samples lie about the margin apart."""
        return F.normalize(embedding.float() - self.centre) * self.lesson.rule.margin / math.sqrt(2)

    def _answers_loss(self, embedding: Tensor, batch: Activations, rows: Tensor) -> Tensor:
        lesson = self.lesson
        loss = lesson.goal.loss(lesson.top(embedding.float()), lesson.top(batch.embedding))
        loss = loss + _EMBEDDING_WEIGHT * unexplained(embedding, batch.embedding)
        if lesson.classes is not None:
            pairs = contrastive.loss(
                self._directions(embedding), lesson.classes[rows].to(self.device), lesson.rule.margin
            )
            loss = loss + _CONTRASTIVE_WEIGHT * pairs / lesson.rule.margin**2
        return loss

    def _hiding_loss(self, codes: Tensor, batch: Activations, rows: Tensor) -> Tensor:
        """The penalty on what the adversary gets. The adversary takes its own step here."""
        assert self.adversary is not None and self.lesson.secrets is not None
        secrets = [secret[rows].to(self.device) for secret in self.lesson.secrets]
        probe = codes.detach().requires_grad_()
        shares = self.adversary(probe, batch.inputs, batch.mask, secrets)
        penalty = (shares[0] - _HARMLESS_REBUILDING).relu() + shares[1:].relu().sum()
        (gradient,) = torch.autograd.grad(penalty, probe, retain_graph=True)
        self.adversary_optimizer.zero_grad()
        shares.sum().backward()
        self.adversary_optimizer.step()
        return _HIDING_WEIGHT * (codes * gradient).sum()

    def _choose_size(self) -> None:
        lesson, closeness = self.lesson, self.outcome.closeness
        taught = lesson.top(lesson.val.embedding.to(self.device))
        for channels in self.sizes:
            self.student.encoder.channels = channels
            embeddings = self.student.embeddings(lesson.rest, lesson.val, torch.arange(len(lesson.val)))
            closeness[channels] = lesson.goal.closeness(lesson.top(embeddings.to(self.device)), taught)
        chosen = min(channels for channels in self.sizes if closeness[channels] >= max(closeness.values()) - _SLACK)
        self.student.encoder.channels, self.sizes = chosen, [chosen]
        tried = (f"{value:.1%} at {self._bytes(channels):,}" for channels, value in closeness.items())
        progress.say(f"Closeness to the model, by bytes: {', '.join(tried)}. Keeping {self._bytes(chosen):,} bytes.")

    def _bytes(self, channels: int) -> int:
        return self.student.layout.features(channels).row_bytes

    def _rule_holds(self) -> bool:
        """Whether the pairs of the latest batches keep the rule. They are checked whenever enough have gathered."""
        if BATCH * len(self.recent) < _RULE_SAMPLES:
            return False
        rows, directions = (torch.cat(part) for part in zip(*self.recent, strict=True))
        self.recent.clear()
        # Hiding is not finished just because the classes have parted.
        if self.lesson.classes is None or self.adversary is not None:
            return False
        return contrastive.shares(directions.cpu(), self.lesson.classes[rows], self.lesson.rule).hold(self.lesson.rule)


def _batches(count: int) -> Iterator[Tensor]:
    queue = torch.empty(0, dtype=torch.long)
    while True:
        while len(queue) < BATCH:
            queue = torch.cat([queue, torch.randperm(count)])
        yield queue[:BATCH]
        queue = queue[BATCH:]


def _without_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    return x[mask > 0] if mask is not None and x.ndim == 3 and x.shape[:2] == mask.shape else x
