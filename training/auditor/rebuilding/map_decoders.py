"""The attackers that rebuild each part of an input from the features at its place, where features have a layout.

One sample teaches them at every place at once, so they need far fewer samples than a dense decoder does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.formats.features import Array
from cutlayer.training.auditor import shapes
from cutlayer.training.auditor.rebuilding import tokens
from cutlayer.training.auditor.rebuilding.problem import Problem
from cutlayer.training.auditor.rebuilding.targets import Grid, Tokens
from cutlayer.training.auditor.shapes import Maps

# In multiplications of forward passes, and not in seconds, so that the verdict does not depend on the machine.
BUDGET = 4e11
_BATCH_ROWS = 16
_EPOCHS = 16
_FEWEST_STEPS = 200
_PICTURE_WIDTH = 64
_TEXT_WIDTH = 128
# Most places of a short text are padding, and a few of them teach that well enough.
_PADDING_KEPT = 0.05


@dataclass(frozen=True)
class Material:
    """The features and inputs of a problem's rows, followed by those of further samples that may be learned from."""

    maps: Maps
    target: Grid | Tokens

    def learned_from(self, problem: Problem) -> Array:
        return np.concatenate([problem.fit, np.arange(len(problem.known), len(self.maps.values))])


class _PictureDecoder(nn.Module):
    def __init__(self, maps: Maps, shape: tuple[int, ...]) -> None:
        super().__init__()
        colours, *self.size = shape
        self.scale = max(math.ceil(length / places) for length, places in zip(self.size, maps.size, strict=True))
        self.body = shapes.Convolutions(maps, _PICTURE_WIDTH, depth=3)
        # The light and colour of the whole picture may be spread thinly over all places.
        self.whole = nn.Conv2d(_PICTURE_WIDTH, _PICTURE_WIDTH, 1)
        self.last = nn.Conv2d(_PICTURE_WIDTH, colours * self.scale**2, 1)

    def forward(self, x: Tensor) -> Tensor:
        found = self.body(x)
        found = found + self.whole(found.relu().mean((2, 3), keepdim=True))
        pixels = F.pixel_shuffle(self.last(found), self.scale)
        return F.interpolate(pixels, self.size, mode="bilinear", antialias=True).flatten(1)


def decode(problem: Problem, material: Material, budget: float) -> Array:
    """The guess at the rows asked."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(problem.seed)
        if isinstance(material.target, Tokens):
            return _read_tokens(problem, material, material.target, budget)
        return _draw_pictures(problem, material, material.target, budget)


def _draw_pictures(problem: Problem, material: Material, target: Grid, budget: float) -> Array:
    maps, model = material.maps, _PictureDecoder(material.maps, target.shape)

    def loss(rows: Array) -> Tensor:
        return F.mse_loss(model(maps.batch(rows)), torch.tensor(target.values[rows]))

    _train(model, loss, material.learned_from(problem), budget / model.body.cost, rate=0.005)
    guess = _in_batches(lambda rows: model(maps.batch(rows)), np.arange(len(problem.known)))
    # The decoder is not told the label, so what it misses in each label's samples is added, as far as that helps.
    missed = problem.label_means(problem.known - guess)
    blends = ((guess + share * missed)[problem.asked] for share in (0, 0.3, 1))
    return np.asarray(min(blends, key=lambda blend: problem.error(blend).sum()))


def _read_tokens(problem: Problem, material: Material, target: Tokens, budget: float) -> Array:
    """Name the token at each place. A text then holds a token if any of its places does."""
    maps, other = material.maps, len(target.tokens)
    places = math.prod(maps.size)
    ids = torch.full((len(target.sequences), places), other)
    is_padding = torch.ones(ids.shape, dtype=torch.bool)
    for row, sequence in enumerate(target.sequences):
        ids[row, : len(sequence)] = torch.tensor(sequence[:places])
        is_padding[row, : len(sequence)] = False
    body, last = shapes.Convolutions(maps, _TEXT_WIDTH, depth=1), nn.Linear(_TEXT_WIDTH, other + 1)

    def read(rows: Array) -> Tensor:
        found: Tensor = body(maps.batch(rows)).flatten(2).transpose(1, 2)
        return found

    def loss(rows: Array) -> Tensor:
        kept = ~is_padding[rows] | (torch.rand(len(rows), places) < _PADDING_KEPT)
        return F.cross_entropy(last(read(rows)[kept]), ids[rows][kept])

    cost = body.cost + (~is_padding).sum(1).float().mean().item() * last.weight.numel()
    _train(nn.ModuleList([body, last]), loss, material.learned_from(problem), budget / cost, rate=0.01)
    chances = _in_batches(lambda rows: 1 - (1 - last(read(rows)).softmax(2)[..., :other]).prod(1), problem.asked)
    return tokens.calibrate(problem, chances)


def _train(model: nn.Module, loss: Callable[[Array], Tensor], rows: Array, affordable: float, rate: float) -> None:
    """Train on `rows`, for some epochs or until `affordable` rows have been seen."""
    steps = max(_FEWEST_STEPS, int(min(_EPOCHS * len(rows), affordable)) // _BATCH_ROWS)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, betas=(0.9, 0.95), fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = shapes.learning_rate(rate, step, steps)
        optimizer.zero_grad()
        torch.autograd.backward(loss(rows[torch.randint(len(rows), (_BATCH_ROWS,)).numpy()]))
        optimizer.step()


@torch.no_grad()
def _in_batches(guess: Callable[[Array], Tensor], rows: Array) -> Array:
    return torch.cat([guess(some) for some in np.array_split(rows, math.ceil(len(rows) / _BATCH_ROWS))]).numpy()
