"""The adversaries that `--hide` trains against. They only shape the codes: the audit trains attackers of its own."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.training.cutting.codec import Layout

_HIDDEN = 48
# The values of the input that one cell of codes is asked for: a patch of this side, or a run of its square.
_PATCH = 3
_TOKEN_VALUES = 32
_TOKEN_KINDS = 4093
_MEMORY = 0.8
_RIDGE = 1e-3


class Readout:
    """A linear regression that is solved afresh at each step, from the last few batches.

    An adversary that only follows its gradient lags behind, and the encoder learns to dodge it without hiding anything.
    """

    def __init__(self) -> None:
        self._gram: Tensor | None = None
        self._products = torch.empty(0)

    def explained(self, x: Tensor, y: Tensor, *, pooled: bool) -> Tensor:
        """The share of the variance of `y` that `x` gives. Unless `pooled`, this batch is no part of the solution."""
        x, y = F.normalize(x - x.mean(0), dim=0, eps=1e-3), y - y.mean(0)
        gram, products = (x.T @ x).detach(), (x.T @ y).detach()
        if self._gram is None:
            self._gram, self._products = gram, products
        before = self._gram, self._products
        self._gram, self._products = gram.lerp(self._gram, _MEMORY), products.lerp(self._products, _MEMORY)
        gram, products = (self._gram, self._products) if pooled else before
        # Few rows need a firmer penalty.
        penalty = _RIDGE + (1 - _MEMORY) * len(gram) / len(x)
        weights: Tensor = torch.linalg.solve(gram + penalty * torch.eye(len(gram), device=x.device), products)
        return 1 - (x @ weights - y).square().sum() / y.square().sum().clamp(min=1e-6)


class Adversary(nn.Module):
    """Rebuilds each cell's part of the input from the codes around it, and guesses each private label from them all."""

    tokens: Tensor

    def __init__(self, layout: Layout, channels: int, secrets: int) -> None:
        super().__init__()
        self.layout, self.channels = layout, channels
        height, width = (3 if length > 1 else 1 for length in layout.code_grid)
        padding = (height // 2, width // 2)
        self.near = nn.Sequential(
            nn.Conv2d(channels, _HIDDEN, (height, width), padding=padding),
            nn.GELU(),
            nn.Conv2d(_HIDDEN, _HIDDEN, (height, width), padding=padding),
            nn.GELU(),
        )
        self.whole = nn.Sequential(nn.Flatten(), nn.Linear(channels * math.prod(layout.code_grid), 16), nn.GELU())
        self.summary = nn.Linear(_HIDDEN + channels, 16)
        # A token is rebuilt as a random vector that stands for it.
        self.register_buffer("tokens", torch.randn(_TOKEN_KINDS, _TOKEN_VALUES))
        self._rebuilding, self._guessing = Readout(), [Readout() for _ in range(secrets)]

    def forward(self, codes: Tensor, inputs: Tensor, mask: Tensor | None, secrets: list[Tensor]) -> Tensor:
        """The share of the input's variance that the codes give, and then that of each secret's."""
        codes = F.pad(codes, (0, 0, 0, 0, 0, self.channels - codes.shape[1]))
        cells = torch.cat([self.near(codes), codes], 1)
        x, y = (grid.movedim(1, -1).flatten(0, 2) for grid in (cells, self._by_cell(inputs)))
        if mask is not None:
            x, y = x[mask.flatten() > 0], y[mask.flatten() > 0]
        shares = [self._rebuilding.explained(x, y, pooled=len(x) > len(codes))]
        overall = torch.cat([self.whole(codes), self.summary(cells.mean((2, 3)))], 1)
        for readout, secret in zip(self._guessing, secrets, strict=True):
            shares.append(readout.explained(overall, secret, pooled=False))
        return torch.stack(shares)

    def _by_cell(self, inputs: Tensor) -> Tensor:
        """The input, shrunk and laid on the grid of codes."""
        height, width = self.layout.code_grid
        if not inputs.is_floating_point() and inputs.shape[1:] == (width,):
            return self.tokens[inputs % _TOKEN_KINDS].movedim(-1, 1)[:, :, None]
        x = inputs.float()
        if height > 1 and x.ndim > 2:
            x = x[:, None] if x.ndim == 3 else x if x.shape[1] <= x.shape[3] else x.movedim(-1, 1)
            return F.pixel_unshuffle(F.adaptive_avg_pool2d(x, (height * _PATCH, width * _PATCH)), _PATCH)
        # A signal's longest axis is time.
        x = x.movedim(1 + int(torch.tensor(x.shape[1:]).argmax()), -1)
        x = x.reshape(len(x), -1, x.shape[-1])
        run = _PATCH**2 if height * width > 1 else min(x.shape[-1], 256)
        x = F.adaptive_avg_pool1d(x, height * width * run).unflatten(2, (height, width, run))
        runs: Tensor = x.movedim(-1, 2).flatten(1, 2)
        return runs


def secret_values(private: Tensor, task: Tensor) -> Tensor:
    """A private label's ids as indicators, less what the task's ids already say of them. A blank of -1 gives zeros."""
    known: Tensor = (private >= 0)[:, None]
    marks: Tensor = F.one_hot(private.clamp(min=0)).float() * known
    members: Tensor = F.one_hot(task).float() * known
    usual = members.T @ marks / members.sum(0).clamp(min=1)[:, None]
    return (marks - members @ usual) * known
