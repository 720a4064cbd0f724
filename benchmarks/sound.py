"""Trains on spoken digits with default settings, and tries the test recordings as phones would give them.

Prints the tables in docs/sound.md.
"""

import argparse
import csv
import io
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from scipy import signal

from benchmarks.privacy import cutlayer, show
from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.release import Release
from cutlayer.training.auditor import accuracy

RATE = 8000
# An app that acts on an answer would ask for about this score.
CONFIDENT = 0.8


def held_out_files(archive: Path) -> Iterator[tuple[bytes, str]]:
    """Each test file with its digit."""
    with zipfile.ZipFile(archive) as files:
        for row in csv.DictReader(io.StringIO(files.read("labels.csv").decode())):
            if row["split"] == "test":
                yield files.read(row["file"]), row["digit"]


def saved(x: np.ndarray, rate: int, form: str, channels: int = 1) -> bytes:
    sound = np.tile(soxr.resample(x, RATE, rate).clip(-1, 1)[:, None], channels)
    soundfile.write(buffer := io.BytesIO(), sound, rate, format=form)
    return buffer.getvalue()


def conditions(rng: np.random.Generator) -> dict[str, Callable[[np.ndarray], Any]]:
    """Each turns a test recording into a sample."""

    def apart(x: np.ndarray) -> np.ndarray:
        return np.pad(x - x.mean(), rng.integers(RATE // 4, 2 * RATE, 2))

    def noise(steps: int) -> np.ndarray:
        """Mostly low pitches, as in a room."""
        x = signal.lfilter([1], [1, -0.9], rng.normal(size=steps))
        return x / x.std()

    def room() -> np.ndarray:
        return 10 ** rng.uniform(-3.5, -2) * noise(rng.integers(2400, 4 * RATE))

    def noisy(x: np.ndarray, decibels: float) -> np.ndarray:
        padded = apart(x)
        return padded + noise(len(padded)) * x.std() * 10 ** (-decibels / 20)

    def echoing(x: np.ndarray) -> np.ndarray:
        """The echo dies by 60 dB in 0.4 seconds, and has half the energy of the direct sound."""
        echo = rng.normal(size=3200) * np.geomspace(1, 1e-3, 3200)
        return signal.fftconvolve(apart(x), np.r_[1, echo * np.sqrt(0.5) / np.linalg.norm(echo)])

    def start(x: np.ndarray) -> np.ndarray:
        return x[np.argmax(np.abs(x - x.mean()) > x.std()) :][:320]

    return {
        "As it is": lambda x: (x, RATE),
        "48 kHz stereo WAV": lambda x: saved(x, 48_000, "WAV", 2),
        "44.1 kHz MP3": lambda x: saved(x, 44_100, "MP3"),
        "16 kHz Ogg Vorbis": lambda x: saved(x, 16_000, "OGG"),
        "20 dB quieter, in 16 bits": lambda x: saved(x / 10, RATE, "WAV"),
        "Overdriven by 12 dB": lambda x: ((4 * x / np.abs(x).max()).clip(-1, 1), RATE),
        "Up to 2 s of silence on each side": lambda x: (apart(x), RATE),
        "The same, with noise 20 dB down": lambda x: (noisy(x, 20), RATE),
        "The same, with noise 10 dB down": lambda x: (noisy(x, 10), RATE),
        "In an echoing room": lambda x: (echoing(x), RATE),
        "Twice, a second apart": lambda x: (np.r_[x, np.full(RATE, x.mean()), x], RATE),
        "Only its first 40 ms": lambda x: (start(x), RATE),
        "Room noise alone, 0.3 to 4 s at -70 to -40 dB": lambda _: (room(), RATE),
    }


def outcomes(folder: Path, samples: list[Any], digits: list[str]) -> Counter[str]:
    release = Release.open(folder)
    extractor, head = Extractor(Bundle.read(release.bundle()), threads=1), release.index.heads[0]
    found = Counter[str]()
    heard = []
    for sample, digit in zip(samples, digits, strict=True):
        try:
            heard.append((extractor.run([sample]), digit))
        except InputError:
            found["refused"] += 1
    if not heard:
        return found
    answers = accuracy.answers(release, head, np.concatenate([extraction.features for extraction, _ in heard]))
    for (extraction, digit), answer in zip(heard, answers, strict=True):
        found["right" if head.labels[answer] == digit else "wrong"] += 1
        found["sure"] += head.labels[answer] != digit and extraction.scores[0, answer] >= CONFIDENT
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="Keep the releases in this folder.")
    options = parser.parse_args()
    archive = options.data / "spoken-digits" / "recordings.zip"
    files, digits = map(list, zip(*held_out_files(archive), strict=True))
    sounds = [soundfile.read(io.BytesIO(file))[0] for file in files]

    with tempfile.TemporaryDirectory() as scratch:
        folders = [(options.out or Path(scratch)) / f"seed-{seed}" for seed in range(options.seeds)]
        rows = []
        for seed, folder in enumerate(folders):
            report = cutlayer("train", archive, "--label=digit", "--private=speaker", "--seed", seed, "--out", folder)
            speaker = report["private"]["speaker"]
            figures = [f"{100 * value:.1f}" for value in (report["accuracy"], speaker["excess"])]
            costs = [f"{report['bundle']['bytes'] / 1e3:.0f} kB", f"{report['cpu']:.0f} s"]
            rows.append([str(seed), *figures, report["verdict"], *costs])
        show("Seed, Accuracy, Excess on the speaker, Verdict, Bundle, CPU time", rows)

        rows = []
        for name, change in conditions(np.random.default_rng(0)).items():
            samples = [change(x) for x in sounds]
            found = sum((outcomes(folder, samples, digits) for folder in folders), Counter[str]())
            total = len(samples) * len(folders)
            rows.append([name, *(f"{100 * found[key] / total:.1f}" for key in ("right", "refused", "wrong", "sure"))])
        show(f"The recording, Right, Refused, Wrong, Wrong at {CONFIDENT} or more", rows)


if __name__ == "__main__":
    main()
