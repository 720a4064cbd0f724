"""What a packaged extractor takes: arrays, photos or texts, and how each becomes the one tensor that is checked."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import msgspec
import numpy as np
import onnx
import torch
from PIL.Image import Resampling
from torch import Tensor, nn

from cutlayer.device.inputs import arrays
from cutlayer.device.inputs.feeds import Feeder
from cutlayer.errors import InputError
from cutlayer.formats.inputs import ArrayInput, ImageInput, Input, TextInput
from cutlayer.training.export import fronts, onnx_export, resize
from cutlayer.training.models.preprocessing import Preprocessor


@dataclass(frozen=True)
class Photos:
    """How photos are prepared, as torchvision's `Resize`, `CenterCrop`, `ToTensor` and `Normalize` would in turn.

    Attributes:
        size: The side, or the height and width, of what the extractor takes.
        resize: The length that the shorter edge gets before the centre is cropped. Without it, photos are stretched.
        mean: What is taken from each channel, once its values run from 0 to 1.
        std: What each channel is then divided by.
        grey: Whether the extractor takes one channel, as after `Grayscale`.
        filter: How photos are resized.
    """

    size: int | tuple[int, int]
    resize: int | None = None
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    grey: bool = False
    filter: Literal["nearest", "bilinear", "bicubic"] = "bilinear"


@dataclass(frozen=True)
class Texts:
    """How texts are prepared. The extractor is called with the ids and, if it takes a second argument, their mask.

    Attributes:
        tokenizer: A fast Hugging Face tokenizer, or a `tokenizers.Tokenizer`.
        max_tokens: Every text is cut or padded on the right to this length, because features have one size.
    """

    tokenizer: Any
    max_tokens: int = 128


@dataclass(frozen=True)
class Example:
    """Samples, ready for the extractor.

    Attributes:
        spec: What the bundle takes.
        rows: The samples as one tensor, as a device would hold them.
        exact_rows: The same, without rounding to float32.
        front: Turns rows into the extractor's arguments.
        graph_input: The name of the rows in the extractor's graph.
        complete: Puts before that graph whatever makes rows from the inputs of `spec`.
        tokenizer: For texts, the tokenizer as JSON.
    """

    spec: Input
    rows: Tensor
    exact_rows: Tensor
    front: nn.Module
    graph_input: str = "x"
    complete: Callable[[onnx.ModelProto], onnx.ModelProto] = lambda model: model
    tokenizer: bytes | None = None

    @property
    def row_spec(self) -> ArrayInput:
        return _array_spec(self.rows.numpy())


def read(example: Any, input: Any, extractor: nn.Module, most_rows: int) -> Example:
    """Up to `most_rows` of the samples in `example`, taken evenly."""
    if input is None:
        return _arrays(example, most_rows)
    if isinstance(example, str | bytes | os.PathLike | Mapping) or not len(samples := list(example)):
        raise InputError("With `input`, `example` must be a list of one or more photos or texts.")
    samples = [samples[index] for index in _spread(len(samples), most_rows)]
    if isinstance(input, Texts):
        return _texts(samples, input, extractor)
    recipe, colours = _own_preparation(input) if isinstance(input, Photos) else _processors_preparation(input)
    batches = Preprocessor(recipe.spec, recipe=recipe).batches(samples)
    rows = torch.tensor(np.concatenate([pixels for (pixels,) in batches])).float()
    return Example(recipe.spec, rows, rows.double(), fronts.Pixels(colours), "pixels", partial(resize.prepend, recipe))


def _spread(count: int, most: int) -> list[int]:
    return list(np.linspace(0, count - 1, min(count, most)).astype(int))


def _array_spec(x: np.ndarray[Any, Any]) -> ArrayInput:
    dtype = x.dtype.name if x.dtype.name in ("uint8", "int32", "int64") else "float32"
    return msgspec.convert({"kind": "array", "shape": x.shape[1:], "dtype": dtype}, ArrayInput)


def _arrays(example: Any, most_rows: int) -> Example:
    is_arguments = isinstance(example, tuple) and any(isinstance(part, Tensor | np.ndarray) for part in example)
    if is_arguments or isinstance(example, Mapping):
        raise InputError(
            f"`example` must be one batch of inputs, not a {type(example).__name__}. An extractor takes one tensor, "
            "so work out a mask inside it, as `ids != 0` does, or pass texts with `input=Texts(tokenizer)`."
        )
    if isinstance(example, Tensor):
        example = example.detach().cpu()
        example = example.double() if example.is_floating_point() else example
    try:
        x = np.asarray(example)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"`example` must be a batch of inputs of one shape: {onnx_export.cause(error)}") from None
    if x.ndim < 2 and x.dtype.kind in "OSU":
        raise InputError("`example` holds no numbers. For photos or texts, pass `input=Photos(...)` or `Texts(...)`.")
    if x.ndim < 2 or not x.size:
        raise InputError(f"`example` must be a batch of inputs, of shape [rows, ...]. Its shape is {list(x.shape)}.")
    spec, x = _array_spec(x), x[_spread(len(x), most_rows)]
    rows = torch.tensor(arrays.numbers(x, spec.dtype))
    return Example(spec, rows, torch.tensor(x.astype(np.float64)) if spec.dtype == "float32" else rows, fronts.Plain())


def _own_preparation(photos: Photos) -> tuple[resize.Recipe, nn.Module]:
    try:
        height, width = np.broadcast_to(photos.size, 2).tolist()
        spec = msgspec.convert({"kind": "image", "height": height, "width": width}, ImageInput)
        mean, std = (np.broadcast_to(each, 1 if photos.grey else 3).astype(float) for each in (photos.mean, photos.std))
        filter = Resampling[photos.filter.upper()]
    except (ValueError, KeyError, msgspec.ValidationError):
        raise InputError(
            "In `Photos`, `size` is one or two whole numbers, `mean` and `std` are one number or one for each channel, "
            'and `filter` is "nearest", "bilinear" or "bicubic".'
        ) from None
    if filter not in resize.FILTERS or not (std > 0).all() or (abs(mean) > 1).any():
        raise InputError(
            'In `Photos`, `mean` and `std` apply to values from 0 to 1, and `std` is over 0. `filter` is "nearest", '
            '"bilinear" or "bicubic".'
        )
    if photos.resize is not None and photos.resize < max(height, width):
        raise InputError(f"In `Photos`, a shorter edge of {photos.resize} is too small to crop {height} by {width}.")
    size = (spec.height, spec.width)
    return resize.Recipe(size, photos.resize or size, filter), fronts.Colours(mean, std)


def _processors_preparation(processor: Any) -> tuple[resize.Recipe, nn.Module]:
    # Imported late, since transformers takes seconds to load.
    from transformers import BaseImageProcessor

    from cutlayer.training.models import image_backbones

    if not isinstance(processor, BaseImageProcessor):
        raise InputError(
            "`input` must be `Photos(...)`, `Texts(tokenizer)` or a Hugging Face image processor, "
            f"not a {type(processor).__name__}."
        )
    if (preparation := image_backbones.preparation(processor)) is None:
        raise InputError("That processor prepares images in a way that an extractor cannot repeat. Use `Photos(...)`.")
    return preparation


def _texts(samples: list[Any], texts: Texts, extractor: nn.Module) -> Example:
    import tokenizers

    given = getattr(texts.tokenizer, "backend_tokenizer", texts.tokenizer)
    if not isinstance(given, tokenizers.Tokenizer):
        raise InputError(
            "`Texts` takes a fast Hugging Face tokenizer or a `tokenizers.Tokenizer`, "
            f"not a {type(texts.tokenizer).__name__}."
        )
    if not isinstance(texts.max_tokens, int) or texts.max_tokens <= given.num_special_tokens_to_add(False):
        raise InputError("In `Texts`, `max_tokens` must be a whole number that leaves room beside the special tokens.")
    pad_id = getattr(texts.tokenizer, "pad_token_id", None) or (given.padding or {}).get("pad_id", 0)
    # A copy. The manifest says how to cut and pad, and the tokenizer's own settings would contradict it.
    tokenizer = tokenizers.Tokenizer.from_str(given.to_str())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    spec, definition = TextInput(texts.max_tokens), tokenizer.to_str().encode()

    rows = torch.full((len(samples), spec.max_tokens), fronts.NO_TOKEN)
    for row, ids in zip(rows, map(Feeder(spec, definition).prepare, samples), strict=True):
        row[: len(ids)] = torch.tensor(ids)
    front = fronts.Tokens(pad_id, _mask_argument(extractor))
    return Example(spec, rows, rows, front, "tokens", partial(fronts.prepend_padding, spec.max_tokens), definition)


def _mask_argument(extractor: nn.Module) -> str | None:
    """The name of the argument that takes the mask: Hugging Face's name for it, or else the second."""
    parameters = inspect.signature(extractor.forward).parameters
    if "attention_mask" in parameters:
        return "attention_mask"
    names = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    return names[1] if len(names) > 1 else None
