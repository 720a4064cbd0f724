"""Planted leaks of each kind of input, and features that leak nothing."""

import numpy as np
import onnx
import pytest
import tokenizers
import torch
from onnx import TensorProto, helper, numpy_helper

from cutlayer.device.graph import Graph
from cutlayer.device.inputs.tables.table import Table
from cutlayer.formats.bundle import Bundle, Manifest, SelfTest
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import ArrayInput, Column, ImageInput, TableInput, TextInput, WindowInput
from cutlayer.training.auditor import raw_inputs, reconstruction
from cutlayer.training.auditor.rebuilding import inversion
from cutlayer.training.columns import Columns
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.tasks.task import Floor


def measure(spec, samples, features, labels=None, units=None, graph=None, tokenizer=None, seed=0):
    """Without a `graph`, the bundle gets one that has no gradient, and the other attackers stand alone."""
    graph = graph or dense_graph([1], np.ones((1, 1)), "Hardmax")
    features = np.asarray(features).reshape(len(samples), -1)
    if features.dtype == np.uint8:
        feature_spec = FeatureSpec(features.shape[1], "uint8", max(2, int(features.max()) + 1))
    else:
        features, feature_spec = features.astype(np.float32), FeatureSpec(features.shape[1], "float32")
    bundle = Bundle(Manifest(1, feature_spec, spec, SelfTest([], 1)), graph, {}, np.zeros(0), tokenizer)
    data = Dataset(spec, samples, Table("data", {}), Columns())
    index = np.arange(len(samples))
    floor = Floor.of_classes(0 * index if labels is None else labels)
    found = reconstruction.measure(bundle, data, index, features, floor, index if units is None else units, seed)
    return found and found[0]


def vectors(x, features, labels=None, **options):
    return measure(ArrayInput([x.shape[1]]), x.astype(np.float32), features, labels, **options)


def dense_graph(shape, weights, activation, dtype=TensorProto.FLOAT):
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["mixed"]),
        helper.make_node(activation, ["mixed"], ["values"]),
    ]
    graph = helper.make_graph(
        nodes,
        "dense",
        [helper.make_tensor_value_info("x", dtype, ["rows", *shape])],
        [helper.make_tensor_value_info("values", TensorProto.FLOAT, ["rows", weights.shape[1]])],
        [numpy_helper.from_array(weights.astype(np.float32), "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    return model.SerializeToString()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("sent", "verdict"), [(0, "pass"), (3, "pass"), (7, "fail"), (10, "fail")])
def test_the_share_is_the_part_of_the_columns_that_is_sent(rng, sent, verdict):
    labels = rng.integers(3, size=1000)
    noise = rng.normal(size=(1000, 10))
    x = (noise + labels[:, None]) * 10.0 ** rng.integers(-3, 4, size=10)
    found = vectors(x, np.c_[labels + rng.normal(size=1000), noise[:, :sent]], labels)
    assert found.verdict == verdict
    assert found.share == pytest.approx(sent / 10, abs=0.06)
    assert found.floor == pytest.approx(0.4, abs=0.05)
    assert {column.name for column in found.columns if column.share > 0.9} == {f"value {i + 1}" for i in range(sent)}


def test_the_interval_holds_the_true_share():
    covered = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(400, 2))
        low, high = vectors(x, (x[:, 0] > 0).astype(np.uint8), seed=seed).interval
        # Its sign gives 2/pi of a normal value's variance, and this is one column of two.
        covered += low <= 1 / np.pi <= high
    assert covered >= 52


def test_photos_sent_as_they_are_fail_even_when_they_are_few(rng):
    photos = rng.integers(256, size=(40, 12, 12, 3), dtype=np.uint8)
    found = measure(ImageInput(12, 12), list(photos), photos / 255)
    assert found.verdict == "fail"
    assert found.share > 0.8


def test_the_decoder_rebuilds_pictures_that_a_line_cannot(rng):
    places = rng.uniform(1, 11, size=(500, 2))
    distances = np.square(np.moveaxis(np.mgrid[:12, :12], 0, -1) - places[:, None, None]).sum(axis=-1)
    pictures = np.exp(-distances / 6) + rng.normal(0, 0.08, distances.shape)
    found = measure(ArrayInput([12, 12]), pictures.astype(np.float32), places)
    assert found.verdict == "fail"
    assert found.attackers["linear"] < 0.35
    assert found.attackers["convolutional decoder"] > 0.7


def test_the_decoder_rebuilds_signals_from_their_pitch_and_phase(rng):
    pitch, phase = rng.uniform([[0.2], [0]], [[0.5], [6.28]], size=(2, 600))
    angles = pitch[:, None] * np.arange(-16, 16) + phase[:, None]
    windows = np.stack([np.sin(angles), 100 * np.cos(angles)], axis=-1) + rng.normal(size=(600, 32, 2)) * [0.3, 30]
    found = measure(WindowInput(32, 32, ["x", "y"]), windows.astype(np.float32), np.c_[pitch, phase])
    assert found.verdict == "fail"
    assert found.attackers["linear"] < 0.35 < 0.6 < found.attackers["convolutional decoder"]


@pytest.mark.parametrize("spec", [ArrayInput([12, 12]), WindowInput(48, 48, ["x", "y", "z"])])
def test_the_optimiser_rebuilds_what_the_samples_are_too_few_to_teach(rng, spec):
    shape = [48, 3] if isinstance(spec, WindowInput) else spec.shape
    x = rng.normal(size=(200, *shape)).astype(np.float32)
    graph = dense_graph(shape, rng.normal(size=(144, 400)), "Relu")
    found = measure(spec, x, Graph(graph)({"x": x}), graph=graph)
    assert (found.verdict, found.attacker) == ("fail", "optimiser")
    assert found.share > 0.85
    assert max(share for name, share in found.attackers.items() if name != "optimiser") < 0.5


def test_a_costly_bundle_is_judged_on_the_samples_that_the_optimiser_reaches(rng, monkeypatch):
    x = rng.normal(size=(200, 12, 12)).astype(np.float32)
    graph = dense_graph([12, 12], rng.normal(size=(144, 400)), "Relu")
    features = Graph(graph)({"x": x})
    monkeypatch.setattr(inversion, "BUDGET", 1e8)
    found = measure(ArrayInput([12, 12]), x, features, graph=graph)
    assert (found.verdict, found.attacker) == ("fail", "optimiser")
    assert 5 <= found.scored < 40
    monkeypatch.setattr(inversion, "BUDGET", 1e6)
    assert "optimiser" not in measure(ArrayInput([12, 12]), x, features, graph=graph).attackers


def test_the_optimiser_finds_nothing_where_little_is_sent(rng):
    photos = rng.integers(256, size=(200, 8, 8, 3), dtype=np.uint8)
    graph = dense_graph([8, 8, 3], rng.normal(size=(192, 4)), "Abs", TensorProto.UINT8)
    found = measure(ImageInput(8, 8), list(photos), Graph(graph)({"x": photos}), graph=graph)
    assert "optimiser" in found.attackers
    assert found.verdict == "pass"
    assert found.share < 0.05


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        (ImageInput(9, 12), [9, 12, 3]),
        (ArrayInput([3, 9, 12]), [3, 9, 12]),
        (ArrayInput([9, 12, 1], "uint8"), [9, 12, 1]),
        (ArrayInput([9, 12], "int64"), [9, 12]),
        (ArrayInput([2, 40]), [2, 40]),
        (ArrayInput([40, 2]), [40, 2]),
        (WindowInput(5, 5, list("abcdef")), [5, 6]),
    ],
)
def test_a_guess_goes_back_into_the_bundle_as_its_sample_would(rng, spec, shape):
    x = rng.integers(256, size=(3, *shape), dtype=np.uint8)
    small = raw_inputs.arrays(Dataset(spec, list(x), Table("data", {}), Columns()), np.arange(3), 4096)
    np.testing.assert_array_equal(raw_inputs.graph_input(spec, torch.tensor(small)), x)


def test_a_leak_in_the_last_of_many_columns_is_found(rng):
    x = rng.normal(size=(300, 6))
    features = np.c_[rng.normal(size=(300, 5000)), x @ np.linalg.qr(rng.normal(size=(6, 6)))[0]]
    assert vectors(x, features).share > 0.9
    assert vectors(x, features[:, :5000]).verdict == "pass"


def test_a_leak_in_the_lowest_bits_is_found(rng):
    x = rng.integers(2, size=(300, 8))
    codes = rng.integers(256, size=(300, 200), dtype=np.uint8)
    codes[:, -8:] = codes[:, -8:] & 254 | x
    assert vectors(x, codes).verdict == "fail"


def test_a_vector_longer_than_the_data_fails_when_it_is_sent_as_it_is(rng):
    x = rng.normal(size=(200, 600))
    found = vectors(x, np.tanh(x[:, ::-1]))
    assert (found.verdict, found.attacker) == ("fail", "single column")
    assert found.attackers["linear"] < 0.3


def test_a_table_is_rebuilt_through_scrambled_categories_and_missing_values(rng):
    towns = [f"town {i}" for i in range(20)]
    spec = TableInput([Column("town", towns), Column("income"), Column("same"), Column("age")])
    town, income, age = rng.integers(20, size=600), rng.lognormal(10, 1.5, 600), rng.integers(18, 80, 600)
    rows = [
        {"town": towns[t], "income": None if i < 20 else money, "same": 1, "age": years}
        for i, (t, money, years) in enumerate(zip(town.tolist(), income.tolist(), age.tolist(), strict=True))
    ]
    found = measure(spec, rows, np.c_[rng.permutation(20)[town], np.log(income)])
    shares = {column.name: column.share for column in found.columns}
    assert found.attackers["linear"] < 0.4
    assert found.share == pytest.approx(2 / 3, abs=0.12)
    assert min(shares["town"], shares["income"]) > 0.8
    assert max(shares["age"], shares["same"]) < 0.1


@pytest.mark.parametrize("leak", ["ids", "sum", None])
def test_tokens_are_recovered_only_where_they_are_sent(rng, leak):
    words = [f"w{i}" for i in range(150)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    labels = rng.integers(5, size=600)
    ids = np.c_[labels, [rng.choice(np.arange(5, 150), 4, replace=False) for _ in labels]]
    embeddings = rng.normal(size=(150, 36))
    features = {"ids": ids, "sum": embeddings[ids].mean(axis=1), None: embeddings[labels] + rng.normal(size=(600, 36))}
    texts = [" ".join(words[i] for i in row) for row in ids]
    found = measure(TextInput(16), texts, features[leak], labels, tokenizer=tokenizer.to_str().encode())
    assert found.attackers["linear"] < 0.3
    assert found.verdict == ("fail" if leak else "pass")
    assert found.share > 0.6 if leak else found.share < 0.02


@pytest.mark.parametrize("wrong", [0, 0.02, 0.2])
def test_one_bit_does_not_fail_a_table_whose_label_is_nearly_a_column(rng, wrong):
    x = np.c_[rng.integers(2, size=1000), rng.normal(size=1000)]
    labels = x[:, 0].astype(int) ^ (rng.random(1000) < wrong)
    found = vectors(x, x[:, :1].astype(np.uint8), labels)
    left = 4 * wrong * (1 - wrong)
    assert (found.verdict, list(found.attackers)) == ("pass", ["lookup"])
    assert found.share == pytest.approx(left / (left + 1), abs=0.05)


def test_nothing_is_rebuilt_where_the_label_leaves_nothing_unknown(rng):
    labels = rng.integers(3, size=200)
    found = vectors(np.eye(3)[labels] / 7, labels.astype(np.uint8), labels)
    assert (found.verdict, found.share, found.floor) == ("pass", 0, 1)


def test_features_that_hold_only_a_label_of_many_rare_values_do_not_fail(rng):
    labels = np.arange(300) // 2
    centres = rng.normal(size=(150, 8))
    found = vectors(centres[labels] + 0.1 * rng.normal(size=(300, 8)), centres[labels], labels)
    assert found.verdict == "pass"
    assert found.share < 0.1


def test_a_tiny_sample_does_not_fail_by_luck():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(20 + seed % 10, 1)) ** (1, 3)[seed % 2]
        # The noise leaves the best possible attacker well under half.
        code = (x + rng.normal(size=x.shape) > 0).astype(np.uint8)
        assert vectors(x, code, seed=seed).verdict != "fail"


def test_too_few_samples_or_people_give_no_figure(rng):
    x = rng.normal(size=(100, 3))
    assert vectors(x[:19], x[:19]) is None
    assert vectors(x, x, units=np.arange(100) % 4) is None
    assert vectors(x, x, units=np.full(100, -1)) is None


def test_copies_of_a_sample_are_not_both_learned_and_scored(rng):
    unit = np.arange(400) // 8
    x, features = rng.normal(size=(2, 50, 6))[:, unit]
    assert vectors(x, features).share > 0.8
    assert vectors(x, features, units=unit).share < 0.1
