"""What lies between one tensor of rows and the arguments of a user's extractor."""

from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from cutlayer.formats.features import Array
from cutlayer.training.export import graph_nodes

# The extractor's first argument, and any others by name.
Arguments = tuple[Tensor, dict[str, Tensor]]

# Marks padding, so that one tensor holds both a text's ids and their mask.
NO_TOKEN = -1
# Pillow's shares of red, green and blue in grey.
_LUMA = (0.299, 0.587, 0.114)


class Plain(nn.Module):
    def forward(self, x: Tensor) -> Arguments:
        # A copy, since the extractor may change it in place.
        return x.clone(), {}


class Pixels(nn.Module):
    """Takes RGB pixels of 0 to 255, [rows, 3, height, width]."""

    def __init__(self, colours: nn.Module) -> None:
        super().__init__()
        self.colours = colours

    def forward(self, pixels: Tensor) -> Arguments:
        return self.colours(pixels), {}


class Colours(nn.Module):
    """Scales pixels to between 0 and 1, and normalises them. With one mean, it first makes them grey."""

    scale: Tensor
    offset: Tensor
    luma: Tensor

    def __init__(self, mean: Array, std: Array) -> None:
        super().__init__()
        values: dict[str, Any] = {"scale": 1 / (255 * std), "offset": -mean / std, "luma": _LUMA}
        for name, value in values.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        if len(self.scale) == 1:
            pixels = (pixels * self.luma).sum(1, keepdim=True)
        return pixels * self.scale + self.offset


class Tokens(nn.Module):
    """Takes ids that are padded with `NO_TOKEN`."""

    def __init__(self, pad_id: int, mask_argument: str | None) -> None:
        super().__init__()
        self.pad_id = pad_id
        self.mask_argument = mask_argument

    def forward(self, tokens: Tensor) -> Arguments:
        is_token = tokens != NO_TOKEN
        others = {self.mask_argument: is_token.long()} if self.mask_argument else {}
        return torch.where(is_token, tokens, self.pad_id), others


def prepend_padding(length: int, model: onnx.ModelProto) -> onnx.ModelProto:
    """Put before a graph of `tokens` what makes them, at this length, from `ids` and `mask` of any length."""
    nodes = graph_nodes.Nodes("padding")
    no_token = nodes.constant(NO_TOKEN)
    marked = nodes.add("Where", nodes.add("Cast", "mask", to=TensorProto.BOOL), "ids", no_token)
    longer = nodes.add("Pad", marked, nodes.constant([0, 0, 0, length]), no_token)
    tokens = nodes.add("Slice", longer, nodes.constant([0]), nodes.constant([length]), nodes.constant([1]))
    ids, mask = (helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "length"]) for name in ("ids", "mask"))
    front = nodes.model(ids, tokens, helper.make_tensor_value_info("tokens", TensorProto.INT64, ["rows", length]))
    front.graph.input.append(mask)
    return graph_nodes.join(front, model)
