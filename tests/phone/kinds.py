"""A release for each kind of input. The digits are the demo's, and the rest only have to be easy."""

import csv
import fcntl
import itertools
import os
from base64 import b64encode
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from PIL import Image

from cutlayer.formats.bundle import Bundle
from cutlayer.formats.release import Release
from tests.phone.devices import saved
from tests.support import sounds
from tests.support.service import ROOT

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = ("digits", "sensor", "table", "text", "sound")
SOUND_FILES = [
    (16_000, "WAV"),
    (44_100, "MP3"),
    (22_050, "FLAC"),
    (44_100, "OGG"),
    (48_000, "OGG", "OPUS"),
    (8000, "WAV", "ULAW"),
]


class Trained(NamedTuple):
    folder: object
    samples: list
    labels: list


def for_browser(samples):
    """The arguments that give these samples to `devices.LABELS`. Pictures and recordings go as files."""
    if isinstance(samples[0], np.ndarray):
        return {"samples": [saved(Image.fromarray(x), "PNG") for x in samples], "files": True}
    if isinstance(samples[0], bytes):
        return {"samples": [b64encode(file).decode() for file in samples], "files": True}
    return {"samples": samples, "files": False}


def _recordings(kinds, random):
    """A file for each of these kinds of sound, in each usual format by turns."""
    for kind, (rate, *form) in zip(kinds, itertools.cycle(SOUND_FILES)):
        x = sounds.in_a_room(sounds.sound(kind, random, rate), random, rate, *random.uniform(0, 0.3, 2))
        yield sounds.saved(x, rate, *form)


def _table(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def _encoder(folder):
    """A tiny BERT with random weights, so that no test needs a model hub."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=16, **sizes)).save_pretrained(folder)
    definition = str(ROOT / "tests/vectors/tokenizer.json")
    transformers.PreTrainedTokenizerFast(tokenizer_file=definition, model_max_length=16).save_pretrained(folder)
    return str(folder)


def once(tmp_path_factory, name, make):
    """A folder that `make` has filled, in whichever of the run's processes asked first."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"once-{name}"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "made").exists():
            make(folder)
            (folder / "made").touch()
    return folder


def trained(tmp_path_factory, name):
    from sklearn.datasets import load_digits

    random, digits = np.random.default_rng(0), load_digits()
    kind = random.integers(2, size=300)
    labels = np.array([MARKUP, "=1+1"])[kind]
    images, parity = (digits.images * 255 / 16).round().astype(np.uint8), np.where(digits.target % 2, "odd", "even")
    windows = (random.normal(size=(300, 32, 3)) + 2 * kind[:, None, None]).astype(np.float32)
    rows = {"size": random.normal(8 * kind).round(3).tolist(), MARKUP: random.choice([MARKUP, "plain"], 300).tolist()}
    filler = ["day", "Café", "東京", "🙂", "!", "мир", ","]
    texts = [" ".join([["good", "bad"][k]] * 3 + list(random.choice(filler, random.integers(1, 6)))) for k in kind]
    records = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]

    sweeps = np.array(["rising", "falling"])

    def make(folder):
        from cutlayer.cli.demo_steps import train_digits
        from cutlayer.training import train

        if name == "digits":
            train_digits(folder)
            return
        if name == "sound":
            train(sounds.write_classes(folder / "data", sweeps, 50), out=folder / "release", bits=1, epochs=40)
            return
        data, options = folder / "data.npz", {}
        if name == "sensor":
            np.savez(data, x=windows, y=labels)
            options = {"epochs": 3, "kind": "window"}
        elif name == "table":
            data = _table(folder / "data.csv", y=labels, **rows)
        else:
            data = _table(folder / "data.csv", y=labels, text=texts)
            options = {"kind": "text", "backbone": _encoder(folder / "encoder")}
        train(data, label="y", out=folder / "release", bits=1, **options)

    release = once(tmp_path_factory, name, make) / "release"
    if name == "sound":
        return Trained(release, list(_recordings(sweeps[kind], random)), sweeps[kind].tolist())
    samples = {"digits": list(images), "sensor": windows.tolist(), "table": records, "text": texts}[name]
    return Trained(release, samples, (parity if name == "digits" else labels).tolist())


def cut_model(tmp_path_factory, name, source):
    """A cut, which sends packed codes, for the samples of `source`: of a CNN for digits, or of a tiny Whisper."""
    import torch
    from torch import nn

    from cutlayer.training import cut

    def make(folder):
        for label in set(source.labels):
            (folder / "data" / label).mkdir(parents=True)
        if name == "sound":
            # Every other file, which takes in three of the formats. A reader goes by a file's content.
            for row, (file, label) in enumerate(zip(source.samples[::2], source.labels[::2], strict=True)):
                (folder / "data" / label / f"{row}.wav").write_bytes(file)
            model = sounds.tiny_hub_model(folder / "model", "whisper", classifies=False)
            cut(model, folder / "data", out=folder / "release", bytes=64, epochs=8)
            return
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(800, 128)]
        for row, (x, label) in enumerate(zip(source.samples[-400:], source.labels[-400:], strict=True)):
            Image.fromarray(x).save(folder / "data" / label / f"{row}.png")
        model = nn.Sequential(*layers, nn.ReLU(), nn.Linear(128, 2))
        cut(model, folder / "data", out=folder / "release", size=16, bytes=64, epochs=4)

    return source._replace(folder=once(tmp_path_factory, f"cut-{name}", make) / "release")


def variant(source, folder, head=None, **manifest):
    """A release with these fields of its manifest and of its first head changed, and with no audit."""
    release = Release.open(source)
    bundle = Bundle.read(release.bundle())
    bundle = replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **manifest))
    spec = release.index.heads[0]
    heads = [(msgspec.structs.replace(spec, **head or {}), release.weights(spec))]
    Release.write(folder, bundle.write(), bundle.manifest.features, heads)
    return folder
