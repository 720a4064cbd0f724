import io
import zipfile

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.heads import served
from cutlayer.training import package


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    torch.manual_seed(0)
    extractor = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(0.5))
    head = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Flatten(), nn.Linear(32, 3))
    example = torch.randn(1, 1, 8, 8)
    out = tmp_path_factory.mktemp("release")
    (out / "release.json").write_text("{}")
    (out / "report.json").write_text("{}")
    release = package(extractor, head, example=example, labels=["a", "b", 3], out=out, overwrite=True)
    return release, extractor, head, example


@pytest.mark.parametrize("rows", [1, 70])
def test_the_two_halves_give_the_whole_models_answer(packaged, rows):
    release, extractor, head, _ = packaged
    x = torch.randn(rows, 1, 8, 8)
    features = Extractor(Bundle.read(release.bundle())).extract(x.numpy())
    spec = release.index.heads[0]
    scores, _ = served.load(spec, release.weights(spec), release.index.features, "cpu")(features, 3)
    assert extractor.training, "the caller's module is left as it was"
    expected = nn.Sequential(extractor, head).eval()(x).softmax(1).sort(descending=True).values
    extractor.train()
    np.testing.assert_allclose(scores, expected.detach(), atol=1e-4)
    assert spec.labels == ["a", "b", "3"]
    assert spec.config["torch"] == torch.__version__


def test_a_release_holds_no_sample_no_local_path_and_no_stale_report(packaged):
    release, _, _, example = packaged
    head = zipfile.ZipFile(io.BytesIO(release.weights(release.index.heads[0])))
    content = release.bundle() + b"".join(map(head.read, head.namelist()))
    assert example.numpy().tobytes()[:16] not in content
    assert b"site-packages" not in content
    assert b"packaging.py" not in content
    assert not (release.folder / "report.json").exists()


def test_the_graph_suits_old_runtimes(packaged):
    model = onnx.load_from_string(Bundle.read(packaged[0].bundle()).graph)
    onnx.checker.check_model(model)
    assert model.ir_version == 8
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": ["a", "b"]}, "there are 2 labels"),
        ({"labels": ["a", "a", "a"]}, "two or more"),
        ({"labels": {"a", "b", "c"}}, "not a set"),
        ({"example": (torch.zeros(2, 4),)}, "not a tuple"),
        ({"example": torch.zeros(4)}, "must be a batch"),
        ({"example": torch.zeros(2, 5)}, "The extractor fails"),
        ({"example": torch.full((2, 4), torch.nan)}, "NaN"),
    ],
)
def test_halves_that_do_not_fit_are_refused(tmp_path, change, message):
    arguments = {"example": torch.zeros(2, 4), "labels": ["a", "b", "c"], "out": tmp_path} | change
    with pytest.raises(InputError, match=message):
        package(nn.Linear(4, 2), nn.Linear(2, 3), **arguments)
    assert not list(tmp_path.iterdir())


def test_someone_elses_report_is_not_replaced_unasked(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="overwrite"):
        package(nn.Linear(4, 2), nn.Linear(2, 2), example=torch.zeros(2, 4), labels=["a", "b"], out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"
