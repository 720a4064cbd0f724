"""The vectors for sound: a file, and the clip that the graph must be given for it.

Each expected clip is worked out from the formula of its sound, so it owes nothing to any decoder or resampler.
"""

import io
import re

import numpy as np
import soundfile

from tests.vectors.make_inputs import b64

INPUT = {"kind": "audio", "rate": 8000, "length": 800, "least_rate": 8000, "shortest": 320, "steady": False}
SECONDS = 0.08


def beep(rate, start=0.0, seconds=SECONDS, total=SECONDS, pitch=440):
    """A tone that swells and fades."""
    time = np.arange(round(total * rate)) / rate - start
    return 0.5 * np.sin(2 * np.pi * pitch * time) * np.sin(np.pi * time.clip(0, seconds) / seconds) ** 2


def hum(seconds):
    return np.sin(2 * np.pi * 400 * np.arange(round(seconds * 8000)) / 8000)


def case(name, sound, expected, own_rate=8000, form=("WAV", "PCM_16"), tolerance=0.001, **fields):
    soundfile.write(buffer := io.BytesIO(), sound, own_rate, format=form[0], subtype=form[1])
    # A file of floats notes the time at which it was written.
    file = re.sub(rb"(?s)(PEAK.{8}).{4}", lambda found: found[1] + bytes(4), buffer.getvalue())
    given = {"name": name, "input": INPUT | fields, "file": b64(file)}
    if expected is None:
        return given | {"error": "InputError"}
    return given | {"clip": b64(expected.astype("<f4").tobytes()), "tolerance": tolerance}


def sounds():
    short, padded = beep(8000), beep(8000, total=0.1)
    whistle = beep(44_100) + beep(44_100, pitch=5000) / 2
    # This sound fills frames 10 to 13, so a clip of five frames may start at 9 or 10, and one of ten at 4 to 10.
    late = np.r_[np.zeros(1600), hum(0.08) / 2, np.zeros(2400)]
    louder_later = np.r_[hum(0.2) / 10, hum(0.1) / 2, hum(0.1) / 10]
    return [
        case("a short sound is padded on the right", short, padded),
        case("8 bits", short, padded, form=("WAV", "PCM_U8"), tolerance=0.01),
        case("24 bits, in the extensible header", short, padded, form=("WAVEX", "PCM_24")),
        case("floats", short, padded, form=("WAV", "FLOAT")),
        case("A-law", short, padded, form=("WAV", "ALAW"), tolerance=0.01),
        case("mu-law", short, padded, form=("WAV", "ULAW"), tolerance=0.02),
        case("FLAC", beep(22_050), padded, 22_050, form=("FLAC", "PCM_16")),
        case("two channels are averaged", np.c_[short, 0 * short], padded / 2),
        case("channels in opposite phase", np.c_[short, -short], padded),
        case("a pitch too high for the rate is removed", whistle, padded, 44_100),
        case("a lower rate", short, beep(16_000, total=0.1), rate=16_000, length=1600),
        case("a rate under the least", beep(4000), None, 4000),
        case("silence before and after", late, late[1440:2240]),
        case("silence around a sound in a longer clip", late, late[1120:2720], length=1600),
        case("a sound at the very end", late[:2240], late[1120:2240], length=1120),
        case("silence", np.zeros(800), None),
        case("a constant offset", np.full(800, 0.25), None),
        case("no samples", np.zeros(0), None),
        case("a click", np.r_[np.zeros(400), 0.9, np.zeros(399)], None),
        case("a steady sound", hum(0.2) / 2, None),
        case("a brief steady sound", hum(0.06) / 2, np.r_[hum(0.06) / 2, np.zeros(320)]),
        case("a brief steady sound that is faint", hum(0.06) / 500, None),
        case("a steady sound, for a steady model", hum(0.2) / 2, hum(0.1) / 2, steady=True),
        case("two sounds", np.r_[short, np.zeros(1600), short], None),
        case("the loudest part, for a steady model", louder_later, hum(0.1) / 2, steady=True),
        {"name": "no sound file", "input": INPUT, "file": b64(b"text"), "error": "InputError"},
    ]
