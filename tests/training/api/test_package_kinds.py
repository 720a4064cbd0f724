"""`package` with photos, texts, codes, and outputs other than a class."""

import re

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.heads import served
from cutlayer.training import Head, Photos, Texts, package
from cutlayer.training.api import package_inputs
from cutlayer.training.export import code_scales
from tests.vectors import make_inputs


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def answers(release, samples, k=1):
    """The first head's answers, through the device's code, the wire and the worker's code."""
    spec, wire = release.index.heads[0], release.index.features
    sent = wire.encode(Extractor(Bundle.read(release.bundle())).extract(samples))
    return served.load(spec, release.weights(spec), wire, "cpu")(wire.decode(bytearray(sent)), k)


def photos(count=3):
    rng = np.random.default_rng(0)
    small = (rng.integers(0, 256, (6, 8, 3), np.uint8) for _ in range(count))
    return [Image.fromarray(each).resize((60, 45), Image.Resampling.BICUBIC) for each in small]


def test_photos_are_prepared_as_torchvision_would_and_large_features_leave_the_bundle_small(tmp_path):
    mean, std = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.3, 0.4])
    extractor, head = nn.Conv2d(3, 64, 1), nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Conv2d(64, 3, 1))
    given = Photos(32, resize=36, mean=mean, std=std)
    release = package(extractor, head, example=photos(1), input=given, output="numbers", out=tmp_path)

    crops = [np.asarray(each.resize((48, 36), Image.Resampling.BILINEAR).crop((8, 2, 40, 34))) for each in photos()]
    x = torch.tensor((np.stack(crops) / 255 - mean) / std).float().permute(0, 3, 1, 2)
    np.testing.assert_allclose(answers(release, photos())[0], head(extractor(x)).detach().flatten(1), atol=2e-3)
    assert (release.index.features.shape, release.index.heads[0].output.shape) == ((64, 32, 32), (3, 2, 2))
    # A whole self-test would take 800 kB.
    assert len(release.bundle()) < 40_000


def test_grey_photos_and_a_processors_photos_are_what_the_model_was_trained_on():
    from transformers import ViTImageProcessor

    processor = ViTImageProcessor(size={"height": 20, "width": 24})
    greys = np.stack([np.asarray(each.convert("L").resize((24, 20), Image.Resampling.BILINEAR)) for each in photos()])
    for given, expected in [
        (Photos((20, 24), grey=True, mean=0.5, std=0.5), greys[:, None] / 127.5 - 1),
        (processor, processor(photos(), return_tensors="np")["pixel_values"]),
    ]:
        example = package_inputs.read(photos(), given, nn.Identity(), 8)
        np.testing.assert_allclose(example.front(example.rows)[0], expected, atol=0.02)


class MeanOfTokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(len(make_inputs.WORDS), 4)

    def forward(self, ids, mask):
        return (self.words(ids) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def test_texts_of_any_length_get_the_tags_of_a_head_that_ends_in_a_sigmoid(tmp_path):
    tokenizer, words = make_inputs.tokenizer(), make_inputs.WORDS[4:]
    texts = [words[0], " ".join(words[:3]), " ".join(words * 9)]
    extractor, head = MeanOfTokens(), nn.Sequential(nn.Linear(4, 3), nn.Sigmoid())
    given = Texts(tokenizer, max_tokens=8)
    release = package(extractor, head, example=texts[:1], input=given, output="tags", labels=[*"abc"], out=tmp_path)

    tokenizer.enable_truncation(8)
    ids = [torch.tensor([tokenizer.encode(text).ids]) for text in texts]
    expected = torch.cat([head(extractor(each, torch.ones_like(each))) for each in ids]).detach()
    np.testing.assert_allclose(answers(release, texts)[0], expected, atol=1e-5)
    np.testing.assert_allclose(answers(release, texts[:1])[0], expected[:1], atol=1e-5)


def test_what_codes_are_said_to_cost_holds_for_new_samples(tmp_path, capsys):
    extractor, head = nn.Sequential(nn.Linear(10, 24), nn.ReLU()), nn.Linear(24, 4, bias=False)
    x = torch.randn(4512, 10) * 3
    release = package(extractor, head, example=x[:512], labels=[*"abcd"], levels=4, out=tmp_path)
    said = float(re.search(r"same label on ([0-9.]+)%", capsys.readouterr().err)[1]) / 100

    true = np.mean(answers(release, x[512:].numpy())[1][:, 0] == head(extractor(x[512:])).argmax(1).numpy())
    assert 0.7 < true < 0.97
    # Two and a half standard errors, for the 256 samples that it was measured on.
    assert abs(said - true) < 2.5 * (true * (1 - true) / 256) ** 0.5
    assert release.index.features.row_bytes == 6


@pytest.mark.parametrize("axis", [0, 1])
def test_each_channel_gets_its_own_range_on_whichever_axis_it_lies(axis):
    units = torch.tensor([1.0, 10, 100, 1000]).view((4, 1) if axis == 0 else (1, 4))
    known, unseen = ((torch.randn(2, 200, 4, 4) + 5) * units).flatten(2)
    scale = code_scales.fit(known, (4, 4), 64)
    errors = (scale(scale.codes(unseen)) - unseen).view(-1, 4, 4) / units
    assert errors.square().mean().sqrt() < 0.05


def test_constant_and_silent_features_survive_rounding():
    features = torch.stack([torch.zeros(64), torch.full((64,), 7.0), torch.randn(64).relu()], 1)
    scale = code_scales.fit(features, (3,), 16)
    rounded = scale(scale.codes(features))
    torch.testing.assert_close(rounded, features, atol=0.25, rtol=0)
    assert (rounded[features == 0] == 0).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": None}, 'output="numbers"'),
        ({"output": "regression"}, '"class", "tags" or "numbers"'),
        ({"output": "tags", "labels": None}, "must name the tags"),
        ({"output": "tags", "labels": ["a"]}, "there are 1 labels"),
        ({"output": "numbers", "labels": ["a", "b"]}, "names 2 numbers"),
        ({"output": "numbers", "head_returns": "logits"}, "leave `head_returns` out"),
        ({"levels": 1}, "from 2 to 256"),
        ({"levels": 16}, "64 or more real samples"),
        ({"example": ["a text"]}, "For photos or texts"),
        ({"input": "image"}, "Photos"),
        ({"input": Photos(8), "example": "photo.jpg"}, "a list of one or more"),
        ({"input": Photos(8), "example": ["absent.jpg"]}, "absent.jpg cannot be read"),
        ({"input": Photos(8, mean=(0.5, 0.5))}, "one for each channel"),
        ({"input": Photos(8, mean=127.5, std=127.5)}, "values from 0 to 1"),
        ({"input": Photos(8, resize=4)}, "too small to crop"),
        ({"input": Texts("bert-base-uncased")}, "not a str"),
        ({"input": Texts(make_inputs.tokenizer(), max_tokens=2)}, "special tokens"),
        ({"head": {"a": nn.Linear(2, 3)}}, "to a `Head"),
        ({"head": {"a": Head(nn.Linear(2, 3), output="numbers")}}, "go in each `Head`"),
        ({"name": ""}, "1 to 256 characters"),
    ],
)
def test_a_faulty_description_is_refused_with_the_way_out(tmp_path, change, message):
    arguments = {"head": nn.Linear(2, 3), "example": torch.zeros(2, 4), "labels": [*"abc"], "out": tmp_path} | change
    with pytest.raises(InputError, match=message):
        package(nn.Linear(4, 2), **arguments)
    assert not list(tmp_path.iterdir())
