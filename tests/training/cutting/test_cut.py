import json

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import InputError
from cutlayer.formats.release import Release
from cutlayer.training import audit, cut
from cutlayer.training.auditor import reconstruction
from tests.training.cutting import models


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A file of digits, a model that learned from its training part and ends in a softmax, and the test part."""
    x, y = models.digits()
    model = models.convolutional()
    models.teach(model, lambda rows: model(torch.tensor(x[rows])), torch.tensor(y[:500]))
    path = tmp_path_factory.mktemp("digits") / "digits.npz"
    np.savez(path, x=x, y=y, odd=y % 2, split=np.repeat(["train", "test"], [500, 200]))
    return path, nn.Sequential(model, nn.Softmax(1)), x[500:], y[500:]


@pytest.fixture(scope="module")
def faithful(digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("release")
    return out, cut(digits[1], digits[0], out=out, epochs=4)


@pytest.fixture
def no_rebuilding(monkeypatch):
    """Leaves out the audit's slowest attackers, where a test is about the answers."""
    monkeypatch.setattr(reconstruction, "FEWEST_SAMPLES", 10_000)


def test_the_figures_are_those_of_the_release_on_samples_that_it_never_saw(digits, faithful):
    (_, model, x, y), (out, report) = digits, faithful
    features, (scores, best) = models.answers(out, x)
    with torch.no_grad():
        taught_scores, taught = (part.numpy() for part in model(torch.tensor(x)).max(1))
    found = report["cut"]
    assert found["accuracy"] == report["accuracy"] == pytest.approx(np.mean(best[:, 0] == y))
    assert found["unsplit_accuracy"] == pytest.approx(np.mean(taught == y))
    assert found["agreement"] == pytest.approx(np.mean(best[:, 0] == taught))
    assert found["agreement"] > 0.9 and found["device_alone_accuracy"] > 0.8
    # The model's own softmax is not applied twice.
    assert np.median(abs(scores[:, 0] - taught_scores)) < 0.05
    assert found["bytes"] == len(Release.open(out).index.features.encode(features[:1]))
    assert json.loads((out / "report.json").read_text())["cut"] == found


def test_it_takes_the_fewest_bytes_that_do_about_as_well_as_any(faithful):
    found = faithful[1]["cut"]
    best = max(size["closeness"] for size in found["sizes"])
    assert found["bytes"] == min(size["bytes"] for size in found["sizes"] if size["closeness"] >= best - 0.02)
    assert found["sizes"][0]["bytes"] < found["bytes"] < found["sizes"][-1]["bytes"]


def test_a_faithful_cut_fails_the_audit_and_hiding_lowers_what_its_attackers_rebuild(digits, faithful, tmp_path):
    out, plain = faithful
    page = (out / "report.html").read_text()
    assert plain["verdict"] == "fail"
    assert all(words in page for words in ("--hide", "--at", "--accept-leak", "The phone&#39;s part alone"))
    hidden = cut(digits[1], digits[0], out=tmp_path, hide=True, bytes=plain["cut"]["bytes"], epochs=6)
    assert hidden["cut"]["bytes"] == plain["cut"]["bytes"] and hidden["accuracy"] > 0.75
    assert hidden["reconstruction"]["share"] < plain["reconstruction"]["share"] - 0.1


def test_a_later_audit_keeps_the_table_and_leaves_out_what_the_cut_learned_from(digits, faithful, no_rebuilding):
    out, report = faithful
    again = audit(out, digits[0])
    assert again["cut"] == report["cut"] and again["samples"]["test"] == 200


def test_the_command_fits_a_classifier_to_a_folder_of_photos_and_prints_the_table(tmp_path, no_rebuilding):
    models.vit(tmp_path / "model")
    folder = models.photos(tmp_path / "photos")
    arguments = [
        "cut",
        tmp_path / "model",
        folder,
        "--size",
        24,
        "--bytes",
        40,
        "--epochs",
        8,
        "--out",
        tmp_path / "out",
    ]
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert all(words in result.stdout for words in ("WebP upload", "AVIF upload", "no server is needed", "Verdict"))
    fresh = sorted(models.photos(tmp_path / "more", 150).glob("*/1[234]?.png"))
    _, (scores, best) = models.answers(tmp_path / "out", fresh)
    release = Release.open(tmp_path / "out")
    right = np.mean(
        [release.index.heads[0].labels[i] == path.parent.name for i, path in zip(best[:, 0], fresh, strict=True)]
    )
    assert right > 0.85 and abs(scores[:, 0].mean() - right) < 0.15
    assert release.index.features.row_bytes <= 40 and release.index.features.shape[1:] == (3, 3)


def test_a_text_gets_its_model_s_answer_whatever_its_length_and_its_neighbours(tmp_path, no_rebuilding):
    texts, kind = models.reviews()
    model, tokenizer = models.bert(tmp_path / "model")
    tokens = tokenizer(texts, padding=True, return_tensors="pt")
    models.teach(
        model, lambda rows: model(**{name: x[rows] for name, x in tokens.items()}).logits, torch.tensor(kind), 40
    )
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "texts.csv").write_text("\n".join(["text", *texts]))
    report = cut(tmp_path / "model", tmp_path / "texts.csv", out=tmp_path / "out", epochs=3, bytes=48)
    assert report["accuracy"] is None and report["cut"]["agreement"] > 0.95

    samples = ["awful", "the film was so very very very great", "good " + "the film " * 40]
    features, (_, best) = models.answers(tmp_path / "out", samples)
    assert [Release.open(tmp_path / "out").index.heads[0].labels[i] for i in best[:, 0]] == ["harsh", "kind", "kind"]
    assert (models.answers(tmp_path / "out", samples[:1])[0] == features[:1]).all()
    assert features.reshape(3, 16, -1)[..., -1].sum(axis=1).tolist() == [3, 10, 16]


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": "nowhere"}, 'no place "nowhere"'),
        ({"bytes": 0}, "--bytes must be at least 1"),
        ({"size": 32}, "--size is for"),
        ({"labels": ["a", "b"]}, "gives 10 outputs"),
        ({"label": ["y", "odd"]}, "give --label once"),
        ({"model": nn.Sequential(Centred(), models.convolutional())}, "other rows"),
        ({"model": nn.Linear(3, 3)}, "fails on input of shape"),
        ({"model": "microsoft/resnet-50"}, "cannot take array samples"),
    ],
)
def test_a_mistake_is_named_before_training_and_nothing_is_written(digits, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        cut(**{"model": digits[1], "data": digits[0], "out": tmp_path / "out"} | options)
    assert not list(tmp_path.iterdir())
