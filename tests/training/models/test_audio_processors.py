import numpy as np
import pytest
import transformers

from cutlayer.device.graph import Graph
from cutlayer.device.inputs import audio
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.models import audio_processors
from tests.support.sounds import EVENTS, in_a_room, sound

SPEC = AudioInput(16_000, 9600)
pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Wav2Vec2", {}),
        ("Wav2Vec2", {"do_normalize": False}),
        ("Whisper", {"chunk_length": 1}),
        ("Whisper", {"feature_size": 128, "chunk_length": 2}),
        ("AST", {"max_length": 64}),
    ],
)
def test_each_clip_of_a_batch_gets_what_the_processor_gives_its_recording_alone(family, settings):
    processor = getattr(transformers, f"{family}FeatureExtractor")(**settings)
    rng = np.random.default_rng(0)
    recordings = [in_a_room(sound(kind, rng), rng, before=0.1, after=0.1).astype(np.float32) + 0.01 for kind in EVENTS]
    graph = Graph(audio_processors.front(processor, SPEC, pads=True).SerializeToString())
    for got, x in zip(
        graph({"x": np.stack([audio.clip(SPEC, (x, 16_000)) for x in recordings])}), recordings, strict=True
    ):
        (expected,) = processor(x, sampling_rate=16_000, return_tensors="np")[processor.model_input_names[0]]
        if family == "Wav2Vec2":
            expected = np.pad(expected, (0, SPEC.length - len(x)))
        np.testing.assert_allclose(got, expected, atol=0.01)


def test_a_processor_that_does_more_than_the_nodes_has_none():
    assert audio_processors.front(transformers.WhisperFeatureExtractor(dither=0.1), SPEC, pads=False) is None
    assert audio_processors.front(transformers.SeamlessM4TFeatureExtractor(), SPEC, pads=False) is None
