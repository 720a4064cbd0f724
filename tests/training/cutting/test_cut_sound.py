"""Cuts of tiny models of sound. A release must answer as the user's own code does, from the same files."""

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from torch import nn

from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.release import Release
from cutlayer.training import cut, list_places
from cutlayer.training.auditor import accuracy
from cutlayer.training.columns import Columns
from cutlayer.training.cutting import sources
from cutlayer.training.data import readers
from tests.support.sounds import STEADY, saved, sound, tiny_hub_model, write_classes

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every file has 0.4 seconds at 8 kHz."""
    return write_classes(tmp_path_factory.mktemp("sounds"), STEADY, 50, rate=8000)


def waveform_model():
    torch.manual_seed(0)
    layers = [nn.Conv1d(1, 8, 32, 16), nn.ReLU(), nn.Conv1d(8, 16, 5, 4), nn.ReLU(), nn.Conv1d(16, 64, 3, 2), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 2))
    rng, optimizer = np.random.default_rng(0), torch.optim.Adam(model.parameters(), 0.01)
    x = torch.tensor(np.stack([sound(kind, rng, 8000) for kind in STEADY * 16]), dtype=torch.float32)
    for _ in range(40):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[:, None]), torch.arange(32) % 2).backward()
        optimizer.step()
    return model


@pytest.mark.parametrize("family", ["own", "whisper"])
def test_a_cut_answers_for_new_files_at_another_rate(folder, tmp_path, family):
    model = waveform_model() if family == "own" else tiny_hub_model(tmp_path / "model", family, classifies=False)
    report = cut(model, folder, out=tmp_path / "release", bytes=64, epochs=8)
    assert (report["input"], report["cut"]["bytes"] <= 64) == ("audio", True)

    release, rng, kinds = Release.open(tmp_path / "release"), np.random.default_rng(1), list(STEADY) * 10
    extractor, head = Extractor(Bundle.read(release.bundle())), release.index.heads[0]
    assert (extractor.input.rate, extractor.input.length) == ((8000, 3200) if family == "own" else (16_000, 6400))
    files = [saved(soxr.resample(sound(kind, rng, 8000), 8000, 44_100), 44_100, "FLAC") for kind in kinds]
    answers = np.array(head.labels)[accuracy.answers(release, head, extractor.extract(files))]
    assert np.mean(answers == kinds) >= 0.9


@pytest.mark.parametrize("family", ["wav2vec2", "whisper", "audio-spectrogram-transformer"])
def test_a_classifier_from_the_hub_gives_the_logits_that_it_gives_after_its_processor(folder, tmp_path, family):
    name = tiny_hub_model(tmp_path, family, classifies=True)
    data = readers.read(folder, Columns())
    source = sources.load(name, data, None)
    (batch,) = source.batches(data.samples[::40])

    model = transformers.AutoModelForAudioClassification.from_pretrained(name)
    sounds = [soxr.resample(soundfile.read(path, dtype="float32")[0], 8000, 16_000) for path in data.samples[::40]]
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(sounds, sampling_rate=16_000, return_tensors="pt")
    with torch.no_grad():
        expected = model(**inputs).logits
    assert expected.std(0).min() > 0.01
    np.testing.assert_allclose(source.module(*batch), expected, atol=0.002)
    assert source.labels == list(STEADY)
    assert len(list_places(name, folder)) > 1


def test_a_module_gets_the_rate_and_length_asked_for_and_mixed_rates_are_not_guessed_at(tmp_path):
    write_classes(tmp_path, ["hum"], 3, rate=8000)
    write_classes(tmp_path, ["hiss"], 3, rate=22_050)
    with pytest.raises(InputError, match="several rates: 8000, 22050"):
        list_places(waveform_model(), tmp_path)
    assert list_places(waveform_model(), tmp_path, rate=16_000, size=4000)[0]["shape"] == [8, 249]
