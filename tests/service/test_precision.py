import numpy as np
import pytest
import torch

from cutlayer import precision
from cutlayer.errors import InputError
from cutlayer.training import package
from tests.support.releases import Direct


def wide_release(folder, gain):
    """A head wide enough for int8. Its ten classes' centres are `gain` apart, and small gains leave near ties."""
    torch.manual_seed(0)
    head = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    centres = torch.randn(10, 256)
    with torch.no_grad():
        head[0].weight[:10] = centres / 16
        head[2].weight[:, :10] = torch.eye(10)
    release = package(torch.nn.Flatten(), head, example=torch.randn(2, 256), labels=list("abcdefghij"), out=folder)
    return release, (centres[torch.arange(400) % 10] * gain + torch.randn(400, 256) * (1 if gain else 30)).numpy()


def test_a_faster_head_agrees_and_no_row_depends_on_another(tmp_path, live):
    release, features = wide_release(tmp_path / "release", gain=1)
    index = precision.make_fast(release, features).index
    fast = precision.load(index.heads[0], release.weights(index.heads[0]), index.features, "cpu")
    rows = torch.from_numpy(features[:8] * 0.1)
    with torch.inference_mode():
        alone, exact = fast(rows, 3)[0], Direct(release.folder).module(rows, 3)[0]
        beside_a_giant = fast(torch.cat([rows, rows[:1] * 1e6, rows[:1] * 0]), 3)[0]
    assert 1e-5 < (alone - exact).abs().max() < 0.02
    assert (alone - beside_a_giant[:8]).abs().max() < 1e-6
    assert beside_a_giant.isfinite().all()

    np.save(tmp_path / "f.npy", features)
    live.cli("publish", release.folder, "--name", "fast", "--unaudited", "--fast", tmp_path / "f.npy")
    served = [result.score for result in live.client().model("fast").predict_many(rows.numpy())]
    assert served == pytest.approx(alone[:, 0].tolist(), abs=1e-5)


def test_packed_float32_layers_give_torchs_answers(tmp_path):
    release, features = wide_release(tmp_path, gain=0.1)
    spec, rows = release.index.heads[0], torch.from_numpy(features)
    packed = precision.load(spec, release.weights(spec), release.index.features, "cpu")
    with torch.inference_mode():
        assert (packed(rows, 3)[0] - Direct(tmp_path).module(rows, 3)[0]).abs().max() < 1e-5
    assert [bool(graph) for graph in packed.linears.graphs.values()] == [True]


def test_a_faster_head_that_disagrees_is_refused(tmp_path):
    release, features = wide_release(tmp_path, gain=0)
    with pytest.raises(InputError, match="Publish without --fast"):
        precision.make_fast(release, features)
    with pytest.raises(InputError, match="at least 100 rows"):
        precision.make_fast(release, features[:5])
