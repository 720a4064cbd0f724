"""The model to cut, behind one interface: prepared samples go in, and one tensor of outputs comes out."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Resampling
from torch import Tensor, nn

from cutlayer.device.inputs.feeds import Feeder
from cutlayer.errors import InputError
from cutlayer.formats.inputs import ArrayInput, AudioInput, ImageInput, TextInput
from cutlayer.training import progress
from cutlayer.training.cutting import sounds
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.export import halves, probes, resize, soundness
from cutlayer.training.models.preprocessing import Preprocessor
from cutlayer.training.options import Output

_USUAL_SIDE = 224
_TOKEN_STEP = 16
_BATCH_ROWS = 32
_CHECKED_ROWS = 4


@dataclass(frozen=True)
class Source:
    """A model, and how samples are prepared for it.

    Attributes:
        module: It takes what `batches` gives, and holds the user's model as `model`.
        preprocessor: The device's preparation of a sample, with no backbone.
        output: What the model's outputs are, if it says.
        labels: Their names, if it says.
        is_own: Whether it is someone's own module, of which nothing is known.
    """

    module: nn.Module
    preprocessor: Preprocessor
    output: Output | None = None
    labels: list[str] | None = None
    is_own: bool = False

    def batches(self, samples: Iterable[Any]) -> Iterator[list[Tensor]]:
        """The module's inputs for these samples, which have one shape in every batch but for the rows."""
        spec = self.preprocessor.spec
        for arrays in self.preprocessor.batches(samples):
            inputs = [torch.tensor(x, dtype=torch.float32 if isinstance(spec, ImageInput) else None) for x in arrays]
            if isinstance(spec, TextInput):
                inputs = [pad_tokens(x, spec.max_tokens) for x in inputs]
            yield from map(list, zip(*(x.split(_BATCH_ROWS) for x in inputs), strict=True))

    def example(self, data: Dataset) -> list[Tensor]:
        """Two rows of inputs, to trace the module with."""
        inputs = next(self.batches(data.take(np.linspace(0, len(data) - 1, _CHECKED_ROWS).astype(int))))
        if self.is_own:
            # The server runs many callers' rows at once, and none may affect another's answer.
            soundness.check(self.module, "model", inputs[0], probes.shuffled(inputs[0][:2]))
        return [x[[0, 0]] for x in inputs]


def pad_tokens(x: Tensor, tokens: int) -> Tensor:
    """Ids or their mask at full length. Features have one size, so every text is run at one length."""
    return F.pad(x, (0, tokens))[:, :tokens]


class Wrapped(nn.Module):
    """Someone's own module, after `prepare`."""

    def __init__(self, model: nn.Module, prepare: nn.Module) -> None:
        super().__init__()
        self.model, self.prepare = model, prepare

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.model(self.prepare(x))
        outputs = getattr(outputs, "logits", outputs)
        if not isinstance(outputs, Tensor):
            raise InputError(f"It returns a {type(outputs).__name__}. Wrap it in a module that returns one tensor.")
        return outputs.reshape(x.shape[0], -1)


class _Colours(nn.Module):
    """From pixels of 0 to 255 to those of 0 to 1, less `mean` and over `deviation`."""

    scale: Tensor
    offset: Tensor

    def __init__(self, mean: Any = (0, 0, 0), deviation: Any = (1, 1, 1)) -> None:
        super().__init__()
        mean, deviation = (torch.tensor(values, dtype=torch.float32).view(-1, 1, 1) for values in (mean, deviation))
        self.register_buffer("scale", 1 / (255 * deviation))
        self.register_buffer("offset", -mean / deviation)

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels * self.scale + self.offset


def takes_arrays(model: str | Path | nn.Module) -> bool:
    """Whether the model is someone's own, which expects their arrays just as they saved them."""
    return isinstance(model, nn.Module) and not (getattr(model, "name_or_path", "") or hasattr(model, "pretrained_cfg"))


def load(model: str | Path | nn.Module, data: Dataset, size: int | None, rate: int | None = None) -> Source:
    """The model for samples like those of `data`. `size` and `rate` are those of `cut`."""
    is_sound = isinstance(data.spec, AudioInput)
    is_from_hub = isinstance(model, str | Path) or getattr(model, "name_or_path", None)
    if size is not None and not (is_sound or (isinstance(data.spec, ImageInput | TextInput) and 4 <= size <= 1024)):
        raise InputError("--size is for sound, or for images or text, where it runs from 4 to 1024 pixels or tokens.")
    if rate is not None and (is_from_hub or not is_sound):
        raise InputError("`rate` is for a module of your own that takes sound. Leave it out.")
    if is_from_hub:
        # Imported late, since transformers takes seconds to load.
        from cutlayer.training.cutting import hub_sources

        progress.say(f"Loading {getattr(model, 'name_or_path', model)}")
        source = hub_sources.load(model, data.spec, size)
    else:
        assert isinstance(model, nn.Module)
        source = _own(halves.private_copy(model, "model"), data, size, rate)
    source.module.eval().requires_grad_(False)
    return _with_token_count(source, data, size)


def _own(model: nn.Module, data: Dataset, size: int | None, rate: int | None) -> Source:
    if isinstance(data.spec, TextInput):
        raise InputError("A model of text needs its tokenizer, so give its name on the hub or its folder.")
    spec = data.spec
    if isinstance(spec, AudioInput):
        waveforms = sounds.as_saved(data, rate, size)
        return Source(Wrapped(model, sounds.arrangement(model, waveforms.spec)), waveforms, is_own=True)
    if isinstance(spec, ArrayInput) and np.asarray(data.samples[0]).dtype.kind in "iu" and _looks_up_ids(model):
        spec = ArrayInput(spec.shape, "int64")
    if not isinstance(spec, ImageInput):
        return Source(Wrapped(model, nn.Identity()), Preprocessor(spec), is_own=True)
    if settings := getattr(model, "pretrained_cfg", None):
        return from_timm(model, settings, size)
    recipe = resize.Recipe.stretch(ImageInput(size or _USUAL_SIDE, size or _USUAL_SIDE))
    return Source(Wrapped(model, _Colours()), Preprocessor(recipe.spec, recipe=recipe), is_own=True)


def _looks_up_ids(model: nn.Module) -> bool:
    return any(isinstance(part, nn.Embedding) for part in model.modules())


def from_timm(model: nn.Module, settings: dict[str, Any], size: int | None) -> Source:
    """A timm model, with the resize, crop and colour scaling that its `pretrained_cfg` asks for."""
    _, height, width = settings.get("input_size", (3, _USUAL_SIDE, _USUAL_SIDE))
    larger = [math.floor(length / settings.get("crop_pct", 0.875)) for length in (height, width)]
    keeps_shape = height == width and settings.get("crop_mode") != "squash"
    filter = Resampling.BILINEAR if settings.get("interpolation") == "bilinear" else Resampling.BICUBIC
    recipe = resize.Recipe((height, width), larger[0] if keeps_shape else (larger[0], larger[1]), filter)
    recipe = recipe.scaled(size) if size else recipe
    return Source(Wrapped(model, _Colours(settings["mean"], settings["std"])), Preprocessor(recipe.spec, recipe=recipe))


def _with_token_count(source: Source, data: Dataset, size: int | None) -> Source:
    """Fix the length of texts at `size` tokens, or else at enough for the longest in the data."""
    spec = source.preprocessor.spec
    if not isinstance(spec, TextInput):
        return source
    if size is None:
        to_ids = Feeder(spec, source.preprocessor.tokenizer).prepare
        size = _TOKEN_STEP * math.ceil(max(len(to_ids(text)) for text in data.samples) / _TOKEN_STEP)
    spec = msgspec.structs.replace(spec, max_tokens=min(size, spec.max_tokens))
    return replace(source, preprocessor=replace(source.preprocessor, spec=spec))
