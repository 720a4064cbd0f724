"""From folders of made-up sounds to a release, tried on new sounds as a phone would record them."""

import base64
import io
import re

import numpy as np
import onnx
import pytest
import soundfile
import torch

from cutlayer.device.extractor import Extractor
from cutlayer.device.graph import Graph
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.inputs import AudioInput
from cutlayer.formats.release import Release
from cutlayer.training import audit, train
from cutlayer.training.api.extracting import extract
from cutlayer.training.auditor import listening
from cutlayer.training.export.spectrogram import DECIBELS, LogMel
from tests.support.sounds import EVENTS, STEADY, in_a_room, saved, sound, write_classes


def trained(folder, kinds, **options):
    report = train(write_classes(folder / "data", kinds, 60), out=folder / "release", **options)
    return folder / "release", report


def answers(release, samples):
    """The likeliest label of each sample, and its score."""
    extractor = Extractor(Bundle.read(Release.open(release).bundle()))
    scores = extractor.run(samples).scores
    return [extractor.scored_heads[0].labels[i] for i in scores.argmax(1)], scores.max(1)


def spectrograms(spec, x):
    return Graph(LogMel(spec).front().SerializeToString())({"x": x.astype(np.float32)})


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("events"), EVENTS, epochs=40, bits=2)


def test_trimmed_sounds_are_recognised_in_quiet_noisy_longer_recordings_at_another_rate(events):
    rng, kinds = np.random.default_rng(1), list(EVENTS) * 10
    files = [saved(in_a_room(sound(kind, rng, 44_100), rng, 44_100) / 10, 44_100, "MP3") for kind in kinds]
    assert events[1]["accuracy"] > 0.95
    assert answers(events[0], files)[0] == kinds


def test_noise_too_brief_to_be_refused_gets_the_score_of_a_guess(events):
    rng = np.random.default_rng(1)
    assert answers(events[0], [(rng.normal(size=4000) / 100, 16_000) for _ in range(10)])[1].max() < 0.5


def test_the_bundle_needs_format_2_and_no_signal_operator(events):
    bundle = Bundle.read(Release.open(events[0]).bundle())
    assert bundle.manifest.format == 2
    assert not {"STFT", "DFT"} & {node.op_type for node in onnx.load_from_string(bundle.graph).graph.node}


def test_a_later_audit_reads_other_files_and_its_page_plays_what_was_rebuilt(events, tmp_path):
    report = audit(events[0], write_classes(tmp_path, EVENTS, 20, rate=48_000))
    assert (report["input"], report["accuracy"], report["reconstruction"]["verdict"]) == ("audio", 1, "pass")
    page = (events[0] / "report.html").read_text()
    played = [soundfile.read(io.BytesIO(base64.b64decode(url))) for url in re.findall(r'wav;base64,([^"]+)"', page)]
    assert len(played) == 9
    assert all(rate == 16_000 and np.abs(x).max() > 0.1 for x, rate in played)


def test_a_model_of_steady_sounds_takes_a_recording_of_any_length(tmp_path):
    release, _ = trained(tmp_path, STEADY, epochs=20, bits=1)
    rng, kinds = np.random.default_rng(1), list(STEADY) * 4
    assert answers(release, [(sound(kind, rng, 48_000, seconds=3), 48_000) for kind in kinds])[0] == kinds


@pytest.mark.parametrize("spec", [AudioInput(8000, 4000), AudioInput(11_025, 3300), AudioInput(48_000, 120_000)])
def test_the_graph_gives_the_spectrogram_that_torch_gives(spec):
    x = sound("rising", np.random.default_rng(0), spec.rate, spec.length / spec.rate)[None]
    log_mel = LogMel(spec)
    window = torch.hann_window(log_mel.window, dtype=torch.float64)
    waves = torch.stft(
        torch.tensor(x), len(window), log_mel.hop, window=window, pad_mode="constant", return_complex=True
    )
    power = torch.nn.functional.avg_pool1d(torch.tensor(log_mel.filters()).double() @ waves.abs() ** 2, log_mel.pooling)
    expected = 1 + 10 * torch.log10(power / power.max() + 10 ** (-DECIBELS / 10)) / DECIBELS
    np.testing.assert_allclose(spectrograms(spec, x), expected, atol=0.005)


def test_the_sound_on_the_page_has_the_spectrogram_that_it_was_made_from():
    spec = AudioInput(16_000, 8000)
    wanted = spectrograms(spec, sound("falling", np.random.default_rng(0), seconds=0.5)[None])
    assert np.corrcoef(spectrograms(spec, listening.sounds(spec, wanted)).ravel(), wanted.ravel())[0, 1] > 0.85


def test_extract_refuses_a_recording_that_would_have_no_row(events, tmp_path):
    write_classes(tmp_path, EVENTS, 3)
    assert len(extract(events[0], tmp_path)) == 3 * len(EVENTS)
    soundfile.write(tmp_path / "falling/1.wav", np.zeros(4000), 16_000)
    with pytest.raises(InputError, match=r"is silent: falling/1\.wav"):
        extract(events[0], tmp_path)
