"""Planted leaks in features that keep a layout, with too few samples for an attacker that ignores it."""

import numpy as np
import onnx
import pytest
import tokenizers
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper

from cutlayer.device.inputs.tables.table import Table
from cutlayer.formats.bundle import Bundle, Manifest, SelfTest
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import ArrayInput, TextInput
from cutlayer.training.auditor import attackers, leaks, plans, reconstruction
from cutlayer.training.auditor.rebuilding import inversion, map_decoders
from cutlayer.training.auditor.shapes import Maps
from cutlayer.training.columns import Columns
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.export import onnx_export
from cutlayer.training.tasks.task import Floor

SIDE = 16


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(inversion, "BUDGET", 0)
    monkeypatch.setattr(map_decoders, "BUDGET", 0)
    monkeypatch.setattr(map_decoders, "_PICTURE_WIDTH", 24)


def convolution(weight):
    """A bundle that sends 2-bit codes for each patch of 4 by 4 pixels."""
    features = FeatureSpec.of([len(weight), SIDE // 4, SIDE // 4], 4)
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "w", "b"], ["maps"], strides=[4, 4]),
            helper.make_node("Flatten", ["maps"], ["v"]),
        ],
        "convolution",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 1, SIDE, SIDE])],
        [helper.make_tensor_value_info("v", TensorProto.FLOAT, ["rows", features.dim])],
        [
            numpy_helper.from_array(np.float32(weight), "w"),
            numpy_helper.from_array(np.full(len(weight), 1.5, "f"), "b"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    return onnx_export.make_bundle(model, ArrayInput([1, SIDE, SIDE]), features)


@pytest.mark.parametrize(("channels", "verdict"), [(16, "fail"), (3, "pass")])
def test_the_decoder_by_place_rebuilds_the_share_of_each_patch_that_is_sent(channels, verdict):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 1, SIDE, SIDE)).astype(np.float32)
    weight = np.linalg.qr(rng.normal(size=(16, 16)))[0][:channels].reshape(-1, 1, 4, 4)
    sent = (F.conv2d(torch.tensor(x), torch.tensor(weight).float(), stride=4) + 1.5).round().clamp(0, 3)
    bundle, index = convolution(weight), np.arange(200)
    data = Dataset(bundle.manifest.input, x, Table("data", {}), Columns())
    features = sent.flatten(1).byte().numpy()[index]
    found, _ = reconstruction.measure(
        bundle, data, index, features, Floor.blind(200), index, 0, spare=np.arange(200, 500)
    )
    # Four levels keep 88% of a normal value's variance.
    assert (found.verdict, found.share) == (verdict, pytest.approx(0.88 * channels / 16, abs=0.07))
    assert found.attackers["linear"] < 0.6 * found.share


def test_words_are_read_from_their_places_in_the_features():
    rng = np.random.default_rng(0)
    words = {f"w{i}": i for i in range(150)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ids = np.where(np.arange(10) < rng.integers(4, 11, (300, 1)), rng.integers(1, 150, (300, 10)), 0)
    texts = [" ".join(f"w{i}" for i in row if i) for row in ids]
    features = rng.integers(4, size=(150, 12), dtype=np.uint8)[ids].reshape(300, -1)
    manifest = Manifest(2, FeatureSpec.of([10, 12], 4), TextInput(10), SelfTest([], 1))
    bundle = Bundle(manifest, b"", {}, np.zeros(0), tokenizer.to_str().encode())
    data, index = Dataset(manifest.input, texts, Table("data", {}), Columns()), np.arange(300)
    found, _ = reconstruction.measure(bundle, data, index, features, Floor.blind(300), index, 0)
    assert (found.verdict, found.attacker) == ("fail", "decoder by place")
    assert found.attackers["linear"] < 0.1


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_mark_that_may_stand_anywhere_is_found(is_marked):
    rng = np.random.default_rng(0)
    secret, codes = rng.integers(2, size=400), rng.integers(4, size=(400, 8, 25), dtype=np.uint8)
    marked = np.flatnonzero(secret & is_marked)
    codes[marked, :, rng.integers(25, size=len(marked))] = [3, 0] * 4
    spec, features, index = FeatureSpec.of([8, 5, 5], 4), codes.reshape(400, -1), np.arange(400)
    plan = plans.Plan(index, secret, ["a", "b"], index, "sample", index % plans.FOLDS, secret, {})
    maps = Maps.of(features, spec, is_picture=True)
    found = leaks.attack(attackers.view(features, spec), plan, attackers.QUICK, maps=maps).families
    assert found["linear"] < 0.62
    assert found["convolutional"] > 0.85 if is_marked else found["convolutional"] < 0.58


@pytest.mark.parametrize(
    ("shape", "is_picture", "laid_out"),
    [
        ([30, 10, 10], True, (30, 10, 10)),
        ([7, 7, 4], True, (4, 7, 7)),
        ([17, 6], True, (6, 4, 4)),
        ([17, 6], False, (6, 1, 17)),
    ],
)
def test_channels_come_first_however_the_model_kept_them(shape, is_picture, laid_out):
    spec = FeatureSpec.of(shape, 4)
    assert Maps.of(np.zeros((2, spec.dim), np.uint8), spec, is_picture).values.shape[1:] == laid_out
