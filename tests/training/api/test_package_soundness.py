"""Each model is served with its own answers, or refused with its cause."""

from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.heads.served import load
from cutlayer.training import package
from cutlayer.training.export import onnx_export

Output = namedtuple("Output", ["logits", "aux_logits"])


class Net(nn.Module):
    """A module whose `forward` is `function(self, x)`, with these layers as its attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def linear(function, outputs=3):
    return Net(function, fc=nn.Linear(6, outputs))


def served(release, x, step):
    """Each label's score for each row, through the device's and the worker's code in batches of `step` rows."""
    extractor = Extractor(Bundle.read(release.bundle()))
    spec = release.index.heads[0]
    rank = load(spec, release.weights(spec), release.index.features, "cpu")
    ranked = [rank(extractor.extract(rows.numpy()), len(spec.labels)) for rows in x.split(step)]
    return np.concatenate([np.take_along_axis(scores, indices.argsort(1), 1) for scores, indices in ranked])


def assert_served(tmp_path, extractor, head, x, expected, labels=("a", "b", "c")):
    release = package(extractor, head, example=x[:1], labels=labels, out=tmp_path)
    with torch.no_grad():
        scores = expected(head.eval()(extractor.eval()(x.clone())))
    for step in (1, len(x)):
        np.testing.assert_allclose(served(release, x, step), scores, atol=1e-5)
    return release


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def exports():
    return {}


@pytest.fixture
def identity(monkeypatch, exports):
    """An extractor that is converted to ONNX only once, for the tests that are about heads."""
    convert = onnx_export.to_onnx

    def remembered(*arguments):
        if not exports:
            exports["model"] = convert(*arguments)
        return exports["model"]

    monkeypatch.setattr(onnx_export, "to_onnx", remembered)
    return nn.Identity()


def softmax(logits):
    return logits.softmax(1)


def both(probability):
    return torch.stack([1 - probability.flatten(), probability.flatten()], 1)


HEADS = {
    "softmax": (lambda m, x: m.fc(x).softmax(1), 3, lambda y: y),
    "mean of softmaxes": (lambda m, x: (m.fc(x).softmax(1) + m.fc(-x).softmax(1)) / 2, 3, lambda y: y),
    "log softmax": (lambda m, x: m.fc(x).log_softmax(1), 3, torch.exp),
    "a sigmoid for each label": (lambda m, x: m.fc(x).sigmoid(), 3, lambda y: y),
    "one logit": (lambda m, x: m.fc(x).squeeze(), 1, lambda y: both(y.sigmoid())),
    "one probability": (lambda m, x: m.fc(x).sigmoid().view(-1), 1, both),
    "one log probability": (lambda m, x: F.logsigmoid(m.fc(x)), 1, lambda y: both(y.exp())),
    "in place": (lambda m, x: m.fc(x.mul_(2).relu_()), 3, softmax),
    "squeeze": (lambda m, x: F.normalize(m.fc(x)[..., None].squeeze()).squeeze(0), 3, softmax),
    "len": (lambda m, x: m.fc(x.view(len(x), -1)), 3, softmax),
    "a masked label": (lambda m, x: m.fc(x) + torch.tensor([0, -torch.inf, 0]), 3, softmax),
    "tuple": (lambda m, x: (x, m.fc(x), None), 3, lambda y: softmax(y[1])),
    "named logits": (lambda m, x: Output(m.fc(x), m.fc(-x)), 3, lambda y: softmax(y.logits)),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_sound_head_is_served_with_its_own_scores(tmp_path, identity, name):
    function, outputs, expected = HEADS[name]
    labels = ["a", "b", "c"] if outputs == 3 else ["no", "yes"]
    assert_served(tmp_path, identity, linear(function, outputs), torch.randn(9, 6) * 3, expected, labels)


def test_a_cut_between_a_bare_squeeze_and_an_in_place_relu(tmp_path):
    layers = nn.Sequential(nn.ReLU(inplace=True), nn.Conv2d(1, 6, 3), nn.AdaptiveAvgPool2d(1))
    extractor = Net(lambda m, x: m.norm(m.layers(x).squeeze()), layers=layers, norm=nn.BatchNorm1d(6))
    head = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(6, 3))
    assert_served(tmp_path, extractor, head, torch.randn(5, 1, 6, 6), softmax)


def test_pooling_that_masks_the_lowest_ids_gets_a_self_test(tmp_path):
    def pool(m, ids):
        mask = (ids > 1)[..., None]
        return (m.table(ids) * mask).sum(1) / mask.sum(1)

    ids = torch.randint(2, 7, (5, 4))
    assert_served(tmp_path, Net(pool, table=nn.Embedding(7, 6)), nn.Linear(6, 3), ids, softmax)


def test_the_one_output_of_an_extractor_that_fits_the_head_is_sent(tmp_path):
    extractor = linear(lambda m, x: {"hidden": x, "pooled": m.fc(x)}, outputs=4)
    head, x = nn.Linear(4, 3), torch.randn(5, 6)
    release = package(extractor, head, example=x, labels=list("abc"), out=tmp_path)
    np.testing.assert_allclose(served(release, x, 2), softmax(head(extractor.fc(x))).detach(), atol=1e-5)


@pytest.mark.parametrize("labels", [["crane", "crane", "tit"], {"2": "tit", "0": "crane", "1": "crane"}])
def test_labels_may_repeat(tmp_path, identity, labels):
    release = assert_served(tmp_path, identity, nn.Linear(6, 3), torch.randn(5, 6), softmax, labels)
    assert release.index.heads[0].labels == ["crane", "crane", "tit"]


def attention(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 4, batch_first=batch_first)
    layers = {"widen": nn.Linear(2, 8), "layer": layer, "fc": nn.Linear(24, 3)}
    return Net(lambda m, x: m.fc(m.layer(m.widen(x.view(-1, 3, 2))).flatten(1)), **layers)


def test_attention_within_a_row_is_served_under_each_kernel(tmp_path, identity):
    head, x = attention(batch_first=True), torch.randn(5, 6)
    release = assert_served(tmp_path, identity, head, x, softmax)
    with sdpa_kernel(SDPBackend.MATH):
        np.testing.assert_allclose(served(release, x, 5), softmax(head(x)).detach(), atol=1e-5)


def running_mean(m, x):
    m.norm.running_mean.lerp_(x.mean(0), 1e-6)
    return m.fc(x - m.norm.running_mean)


def remember(m, x):
    m.previous = getattr(m, "previous", 0) / 2 + x.mean()
    return m.fc(x + m.previous)


UNSOUND = {
    "attention across rows": (lambda: attention(batch_first=False), "`layer.self_attn`.*batch_first=True"),
    "batch statistics": (lambda: nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3, track_running_stats=False)), "`1`"),
    "softmax over rows": (lambda: linear(lambda m, x: m.fc(x).softmax(0)), "other rows"),
    "a faint effect": (lambda: linear(lambda m, x: m.fc(x + 1e-5 * x.abs().max())), "other rows"),
    "position": (lambda: linear(lambda m, x: m.fc(x + torch.arange(len(x))[:, None])), "other rows"),
    "dropout": (lambda: linear(lambda m, x: m.fc(F.dropout(x, 0.5))), "is random"),
    "rare dropout": (lambda: linear(lambda m, x: m.fc(F.dropout(x, 1e-7))), "is random"),
    "numpy noise": (lambda: linear(lambda m, x: m.fc(x + np.random.default_rng().normal())), "outside torch"),
    "a buffer": (lambda: Net(running_mean, fc=nn.Linear(6, 3), norm=nn.BatchNorm1d(6)), "`norm.running_mean`"),
    "an attribute": (lambda: linear(remember), "keeps state"),
    "a branch": (lambda: linear(lambda m, x: m.fc(x) if x.isfinite().all() else -m.fc(x)), "cannot be exported"),
    "one row only": (lambda: linear(lambda m, x: m.fc(x.view(1, 6))), "fails on input of shape"),
}


@pytest.mark.parametrize("role", ["extractor", "head"])
@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_half_is_refused_with_its_cause(tmp_path, identity, capfd, name, role):
    make, message = UNSOUND[name]
    halves = (make(), nn.Linear(3, 3)) if role == "extractor" else (identity, make())
    with pytest.raises(InputError, match=f"{role}.*{message}"):
        package(*halves, example=torch.randn(1, 6), labels=list("abc"), out=tmp_path)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("extractor", "head", "message"),
    [
        (nn.Identity(), linear(lambda m, x: (m.fc(x), m.fc(-x))), "only the tensor to be served"),
        (nn.Identity(), linear(lambda m, x: m.fc(x).argmax(1)), "int64"),
        (Net(lambda m, x: (x, -x)), nn.Linear(6, 3), "fits 2 of these"),
        (Net(lambda m, x: (x, -x)), linear(lambda m, x: m.fc(x[0] * x[1])), "whole tuple"),
        (Net(lambda m, x: x.T), nn.Linear(6, 3), "a row for each row"),
        (torch.relu, nn.Linear(6, 3), "must be a torch.nn.Module"),
    ],
)
def test_halves_whose_meaning_is_unclear_are_refused(tmp_path, extractor, head, message):
    with pytest.raises(InputError, match=message):
        package(extractor, head, example=torch.randn(2, 6), labels=list("abc"), out=tmp_path)


@pytest.mark.parametrize("role", ["extractor", "head"])
def test_an_export_that_differs_from_the_module_is_refused(tmp_path, role):
    traced_otherwise = linear(lambda m, x: m.fc(-x if torch.compiler.is_exporting() else x))
    halves = (traced_otherwise, nn.Linear(3, 3)) if role == "extractor" else (nn.Identity(), traced_otherwise)
    with pytest.raises(InputError, match=f"exported {role} differs from yours"):
        package(*halves, example=torch.randn(2, 6), labels=list("abc"), out=tmp_path)
