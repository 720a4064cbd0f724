"""Finds the sound in a recording by its loudness, and refuses a recording that a model could only guess at.

docs/formats.md states these rules, which every client follows.
"""

import numpy as np

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput

FRAMES_PER_SECOND = 50
# 80 dB under full scale, which is a few steps of 16-bit sound.
_SILENT = 1e-4
# 50 dB under full scale. A microphone in a quiet room stays below this.
_FAINT = 0.003
# A recording whose peak is not this many times its background is steady.
_STANDS_OUT = 3
# The part that the model hears must hold this share of all the sound.
_LEAST_SHARE = 0.75
_NEARLY_BEST = 0.99


class Unsuitable(Exception):
    """The model cannot answer for this recording. `reason` continues a sentence that starts with its name."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(f"{reason}. {advice}")
        self.reason = reason


def frame_length(rate: int) -> int:
    return rate // FRAMES_PER_SECOND


def levels(x: Array, rate: int) -> Array:
    """The loudness of each whole frame. It is the standard deviation, which ignores a microphone's offset."""
    frame = frame_length(rate)
    return np.asarray(x[: len(x) // frame * frame].reshape(-1, frame).std(axis=1), np.float64)


def is_silent(levels: Array) -> bool:
    return not (levels > _SILENT).any()


def background(levels: Array) -> float:
    """The level of the quiet frames. Silent ones, as from a microphone that is still starting, do not count."""
    audible = np.sort(levels[levels > _SILENT])
    return float(audible[len(audible) // 10])


def above_background(levels: Array) -> Array:
    """How much sound each frame holds."""
    return np.asarray((levels - min(2 * background(levels), levels.max() / 2)).clip(min=0))


def loud_frames(levels: Array) -> int:
    """How many frames are within 20 dB of the loudest."""
    return int(np.count_nonzero(levels >= levels.max() / 10))


def locate(spec: AudioInput, levels: Array) -> int:
    """The sample at which the part that the model should hear starts. Raises `Unsuitable` if there is none."""
    frame = frame_length(spec.rate)
    window = max(1, spec.length // frame)
    if is_silent(levels):
        raise Unsuitable("is silent", "Check the microphone, and record again.")
    if loud_frames(levels) * frame < spec.shortest:
        raise Unsuitable(f"holds under {spec.shortest / spec.rate:.2f} seconds of sound", "Record the whole sound.")
    # A word that was trimmed closely can be steady too, but it is brief and not faint.
    may_be_noise = np.count_nonzero(levels > _SILENT) >= window or levels.max() < _FAINT
    if not spec.steady and may_be_noise and levels.max() < _STANDS_OUT * background(levels):
        raise Unsuitable("holds only steady noise", "Record again, closer to the sound.")
    if len(levels) <= window:
        return 0

    running = np.r_[0, above_background(levels).cumsum()]
    held = running[window:] - running[:-window]
    if not spec.steady and held.max() < _LEAST_SHARE * running[-1]:
        raise Unsuitable(
            f"holds more sound than fits the {spec.length / spec.rate:.1f} seconds that this model hears at once",
            "Give it one sound at a time.",
        )
    return _middle_of_the_best(held) * frame


def _middle_of_the_best(held: Array) -> int:
    """Many starts take in all of a short sound. The middle one leaves room for its quiet beginning and end."""
    is_good = held >= _NEARLY_BEST * held.max()
    first = int(is_good.argmax())
    count = int(np.append(is_good[first:], False).argmin())
    return first + (count - 1) // 2
