"""Spreads a number of levels over the values that a trained extractor gives, so that its features can be codes."""

import torch
from torch import Tensor, nn

# How many standard deviations the levels may reach on each side of a channel's mean.
_REACHES = (0.8, 1.0, 1.3, 1.6, 2.0, 2.5, 3.0, 3.7, 4.5, 6.0, 8.0, 12.0)
_MOST_TRIAL_VALUES = 1 << 22


class CodeScale(nn.Module):
    """Code 0 stands for `low`, and each further code for `step` more. Both broadcast against a row of `shape`."""

    low: Tensor
    step: Tensor

    def __init__(self, low: Tensor, high: Tensor, levels: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.levels = levels
        self.shape = shape
        self.register_buffer("low", low)
        self.register_buffer("step", (high - low) / (levels - 1))

    def scaled(self, features: Tensor) -> Tensor:
        """Flat rows on the scale of the codes. A client rounds and clips them."""
        return ((features.reshape(-1, *self.shape) - self.low) / self.step).flatten(1)

    def codes(self, features: Tensor) -> Tensor:
        return (self.scaled(features) + 0.5).floor().clamp(0, self.levels - 1)

    def forward(self, codes: Tensor) -> Tensor:
        """The flat rows that codes stand for."""
        return (codes.reshape(-1, *self.shape) * self.step + self.low).flatten(1)


def fit(features: Tensor, shape: tuple[int, ...], levels: int) -> CodeScale:
    """A range for each channel. Which axis holds the channels, and how far ranges reach, are found by trial."""
    rows = features.reshape(len(features), *shape)
    # Judged on other rows than gave the ranges, or else ranges would shrink to fit those and clip the rest.
    known, unseen = rows[::2], features[1::2][: max(1, _MOST_TRIAL_VALUES // features.shape[1])]
    errors = {}
    for axis in range(len(shape)):
        spread = _Spread(known, axis)
        for reach in _REACHES:
            scale = spread.scale(reach, levels)
            errors[axis, reach] = float(_relative_error(scale, unseen, known))
    axis, reach = min(errors, key=errors.__getitem__)
    return _Spread(rows, axis).scale(reach, levels)


def _relative_error(scale: CodeScale, unseen: Tensor, known: Tensor) -> Tensor:
    errors: Tensor = scale(scale.codes(unseen)) - unseen
    # The numbers of a flat row may each have their own unit, and the largest must not decide for all.
    units = _Spread(known, 0).deviation if known.ndim == 2 else 1
    return (errors / units).square().mean()


class _Spread:
    """Each channel's mean and standard deviation. Unlike its extremes, these are no one sample's values."""

    def __init__(self, rows: Tensor, axis: int) -> None:
        others = [each for each in range(rows.ndim) if each != axis + 1]
        deviation, mean = (each[0] for each in torch.std_mean(rows, others, keepdim=True))
        self.shape = tuple(rows.shape[1:])
        self.mean = mean
        self.is_never_negative = bool((rows >= 0).all())
        typical = deviation[deviation > 0].median().nan_to_num(1.0)
        # A unit after a ReLU may be silent for all of these rows, and not for others.
        is_silent = (deviation == 0) & (mean == 0) & self.is_never_negative
        least = (mean.abs() * 1e-3).clamp(min=float(typical) * 1e-6)
        self.deviation = torch.where(is_silent, typical, deviation.maximum(least))

    def scale(self, reach: float, levels: int) -> CodeScale:
        low, high = self.mean - reach * self.deviation, self.mean + reach * self.deviation
        # After a ReLU most values are zero, which then has a code of its own.
        return CodeScale(low.clamp(min=0) if self.is_never_negative else low, high, levels, self.shape)
