"""Turns spectrograms back into sound, so that a reviewer can hear what an attacker rebuilt."""

import numpy as np
import torch
import torch.nn.functional as F

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.export import spectrogram

_ROUNDS = 32


def centred(spectrograms: Array) -> Array:
    """Each of [rows, bands, frames], rolled so that its sound lies in the middle.

    When a sound starts would otherwise be most of the difference between two recordings. Features that held all
    the rest would then seem to rebuild little.
    """
    frames = spectrograms.shape[2]
    weights = (10 ** (spectrograms * spectrogram.DECIBELS / 20) - 1).sum(axis=1)
    centres = weights @ np.arange(frames) / weights.sum(axis=1).clip(min=1e-9)
    shifts = np.round(frames / 2 - centres).astype(int)
    return np.stack([np.roll(x, shift, axis=1) for x, shift in zip(spectrograms, shifts, strict=True)])


def sounds(spec: AudioInput, spectrograms: Array) -> Array:
    """Sounds of [rows, length] with about these spectrograms, by the method of Griffin and Lim (1984)."""
    log_mel = spectrogram.LogMel(spec)
    x = F.interpolate(torch.tensor(spectrograms, dtype=torch.float32), spec.length // log_mel.hop + 1, mode="linear")
    power = 10 ** (x.clamp(0, 1) * spectrogram.DECIBELS / 10) - 1
    filters = torch.tensor(log_mel.filters())
    magnitudes = ((filters / filters.sum(1, keepdim=True)).T @ power).sqrt()

    window = torch.hann_window(log_mel.window)
    sound = torch.randn(len(x), spec.length, generator=torch.Generator().manual_seed(0))
    for _ in range(_ROUNDS):
        phases = torch.stft(sound, len(window), log_mel.hop, window=window, return_complex=True).angle()
        sound = torch.istft(
            torch.polar(magnitudes, phases), len(window), log_mel.hop, window=window, length=spec.length
        )
    return (0.5 * sound / sound.abs().amax(1, keepdim=True).clamp(min=1e-9)).numpy()
