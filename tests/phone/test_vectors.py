"""The Python client against the shared vectors. js/test runs the TypeScript client against the same files."""

import contextlib
import json
from base64 import b64decode

import msgspec
import numpy as np
import pytest

from cutlayer import errors, webhooks
from cutlayer.client.scores import DeviceScores
from cutlayer.device.extractor import Extractor, quantize
from cutlayer.device.inputs import arrays
from cutlayer.device.inputs.feeds import Feeder
from cutlayer.formats import statement
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import Input
from cutlayer.formats.outputs import Result
from cutlayer.formats.release import digest
from tests.support.service import ROOT

VECTORS = ROOT / "tests" / "vectors"


def each(name):
    cases = json.loads((VECTORS / f"{name}.json").read_bytes())
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def outcome(case):
    return pytest.raises(getattr(errors, case["error"])) if "error" in case else contextlib.nullcontext()


@each("features")
def test_features(case):
    spec = msgspec.convert(case["features"], FeatureSpec)
    assert spec.encode(quantize(np.array([case["values"]], np.float32), spec)).hex() == case["body"]


@each("bundles")
def test_bundles(case):
    with outcome(case):
        extractor = Extractor(Bundle.read(data := b64decode(case["bundle"])))
        assert digest(data) == case["id"]
        assert extractor.features.encode(extractor.extract(case["samples"])).hex() == case["body"]


@each("scores")
def test_scores(case):
    extractor = Extractor(Bundle.read(b64decode(case["bundle"])))
    scores = DeviceScores(extractor.scored_heads, extractor.run([case["sample"]]).scores)
    (result,) = scores.apply(case["head_id"], [msgspec.convert(case["served"], Result)])
    assert msgspec.to_builtins(result) == case["expected"]


@each("results")
def test_results(case):
    assert msgspec.to_builtins(msgspec.convert(case["served"], Result)) == case["expected"]


@each("statements")
def test_statements(case):
    signed, publishers = msgspec.convert(case, statement.Signed), statement.parse_publishers(case["publishers"])
    with outcome(case):
        verified = statement.verify(signed, publishers, case["model"])
        assert verified == msgspec.convert(case["expected"], statement.Statement)


@each("webhooks")
def test_webhooks(case, monkeypatch):
    monkeypatch.setattr(webhooks.time, "time", lambda: case["now"])
    with outcome(case):
        event = webhooks.verify_webhook(case["body"].encode(), case["headers"], case["secret"])
        assert event == json.loads(case["body"])


@each("inputs")
def test_inputs(case):
    spec = msgspec.convert(case["input"], Input)
    prepare = Feeder(spec, (VECTORS / "tokenizer.json").read_bytes()).prepare
    with outcome(case):
        x = arrays.windows(spec, case["recording"]) if "recording" in case else prepare(case["sample"])
        np.testing.assert_array_equal(np.array(x, float), np.array(case["expected"], float), strict=True)


@each("sounds")
def test_sounds(case):
    with outcome(case):
        clip = Feeder(msgspec.convert(case["input"], Input)).prepare(b64decode(case["file"]))
        np.testing.assert_allclose(clip, np.frombuffer(b64decode(case["clip"]), "<f4"), atol=case["tolerance"])


@each("images")
def test_images(case):
    with outcome(case):
        pixels = Feeder(msgspec.convert(case["input"], Input)).prepare(b64decode(case["file"]))
        assert list(pixels.shape) == case["shape"]
        expected = np.frombuffer(b64decode(case["pixels"]), np.uint8)
        np.testing.assert_allclose(pixels.ravel().astype(int), expected, atol=case["tolerance"])
