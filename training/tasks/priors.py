"""Fits the few numbers of a calibration, which held-out samples alone would leave unsteady."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimize(loss: Callable[[Tensor], Tensor], spreads: Tensor) -> Tensor:
    """The numbers with the least loss, where each is expected to lie within about its item of `spreads` of 0."""
    steps = torch.zeros_like(spreads, requires_grad=True)
    optimizer = torch.optim.LBFGS([steps], max_iter=200, line_search_fn="strong_wolfe")

    def total() -> Tensor:
        optimizer.zero_grad()
        value = loss(steps * spreads) + steps.square().sum() / 2
        value.backward()
        return value

    optimizer.step(total)
    return steps.detach() * spreads
