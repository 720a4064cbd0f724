"""What Hugging Face's audio processors do to a recording, as the first nodes of a graph."""

import math
from typing import Any

import numpy as np
import onnx
from transformers import audio_utils

from cutlayer.device.graph import Graph
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.export.spectrogram import SoundNodes

# The frames of Kaldi's filter bank, which the Audio Spectrogram Transformer uses.
_KALDI_WINDOW = 400
_KALDI_HOP = 160
_KALDI_TRANSFORM = 512
_KALDI_EMPHASIS = 0.97
_KALDI_LOWEST_PITCH = 20
_OUTPUT = "prepared"


def most_samples(processor: Any) -> int | None:
    """The longest sound that the processor keeps whole, if it has a limit."""
    if type(processor).__name__ == "ASTFeatureExtractor":
        return int(_KALDI_WINDOW + (processor.max_length - 1) * _KALDI_HOP)
    return getattr(processor, "n_samples", None)


def front(processor: Any, spec: AudioInput, *, pads: bool) -> onnx.ModelProto | None:
    """The nodes that repeat the processor, or None if there are none.

    Whisper's processor pads every sound to 30 seconds. Without `pads`, its frames end where the clip does.
    """
    match type(processor).__name__:
        case "Wav2Vec2FeatureExtractor":
            model = _waveform(processor, spec)
        case "WhisperFeatureExtractor":
            model = _whisper(processor, spec, (processor.n_samples if pads else spec.length) // processor.hop_length)
        case "ASTFeatureExtractor":
            model = _kaldi(processor, spec)
        case _:
            return None
    return model if _agrees(processor, spec, model) else None


def _waveform(processor: Any, spec: AudioInput) -> onnx.ModelProto:
    """The samples, at a mean of 0 and a variance of 1. The padding takes no part in those, and stays 0."""
    nodes, x = SoundNodes(_OUTPUT, spec), "x"
    if processor.do_normalize:
        heard = nodes.add("Max", nodes.sound_length(), nodes.number(1))

        def mean(values: str) -> str:
            return nodes.add("Div", nodes.add("ReduceSum", values, nodes.constant([1])), heard)

        centred = nodes.add("Mul", nodes.add("Sub", x, mean(x)), nodes.are_within(heard, 1, 1, spec.length))
        variance = nodes.add("Add", mean(nodes.add("Mul", centred, centred)), nodes.number(1e-7))
        x = nodes.add("Div", centred, nodes.add("Sqrt", variance))
    return nodes.front(x, [spec.length])


def _whisper(processor: Any, spec: AudioInput, frames: int) -> onnx.ModelProto:
    nodes, size, hop = SoundNodes(_OUTPUT, spec), processor.n_fft, processor.hop_length
    sound = nodes.add("Pad", "x", nodes.constant([0, size // 2, 0, 0]), mode="reflect")
    waves = nodes.waves(audio_utils.window_function(size, "hann"), size)
    power = nodes.power(sound, waves, hop, pads=[0, (frames - 1) * hop + size // 2 - spec.length])
    bands = nodes.add("Max", nodes.add("MatMul", nodes.number(processor.mel_filters.T), power), nodes.number(1e-10))
    bels = nodes.add("Div", nodes.add("Log", bands), nodes.number(math.log(10)))
    floor = nodes.add("Sub", nodes.add("ReduceMax", bels, nodes.constant([1, 2])), nodes.number(8))
    scaled = nodes.add("Div", nodes.add("Add", nodes.add("Max", bels, floor), nodes.number(4)), nodes.number(4))
    return nodes.front(scaled, [processor.feature_size, frames])


def _kaldi(processor: Any, spec: AudioInput) -> onnx.ModelProto:
    nodes, frames = SoundNodes(_OUTPUT, spec), processor.max_length
    waves = nodes.waves(np.hanning(_KALDI_WINDOW), _KALDI_TRANSFORM)
    padding = _KALDI_WINDOW + (frames - 1) * _KALDI_HOP - spec.length
    power = nodes.power("x", [_emphasised(nodes, wave) for wave in waves], _KALDI_HOP, pads=[0, padding])
    filters = audio_utils.mel_filter_bank(
        _KALDI_TRANSFORM // 2 + 1,
        processor.num_mel_bins,
        _KALDI_LOWEST_PITCH,
        spec.rate // 2,
        spec.rate,
        mel_scale="kaldi",
        triangularize_in_mel_space=True,
    )
    bands = nodes.add("MatMul", nodes.number(filters.T), power)
    logarithm = nodes.add("Log", nodes.add("Max", bands, nodes.number(np.finfo(np.float32).eps)))
    # The processor pads with frames of 0, which are not the logarithm of silence.
    is_whole = nodes.are_within(nodes.sound_length(), _KALDI_WINDOW, _KALDI_HOP, frames)
    x = nodes.add("Mul", logarithm, nodes.add("Unsqueeze", is_whole, nodes.constant([1])))
    if processor.do_normalize:
        x = nodes.add("Div", nodes.add("Sub", x, nodes.number(processor.mean)), nodes.number(2 * processor.std))
    return nodes.front(nodes.add("Transpose", x, perm=[0, 2, 1]), [frames, processor.num_mel_bins])


def _emphasised(nodes: SoundNodes, filters: str) -> str:
    """Filters that also do what Kaldi does to a frame first: remove its mean, and most of each sample from the next."""
    following = nodes.add("Pad", filters, nodes.constant([0, 0, -1, 0, 0, 1]))
    emphasised = nodes.add("Sub", filters, nodes.add("Mul", following, nodes.number(_KALDI_EMPHASIS)))
    return nodes.add("Sub", emphasised, nodes.add("ReduceMean", emphasised, nodes.constant([2])))


def _agrees(processor: Any, spec: AudioInput, model: onnx.ModelProto) -> bool:
    """Whether the nodes give the processor's values. A processor is code, which may do more than its settings say."""
    sound = np.random.default_rng(0).normal(0.02, 0.1, spec.length * 3 // 4).astype(np.float32)
    expected = processor(sound, sampling_rate=spec.rate, return_tensors="np")[processor.model_input_names[0]]
    actual = Graph(model.SerializeToString(), threads=1)({"x": np.pad(sound, (0, spec.length - len(sound)))[None]})
    # The two differ in how much padding follows the sound.
    shared = min(actual.shape[-1], expected.shape[-1])
    return bool(np.abs(actual[..., :shared] - expected[..., :shared]).max() < 0.02)
