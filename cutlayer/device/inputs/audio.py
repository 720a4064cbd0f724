"""Recordings as devices produce them, turned into one channel at the model's rate and length."""

import io
import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cutlayer.device.inputs import arrays, loudness
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput

SUFFIXES = frozenset({".aif", ".aiff", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav"})
RATES = range(1000, 384_001)
_MOST_SECONDS = 600
_MOST_VALUES = 1 << 27
_MOST_CHANNELS = 64
_MOST_HEADER_BYTES = 8192
# A lossy codec overshoots a little. Whole numbers that were only cast to floats are far beyond this.
_LARGEST_SAMPLE = 16
# Channels whose mean keeps less of the first one's power than this are wired in opposite phase.
_CANCELLED = 0.01


def clip(spec: AudioInput, sample: Any) -> Array:
    """float32 [length] from a path, a file's bytes, or a pair of samples and their rate."""
    x, rate = read(sample)
    try:
        check_rate(spec, rate)
        x = resample(x, rate, spec.rate)
        start = loudness.locate(spec, loudness.levels(x, spec.rate))
    except loudness.Unsuitable as problem:
        raise InputError(f"{_name(sample)} {problem}") from None
    part = x[max(0, min(start, len(x) - spec.length)) :][: spec.length]
    return np.pad(part, (0, spec.length - len(part)))


def read(sample: Any) -> tuple[Array, int]:
    """One channel of float32 from -1 to 1, and its rate."""
    is_file = isinstance(sample, str | os.PathLike | bytes)
    x, rate = _decode(sample) if is_file else _from_pair(sample)
    _check_size(sample, len(x), x.shape[1], rate)
    if not x.size:
        return np.empty(0, np.float32), rate
    if not np.abs(x).max() <= _LARGEST_SAMPLE:
        raise InputError(
            f"{_name(sample)} runs from {x.min():g} to {x.max():g}, but samples that are floats run from -1 to 1. "
            "Scale them, or give them as int16."
        )
    mean: Array = x.mean(axis=1)
    return x[:, 0] if mean.var() < _CANCELLED * x[:, 0].var() else mean, rate


def check_rate(spec: AudioInput, rate: int) -> None:
    if rate < spec.least_rate:
        raise loudness.Unsuitable(
            f"was made at {rate:,} Hz, so it lacks the high pitches that this model listens to",
            f"Record at {spec.least_rate:,} Hz or more.",
        )


def resample(x: Array, rate: int, new_rate: int) -> Array:
    import soxr

    return x if rate == new_rate else np.asarray(soxr.resample(x, rate, new_rate))


def _decode(sample: str | os.PathLike[str] | bytes) -> tuple[Array, int]:
    # Imported late, since models of other kinds have no use for its native library.
    import soundfile

    try:
        # Given a name, the library would not say why a file does not open.
        source = io.BytesIO(sample) if isinstance(sample, bytes) else Path(sample).open("rb")  # noqa: SIM115
        with source, soundfile.SoundFile(_with_size(source)) as file:
            _check_size(sample, file.frames, file.channels, file.samplerate)
            return file.read(file.frames, "float32", always_2d=True), file.samplerate
    except OSError as error:
        raise InputError(f"{_name(sample)} cannot be read: {error.strerror}.") from None
    except (soundfile.SoundFileError, TypeError):
        raise InputError(
            f"{_name(sample)} cannot be read as sound: it is damaged, or not WAV, FLAC, Ogg or MP3. "
            "Convert it to one of those."
        ) from None


def _with_size(source: BinaryIO) -> BinaryIO:
    """A recorder that streams a WAV file, or is cut off, may leave the size of its samples at 0. They end with it."""
    start = source.read(_MOST_HEADER_BYTES)
    source.seek(0)
    at = start.find(b"data", 12) + 4
    if not (start.startswith(b"RIFF") and at > 12 and start[at : at + 4] == bytes(4)):
        return source
    # With more bytes than these, a file of any type of sample is refused as too long.
    whole = io.BytesIO(source.read(8 * _MOST_VALUES + 2 * _MOST_HEADER_BYTES))
    whole.seek(at)
    whole.write(b"\xff" * 4)
    whole.seek(0)
    return whole


def _from_pair(sample: Any) -> tuple[Array, int]:
    """[steps, channels] and the rate. Libraries differ in the order of the pair, and in that of the axes."""
    if isinstance(sample, Mapping):
        # The second names are those of Hugging Face's data sets.
        sample = sample.get("samples", sample.get("array")), sample.get("rate", sample.get("sampling_rate"))
    if not (isinstance(sample, tuple | list) and len(sample) == 2 and sum(isinstance(x, Real) for x in sample) == 1):
        raise InputError("This model takes sound: a file's path, its bytes, or a pair (samples, rate).")
    samples, rate = sample[::-1] if isinstance(sample[0], Real) else sample
    x = arrays.numbers(samples)
    dtype = np.asarray(samples).dtype
    if dtype in (np.uint8, np.int8, np.int16, np.int32):
        half = 2.0 ** (8 * dtype.itemsize - 1)
        x = x / half - (dtype == np.uint8)
    if x.ndim not in (1, 2) or (x.ndim == 2 and min(x.shape) > _MOST_CHANNELS):
        raise InputError(f"A recording is [steps] or [steps, channels], not {list(x.shape)}.")
    if x.ndim == 1:
        x = x[:, None]
    elif x.shape[0] < x.shape[1]:
        x = x.T
    return x, round(rate) if np.isfinite(rate) else 0


def _check_size(sample: Any, steps: int, channels: int, rate: int) -> None:
    if rate not in RATES:
        raise InputError(f"{_name(sample)} has a rate of {rate:,} Hz. Rates run from {RATES[0]:,} to {RATES[-1]:,}.")
    if steps > _MOST_SECONDS * rate or steps * channels > _MOST_VALUES:
        raise InputError(
            f"{_name(sample)} is too long. A recording may last {_MOST_SECONDS // 60} minutes and hold "
            f"{_MOST_VALUES // 10**6} million samples. Cut it into parts."
        )


def _name(sample: Any) -> str:
    return os.fspath(sample) if isinstance(sample, str | os.PathLike) else "The recording"
