"""What a model of sound is given: at which rate, for how long, and in which shape."""

import math

import torch
from torch import nn

from cutlayer.device.inputs import audio, loudness
from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.formats.inputs import AudioInput, Input
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.export.spectrogram import SoundNodes
from cutlayer.training.models.preprocessing import Preprocessor

_SURVEYED_FILES = 100
_SECONDS = (0.1, 30)


def resampled(spec: AudioInput, rate: int, length: int | None, most: int | None = None) -> AudioInput:
    """The data's own input, for a model that takes this rate and at most `most` samples.

    Without a `length`, the clip lasts as long as before, in whole frames.
    """
    frame = loudness.frame_length(rate)
    fitting = math.ceil(spec.length / loudness.frame_length(spec.rate)) * frame
    if length is not None and not _SECONDS[0] * rate <= length <= _SECONDS[1] * rate:
        least, longest = (round(seconds * rate) for seconds in _SECONDS)
        raise InputError(f"For sound, --size is a number of samples: from {least:,} to {longest:,} at {rate:,} Hz.")
    length = min(length or fitting, most or length or fitting)
    shortest = min(spec.shortest * rate // spec.rate, length // 2)
    return AudioInput(rate, length, min(spec.least_rate, rate), shortest, spec.steady)


def as_saved(data: Dataset, rate: int | None, length: int | None) -> Preprocessor:
    """Waveforms for someone's own module, by default at the rate and the length that their files share."""
    assert isinstance(data.spec, AudioInput)
    recordings = map(audio.read, data.samples[:: math.ceil(len(data) / _SURVEYED_FILES)])
    shapes = {(own_rate, len(x)) for x, own_rate in recordings}
    rates = sorted({own_rate for own_rate, _ in shapes})
    if rate is None and len(rates) > 1:
        raise InputError(
            f"The recordings have several rates: {listed(rates)}. Pass `rate` for the one that the model takes."
        )
    rate = rates[0] if rate is None else rate
    if rate not in audio.RATES:
        raise InputError(f"`rate` is in samples a second, from {audio.RATES[0]:,} to {audio.RATES[-1]:,}.")
    if length is None and len(shapes) == 1:
        ((own_rate, steps),) = shapes
        length = round(min(max(steps / own_rate, _SECONDS[0]), _SECONDS[1]) * rate)
    spec = resampled(data.spec, rate, length)
    return Preprocessor(spec, sound_front=SoundNodes("waveform", spec).front("x", [spec.length]))


@torch.no_grad()
def arrangement(model: nn.Module, spec: Input) -> nn.Module:
    """What turns [rows, samples] into the model's input. One that starts with a convolution wants a channel too."""
    assert isinstance(spec, AudioInput)
    try:
        model.eval()(torch.zeros(2, spec.length))
    except (RuntimeError, ValueError, IndexError):
        return nn.Unflatten(1, (1, spec.length))
    return nn.Identity()
