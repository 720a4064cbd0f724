import csv
from shutil import which
from typing import NamedTuple

import numpy as np
import pytest

from tests.phone import devices
from tests.support.service import ROOT, Service

MARKUP = "<img src=x onerror=alert(1)>"


class Trained(NamedTuple):
    folder: object
    samples: list
    labels: list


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


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A release for each kind of input. The digits are the demo's, and the rest only have to be easy."""
    from sklearn.datasets import load_digits

    from cutlayer.training import train

    folder, random, digits = tmp_path_factory.mktemp("kinds"), np.random.default_rng(0), load_digits()
    kind = random.integers(2, size=300)
    labels = np.array([MARKUP, "=1+1"])[kind]
    images, parity = (digits.images * 255 / 16).round().astype(np.uint8), np.where(digits.target % 2, "odd", "even")
    windows = (random.normal(size=(300, 32, 3)) + 2 * kind[:, None, None]).astype(np.float32)
    rows = {"size": random.normal(8 * kind).round(3).tolist(), MARKUP: random.choice([MARKUP, "plain"], 300).tolist()}
    filler = ["day", "Café", "東京", "🙂", "!", "мир", ","]
    texts = [" ".join([["good", "bad"][k]] * 3 + list(random.choice(filler, random.integers(1, 6)))) for k in kind]
    np.savez(folder / "digits.npz", x=images, y=parity)
    np.savez(folder / "sensor.npz", x=windows, y=labels)
    _table(folder / "table.csv", y=labels, **rows)
    _table(folder / "text.csv", y=labels, text=texts)
    for file, options in {
        "digits.npz": {"epochs": 12},
        "sensor.npz": {"epochs": 3, "kind": "window"},
        "table.csv": {},
        "text.csv": {"kind": "text", "backbone": _encoder(folder / "encoder")},
    }.items():
        train(folder / file, label="y", out=folder / file.split(".")[0], bits=1, **options)
    records = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]
    return {
        "digits": Trained(folder / "digits", list(images), parity.tolist()),
        "sensor": Trained(folder / "sensor", windows.tolist(), labels.tolist()),
        "table": Trained(folder / "table", records, labels.tolist()),
        "text": Trained(folder / "text", texts, labels.tolist()),
    }


@pytest.fixture(scope="session")
def built():
    if not which("npm"):
        pytest.skip("Node is not installed")
    devices.build()


@pytest.fixture(scope="session")
def site(built, tmp_path_factory):
    with devices.site(tmp_path_factory.mktemp("site")) as url:
        yield url


@pytest.fixture(scope="session")
def service(site, trained, float_release, tmp_path_factory):
    """Serves each kind under its name, and "m", whose results differ for every sample."""
    with Service(tmp_path_factory.mktemp("phone"), cors_origins=site) as service:
        service.version = service.publish(float_release, "m")
        for name, release in trained.items():
            service.publish(release.folder, name)
        service.start("up")
        yield service


@pytest.fixture
def node(service, tmp_path):
    """Each call is a new process, and those of one test share a cache."""
    defaults = {"cache": tmp_path, "url": service.url, "key": service.key, "publisher": service.publisher}
    return lambda code, **given: devices.node(code, **defaults | given)


# Playwright keeps an event loop running in this thread, which must not outlast these tests.
@pytest.fixture(scope="module")
def browser(built):
    if not devices.CHROMIUM:
        pytest.skip("Chromium is not installed")
    with devices.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(**devices.PHONE) as context:
        context.set_default_timeout(60_000)
        page, crashes = context.new_page(), []
        page.on("pageerror", lambda error: crashes.append(error))
        yield page
        assert not crashes
