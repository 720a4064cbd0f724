"""The bottleneck at a place: an encoder that ends the phone's half, and a decoder that begins the server's.

Both see the place's tensor as a grid [rows, channels, height, width]. A sequence is a grid of height 1, and a vector
one of a single cell. The codes are a coarser grid with far fewer channels.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.errors import InputError
from cutlayer.formats.features import FeatureSpec

LEVELS = 4
_CODES_PER_BYTE = 4
_MIDDLE = (LEVELS - 1) / 2
# The most cells along a side of the grid of codes, for a picture and for a signal.
_MOST_SIDE = 12
_MOST_STEPS = 64
_FEWEST_CHANNELS = 4
_MOST_CHANNELS = 1024
_MOST_EXTRA_TOKENS = 8


@dataclass(frozen=True)
class Layout:
    """How a place's tensor lies on a grid, and how many of its cells one cell of codes covers.

    Attributes:
        shape: The tensor's shape for one sample.
        channels_first: Whether its channels are the first axis or the last.
        grid: The grid's height and width.
        extras: How many tokens come before those on the grid, as a vision transformer's class token does.
        masked: Whether the cells are a text's tokens. One more channel of codes then says which of them are padding.
        stride: The side of the square, or the length of the run, that one cell of codes covers.
    """

    shape: tuple[int, ...]
    channels_first: bool
    grid: tuple[int, int]
    extras: int
    masked: bool
    stride: int

    @staticmethod
    def of(
        shape: tuple[int, ...], channels_first: bool, *, picture: bool, masked: bool, budget: int | None
    ) -> "Layout":
        """The layout for the tensor of a `picture` or another sample, coarse enough for `budget` bytes."""
        cells = shape[1:] if channels_first else shape[:-1]
        height, width = (1, 1, *cells)[-2:]
        side, extras = math.isqrt(width), 0
        if picture and len(cells) == 1 and not channels_first and width - side**2 <= _MOST_EXTRA_TOKENS:
            height, width, extras = side, side, width - side**2
        finest = 1 if masked else math.ceil(max(height, width) / (_MOST_SIDE if height > 1 else _MOST_STEPS))
        for stride in range(finest, finest + 1 if masked else max(height, width) + 1):
            layout = Layout(shape, channels_first, (height, width), extras, masked, stride)
            if budget is None or layout.channels_within(budget) >= _FEWEST_CHANNELS:
                break
        if budget is not None and layout.channels_within(budget) < 1:
            raise InputError(f"--bytes must be at least {layout.features(1).row_bytes:,} at this place.")
        return layout

    @property
    def channels(self) -> int:
        return self.shape[0 if self.channels_first else -1]

    @property
    def patch(self) -> tuple[int, int]:
        return min(self.stride, self.grid[0]), min(self.stride, self.grid[1])

    @property
    def code_grid(self) -> tuple[int, int]:
        return math.ceil(self.grid[0] / self.patch[0]), math.ceil(self.grid[1] / self.patch[1])

    @property
    def width(self) -> int:
        """The channels of the codec's hidden layers."""
        return min(192, max(48, self.channels // 2))

    def channels_within(self, budget: int) -> int:
        return min(_MOST_CHANNELS, budget * _CODES_PER_BYTE // math.prod(self.code_grid) - self.masked)

    def sizes(self) -> list[int]:
        """The numbers of channels of codes to choose from, when no size was asked for."""
        most = min(2 * self.channels, max(64, 512 // math.prod(self.code_grid)))
        return sorted({max(1, most * sixteenths // 16) for sixteenths in (1, 2, 4, 6, 8, 12, 16)})

    def features(self, channels: int) -> FeatureSpec:
        """A picture's codes are sent as [channels, height, width], and a sequence's as [cells, channels]."""
        height, width = self.code_grid
        channels += self.masked
        shape = [channels, height, width] if height > 1 else [width, channels] if width > 1 else [channels]
        return FeatureSpec.of(shape, LEVELS)

    def to_rows(self, codes: Tensor, mask: Tensor | None) -> Tensor:
        """A grid of codes, with its mask, as rows of features."""
        if mask is not None:
            codes = torch.cat([codes, mask[:, None, None].to(codes.dtype)], 1)
        return (codes if self.code_grid[0] > 1 else codes.movedim(1, -1)).flatten(1)

    def from_rows(self, rows: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.code_grid[0] > 1:
            return rows.unflatten(1, (-1, *self.code_grid)), None
        codes = rows.unflatten(1, (*self.code_grid, -1)).movedim(-1, 1)
        return (codes[:, :-1], (codes[:, -1, 0] > 0).long()) if self.masked else (codes, None)

    def to_grid(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The grid, and the extra tokens side by side."""
        cells = (x if self.channels_first else x.movedim(-1, 1)).reshape(x.shape[0], self.channels, -1)
        if not self.extras and x.ndim == 4:
            # As it lies in memory, which spares a convolution a copy.
            return (x if self.channels_first else x.movedim(-1, 1)), cells[:, :0, 0]
        return cells[..., self.extras :].unflatten(2, self.grid), cells[..., : self.extras].flatten(1)

    def from_grid(self, grid: Tensor, extras: Tensor | None) -> Tensor:
        if extras is not None:
            grid = torch.cat([extras.unflatten(1, (self.channels, self.extras)), grid.flatten(2)], 2)
        return (grid if self.channels_first else grid.movedim(1, -1)).reshape(grid.shape[0], *self.shape)


class Scaling(nn.Module):
    """Brings a place's tensor to a mean of 0 and a variance of 1 in all, and back."""

    mean: Tensor

    def __init__(self, layout: Layout, sample: Tensor) -> None:
        super().__init__()
        # A token's mean depends on its position, and that of a convolution's cell hardly does.
        axes = [0, *range(2, sample.ndim)] if layout.channels_first else [0]
        self.register_buffer("mean", sample.mean(axes, keepdim=True))
        self.spread = float((sample - self.mean).square().mean().sqrt()) or 1.0

    def forward(self, x: Tensor) -> Tensor:
        return torch.add((-self.mean / self.spread).to(x.dtype), x, alpha=1 / self.spread)

    def undo(self, x: Tensor) -> Tensor:
        return torch.add(self.mean.to(x.dtype), x, alpha=self.spread)


class _Residual(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        kernel = tuple(3 if length > 1 else 1 for length in layout.code_grid)
        hidden = layout.width * 2 // 3
        self.first = nn.Conv2d(layout.width, hidden, (kernel[0], kernel[1]), padding=(kernel[0] // 2, kernel[1] // 2))
        self.second = nn.Conv2d(hidden, layout.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + self.second(F.gelu(self.first(x)))
        return result


def _masked(grid: Tensor, mask: Tensor | None) -> Tensor:
    return grid if mask is None else grid * mask[:, None, None].to(grid.dtype)


class Trunk(nn.Module):
    """The encoder's hidden layers, from the scaled tensor to `layout.width` channels on the grid of codes."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        narrow = layout.width * 2 // 3 if layout.stride > 1 else layout.width
        self.narrow = nn.Conv2d(layout.channels, narrow, 1)
        self.gather = nn.Conv2d(narrow, layout.width, layout.patch, layout.patch) if layout.stride > 1 else None
        self.extras = nn.Linear(layout.extras * layout.channels, layout.width) if layout.extras else None
        self.blocks = nn.Sequential(_Residual(layout), _Residual(layout))

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        grid, extras = self.layout.to_grid(x)
        grid = _masked(self.narrow(grid), mask)
        if self.gather is not None:
            below, right = (-length % patch for length, patch in zip(self.layout.grid, self.layout.patch, strict=True))
            grid = self.gather(F.pad(grid, (0, right, 0, below)) if below or right else grid)
        if self.extras is not None:
            grid = grid + self.extras(extras)[..., None, None]
        hidden: Tensor = self.blocks(grid)
        return hidden


class Encoder(nn.Module):
    """From the scaled tensor to values that round to codes. Only the first `channels` of them are in use."""

    def __init__(self, layout: Layout, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.trunk = Trunk(layout)
        self.project = nn.Conv2d(layout.width, channels, 1)
        # A step of one standard deviation is about the best for four levels.
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        values = self.norm(self.project(self.trunk(x, mask)).float())[:, : self.channels]
        return _masked(values + _MIDDLE, mask)


def rounded(values: Tensor) -> Tensor:
    """The codes as a phone sends them, with the gradient of the values. Those beyond the ends keep a little of it."""
    smooth = values.clamp(0, LEVELS - 1) + 0.1 * (values - values.detach())
    return (values.detach() + 0.5).floor().clamp(0, LEVELS - 1) + (smooth - smooth.detach())


def centred(codes: Tensor, mask: Tensor | None) -> Tensor:
    """Codes around 0, which then stands for a code that was not sent."""
    return _masked(codes - _MIDDLE, mask)


class Decoder(nn.Module):
    """From centred codes, of up to `channels` channels, back to the scaled tensor."""

    def __init__(self, layout: Layout, channels: int) -> None:
        super().__init__()
        self.layout = layout
        narrow = layout.width * 2 // 3 if layout.stride > 1 else layout.width
        self.expand = nn.Conv2d(channels, layout.width, 1)
        self.blocks = nn.Sequential(*(_Residual(layout) for _ in range(3)))
        self.spread = (
            nn.ConvTranspose2d(layout.width, narrow, layout.patch, layout.patch) if layout.stride > 1 else None
        )
        self.widen = nn.Conv2d(narrow, layout.channels, 1)
        self.extras = nn.Linear(layout.width, layout.extras * layout.channels) if layout.extras else None

    def forward(self, codes: Tensor) -> Tensor:
        hidden = self.blocks(F.conv2d(codes, self.expand.weight[:, : codes.shape[1]], self.expand.bias))
        grid = hidden if self.spread is None else self.spread(hidden)[..., : self.layout.grid[0], : self.layout.grid[1]]
        extras = None if self.extras is None else self.extras(hidden.mean((2, 3)))
        return self.layout.from_grid(self.widen(grid), extras)


class Alone(nn.Module):
    """What the phone could do with no server: the encoder's hidden layers, and from them straight to the embedding."""

    mean: Tensor

    def __init__(self, layout: Layout, embeddings: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", embeddings.mean(0))
        self.spread = float((embeddings - self.mean).square().mean().sqrt())
        self.trunk = Trunk(layout)
        self.anywhere = nn.Conv2d(layout.width, 2 * layout.width, 1)
        # A few channels keep their cells apart, for a task that depends on where something is.
        self.somewhere = nn.Conv2d(layout.width, 2, 1)
        self.embed = nn.Linear(2 * layout.width + 2 * math.prod(layout.code_grid), embeddings.shape[1])

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        hidden = self.trunk(x, mask)
        total = _masked(F.gelu(self.anywhere(hidden)), mask).float().sum((2, 3))
        pooled = total / (hidden[0, 0].numel() if mask is None else mask.sum(1, keepdim=True))
        pooled = F.layer_norm(pooled, pooled.shape[1:])
        cells = _masked(self.somewhere(hidden), mask).flatten(1) / hidden[0, 0].numel() ** 0.5
        embedding: Tensor = self.embed(torch.cat([pooled, cells], 1)).float() * self.spread + self.mean
        return embedding
