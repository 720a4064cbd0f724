"""The new classifier that `--label` puts on a model's embedding: one linear layer, fitted with a ridge penalty."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor], Tensor]

# Each fit starts where that with the stronger penalty ended.
_PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
_ITERATIONS = 30
_TEMPERATURES = torch.logspace(-1, 1, 41)


@dataclass(frozen=True)
class Examples:
    """Embeddings, and for each the id of its class or its values in the units that the classifier learns."""

    embeddings: Tensor
    targets: Tensor


class Classifier(nn.Module):
    """From an embedding to logits or numbers. It learns numbers less `centre` and over `unit`."""

    mean: Tensor
    centre: Tensor
    unit: Tensor

    def __init__(self, embeddings: Tensor, centre: Tensor, unit: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", embeddings.mean(0))
        self.register_buffer("centre", centre.float())
        self.register_buffer("unit", unit.float())
        # This gives an embedding a length of about 4, whatever its width.
        self.spread = float((embeddings - self.mean).norm(dim=1).mean()) / 4 or 1.0
        self.linear = nn.Linear(embeddings.shape[1], len(centre))
        for parameter in self.linear.parameters():
            nn.init.zeros_(parameter)

    def learned(self, embeddings: Tensor) -> Tensor:
        values: Tensor = self.linear((embeddings - self.mean) / self.spread)
        return values

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.learned(embeddings) * self.unit + self.centre


def fit(start: Classifier, train: Examples, val: Examples, loss: Loss, t3: float) -> Classifier:
    """Weaken the pull toward `start` until the training loss is at most `t3`, and keep the best fit for `val`."""
    classifier = copy.deepcopy(start).cpu().requires_grad_()
    origin = classifier.linear.weight.detach().clone()
    fits = []
    for penalty in _PENALTIES:
        _minimise(classifier, train, loss, origin, penalty)
        frozen = copy.deepcopy(classifier).requires_grad_(False)
        if loss is F.cross_entropy:
            _calibrate(frozen, val)
        fits.append(frozen)
        if loss(classifier.learned(train.embeddings), train.targets) <= t3:
            break
    return min(fits, key=lambda fitted: float(loss(fitted.learned(val.embeddings), val.targets)))


def _minimise(classifier: Classifier, train: Examples, loss: Loss, origin: Tensor, penalty: float) -> None:
    optimizer = torch.optim.LBFGS(
        classifier.parameters(), max_iter=_ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
    )

    def objective() -> float:
        optimizer.zero_grad()
        total = loss(classifier.learned(train.embeddings), train.targets)
        total = total + penalty * (classifier.linear.weight - origin).square().sum()
        total.backward()
        return total.item()

    optimizer.step(objective)


def _calibrate(classifier: Classifier, val: Examples) -> None:
    """Scale the logits so that the scores are the chances of being right on samples that it did not learn from."""
    logits = classifier.learned(val.embeddings)
    # A few samples that are all right do not prove certainty.
    doubt = 1 / (len(logits) + 2)
    losses = [F.cross_entropy(logits * scale, val.targets, label_smoothing=doubt) for scale in _TEMPERATURES]
    for parameter in classifier.linear.parameters():
        parameter.mul_(_TEMPERATURES[torch.stack(losses).argmin()])
