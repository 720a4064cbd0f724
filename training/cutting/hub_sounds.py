"""Hugging Face models of sound, with recordings prepared as their own processors do."""

from typing import Any

import transformers
from torch import Tensor, nn

from cutlayer.errors import InputError
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.cutting import sounds
from cutlayer.training.cutting.sources import Source
from cutlayer.training.models import audio_processors
from cutlayer.training.models.model_files import ModelFiles
from cutlayer.training.models.preprocessing import Preprocessor


class _Sounds(nn.Module):
    """A model's logits, or else the mean over time of its encoder's last layer."""

    def __init__(self, model: nn.Module, classifies: bool) -> None:
        super().__init__()
        self.model, self.classifies = model, classifies

    def forward(self, prepared: Tensor) -> Tensor:
        output = self.model(prepared)
        values: Tensor = output.logits if self.classifies else output.last_hidden_state.mean(1)
        return values


def source(model: Any, files: ModelFiles, data_spec: AudioInput, length: int | None, classifies: bool) -> Source:
    """The model for recordings like those of `data_spec`. Of one that writes text, only the encoder is kept."""
    processor = transformers.AutoFeatureExtractor.from_pretrained(files.name, **files.options)
    spec = sounds.resampled(data_spec, processor.sampling_rate, length, audio_processors.most_samples(processor))
    pads = True
    if not classifies and model.config.model_type == "whisper":
        model, pads = _whisper_encoder(model, spec.length // processor.hop_length), False
    elif not classifies:
        model = model.base_model
    front = audio_processors.front(processor, spec, pads=pads)
    if front is None:
        raise InputError(
            f"The processor of {files.name} prepares sound in a way that an extractor cannot repeat. Choose a model "
            "that prepares it as wav2vec 2.0, Whisper or the Audio Spectrogram Transformer does."
        )
    return Source(_Sounds(model, classifies), Preprocessor(spec, sound_front=front))


def _whisper_encoder(model: Any, frames: int) -> Any:
    """The encoder, for only as many frames as the clip has.

    At its usual 30 seconds, nearly all of the work, the features and the mean would be of padding.
    """
    if frames % 2:
        raise InputError("Whisper hears in steps of 320 samples, so give a multiple of that as --size.")
    encoder = model.get_encoder()
    encoder.embed_positions = nn.Embedding.from_pretrained(encoder.embed_positions.weight[: frames // 2].clone())
    encoder.config.max_source_positions = frames // 2
    return encoder
