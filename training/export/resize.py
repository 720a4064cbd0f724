"""The first nodes of an image extractor's graph. Training runs the same nodes, so it sees the pixels a phone sees."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper
from PIL.Image import Resampling

from cutlayer.formats.inputs import ImageInput
from cutlayer.training.export import graph_nodes

# The attributes with which ONNX's Resize gives what each of Pillow's filters gives.
FILTERS: dict[int, dict[str, Any]] = {
    Resampling.NEAREST: {"mode": "nearest", "nearest_mode": "round_prefer_ceil"},
    Resampling.BILINEAR: {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    Resampling.BICUBIC: {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1},
}
# A longer strip is cut to this shape first. The crop would drop its ends anyway, and enlarging them could fill memory.
_MAX_ASPECT_RATIO = 16


@dataclass(frozen=True)
class Recipe:
    """How a photo of any size becomes one of a fixed size: a resize, and then a crop of the centre.

    Attributes:
        crop: The height and width of the result.
        resize: The height and width to stretch the photo to, or the length of its shorter edge if it keeps its shape.
        filter: One of `FILTERS`.
    """

    crop: tuple[int, int]
    resize: tuple[int, int] | int
    filter: int = Resampling.BILINEAR

    @staticmethod
    def stretch(spec: ImageInput) -> "Recipe":
        return Recipe(crop=(spec.height, spec.width), resize=(spec.height, spec.width))

    @property
    def spec(self) -> ImageInput:
        return ImageInput(*self.crop)

    def scaled(self, longer_side: int) -> "Recipe":
        """The recipe that shows the same part of a photo at another size."""

        def scale(length: int) -> int:
            return max(1, round(length * longer_side / max(self.crop)))

        resize = scale(self.resize) if isinstance(self.resize, int) else (scale(self.resize[0]), scale(self.resize[1]))
        return replace(self, crop=(scale(self.crop[0]), scale(self.crop[1])), resize=resize)


class _ImageNodes(graph_nodes.Nodes):
    def size(self, image: str) -> str:
        return self.add("Shape", image, start=2)

    def shorter_edge(self, image: str) -> str:
        return self.add("ReduceMin", self.size(image))

    def crop_centre(self, image: str, size: str) -> str:
        start = self.add("Div", self.add("Sub", self.size(image), size), self.constant(2))
        return self.add("Slice", image, start, self.add("Add", start, size), self.constant([2, 3]))

    def resample(self, image: str, size: str, filter: int) -> str:
        sizes = self.add("Concat", self.add("Shape", image, end=2), size, axis=0)
        resized = self.add("Round", self.add("Resize", image, "", "", sizes, **FILTERS[filter]))
        return self.add("Clip", resized, self.constant(0, np.float32), self.constant(255, np.float32))


def front(recipe: Recipe) -> onnx.ModelProto:
    """From RGB uint8 [rows, any height, any width, 3] to whole-numbered floats [rows, 3, height, width]."""
    nodes = _ImageNodes("resize")
    image = nodes.add("Cast", nodes.add("Transpose", "x", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    if isinstance(recipe.resize, int):
        longest = nodes.add("Mul", nodes.shorter_edge(image), nodes.constant(_MAX_ASPECT_RATIO))
        image = nodes.crop_centre(image, nodes.add("Min", nodes.size(image), longest))
        enlarged = nodes.add("Mul", nodes.size(image), nodes.constant(recipe.resize))
        size = nodes.add("Div", enlarged, nodes.shorter_edge(image))
    else:
        size = nodes.constant(recipe.resize)
    if recipe.filter == Resampling.BICUBIC:
        # This filter overshoots at sharp edges. Pillow clips after resizing the width, and again after the height.
        height = nodes.add("Shape", image, start=2, end=3)
        width = nodes.add("Gather", size, nodes.constant([1]))
        image = nodes.resample(image, nodes.add("Concat", height, width, axis=0), recipe.filter)
    image = nodes.resample(image, size, recipe.filter)
    if recipe.resize != recipe.crop:
        image = nodes.crop_centre(image, nodes.constant(recipe.crop))
    return nodes.model(
        helper.make_tensor_value_info("x", TensorProto.UINT8, ["rows", "height", "width", 3]),
        image,
        helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["rows", 3, *recipe.crop]),
    )


def prepend(recipe: Recipe, model: onnx.ModelProto) -> onnx.ModelProto:
    """Put the resize before a graph whose input is `pixels`."""
    return graph_nodes.join(front(recipe), model)
