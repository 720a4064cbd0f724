"""Reads a data set of sound files, and chooses the rate and the length that a new extractor listens at."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np

from cutlayer.device.inputs import audio, loudness
from cutlayer.device.inputs.tables.table import Table
from cutlayer.device.inputs.wording import counted, listed
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput, Input
from cutlayer.training import progress
from cutlayer.training.columns import Columns
from cutlayer.training.data.dataset import Dataset

_RATES = (8000, 16_000, 32_000, 48_000)
# Speech and most other sounds need no more, and a higher rate costs time.
_USUAL_RATE = 16_000
_SURVEYED_FILES = 300
# The least and the most that a model hears at once.
_SECONDS = (0.2, 10.0)
# Room for a sound that is slower than those in training. A second is enough for any one word.
_SPARE_LENGTH = 1.5
_USUAL_FRAMES = loudness.FRAMES_PER_SECOND
# Up to this share of the recordings may be exceptions, which do not decide what the model takes.
_EXCEPTIONS = 0.01


@dataclass(frozen=True)
class Recordings(Dataset):
    """`refused` has the files that were left out, under each reason why a device would refuse one."""

    refused: dict[str, list[str]] = field(default_factory=dict)


def read(paths: list[Path], table: Table, columns: Columns, spec: Input | None) -> Dataset:
    """The recordings that a device would accept. A note names the others."""
    rate, least_rate = (spec.rate, spec.least_rate) if isinstance(spec, AudioInput) else _rates(paths)
    rates, levels = [], []
    for path in progress.track(paths, f"Listening to {len(paths):,} recordings", len(paths)):
        x, own_rate = audio.read(path)
        rates.append(own_rate)
        levels.append(loudness.levels(audio.resample(x, own_rate, rate), rate))
    if not isinstance(spec, AudioInput):
        spec = _spec(rate, min(least_rate, *rates), levels)

    refused: dict[str, list[int]] = defaultdict(list)
    for row, (own_rate, own_levels) in enumerate(zip(rates, levels, strict=True)):
        if reason := _refusal(spec, own_rate, own_levels):
            refused[reason].append(row)
    files = {reason: ["/".join(paths[row].parts[-2:]) for row in rows] for reason, rows in refused.items()}
    notes = [
        f"Left out {counted(len(names), 'recording')}, since a device refuses one that {reason}: {listed(names)}."
        for reason, names in files.items()
    ]
    kept = np.setdiff1d(np.arange(len(paths)), [row for rows in refused.values() for row in rows]).astype(int)
    if not len(kept):
        raise InputError(f"No recording can be used. {' '.join(notes)}")
    table = _rows(table, kept) if refused else table
    return Recordings(spec, [paths[row] for row in kept], table, columns, notes=notes, refused=files)


def _rates(paths: list[Path]) -> tuple[int, int]:
    """The rate to listen at, and the least that keeps the pitches which these sounds have."""
    own_rates, needed = [], []
    for path in paths[:: math.ceil(len(paths) / _SURVEYED_FILES)]:
        x, rate = audio.read(path)
        own_rates.append(rate)
        needed.append(min(rate, _needed_rate(x, rate)))
    least = int(np.quantile(needed, 0.97, method="higher"))
    # A band that only some files have would tell the network where a file came from.
    shared = int(np.quantile(own_rates, 0.1, method="lower"))
    return max(least, min(shared, _USUAL_RATE)), least


def _needed_rate(x: Array, rate: int) -> int:
    """The lowest usual rate that keeps nine tenths of a recording's energy."""
    if not len(x):
        return _RATES[0]
    energy = np.square(np.abs(np.fft.rfft(x - x.mean())), dtype=np.float64).cumsum()
    pitch = np.searchsorted(energy, 0.9 * energy[-1]) * rate / len(x)
    return next((usual for usual in _RATES if pitch <= AudioInput.USABLE_BAND * usual), _RATES[-1])


def _spec(rate: int, least_rate: int, all_levels: list[Array]) -> AudioInput:
    heard = [levels for levels in all_levels if not loudness.is_silent(levels)]
    if not heard:
        raise InputError("Every recording is silent. Check how the files were saved.")
    span = np.quantile([_span(levels) for levels in heard], 1 - _EXCEPTIONS, method="higher")
    frames = min(max(_SPARE_LENGTH * span, _USUAL_FRAMES), max(map(len, heard)))
    least, most = (seconds * loudness.FRAMES_PER_SECOND for seconds in _SECONDS)
    fewest_loud = int(np.quantile([loudness.loud_frames(levels) for levels in heard], _EXCEPTIONS, method="lower"))
    frame = loudness.frame_length(rate)
    length = math.ceil(np.clip(frames, least, most)) * frame
    spec = AudioInput(rate, length, least_rate, shortest=min(length // 2, math.ceil(fewest_loud / 2) * frame))

    # If the task is about hums, rain or music, a recording that goes on and on is no mistake.
    lenient = msgspec.structs.replace(spec, steady=True)
    ongoing = [
        levels.max() < 1.5 * loudness.background(levels)
        or _refusal(spec, rate, levels) != _refusal(lenient, rate, levels)
        for levels in heard
    ]
    return lenient if np.mean(ongoing) > _EXCEPTIONS else spec


def _span(levels: Array) -> int:
    """The frames from the first sound to the last, without a faint tail."""
    running = loudness.above_background(levels).cumsum()
    first, last = np.searchsorted(running, [0.005 * running[-1], 0.995 * running[-1]])
    return int(last - first + 1)


def _refusal(spec: AudioInput, rate: int, levels: Array) -> str | None:
    """Why a device would refuse this recording."""
    try:
        audio.check_rate(spec, rate)
        loudness.locate(spec, levels)
    except loudness.Unsuitable as problem:
        return problem.reason
    return None


def _rows(table: Table, kept: Array) -> Table:
    return replace(
        table,
        columns={name: table.take(name, kept) for name in table.columns},
        lines=None if table.lines is None else table.lines[kept],
        row_numbers=None if table.row_numbers is None else table.row_numbers[kept],
        has_gaps=True,
    )
