"""The attacker that optimises an input through the bundle, until it gives the features that were sent.

It needs few samples of its own, because the bundle tells it how inputs become features. Anyone who can use a model
can download its bundle.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array
from cutlayer.training.auditor import raw_inputs
from cutlayer.training.auditor.rebuilding.problem import Problem
from cutlayer.training.auditor.rebuilding.targets import Grid
from cutlayer.training.auditor.rebuilding.torch_graph import TorchGraph, UnsupportedGraphError
from cutlayer.training.export import spectrogram

# In multiplications of forward passes, and not in seconds, so that the verdict does not depend on the machine.
BUDGET = 5e11
_STEPS = 60
_LEARNING_RATE = 0.25
# The weights of the penalty on differences between neighbouring values. Real pictures and signals are mostly smooth.
_SMOOTHING = (0.002, 0.04, 0.4)
_MOST_TRIAL_ROWS = 8
_MOST_SCORED_ROWS = 200
_FEWEST_ROWS = 8
_BATCH_COST = 1e9
_WORTHWHILE = 0.9


def optimise(problem: Problem, bundle: Bundle, target: Grid, start: Array, budget: float) -> Array | None:
    """Improve on `start`, which is the best guess so far at the rows asked.

    Returns:
        Guesses at the first scored rows, as many as the budget allows. They are those of `start` if a trial showed
        no gain. None if the graph has no gradient here, or is too costly.
    """
    chosen = len(problem.choose)
    try:
        search = _Search(problem, bundle, target, start)
        affordable = int(budget / (_STEPS * search.cost))
        if affordable < _FEWEST_ROWS:
            return None
        # A trial on rows whose truth the attacker may see chooses the smoothing.
        trial = np.arange(min(_MOST_TRIAL_ROWS, chosen, max(1, affordable // 12)))
        truth = problem.known[problem.choose[trial]]
        errors = {weight: np.square(search.run(trial, weight) - truth).sum() for weight in _SMOOTHING}
        smoothing = min(errors, key=errors.__getitem__)
        if errors[smoothing] >= _WORTHWHILE * np.square(start[trial] - truth).sum():
            return start[chosen:]
        count = min(_MOST_SCORED_ROWS, affordable - len(_SMOOTHING) * len(trial))
        return search.run(np.arange(chosen, len(problem.asked))[:count], smoothing)
    except UnsupportedGraphError:
        return None


class _Search:
    """Gradient descent on inputs at their full size, in the target's units."""

    def __init__(self, problem: Problem, bundle: Bundle, target: Grid, start: Array) -> None:
        self._problem, self._target, self._start = problem, target, start
        self._input = bundle.manifest.input
        self._graph = TorchGraph(bundle.graph, spectrogram.OUTPUT if target.sound else "x")
        fitted = problem.known[problem.fit]
        self._bounds = float(fitted.min()), float(fitted.max())
        spread = problem.features[problem.fit].std(axis=0, dtype=np.float32)
        # A feature that hardly varies must not outweigh the rest.
        self._spread = torch.tensor(np.maximum(spread, np.median(spread[spread > 0]) if spread.any() else 1))
        self._features(self._enlarge(start[:1]))
        self.cost = max(1.0, self._graph.cost)

    def run(self, rows: Array, smoothing: float) -> Array:
        """The guesses at these positions among the rows asked."""
        batches = np.array_split(rows, min(len(rows), math.ceil(len(rows) * self.cost / _BATCH_COST)))
        with torch.enable_grad():
            return np.concatenate([self._descend(batch, smoothing) for batch in batches])

    def _descend(self, rows: Array, smoothing: float) -> Array:
        sent = torch.tensor(self._problem.features[self._problem.asked[rows]], dtype=torch.float32)
        x = self._enlarge(self._start[rows]).clamp(*self._bounds).requires_grad_()
        optimizer = torch.optim.Adam([x], betas=(0.9, 0.99), eps=1e-12)
        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / _STEPS))
            roughness = sum(x.diff(dim=axis).abs().mean() for axis in range(2, x.ndim) if x.shape[axis] > 1)
            loss = self._miss(self._features(x), sent) + smoothing * roughness
            x.grad = torch.autograd.grad(loss, x)[0].nan_to_num(0, 0, 0)
            optimizer.step()
            x.data.clamp_(*self._bounds)
        return F.interpolate(x.detach(), self._target.shape[1:], mode="area").flatten(1).numpy()

    def _enlarge(self, values: Array) -> Tensor:
        small = torch.tensor(values, dtype=torch.float32).view(-1, *self._target.shape)
        return F.interpolate(small, raw_inputs.full_size(self._input), mode="bilinear" if small.ndim == 4 else "linear")

    def _features(self, x: Tensor) -> Tensor:
        restored = x * torch.tensor(self._target.scale) + torch.tensor(self._target.mean)
        return self._graph(raw_inputs.graph_input(self._input, restored))

    def _miss(self, features: Tensor, sent: Tensor) -> Tensor:
        miss = features - sent
        if levels := self._problem.spec.levels:
            # The client clips, so any value beyond the lowest or the highest code gives that code.
            miss = torch.where(((sent == 0) & (miss < 0)) | ((sent == levels - 1) & (miss > 0)), 0, miss)
        return (miss / self._spread).square().mean()
