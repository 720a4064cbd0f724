"""A pretrained image encoder, with the resize, crop and colour scaling of its own Hugging Face processor."""

import inspect
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from cutlayer.device.graph import Graph
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.training.export import resize
from cutlayer.training.models.model_files import ModelFiles

# From this size on, ConvNeXt's processor stretches a photo and does not crop it.
_CONVNEXT_STRETCHES_FROM = 384
_LEVIT_ENLARGEMENT = 256 / 224


class ColourScaling(nn.Module):
    """What a processor does to each pixel: rescaling, normalising, and for some models turning RGB into BGR.

    Each step is affine, so the processor's results for black, red, green and blue give the whole of it.
    """

    source: Tensor
    scale: Tensor
    offset: Tensor

    def __init__(self, processor: Any) -> None:
        super().__init__()
        colours = ("black", "red", "lime", "blue")
        black, *primaries = (_process(processor, Image.new("RGB", (64, 64), colour))[0, :, 0, 0] for colour in colours)
        slopes = (torch.stack(primaries) - black) / 255
        self.register_buffer("source", slopes.abs().argmax(dim=0))
        self.register_buffer("scale", slopes.sum(dim=0).view(-1, 1, 1))
        self.register_buffer("offset", black.clone().view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.index_select(1, self.source) * self.scale + self.offset


class ImageBackbone(nn.Module):
    """From pixels of 0 to 255, [rows, 3, height, width], to embeddings."""

    def __init__(self, model: nn.Module, colours: ColourScaling, options: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.colours = colours
        self.options = options

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=self.colours(pixels), **self.options)
        states: Tensor = output.last_hidden_state
        if states.ndim == 3:
            # A transformer's class token, and the mean of its patches.
            return torch.cat([states[:, 0], states[:, 1:].mean(1)], 1)
        pooled: Tensor | None = output.get("pooler_output")
        return states.mean((2, 3)) if pooled is None else pooled.flatten(1)


def build(model: nn.Module, files: ModelFiles, size: int | None) -> tuple[ImageBackbone, resize.Recipe]:
    """The backbone, and how to resize photos for it. `size` replaces the longer side that its processor gives."""
    processor = transformers.AutoImageProcessor.from_pretrained(files.name, **files.options)
    if (prepared := preparation(processor)) is None:
        raise InputError(
            f"The processor of {files.name} prepares images in a way that an extractor cannot repeat. Choose a "
            "backbone that stretches or crops every image to one size, with a nearest, bilinear or bicubic filter."
        )
    recipe, colours = prepared
    options = {}
    if size and size != max(recipe.crop):
        recipe = recipe.scaled(size)
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            options["interpolate_pos_encoding"] = True
    return ImageBackbone(model, colours, options), recipe


def preparation(processor: Any) -> tuple[resize.Recipe, ColourScaling] | None:
    """What the processor does to a photo, or None if an extractor cannot repeat it."""
    recipe, colours = _recipe(processor), ColourScaling(processor)
    return (recipe, colours) if recipe and _agrees(processor, recipe, colours) else None


def _process(processor: Any, image: Image.Image) -> Tensor:
    pixels: Tensor = processor(images=image, return_tensors="pt")["pixel_values"]
    return pixels.float()


def _recipe(processor: Any) -> resize.Recipe | None:
    """The recipe that the processor's settings describe, or None if there is none."""
    size = getattr(processor, "size", None) or {}
    resample = getattr(processor, "resample", None)
    height, width = _process(processor, Image.new("RGB", (64, 64))).shape[-2:]
    edge = size.get("shortest_edge")
    crop_fraction = getattr(processor, "crop_pct", None)
    family = type(processor).__name__

    target: tuple[int, int] | int
    if not edge:
        target = (size.get("height") or 0, size.get("width") or 0)
    elif family.startswith("ConvNext") and edge >= _CONVNEXT_STRETCHES_FROM:
        target = (edge, edge)
    elif family.startswith(("ConvNext", "PoolFormer")) and crop_fraction:
        target = int(edge / crop_fraction)
    elif family.startswith("Levit"):
        target = int(edge * _LEVIT_ENLARGEMENT)
    else:
        target = edge
    needs_padding = np.any(np.less(target, (height, width)))
    if resample not in resize.FILTERS or needs_padding:
        return None
    return resize.Recipe((height, width), target, int(resample))


def _agrees(processor: Any, recipe: resize.Recipe, colours: ColourScaling) -> bool:
    """Whether the recipe gives the processor's pixels. A processor is code, which may do more than its settings say."""
    front = Graph(resize.front(recipe).SerializeToString(), threads=1)
    for shape in ((331, 457), (443, 307)):
        photo: Array = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        expected = _process(processor, Image.fromarray(photo))
        actual = colours(torch.tensor(front({"x": photo[None]})))
        if actual.shape != expected.shape:
            return False
        grey_levels = (actual - expected).abs() / colours.scale.abs()
        if not grey_levels.mean() < 1:
            return False
    return True
