"""Features that keep the layout of a picture or a text, as those of a cut do, and the layers that read them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cutlayer.formats.features import Array, FeatureSpec

_MOST_BIT_PLANES = 2
_ROWS_TO_MEASURE = 256


@dataclass(frozen=True)
class Maps:
    """Features as [rows, channels, height, width], with each channel's mean and spread. A text is one line high."""

    values: Array
    levels: int | None
    mean: Tensor
    spread: Tensor

    @staticmethod
    def of(features: Array, spec: FeatureSpec, is_picture: bool) -> "Maps | None":
        """None for features that have no layout."""
        if spec.shape is None or len(spec.shape) not in (2, 3):
            return None
        values = features.reshape(len(features), *spec.shape)
        if len(spec.shape) == 3:
            has_channels_last = spec.shape[0] == spec.shape[1] != spec.shape[2]
            values = values.transpose(0, 3, 1, 2) if has_channels_last else values
        else:
            tokens, channels = spec.shape
            # A vision transformer's patches form a square, after a few tokens that stand for the whole picture.
            height, width = (math.isqrt(tokens),) * 2 if is_picture else (1, tokens)
            values = values[:, -height * width :].reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
        spread, mean = torch.std_mean(torch.tensor(values[:_ROWS_TO_MEASURE]).float(), (0, 2, 3), keepdim=True)
        return Maps(values, spec.levels, mean, torch.where(spread > 0, spread, 1))

    @property
    def channels(self) -> int:
        """How many channels `batch` gives."""
        return int(self.values.shape[1]) * (1 + self._planes)

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[2], self.values.shape[3]

    @property
    def _planes(self) -> int:
        return min(_MOST_BIT_PLANES, (self.levels - 1).bit_length() - 1) if self.levels else 0

    def batch(self, rows: Array) -> Tensor:
        """These rows, standardised. The lowest bits of codes are further channels, since a leak may sit in them."""
        values = torch.from_numpy(np.ascontiguousarray(self.values[rows]))
        bits = [2.0 * ((values >> plane) & 1) - 1 for plane in range(self._planes)]
        x = torch.cat([((values.float() - self.mean) / self.spread).clamp(-8, 8), *bits], 1)
        return x.contiguous(memory_format=torch.channels_last)


class Convolutions(nn.Module):
    """Reads maps with the same weights at every place, so that what is learned at one place holds at all."""

    def __init__(self, maps: Maps, width: int, depth: int) -> None:
        super().__init__()
        kernel = (1 if maps.size[0] == 1 else 3, 3)
        self.first = nn.Conv2d(maps.channels, width, 1)
        self.place = nn.Parameter(torch.zeros(width, *maps.size))
        self.layers = nn.ModuleList(nn.Conv2d(width, width, kernel, padding="same") for _ in range(depth))
        # Multiplications for one row.
        self.cost = math.prod(maps.size) * width * (maps.channels + depth * width * math.prod(kernel))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.add(self.first(x), self.place)
        for layer in self.layers:
            x = x + layer(x.relu())
        return x


def learning_rate(peak: float, step: int, steps: int) -> float:
    """It warms up, holds, and falls to nothing in the second half."""
    return peak * min((step + 1) / 10, 1, 2 * (1 - step / steps))
