"""The default encoder for sound. It takes spectrograms, and learns to ignore what differs between microphones."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.export import spectrogram
from cutlayer.training.models.networks import Arrange, Jitter, OverTime

# A frame whose loudest band is under this, which is 30 dB below the peak, holds none of the sound itself.
_FAINT = 0.5


class JitterSound(Jitter):
    """Moves a sound in time, and changes its speed, its tone, its distortion, its bandwidth and the noise behind it.

    Data sets are often trimmed and clean, and a phone's recordings are neither. So a sound is moved, and given noise,
    even at a strength of 0. It is not moved in pitch, which may be the label.
    """

    narrow_band: Tensor

    def __init__(self, spec: AudioInput) -> None:
        super().__init__()
        log_mel = spectrogram.LogMel(spec)
        filters = log_mel.filters()
        kept = np.fft.rfftfreq(log_mel.window, 1 / spec.rate) <= 0.475 * (spec.least_rate or spec.rate)
        # The share of each band that a recording at the least rate still has.
        shares = torch.tensor(filters @ kept / filters.sum(axis=1), dtype=torch.float32)
        self.register_buffer("narrow_band", shares[:, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        scale = spectrogram.DECIBELS / 10 * math.log(10)
        power = torch.expm1(self._moved(x) * scale) * self._curve(x, 6 * self.strength)
        # A microphone that is overdriven spreads the loudest frames over all pitches.
        loudness = power.sum(2, keepdim=True)
        spread = loudness.square() / (loudness.amax(3, keepdim=True) + 1e-9) / 10 ** (1.8 + 1.5 * _uniform(x))
        power = power + spread * self._curve(x, 6) * (_uniform(x) < 0.3 * self.strength)
        noise_decibels = -12 - 48 * _uniform(x)
        noise = power.amax((2, 3), keepdim=True) * 10 ** (noise_decibels / 10) * self._curve(x, 10) / 4
        power = power + noise * (0.6 * torch.randn_like(x)).exp() * (_uniform(x) < 0.6)
        power = torch.where(_uniform(x) < 0.25, power * self.narrow_band, power)
        return torch.log1p(power / (power.amax((2, 3), keepdim=True) + 1e-9) * math.exp(scale)) / scale

    def _moved(self, x: Tensor) -> Tensor:
        """The sound at another speed, anywhere that it fits."""
        bands, frames = x.shape[2:]
        times = torch.linspace(-1, 1, frames, device=x.device)
        is_sound = x.amax(2, keepdim=True) > _FAINT
        first = torch.where(is_sound, times, 1).amin(3, keepdim=True)
        last = torch.where(is_sound, times, -1).amax(3, keepdim=True)
        speed = 1 + 0.15 * self.strength * (2 * _uniform(x) - 1)
        room = (1 - (last - first) / 2 / speed).clamp(min=0.05)
        source = (first + last) / 2 + (times + room * (2 * _uniform(x) - 1)) * speed
        pitches = torch.linspace(-1, 1, bands, device=x.device)[:, None]
        grid = torch.stack(torch.broadcast_tensors(source[:, 0], pitches), -1)
        return F.grid_sample(x, grid, align_corners=True)

    @staticmethod
    def _curve(x: Tensor, decibels: float) -> Tensor:
        """For each row, a gain that changes smoothly from band to band, by up to `decibels` either way."""
        knots = (2 * torch.rand(len(x), 1, 4, device=x.device) - 1) * decibels
        gains: Tensor = 10 ** (F.interpolate(knots, x.shape[2], mode="linear", align_corners=True)[..., None] / 10)
        return gains


def _uniform(x: Tensor) -> Tensor:
    """A number from 0 to 1 for each row."""
    return torch.rand(len(x), 1, 1, 1, device=x.device)


def build(spec: AudioInput) -> nn.Sequential:
    """Two layers find shapes at any pitch. The rest run along time, and their end keeps no note of when."""
    layers: list[nn.Module] = [Arrange(add_channel=True), JitterSound(spec)]
    for inputs, outputs, kernel, strides in ((1, 16, 5, (2, 2)), (16, 24, 3, (2, 1))):
        layers += [nn.Conv2d(inputs, outputs, kernel, strides, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]
        layers.append(nn.ReLU(inplace=True))
    layers.append(nn.Flatten(1, 2))
    for inputs, kernel, stride in ((24 * spectrogram.BANDS // 4, 3, 1), (64, 5, 2), (64, 5, 2), (64, 3, 1)):
        layers += [nn.Conv1d(inputs, 64, kernel, stride, kernel // 2, bias=False), nn.BatchNorm1d(64)]
        layers.append(nn.ReLU(inplace=True))
    return nn.Sequential(*layers, OverTime(), nn.Dropout(0.1))


def room_noises(spec: AudioInput, count: int = 96) -> list[tuple[Array, int]]:
    """Recordings of nothing, as from a microphone in a quiet room: hiss, rumble and what lies between."""
    rng = np.random.default_rng(0)
    noises = []
    for slope in np.linspace(0, 1, count):
        # Unless a model is for steady sounds, a client itself refuses noise that fills the clip.
        steps = spec.length if spec.steady else int(spec.length * rng.uniform(0.6, 0.9))
        pitches = np.fft.rfftfreq(steps, 1 / spec.rate)
        noise = np.fft.irfft(np.fft.rfft(rng.normal(size=steps)) / pitches.clip(min=20) ** slope, steps)
        noises.append((0.02 * noise / noise.std(), spec.rate))
    return noises
