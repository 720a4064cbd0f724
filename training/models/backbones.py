"""Pretrained Hugging Face encoders, frozen, as the first part of an extractor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn

from cutlayer.errors import InputError
from cutlayer.formats.inputs import TextInput
from cutlayer.training.export import resize
from cutlayer.training.export.onnx_export import cause
from cutlayer.training.models import image_backbones, text_backbones
from cutlayer.training.models.model_files import BackboneUnavailable, ModelFiles

# Weights that no embedding depends on, and that a fine-tuned model often lacks.
_UNUSED_WEIGHTS = ("pooler", "mask_token", "masked_spec_embed", "num_batches_tracked")


def for_images(name: str, size: int | None) -> tuple[nn.Module, resize.Recipe]:
    """The backbone from the hub or a folder, and how to resize photos for it."""
    with loading(name) as files:
        backbone, recipe = image_backbones.build(_encoder(files, "pixel_values", "images"), files, size)
    return backbone.eval().requires_grad_(False), recipe


def for_text(name: str, spec: TextInput) -> tuple[nn.Module, TextInput, bytes]:
    """The backbone from the hub or a folder, the input that it takes, and its tokenizer."""
    with loading(name) as files:
        backbone, spec, tokenizer = text_backbones.build(_encoder(files, "input_ids", "text"), files, spec)
    return backbone.eval().requires_grad_(False), spec, tokenizer


@contextmanager
def loading(name: str) -> Iterator[ModelFiles]:
    files = ModelFiles.find(name)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield files
    except OSError as error:
        raise BackboneUnavailable(name, cause(error)) from error
    except (ValueError, KeyError, ImportError, RuntimeError, SafetensorError) as error:
        raise InputError(f'The model "{name}" cannot be loaded: {cause(error)}') from error


def _encoder(files: ModelFiles, input_name: str, input_kind: str) -> Any:
    return pretrained(transformers.AutoModel, files, [input_name], input_kind)[0]


def pretrained(loader: Any, files: ModelFiles, input_names: list[str], input_kind: str) -> tuple[Any, list[str]]:
    """The model as one of transformers' Auto classes loads it, and the names of the unused weights that it lacks."""
    # Only safetensors, because a pickled model runs whatever its author wrote.
    model, loaded = loader.from_pretrained(
        files.name,
        use_safetensors=True,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        **files.options,
    )
    # Whisper has a decoder too, which a cut leaves out.
    needs_decoder = model.config.is_encoder_decoder and model.config.model_type != "whisper"
    if model.main_input_name not in input_names or needs_decoder:
        raise InputError(f"{files.name} is not an encoder of {input_kind}. Choose another model.")
    missing = sorted(key for key in loaded["missing_keys"] if not any(part in key for part in _UNUSED_WEIGHTS))
    if missing:
        raise InputError(f"{files.name} has no weights for {missing[0]}, which would be random. Save it again whole.")
    return model, list(loaded["missing_keys"])
