"""What it means, for each kind of output, that a cut model keeps the unsplit model's answers."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from cutlayer.training.options import Output

# Softer chances also teach which wrong answers are nearly right.
_TEMPERATURE = 2.0
_MOST_SEPARATE_NUMBERS = 16


class Goal(ABC):
    """Each method compares `outputs` with those that the unsplit model `taught`. Classes and tags are logits."""

    @abstractmethod
    def loss(self, outputs: Tensor, taught: Tensor) -> Tensor:
        """What training lowers."""

    @abstractmethod
    def agreement(self, outputs: Tensor, taught: Tensor) -> float:
        """The figure to report, which is 1 for the same answers."""

    def closeness(self, outputs: Tensor, taught: Tensor) -> float:
        """Like `agreement`, but steady enough to compare two sizes on a few hundred samples."""
        return self.agreement(outputs, taught)


class _Class(Goal):
    def loss(self, outputs: Tensor, taught: Tensor) -> Tensor:
        ours, theirs = ((logits / _TEMPERATURE).log_softmax(1) for logits in (outputs, taught))
        return _TEMPERATURE * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def agreement(self, outputs: Tensor, taught: Tensor) -> float:
        return float((outputs.argmax(1) == taught.argmax(1)).double().mean())

    def closeness(self, outputs: Tensor, taught: Tensor) -> float:
        return float(torch.minimum(outputs.softmax(1), taught.softmax(1)).sum(1).mean())


class _Tags(Goal):
    def loss(self, outputs: Tensor, taught: Tensor) -> Tensor:
        total = F.binary_cross_entropy_with_logits(outputs, taught.sigmoid(), reduction="sum")
        return total / taught.sigmoid().sum().clamp(min=len(outputs))

    def agreement(self, outputs: Tensor, taught: Tensor) -> float:
        return float(((outputs > 0) == (taught > 0)).all(1).double().mean())

    def closeness(self, outputs: Tensor, taught: Tensor) -> float:
        ours, theirs = outputs.sigmoid(), taught.sigmoid()
        return float(torch.minimum(ours, theirs).sum() / torch.maximum(ours, theirs).sum())


class _Numbers(Goal):
    def loss(self, outputs: Tensor, taught: Tensor) -> Tensor:
        # A few numbers may each have a unit of their own. The many of an embedding share one.
        if taught.shape[1] <= _MOST_SEPARATE_NUMBERS:
            unit = taught.std(0, correction=0) + 1e-3 * taught.abs().mean(0) + 1e-12
            outputs, taught = outputs / unit, taught / unit
        return unexplained(outputs, taught)

    def agreement(self, outputs: Tensor, taught: Tensor) -> float:
        return max(0.0, 1 - float(self.loss(outputs, taught)))


def unexplained(guess: Tensor, truth: Tensor) -> Tensor:
    """The squared error, as a share of the variance between the rows of `truth`."""
    truth = truth.float()
    return F.mse_loss(guess.float(), truth) / (truth - truth.mean(0)).square().mean().clamp(min=1e-12)


GOALS: dict[Output, Goal] = {"class": _Class(), "tags": _Tags(), "numbers": _Numbers()}
