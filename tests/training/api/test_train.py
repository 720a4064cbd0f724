import csv
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.device.extractor import Extractor
from cutlayer.device.graph import Graph
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.inputs import ImageInput
from cutlayer.formats.release import Release
from cutlayer.training import train
from cutlayer.training.auditor import accuracy
from cutlayer.training.export import resize
from cutlayer.training.fit import code_search
from cutlayer.training.models import bottlenecks


def predict(folder, samples):
    release = Release.open(folder)
    features = Extractor(Bundle.read(release.bundle())).extract(samples)
    head = release.index.heads[0]
    return [head.labels[i] for i in accuracy.answers(release, head, features)]


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def test_the_reported_accuracy_is_that_of_the_bundle_and_head(trained, digit_file):
    folder, report = trained
    data = np.load(digit_file)
    test = data["split"] == "test"
    assert np.mean(predict(folder, data["x"][test]) == data["parity"][test]) == pytest.approx(
        report["accuracy"], abs=1e-4
    )
    assert report["extractor"] == Release.open(folder).index.extractor
    assert report["bundle"]["bytes"] < 500_000
    assert report["training"]["weights"]["agreement"] == 1
    bundle = Release.open(folder).bundle()
    assert b"site-packages" not in bundle
    assert b"networks.py" not in bundle


def test_the_same_seed_gives_the_same_release(blobs, blob_release, tmp_path):
    data, state = blobs(), torch.get_rng_state()
    for name, seed in (("b", 1), ("c", 2)):
        train(data, label="y", out=tmp_path / name, seed=seed, epochs=2, bits="3x4")
    a, b, c = ((out / "release.json").read_bytes() for out in (blob_release[0], tmp_path / "b", tmp_path / "c"))
    assert a == b != c
    assert torch.equal(state, torch.get_rng_state())


def test_the_command_prints_only_json_and_extract_needs_no_torch(blobs, tmp_path, quick):
    arrays = np.load(blobs())
    data, out = blobs(both=2 * arrays["y"] + arrays["secret"]), tmp_path / "release"
    arguments = ["train", str(data), "--label", "y", "--label", "secret", "--out", str(out), "--margin", "2", "--json"]
    result = CliRunner().invoke(cli, [*arguments, "--private", "both", "--epochs", "10"])
    report = json.loads(result.stdout)
    assert (report["bits"], report["training"]["rule"]["t2"]) == (2, 1.5)
    assert report["private"]["both"]["floor"] == 1, "the floor counts every task"
    assert [head.name for head in Release.open(out).index.heads] == ["y", "secret"]
    assert min(task["accuracy"] for task in report["tasks"].values()) > 0.97
    assert "Bits per sample: 2." in result.stderr

    np.savez(tmp_path / "bare.npz", x=np.load(data)["x"])
    code = "import sys; sys.modules['torch'] = None; from cutlayer.cli import main; main()"
    subprocess.run(
        [sys.executable, "-c", code, "extract", out, tmp_path / "bare.npz", "--out", tmp_path / "f"], check=True
    )
    expected = Extractor(Bundle.read(Release.open(out).bundle())).extract(np.load(data)["x"])
    np.testing.assert_array_equal(np.load(tmp_path / "f"), expected)


@pytest.mark.parametrize(("set_by_user", "policy"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_threads_are_told_to_sleep_before_torch_loads(set_by_user, policy, tmp_path):
    (tmp_path / "torch.py").write_text("import os\nraise SystemExit(os.environ['OMP_WAIT_POLICY'])")
    env = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"} | set_by_user
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from cutlayer.cli import main; main()"
    command = [sys.executable, "-c", code, "gallery", "remove", "release", "label"]
    assert subprocess.run(command, env=env, capture_output=True, text=True).stderr.strip() == policy


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"label": "lable"}, 'blobs.npz has no column "lable". Its columns are: y, secret.'),
        ({"y": np.zeros(600)}, {}, "only one class"),
        ({"y": np.arange(600)}, {}, "An id cannot be a label"),
        ({"y": np.zeros(599)}, {}, "holds 600 samples"),
        ({"x": np.full((600, 2), np.nan)}, {}, "Sample 0 .* NaN"),
        ({"part": np.full(600, "holdout")}, {"split": "part"}, 'holds "holdout"'),
        ({"split": np.full(600, "train")}, {}, "No samples are left for test"),
        ({"split": np.tile(["train", "test"], 300)}, {"group": "secret"}, "in both train and test"),
        ({}, {"private": "y"}, "both a label and private"),
        ({}, {"bits": "lots"}, "Write 8"),
        ({}, {"bits": 1, "label": ["y", "secret"]}, "takes 2"),
        ({}, {"backbone": "microsoft/resnet-50"}, "images or text"),
        ({}, {"network": nn.Linear(5, 2)}, "The network must"),
        ({}, {"gallery": True}, "6 or more"),
        ({}, {"limit": -1}, "limit"),
    ],
)
def test_bad_input_is_named_and_writes_no_release(blobs, tmp_path, changes, options, message):
    with pytest.raises(InputError, match=message):
        train(blobs(**changes), **({"label": "y"} | options), out=tmp_path / "out")
    assert not (tmp_path / "out" / "release.json").exists()


def test_a_rare_class_is_learned(tmp_path, capsys):
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.03
    np.savez(tmp_path / "data.npz", x=rng.normal(size=(4000, 4)) + 1.5 * y[:, None], y=y)
    report = train(tmp_path / "data.npz", label="y", out=tmp_path, epochs=3, bits=1)
    assert report["tasks"]["y"]["balanced_accuracy"] > 0.82
    assert report["verdict"] == "unmeasured"
    assert "Bits per sample: 1." in capsys.readouterr().err


def test_a_label_that_augmentation_blurs_is_still_learned(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    x = rng.normal(size=(400, 32, 2)) * 0.05 + np.sin(np.arange(32))[:, None] * [1, 5]
    x[:, :, 0] *= 1 + 0.1 * y[:, None]
    np.savez(tmp_path / "data.npz", x=x, y=y)
    assert train(tmp_path / "data.npz", label="y", out=tmp_path, epochs=50, bits=1)["accuracy"] > 0.95


def test_a_table_of_numbers_and_categories(tmp_path):
    rng = np.random.default_rng(0)
    rows = []
    for i in range(600):
        income, city = rng.lognormal(10), rng.choice(["Paris", "Rome"])
        plan = "premium" if (income > 22_000) == (city == "Paris") else "basic"
        rows.append([i, f"Person {i}", income, "" if i % 9 else 3, city, plan])
    data = write_csv(tmp_path / "data.csv", ["id", "name", "income", "children", "city", "plan"], rows)
    assert train(data, label="plan", out=tmp_path, bits=1)["accuracy"] > 0.9
    samples = [{"city": city, "income": 90_000, "children": None} for city in ("paris", "Rome", "Oslo")]
    assert predict(tmp_path, samples)[:2] == ["premium", "basic"]
    assert b"erson 1" not in Release.open(tmp_path).bundle()


def test_your_own_network_can_read_a_table(tmp_path):
    rows = [[a, "xy"[a > b], a > b] for a, b in np.random.default_rng(0).normal(size=(200, 2)).tolist()]
    data = write_csv(tmp_path / "data.csv", ["a", "b", "y"], rows)
    assert train(data, label="y", network=nn.LazyLinear(16), out=tmp_path, epochs=60, bits=1)["accuracy"] > 0.9


def test_sensor_recordings_in_a_long_table(tmp_path, quick):
    rng = np.random.default_rng(0)
    rows = [
        [t / 50, person, activity, np.sin(t * pace) + rng.normal(0, 0.1), person + rng.normal(0, 0.1)]
        for person in range(8)
        for activity, pace in (("walk", 0.3), ("run", 1.0))
        for t in range(500)
    ]
    data = write_csv(tmp_path / "data.csv", ["time", "person", "activity", "ax", "ay"], rows)
    report = train(data, label="activity", private="person", window=32, out=tmp_path, epochs=15, bits=1)
    assert report["accuracy"] > 0.95
    assert report["private"]["person"]["cross_fitted_by"] == "time block"
    recording = write_csv(tmp_path / "run.csv", ["ay", "ax"], [[3, np.sin(t)] for t in range(70)])
    extractor = Extractor(Bundle.read(Release.open(tmp_path).bundle()))
    assert predict(tmp_path, extractor.read(recording)) == ["run"] * 3
    assert "<polyline" in (tmp_path / "report.html").read_text(encoding="utf-8")


def photos(folder, count):
    rng = np.random.default_rng(0)
    for i in range(count):
        name, colour = (("red", (160, 0, 0)), ("blue", (0, 0, 160)))[i % 2]
        (folder / name).mkdir(exist_ok=True, parents=True)
        pixels = rng.integers(90, size=(60 + i % 3, 80, 3)) + colour
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{i}.{'JPG' if i % 3 else 'png'}")
    return folder


def test_a_folder_of_images_and_a_photo_of_another_size(tmp_path):
    report = train(photos(tmp_path / "data", 80), label="colour", out=tmp_path, epochs=30, size=16, bits=1)
    assert report["accuracy"] == 1
    assert predict(tmp_path, [Image.new("RGB", (900, 1200), (40, 40, 200)), tmp_path / "data/red/0.png"]) == [
        "blue",
        "red",
    ]


@pytest.mark.parametrize("shape", [(20, 24), (97, 130), (8, 9)])
def test_the_graph_resizes_as_pillow_does(shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    front = resize.front(resize.Recipe.stretch(ImageInput(20, 24)))
    resized = Graph(front.SerializeToString())({"x": pixels[None]})[0].transpose(1, 2, 0)
    assert np.abs(resized - np.asarray(Image.fromarray(pixels).resize((24, 20), Image.BILINEAR))).max() <= 1


def test_an_image_backbone_from_a_folder_is_shrunk(tmp_path):
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32, 96], depths=[1, 1], layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "preprocessor_config.json").write_text('{"size": 32, "image_mean": [0.5, 0.5, 0.5]}')
    report = train(
        photos(tmp_path / "data", 60), label="colour", backbone=str(tmp_path / "model"), out=tmp_path, epochs=40, bits=1
    )
    assert report["accuracy"] == 1
    assert report["training"]["weights"] == {"bits": 8, "agreement": 1}
    assert report["bundle"]["bytes"] < (tmp_path / "model" / "model.safetensors").stat().st_size


def test_a_text_column_with_a_backbone(tmp_path):
    import transformers

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "rain", "money", *"abcdefgh"]
    transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}, model_max_length=16).save_pretrained(
        tmp_path / "model"
    )
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.BertModel(transformers.BertConfig(vocab_size=15, max_position_embeddings=16, **sizes)).save_pretrained(
        tmp_path / "model"
    )
    rng = np.random.default_rng(0)
    rows = [
        [" ".join([word, *rng.choice(words[7:], rng.integers(3, 8))]), word, word[0]]
        for word in ["rain", "money"] * 150
    ]
    data = write_csv(tmp_path / "data.csv", ["query", "topic", "other"], rows)
    assert (
        train(data, label="topic", backbone=str(tmp_path / "model"), out=tmp_path, epochs=20, bits=1)["accuracy"] > 0.95
    )
    assert predict(tmp_path, ["Rain a b c", "money " + "a money " * 99, "rain 🙂 b"]) == ["rain", "money", "rain"]
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(InputError, match="cannot be loaded"):
        train(data, label="topic", backbone=str(tmp_path / "model"), out=tmp_path)


def test_your_own_network_gets_arrays_as_they_were_saved(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    np.savez(tmp_path / "data.npz", x=rng.normal(size=(300, 40, 2)) + y[:, None, None], y=y)
    network = nn.Sequential(nn.Linear(2, 4), nn.ReLU())
    before = network[0].weight.clone()
    assert train(tmp_path / "data.npz", label="y", network=network, out=tmp_path, epochs=30, bits=1)["accuracy"] > 0.95
    assert torch.equal(network[0].weight, before)


def test_the_fewest_bits_within_half_a_point_win():
    def candidate(bits, wrong, rows=10_000):
        bottleneck = bottlenecks.Bottleneck(code_search.FeatureSpec(bits, "uint8", 2), 1.0)
        return code_search.Candidate(bottleneck, None, [], (np.arange(rows) >= wrong)[:, None], {})

    assert (
        code_search.fewest_bits([candidate(2, 160), candidate(4, 140), candidate(8, 100)]).bottleneck.features.dim == 4
    )
    # One sample in sixty is more than half a point, and proves nothing.
    assert code_search.fewest_bits([candidate(2, 2, 60), candidate(8, 1, 60)]).bottleneck.features.dim == 2
