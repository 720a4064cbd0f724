"""Gradient descent with a rate that warms up and then falls to nothing."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cutlayer.errors import InputError

_WARM_UP = 0.1
_MUON_RATE = 0.02


class Optimizer:
    """AdamW for `parameters`, except for those that are also in `matrices`, which get Muon.

    Muon (Jordan et al., 2024) steps along the orthogonalised momentum, and reaches in two epochs what takes AdamW
    more than four. torch's own takes no convolutions, and computes in bfloat16, which is slow on most CPUs.
    `matrix_dtype` is what this one computes in.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        rate: float,
        steps: int,
        decay: float = 0,
        matrices: Sequence[Tensor] = (),
        matrix_dtype: torch.dtype = torch.float32,
    ) -> None:
        self._parameters = [p for p in parameters if p.requires_grad]
        self._momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}
        self._matrix_dtype = matrix_dtype
        rest = [p for p in self._parameters if p not in self._momenta]
        self._adam = torch.optim.AdamW(rest, rate, weight_decay=decay, fused=True)
        self._rate, self._steps, self._decay, self._done = rate, steps, decay, 0

    def step(self, loss: Tensor) -> None:
        if not math.isfinite(loss.item()):
            raise InputError("Training diverged: its loss is NaN. Look for extreme values in the data.")
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        share = min(1, (self._done + 1) / self._steps / _WARM_UP, (1 - self._done / self._steps) / (1 - _WARM_UP))
        self._done += 1
        self._adam.param_groups[0]["lr"] = self._rate * share
        self._adam.step()
        with torch.no_grad():
            for matrix, momentum in self._momenta.items():
                assert matrix.grad is not None
                direction = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9)
                update = _orthogonal(direction.reshape(len(matrix), -1).to(self._matrix_dtype)).reshape(matrix.shape)
                matrix.mul_(1 - _MUON_RATE * share * self._decay).sub_(update, alpha=_MUON_RATE * share)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Brings all singular values near 1, by Muon's Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x
