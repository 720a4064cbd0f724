"""All that comes before the trained layers: the client's preprocessing, a resize or spectrogram, and any backbone."""

import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from cutlayer.device.graph import Graph
from cutlayer.device.inputs.feeds import Feeder
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput, ImageInput, Input, TextInput
from cutlayer.training import progress
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.export import graph_nodes, onnx_export, resize, spectrogram

TEXT_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
# Photos of different sizes are resized one by one, and gathered again so that a backbone gets about this many pixels.
_BATCH_PIXELS = 1 << 19
_BATCH_ROWS = 64


class _Whole(nn.Module):
    def __init__(self, first: nn.Module, rest: nn.Module) -> None:
        super().__init__()
        self.first = first
        self.rest = rest

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Any:
        return self.rest(self.first(x) if mask is None else self.first(x, mask))


@dataclass(frozen=True)
class Preprocessor:
    """Turns samples into what the encoder takes.

    Attributes:
        spec: The input that the extractor declares.
        backbone: A frozen pretrained model, whose embeddings the encoder then takes.
        tokenizer: A text backbone's tokenizer, as JSON.
        recipe: How an image backbone has photos resized. Without one they are stretched to the size in `spec`.
        sound_front: The nodes that prepare a clip of sound for a backbone. Without them it becomes a spectrogram.
    """

    spec: Input
    backbone: nn.Module | None = None
    tokenizer: bytes | None = None
    recipe: resize.Recipe | None = None
    sound_front: onnx.ModelProto | None = None

    @staticmethod
    def choose(spec: Input, backbone: str | None, size: int | None) -> "Preprocessor":
        """The preprocessor for data of this kind. Raises `BackboneUnavailable` if a backbone cannot be fetched."""
        if size is not None and not (isinstance(spec, ImageInput) and 4 <= size <= 1024):
            raise InputError("--size is for images, and runs from 4 to 1024 pixels.")
        if backbone or isinstance(spec, TextInput):
            return Preprocessor._with_backbone(spec, backbone or TEXT_BACKBONE, size)
        if size and isinstance(spec, ImageInput):
            return Preprocessor(resize.Recipe.stretch(spec).scaled(size).spec)
        return Preprocessor(spec)

    @staticmethod
    def _with_backbone(spec: Input, name: str, size: int | None) -> "Preprocessor":
        if not isinstance(spec, TextInput | ImageInput):
            raise InputError("A backbone is for images or text, and this data is neither.")
        # Imported late, since transformers takes seconds to load.
        from cutlayer.training.models import backbones

        progress.say(f"Loading {name}")
        if isinstance(spec, TextInput):
            module, spec, tokenizer = backbones.for_text(name, spec)
            return Preprocessor(spec, module, tokenizer)
        module, recipe = backbones.for_images(name, size)
        return Preprocessor(recipe.spec, module, recipe=recipe)

    def batches(self, samples: Iterable[Any]) -> Iterator[list[Array]]:
        """The inputs of the backbone, or of the encoder if there is none, in the order of the samples."""
        feeds = Feeder(self.spec, self.tokenizer).batches(samples)
        if isinstance(self.spec, ImageInput):
            return _resized(feeds, self.recipe or resize.Recipe.stretch(self.spec))
        if isinstance(self.spec, AudioInput):
            front = Graph(self._front_for(self.spec).SerializeToString(), threads=1)
            return ([front(inputs)] for inputs in feeds)
        return (list(inputs.values()) for inputs in feeds)

    def prepare(self, data: Dataset, index: Array, device: torch.device) -> Array:
        """What the encoder takes for these samples. It lies in a temporary file, since it may not fit in memory."""
        order = data.by_length(index)
        samples = progress.track(data.take(index[order]), f"Reading {len(index):,} samples", len(index))
        store: Array | None = None
        done = 0
        for inputs in self.batches(samples):
            x = inputs[0] if self.backbone is None else self._embed(inputs, device)
            if store is None:
                with tempfile.TemporaryFile() as file:
                    store = np.memmap(file, x.dtype, "w+", shape=(len(index), *x.shape[1:]))
            store[order[done : done + len(x)]] = x
            done += len(x)
        return np.asarray(store)

    @torch.no_grad()
    def _embed(self, inputs: list[Array], device: torch.device) -> Array:
        assert self.backbone is not None
        tensors = [torch.tensor(x, device=device) for x in inputs]
        try:
            embeddings: Array = self.backbone.to(device)(*tensors).cpu().numpy()
        except (ValueError, RuntimeError, IndexError) as error:
            raise InputError(f"The backbone cannot take this input: {onnx_export.cause(error)}") from error
        return embeddings

    def graph(self, rest: nn.Module, outputs: Sequence[str] = ("values",)) -> onnx.ModelProto:
        """The whole extractor's graph, given the layers that follow the preprocessor and their outputs' names."""
        whole = _Whole(self.backbone or nn.Identity(), rest).cpu().eval()
        if isinstance(self.spec, AudioInput):
            front = self._front_for(self.spec)
            return graph_nodes.join(front, onnx_export.to_onnx(whole, graph_nodes.example_after(front), outputs))
        if not isinstance(self.spec, ImageInput):
            return onnx_export.to_onnx(whole, onnx_export.synthetic(self.spec, self.tokenizer), outputs)
        example = {"pixels": np.zeros((2, 3, self.spec.height, self.spec.width), np.float32)}
        recipe = self.recipe or resize.Recipe.stretch(self.spec)
        return resize.prepend(recipe, onnx_export.to_onnx(whole, example, outputs))

    def _front_for(self, spec: AudioInput) -> onnx.ModelProto:
        return self.sound_front or spectrogram.LogMel(spec).front()


def _resized(feeds: Iterable[dict[str, Array]], recipe: resize.Recipe) -> Iterator[list[Array]]:
    front = Graph(resize.front(recipe).SerializeToString(), threads=1)
    images = (image for inputs in feeds for image in front(inputs).astype(np.uint8))
    rows = min(_BATCH_ROWS, math.ceil(_BATCH_PIXELS / math.prod(recipe.crop)))
    while batch := list(itertools.islice(images, rows)):
        yield [np.stack(batch)]
