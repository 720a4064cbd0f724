"""Made-up sounds that are not speech."""

import io

import numpy as np
import soundfile

EVENTS = ("rising", "falling", "knocks")
STEADY = ("hum", "hiss")


def sound(kind, rng, rate=16_000, seconds=None):
    """One sound of this kind. Its pitch, length and loudness vary."""
    seconds = seconds or (0.4 if kind in STEADY else rng.uniform(0.2, 0.35))
    time, pitch = np.arange(round(seconds * rate)) / rate, rng.uniform(400, 900)
    if kind == "hiss":
        x = rng.normal(size=len(time)) / 4
    elif kind == "hum":
        x = sum(np.sin(2 * np.pi * n * pitch / 4 * time) / (2 * n) for n in (1, 2, 3))
    elif kind == "knocks":
        x = np.sin(2 * np.pi * pitch * time) * np.exp(-40 * (time % (seconds / 3)))
    else:
        sweep = time / seconds if kind == "rising" else 1 - time / seconds
        x = np.sin(2 * np.pi * np.cumsum(pitch * (1 + 1.5 * sweep)) / rate) * np.sin(np.pi * time / seconds)
    return rng.uniform(0.1, 0.6) * x


def in_a_room(x, rng, rate=16_000, before=0.7, after=0.5):
    """The sound with time around it, and noise 30 dB down throughout."""
    padded = np.pad(x, (round(before * rate), round(after * rate)))
    return padded + rng.normal(size=len(padded)) * x.std() / 30


def saved(x, rate, form="WAV", subtype=None):
    soundfile.write(buffer := io.BytesIO(), x, rate, format=form, subtype=subtype)
    return buffer.getvalue()


def write_classes(folder, kinds, count, rate=16_000):
    """A subfolder of WAV files for each kind."""
    rng = np.random.default_rng(0)
    for kind in kinds:
        (folder / kind).mkdir(parents=True)
        for i in range(count):
            soundfile.write(folder / kind / f"{i}.wav", sound(kind, rng, rate), rate)
    return folder
