"""Attackers that guess a private label from features with a layout, wherever in that layout it shows."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.formats.features import Array
from cutlayer.training.auditor import attackers, shapes
from cutlayer.training.auditor.shapes import Maps

_WIDTH = 32
_BATCH_ROWS = 32
_EPOCHS = 16
# In multiplications of forward passes, so that the verdict does not depend on the machine.
_BUDGET = 1e10
_FEWEST_STEPS = 100


class _Classifier(nn.Module):
    def __init__(self, maps: Maps, classes: int) -> None:
        super().__init__()
        self.body = shapes.Convolutions(maps, _WIDTH, depth=1)
        self.last = nn.Linear(2 * _WIDTH, classes)

    def forward(self, x: Tensor) -> Tensor:
        found = self.body(x).relu().flatten(2)
        logits: Tensor = self.last(torch.cat([found.mean(2), found.amax(2)], 1))
        return logits


def pooled(maps: Maps) -> Array:
    """For each row, each channel's mean, spread and greatest value over all places."""
    parts = []
    for rows in np.array_split(np.arange(len(maps.values)), 1 + len(maps.values) // _BATCH_ROWS):
        x = maps.batch(rows).flatten(2)
        parts.append(torch.cat([x.mean(2), x.std(2, correction=0), x.amax(2)], 1).numpy())
    return attackers.standardize(np.concatenate(parts))


def guess(maps: Maps, summaries: Array, y: Array, fit: Array, ask: Array, seed: int) -> dict[str, Array]:
    """As `attackers.guess`. `summaries` are those of `pooled`."""
    if not attackers.can_learn(y, fit, ask):
        return {}
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        model = _fitted(maps, y, fit)
    with torch.no_grad():
        parts = [model(maps.batch(rows)).softmax(1) for rows in np.array_split(ask, 1 + len(ask) // _BATCH_ROWS)]
    linear = attackers.guess(("linear",), summaries, y, fit, ask, seed)["linear"]
    return {"pooled_linear": linear, "convolutional": torch.cat(parts).numpy()}


def _fitted(maps: Maps, y: Array, fit: Array) -> nn.Module:
    model = _Classifier(maps, int(y.max()) + 1)
    affordable = int(_BUDGET / model.body.cost)
    steps = max(_FEWEST_STEPS, min(_EPOCHS * len(fit), affordable) // _BATCH_ROWS)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
    # Every value is drawn equally often, as it counts equally in the score.
    weights = torch.tensor(1 / np.bincount(y[fit])[y[fit]])
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = shapes.learning_rate(0.01, step, steps)
        rows = fit[torch.multinomial(weights, _BATCH_ROWS, replacement=True).numpy()]
        optimizer.zero_grad()
        torch.autograd.backward(F.cross_entropy(model(maps.batch(rows)), torch.tensor(y[rows])))
        optimizer.step()
    return model
