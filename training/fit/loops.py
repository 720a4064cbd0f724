"""The three training loops: of the encoder, of the bottleneck on the features as they are sent, and of a head."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
import torch
from torch import Tensor, nn

from cutlayer.formats.features import FeatureSpec
from cutlayer.heads.modules import Mlp
from cutlayer.training import progress
from cutlayer.training.fit import contrastive
from cutlayer.training.fit.optimizer import Optimizer
from cutlayer.training.fit.targets import AnyTargets
from cutlayer.training.models.answer_code import AnswerCode
from cutlayer.training.models.bottlenecks import Bottleneck, ClassCode
from cutlayer.training.options import Rule

BATCH = 64
FLOATS = 32
_CHECKS = 12
_CODE_BATCH = 128
_CODE_EPOCHS = 10
_CODE_STEPS = 40
_HEAD_EPOCHS = 20
_HEAD_STEPS = 25
_HEAD_WIDTH = 64


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """What ended a loop, and where it stood."""

    ended_by: Literal["rule", "budget"]
    epochs: int
    loss: float
    same: float | None = None
    different: float | None = None


def fit_encoder(
    encoder: nn.Module,
    classifier: nn.Linear,
    inputs: Callable[[Tensor], Tensor],
    targets: AnyTargets,
    steps: int,
    rate: float,
    matrices: Sequence[Tensor],
    validate: Callable[[], float],
) -> float:
    """Train the encoder by the contrastive loss on floats, and return the lowest loss that `validate` gave.

    The encoder is left as it was at that loss. The classifier trains beside it: its loss parts the classes sooner, and
    its accuracy is that of the network with no bottleneck.
    """
    floats = nn.Linear(classifier.in_features, FLOATS).to(targets.device)
    modules = nn.ModuleList([encoder, floats, classifier])
    step = Optimizer(list(modules.parameters()), rate, steps, decay=0.05, matrices=matrices).step
    best, kept = math.inf, modules.state_dict()
    for i, batch in enumerate(progress.track(targets.batches(BATCH, steps), "Training the encoder", steps), 1):
        embedding = encoder.train()(inputs(batch))
        pairwise = contrastive.loss(floats(embedding) / FLOATS**0.5, targets.joint[batch], 1.0)
        step(pairwise + targets.loss_weight * targets.loss(classifier(embedding), batch, smoothing=0.05))
        if (steps - i) % math.ceil(steps / _CHECKS) == 0 and (score := validate()) < best:
            best, kept = score, copy.deepcopy(modules.state_dict())
    modules.load_state_dict(kept)
    encoder.eval()
    return best


def fit_bottleneck(
    bottleneck: Bottleneck,
    embeddings: Tensor,
    targets: AnyTargets,
    rule: Rule,
    rate: float,
    private: Tensor | None = None,
) -> Outcome:
    """Train by the contrastive loss until the rule holds on the features as sent, or the budget is spent.

    With `private` ids [rows, labels], samples that share a private value are also kept from clustering.
    """
    classifier = nn.Linear(bottleneck.features.dim, targets.width).to(embeddings.device)
    step = Optimizer([*bottleneck.parameters(), *classifier.parameters()], rate, _CODE_EPOCHS * _CODE_STEPS).step
    # These codes are the answer itself, so they have scores of their own and never stray from it.
    scores = bottleneck.scores if isinstance(bottleneck, ClassCode | AnswerCode) else None
    for epoch in range(1, _CODE_EPOCHS + 1):
        bottleneck.train()
        total = 0.0
        for batch in targets.batches(_CODE_BATCH, _CODE_STEPS):
            smooth, sent = bottleneck.relaxed(embeddings[batch])
            labels = targets.joint[batch]
            # Rounding has no gradient, so the rounded values take that of the smooth ones (straight-through).
            rounded = smooth + (sent - smooth).detach()
            versions = [smooth]
            if bottleneck.features.levels and scores is None:
                versions.append(rounded)
            losses = [contrastive.loss(version * bottleneck.step, labels, rule.margin) for version in versions]
            loss = torch.stack(losses).mean()
            total += loss.item()
            if scores is None:
                # A class can settle on the border between two codes. This growing penalty moves it to one side.
                loss = loss + epoch / _CODE_EPOCHS * ((smooth - sent) * bottleneck.step).square().sum(1).mean()
            if private is not None:
                for column in private[batch].T:
                    loss = loss + 10 * contrastive.clustering(smooth * bottleneck.step, labels, column)
            # The contrastive loss alone can leave two classes on one code. A classification loss separates them.
            centred = (rounded - bottleneck.features.middle) * (4 * bottleneck.step / rule.margin)
            logits = classifier(centred) if scores is None else scores(embeddings[batch])
            step(loss / rule.margin**2 + 0.2 * targets.loss_weight * targets.loss(logits, batch))
        shares = contrastive.check(
            lambda some: send(bottleneck, some) * bottleneck.step, embeddings, targets.joint, rule
        )
        ended: Literal["rule", "budget"] = "rule" if shares.hold(rule) else "budget"
        outcome = Outcome(ended, epoch, total / _CODE_STEPS, shares.same, shares.different)
        if ended == "rule":
            break
    return outcome


@torch.no_grad()
def send(bottleneck: Bottleneck, embeddings: Tensor) -> Tensor:
    """The features as sent."""
    bottleneck.eval()
    return torch.cat([bottleneck.relaxed(part)[1] for part in embeddings.split(8192)])


def fit_head(features: Tensor, spec: FeatureSpec, targets: AnyTargets, t3: float) -> tuple[Mlp, Outcome]:
    """Train a head by backpropagation until its loss on the training samples is at most t3, or the budget is spent."""
    head = Mlp(spec, [min(1024, max(_HEAD_WIDTH, 2 * targets.width))], targets.width).to(features.device)
    # Floats come at any scale, so the head learns on standardised ones and the scaling is folded into it afterwards.
    std, shift = torch.std_mean(features, 0, correction=0)
    scale = 1 / std.clamp(min=std.max() / 100 + 1e-20)
    if spec.levels:
        scale, shift = torch.ones_like(scale), torch.zeros_like(shift)
    x = (features - shift) * scale
    steps = _HEAD_STEPS * math.ceil(targets.width / 50)
    step = Optimizer(list(head.parameters()), 0.03 / max(1.0, spec.dim / 32) ** 0.5, _HEAD_EPOCHS * steps).step
    for epoch in range(1, _HEAD_EPOCHS + 1):
        for batch in targets.batches(256, steps):
            step(targets.loss(head(x[batch]), batch))
        with torch.no_grad():
            parts = torch.arange(len(x)).split(8192)
            loss = sum(targets.loss(head(x[rows]), rows).item() * len(rows) for rows in parts) / len(x)
        outcome = Outcome("rule" if loss <= t3 else "budget", epoch, loss)
        if loss <= t3:
            break
    with torch.no_grad():
        first = head.layers[0]
        assert isinstance(first, nn.Linear)
        first.bias.sub_(first.weight.mul_(scale) @ shift)
    return head.eval(), outcome
