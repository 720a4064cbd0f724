import io
from unittest import mock

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch
from torch import nn

from cutlayer.errors import InputError
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.heads import fast, graphs, int8, modules, runtime, torch_runtime
from cutlayer.training.export import head_archive, programs

WIDTH = 256
FLOATS = FeatureSpec(WIDTH, "float32")


def exported(module, rows):
    weights = head_archive.write(programs.trace(module.eval(), "head", torch.zeros(2, WIDTH)), rows)
    return HeadSpec("h", "exported", list("abcd"), digest(weights)), weights


def built_in(module, hidden, labels):
    weights = safetensors.torch.save(module.state_dict())
    return HeadSpec("h", "mlp", [str(label) for label in range(labels)], digest(weights), {"hidden": hidden}), weights


class Mixed(nn.Module):
    """A cast, RMSNorm, an LSTM and attention under a mask."""

    def __init__(self):
        super().__init__()
        self.lift, self.norm = nn.Linear(64, WIDTH), nn.RMSNorm(WIDTH)
        self.gate, self.mix = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.lstm, self.last = nn.LSTM(WIDTH, 8, batch_first=True), nn.Linear(8, 4)

    def forward(self, x):
        tokens = x.float().reshape(-1, 4, 64)
        padding = (tokens[:, :, 0] > 1) & (torch.arange(4) > 0)
        x = self.norm(self.lift(tokens)) + self.lift(tokens).float()
        x = x * self.gate(x).masked_fill(padding[:, :, None], torch.finfo(torch.float32).min).sigmoid()
        x = x + self.attention(x, x, x, key_padding_mask=padding)[0]
        return self.last(self.lstm(self.mix(x))[0][:, -1]) + torch.tensor([1.0, 0, 0, 0])


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1, bias=False))
        self.last = nn.Linear(32, 4)

    def forward(self, x):
        x = self.first(x.reshape(-1, 16, 4, 4))
        return self.last((x + self.block(x)).relu().mean((2, 3))) + torch.tensor([1.0, 0, 0, 0])


@pytest.mark.parametrize(("kind", "integer_operator"), [(Mixed, "MatMulNBits"), (Residual, "QuantizeLinear")])
def test_a_head_is_one_graph_and_in_int8_no_row_depends_on_another(tmp_path, kind, integer_operator):
    torch.manual_seed(0)
    module, rows = kind(), torch.randn(200, WIDTH)
    spec, weights = exported(module, rows[:4])
    exact = module(rows).detach().numpy()
    rows = rows.numpy()
    with mock.patch("cutlayer.heads.modules.build", side_effect=AssertionError("ran in torch")):
        assert np.abs(runtime.load(spec, weights, FLOATS, "cpu")(rows) - exact).max() < 1e-5

    (fast_spec,) = fast.make_fast(Release.write(tmp_path, b"", FLOATS, [(spec, weights)]), rows, print).index.heads
    assert sorted(fast_spec.config["precisions"]) == ["float16", "int8"]
    graph = graphs.graph_of(spec, weights, FLOATS)
    int8.quantize(graph, fast_spec.config["ranges"])
    assert integer_operator in {node.op_type for node in graph.graph.node}
    head = runtime.load(fast_spec, weights, FLOATS, "cpu")
    alone = head(rows[:8])
    assert 1e-5 < np.abs(alone - exact[:8]).max() < 0.02
    assert np.abs(head(np.concatenate([rows[:8], rows[:1] * 1e6, rows[:1] * 0]))[:8] - alone).max() < 1e-6


def test_a_head_that_onnx_gets_wrong_or_lacks_runs_in_torch(capsys):
    torch.manual_seed(0)
    module, rows = nn.Linear(WIDTH, 4), torch.randn(3, WIDTH)
    with mock.patch("cutlayer.heads.runtime.in_onnx", return_value=lambda x: np.ones((len(x), 4), "f4")):
        spec, weights = exported(module, rows)
    assert "will run in torch" in "".join(capsys.readouterr())
    assert graphs.graph_of(spec, weights, FLOATS) is None
    assert np.allclose(runtime.load(spec, weights, FLOATS, "cpu")(rows.numpy()), module(rows).detach(), atol=1e-6)


def test_torch_still_loads_an_archive_that_holds_a_graph():
    module, rows = nn.Linear(WIDTH, 4), torch.randn(3, WIDTH)
    spec, weights = exported(module, rows)
    assert graphs.graph_of(spec, weights, FLOATS)
    assert torch.allclose(torch.export.load(io.BytesIO(weights)).module()(rows), module(rows))


@pytest.mark.parametrize("levels", [2, 4, 256, None])
def test_a_built_in_heads_graph_gives_its_modules_answers(levels):
    torch.manual_seed(0)
    features = FeatureSpec(8, "uint8" if levels else "float32", levels)
    rows = torch.randint(levels or 9, (9, 8)).numpy().astype(features.dtype)
    module = modules.Mlp(features, [32, 16], 5)
    head = runtime.load(*built_in(module, [32, 16], 5), features, "cpu")
    assert np.abs(head(rows) - torch_runtime.in_torch(module)(rows)).max() < 1e-5


def test_small_heads_keep_neither_threads_nor_their_largest_batchs_memory():
    process, features = psutil.Process(), FeatureSpec(8, "float32")
    spec, weights = built_in(modules.Mlp(features, [], 7000), [], 7000)
    runtime.load(spec, weights, features, "cpu")
    threads, memory = process.num_threads(), process.memory_info().rss
    with mock.patch.dict("os.environ", OMP_NUM_THREADS="8"):
        heads = [runtime.load(spec, weights, features, "cpu") for _ in range(3)]
    for head in heads:
        head(np.ones((4096, 8), "f4"))
    assert process.num_threads() - threads < 7
    assert process.memory_info().rss - memory < 100e6


@pytest.mark.parametrize("is_fast", [False, True])
def test_a_row_that_overflows_gets_no_outputs_and_spares_the_others(is_fast):
    torch.manual_seed(0)
    module = modules.Mlp(FLOATS, [300], 300)
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    spec, weights = built_in(module, [300], 300)
    spec.config["fast"] = is_fast
    rows = torch.randn(3, WIDTH).numpy()
    rows[1] = np.sign(rows[1]) * 3e38
    assert np.isfinite(runtime.load(spec, weights, FLOATS, "cpu")(rows)).all(1).tolist() == [True, False, True]


def test_a_fast_head_is_served_in_int8(tmp_path, live, float_release):
    torch.manual_seed(0)
    source = Release.open(float_release)
    features = source.index.features
    module = modules.Mlp(features, [300, 300], 4)
    module.layers[-1].bias.data[0] = 1
    Release.write(tmp_path / "release", source.bundle(), features, [built_in(module, [300, 300], 4)])
    rows = torch.randn(100, features.dim)
    np.save(tmp_path / "f.npy", rows.numpy())
    live.cli("publish", tmp_path / "release", "--name", "fast", "--unaudited", "--fast", tmp_path / "f.npy")
    results = live.submit(live.packaged, rows.tolist(), "fast", wait=25).json()["results"]
    errors = np.abs([result["score"] for result in results] - module(rows).softmax(1).amax(1).detach().numpy())
    assert 1e-5 < errors.max() < 0.02


def test_a_precision_that_changes_answers_is_not_used(tmp_path):
    torch.manual_seed(0)
    module, rows = modules.Mlp(FLOATS, [], 300), torch.randn(1000, WIDTH).numpy()
    module.layers[0].weight.data += torch.randn(WIDTH) / 10
    release = Release.write(tmp_path, b"", FLOATS, [built_in(module, [], 300)])
    assert fast.make_fast(release, rows).index.heads[0].config["precisions"] == ["float16"]
    with pytest.raises(InputError, match="Publish without --fast"):
        fast.make_fast(release, rows * 1e6)
    with pytest.raises(InputError, match="at least 100 rows"):
        fast.make_fast(release, rows[:5])
