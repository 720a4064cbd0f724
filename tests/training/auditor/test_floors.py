"""Whole audits of tags, numbers and unlabelled data, on releases whose features are known functions of the input."""

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from torch import nn

from cutlayer.errors import InputError
from cutlayer.formats import audits
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import ArrayInput
from cutlayer.formats.outputs import ClassOutput, NumbersOutput, TagsOutput
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.service.registry import gate
from cutlayer.training import Head, audit, package
from cutlayer.training.auditor.summary import plain_words
from cutlayer.training.export import onnx_export
from tests.training.auditor.test_reconstruction import dense_graph

pytestmark = pytest.mark.usefixtures("quick")
WIDTH, ROWS = 12, 1500
TAGS = ["red", "round"]


def linear_head(weight, output, labels=()):
    weight = np.ascontiguousarray(weight, np.float32)
    weights = safetensors.numpy.save({"layers.0.weight": weight, "layers.0.bias": np.zeros(len(weight), "f")})
    return HeadSpec("default", "mlp", list(labels), digest(weights), {"hidden": []}, output=output), weights


def release(folder, sent, output, read, labels=()):
    """It sends the input's values at the places `sent`, and its head returns those at the places `read`."""
    features = FeatureSpec(len(sent), "float32")
    graph = onnx.load_from_string(dense_graph([WIDTH], np.eye(WIDTH)[:, sent], "Identity"))
    bundle = onnx_export.make_bundle(graph, ArrayInput([WIDTH]), features).write()
    Release.write(folder / "r", bundle, features, [linear_head(np.eye(WIDTH)[read][:, sent], output, labels)])
    return folder / "r"


def save(folder, x, **columns):
    np.savez(folder / "data.npz", x=np.float32(x), **columns)
    return folder / "data.npz"


@pytest.fixture
def people():
    """Values 0 and 1 hint at the status, value 2 gives it away, and the rest are noise."""
    rng = np.random.default_rng(0)
    status, x = rng.integers(2, size=ROWS), rng.normal(size=(ROWS, WIDTH))
    x[:, :3] += np.outer(status - 0.5, [0.6, 0.4, 6])
    return x, status


@pytest.mark.parametrize(("sent", "verdict"), [([0], "pass"), ([0, 2], "fail")])
def test_a_number_excuses_what_it_reveals_and_no_more(tmp_path, people, sent, verdict):
    x, status = people
    out = release(tmp_path, sent, NumbersOutput((1,)), [0])
    report = audit(out, save(tmp_path, x, y=x[:, 0], status=status), private="status")
    assert (report["verdict"], report["floor_tasks"], report["floor_heads"]) == (verdict, ["y"], [])
    # Two normal distributions that are 0.6 apart are told apart 61.8% of the time.
    assert report["private"]["status"]["floor"] == pytest.approx(0.618, abs=0.04)
    assert report["tasks"]["default"]["metrics"][0]["value"] == pytest.approx(1)
    assert report["reconstruction"]["share"] == pytest.approx((len(sent) - 1) / (WIDTH - 1), abs=0.04)
    if verdict == "fail":
        with pytest.raises(InputError, match='give away "status"'):
            gate.check(Release.open(out), unaudited=False, accept_leak=False)


@pytest.mark.parametrize(("sent", "verdict"), [([0, 1], "pass"), ([0, 1, 2], "fail")])
def test_tags_excuse_what_they_reveal_and_no_more(tmp_path, people, sent, verdict):
    x, status = people
    x[:, :2] = np.sign(x[:, :2])
    cells = ["|".join(np.array(TAGS)[row]) for row in x[:, :2] > 0]
    out = release(tmp_path, sent, TagsOutput(), [0, 1], TAGS)
    report = audit(out, save(tmp_path, x, tags=cells, status=status), private="status")
    assert (report["verdict"], report["floor_tasks"]) == (verdict, ["tags"])
    assert 0.56 < report["private"]["status"]["floor"] < 0.66
    assert "tags: F1 1 (likely 1 to 1), against 0.6" in plain_words(report)[0]
    assert "round</span>" in (out / "report.html").read_text(encoding="utf-8")


def test_an_input_that_follows_its_number_is_not_rebuilt_by_sending_that_number(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.normal(size=ROWS)
    x = np.c_[y, y[:, None] + rng.normal(0, 0.05, (ROWS, WIDTH - 1))]
    report = audit(release(tmp_path, [0], NumbersOutput((1,)), [0]), save(tmp_path, x, y=y))
    assert (report["reconstruction"]["verdict"], report["reconstruction"]["share"]) == (
        "pass",
        pytest.approx(0, abs=0.03),
    )
    assert any("The answer itself gives away most of each input" in line for line in plain_words(report))


def test_the_last_digits_of_a_true_number_excuse_nothing(tmp_path, people):
    x, status = people
    y = x[:, 3].round() + 0.001 * status
    x[:, 3] = y
    report = audit(release(tmp_path, [3, 2], NumbersOutput((1,)), [3]), save(tmp_path, x, y=y, s=status), private="s")
    assert (report["verdict"], report["private"]["s"]["floor"]) == ("fail", pytest.approx(0.5, abs=0.05))


@pytest.mark.parametrize(("sent", "verdict"), [([0, 1], "pass"), ([0, 1, 2], "fail")])
def test_without_labels_the_models_own_class_makes_the_floor(tmp_path, people, sent, verdict):
    x, status = people
    x[:, 0] = np.sign(x[:, 0])
    x[:, 1] = -x[:, 0]
    out = release(tmp_path, sent, ClassOutput(), [0, 1], ["a", "b"])
    report = audit(out, save(tmp_path, x, status=status), private="status")
    assert (report["verdict"], report["floor_tasks"], report["floor_heads"]) == (verdict, [], ["default"])
    assert (report["accuracy"], report["tasks"]) == (None, {})
    assert report["private"]["status"]["floor"] == pytest.approx(0.618, abs=0.04)
    assert "from the model&#39;s own answer alone" in (out / "report.html").read_text(encoding="utf-8")
    Release.open(out).with_head(*linear_head(np.eye(2, len(sent)), ClassOutput(), ["c", "d"]))
    assert (audits.standing(Release.open(out)) is None) == (verdict == "pass"), "a pass lapses with its head"


def test_a_class_that_gives_the_secret_away_by_itself_is_no_pass(tmp_path, people):
    x, status = people
    x[:, 3] = np.sign(x[:, 2] + np.random.default_rng(1).normal(0, 2, ROWS))
    x[:, 4] = -x[:, 3]
    out = release(tmp_path, [3, 4], ClassOutput(), [3, 4], ["a", "b"])
    leak = audit(out, save(tmp_path, x, status=status), private="status")["private"]["status"]
    assert (leak["verdict"], leak["decided_by"]) == ("inconclusive", "floor")


@pytest.mark.parametrize("output", [NumbersOutput((2,)), TagsOutput()], ids=["numbers", "tags"])
def test_own_tags_or_numbers_that_give_the_secret_away_fail(tmp_path, people, output):
    x, status = people
    out = release(tmp_path, [0, 2], output, [0, 2], TAGS if output.kind == "tags" else [])
    report = audit(out, save(tmp_path, x, status=status), private="status")
    assert (report["verdict"], report["floor_heads"], report["private"]["status"]["floor"]) == ("fail", [], 0.5)
    assert any('own answer gives away "status"' in note for note in report["notes"])


@pytest.mark.parametrize("numbers", [3, WIDTH])
def test_an_embedding_that_holds_the_input_fails(tmp_path, numbers):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, numbers)) @ rng.normal(size=(numbers, WIDTH))
    places = list(range(numbers))
    report = audit(
        release(tmp_path, places, NumbersOutput((numbers,)), places), save(tmp_path, x, y=np.arange(400) % 2)
    )
    assert (report["verdict"], report["reconstruction"]["floor"]) == ("fail", 0)
    assert report["reconstruction"]["share"] > 0.95


def test_an_embedding_that_holds_little_passes(tmp_path, people):
    x, status = people
    places = [3, 4, 5, 6, 7]
    report = audit(release(tmp_path, places, NumbersOutput((5,)), places), save(tmp_path, x, s=status), private="s")
    assert (report["verdict"], report["floor_heads"]) == ("pass", [])


def test_packaged_codes_are_audited_with_their_columns_found_by_name(tmp_path, people):
    x, status = people
    head = nn.Linear(WIDTH, 2, bias=False)
    head.weight.data = torch.eye(2, WIDTH)
    example = torch.tensor(x[:200]).float()
    package(nn.Flatten(), head, example=example, output="numbers", labels=["a", "b"], levels=256, out=tmp_path / "r")
    report = audit(tmp_path / "r", save(tmp_path, x, b=x[:, 1], a=x[:, 0], status=status), private="status")
    assert (report["verdict"], report["floor_tasks"]) == ("fail", ["a", "b"])
    assert report["tasks"]["default"]["metrics"][0]["value"] > 0.99
    with pytest.raises(InputError, match="gives 2 values, but a holds 1"):
        audit(tmp_path / "r", tmp_path / "data.npz", label="a")


@pytest.mark.parametrize("first", [Head(nn.Identity(), labels=["a", "b"]), Head(nn.Identity(), output="numbers")])
def test_each_packaged_head_is_scored_on_its_own_columns(tmp_path, first):
    x = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    heads = {
        "first": first,
        "marks": Head(nn.Identity(), labels=TAGS, output="tags"),
        "forecast": Head(nn.Identity(), labels=["degrees", "knots"], output="numbers"),
    }
    package(nn.Identity(), heads, example=x[:8], out=tmp_path / "r")
    data = save(tmp_path, x, marks=x > 0, knots=x[:, 1], degrees=x[:, 0])
    tasks = audit(tmp_path / "r", data, label=["marks", "knots", "degrees"])["tasks"]
    assert {name: round(task["metrics"][0]["value"], 3) for name, task in tasks.items()} == {"marks": 1, "forecast": 1}
