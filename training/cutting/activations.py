"""Runs the unsplit model on the samples once, and keeps what training needs of it."""

import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cutlayer.errors import InputError
from cutlayer.training.cutting.places import Halves
from cutlayer.training.fit import precision

_SMALLEST_CROP = 0.7


@dataclass(frozen=True)
class Activations:
    """A row for each view of a sample.

    Attributes:
        inputs: What the model was given. It is kept for training that hides it.
        place: The tensor at the place of the cut.
        last: That at the model's last place.
        embedding: What the model's classifier reads, or else its output.
        mask: For text, which tokens are not padding.
    """

    inputs: Tensor
    place: Tensor
    last: Tensor
    embedding: Tensor
    mask: Tensor | None = None

    def __len__(self) -> int:
        return len(self.place)

    def take(self, rows: Tensor, device: torch.device) -> "Activations":
        """These rows, in the precision that training computes in."""

        def gather(x: Tensor) -> Tensor:
            # Grids are stored with their channels last, and are copied fastest as they lie.
            some = x.movedim(1, -1).index_select(0, rows).movedim(-1, 1) if x.ndim == 4 else x.index_select(0, rows)
            return some.to(device, precision.quick_type(device) if x.dtype == torch.bfloat16 else x.dtype)

        return Activations(*map(gather, self.tensors))

    @property
    def tensors(self) -> list[Tensor]:
        return [self.inputs, self.place, self.last, self.embedding, *self.masks]

    @property
    def masks(self) -> list[Tensor]:
        """The further arguments of the model's halves."""
        return [] if self.mask is None else [self.mask]


def for_convolutions(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def record(
    halves: Halves, batches: Iterable[list[Tensor]], count: int, views: int, device: torch.device
) -> Activations:
    """The activations for `count` samples. They lie in temporary files, since they may not fit in memory.

    The first `count` rows are of the samples themselves. Photos may have further `views`, each with `count` rows more.
    These are random crops, and every other one is mirrored. The model is asked about each afresh, so a view need not
    keep its photo's label.
    """
    stores: list[Tensor] = []
    done = 0
    for batch in batches:
        for view in range(views):
            values = run(halves, [_cropped(batch[0], mirror=view % 2 == 1)] if view else batch, device).tensors
            stores = stores or [_on_disk(count * views, value) for value in values]
            for store, value in zip(stores, values, strict=True):
                store[view * count + done :][: len(value)] = value
        done += len(batch[0])
    return Activations(*stores)


@torch.no_grad()
def run(halves: Halves, batch: list[Tensor], device: torch.device) -> Activations:
    x, *mask = (for_convolutions(tensor.to(device)) for tensor in batch)
    with precision.quickly(device):
        place = halves.front(x, *mask)
        last, embedding = halves.rest(place, *mask)
    if not embedding.isfinite().all():
        raise InputError("The model gives NaN or an infinity for a sample. Check the scale of its values.")
    inputs = x.bfloat16() if x.is_floating_point() else x
    return Activations(inputs, place.bfloat16(), last.bfloat16(), embedding.float(), *mask)


def _on_disk(rows: int, like: Tensor) -> Tensor:
    with tempfile.TemporaryFile() as file:
        memory = np.memmap(file, np.uint8, "w+", shape=rows * like[0].numel() * like.element_size())
    values = torch.from_numpy(memory).view(like.dtype)
    if like.ndim == 4:
        return values.view(rows, *like.shape[2:], like.shape[1]).movedim(-1, 1)
    return values.view(rows, *like.shape[1:])


def _cropped(pixels: Tensor, mirror: bool) -> Tensor:
    scales = torch.empty(len(pixels), 2).uniform_(math.sqrt(_SMALLEST_CROP), 1)
    shifts = (1 - scales) * torch.empty_like(scales).uniform_(-1, 1)
    scales[:, 0] *= -1 if mirror else 1
    grid = F.affine_grid(
        torch.cat([scales.diag_embed(), shifts[..., None]], 2), list(pixels.shape), align_corners=False
    )
    return F.grid_sample(pixels, grid, "bicubic", "border", align_corners=False).clamp(0, 255)
