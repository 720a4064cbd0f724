"""Features that hold a sound must fail the rebuilding, wherever in its recording the sound starts."""

import numpy as np
import onnx

from cutlayer.device.inputs.tables.table import Table
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.auditor import reconstruction
from cutlayer.training.columns import Columns
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.export import onnx_export
from cutlayer.training.tasks.task import Floor
from tests.support.sounds import EVENTS, sound
from tests.training.auditor.test_reconstruction import dense_graph

SPEC = AudioInput(8000, 4000)


def verdict(samples, features, labels):
    """The bundle's graph is a stand-in, so the attackers that learn from pairs stand alone."""
    graph = onnx.load_from_string(dense_graph([SPEC.length], np.ones((SPEC.length, features.shape[1])), "Hardmax"))
    bundle = onnx_export.make_bundle(graph, SPEC, FeatureSpec(features.shape[1], "float32"))
    data, index = Dataset(SPEC, samples, Table("data", {}), Columns()), np.arange(len(samples))
    floor = Floor.of_classes(labels)
    return reconstruction.measure(bundle, data, index, features.astype(np.float32), floor, index, 0)[0].verdict


def test_features_that_hold_all_but_the_time_of_a_sound_fail_and_its_label_passes():
    rng = np.random.default_rng(0)
    labels = rng.integers(len(EVENTS), size=300)
    sounds = [sound(EVENTS[label], rng, 8000, seconds=0.2) for label in labels]
    samples = [(np.pad(x, (rng.integers(2400), 0)), 8000) for x in sounds]
    spectra = np.abs(np.fft.rfft(sounds))[:, :800].reshape(300, 50, -1).mean(axis=2)
    assert verdict(samples, np.log(spectra / spectra.max(1, keepdims=True) + 0.01), labels) == "fail"
    assert verdict(samples, labels[:, None], labels) == "pass"
