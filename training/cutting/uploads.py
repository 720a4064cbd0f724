"""What the phone could send with no cut: the sample itself, or a photo squeezed by the best picture codecs."""

import io
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

# For each codec, from the largest upload to the smallest: the share of the model's side that is kept, and the quality.
# A photo that must be very small does better with fewer pixels than with a quality near 0.
LADDERS = {
    "WebP": ((1.0, 75), (1.0, 20), (0.75, 10), (0.4, 10)),
    "AVIF": ((1.0, 60), (1.0, 40), (1.0, 25), (0.6, 20)),
}
_AVIF_SPEED = 7


def plain_bytes(samples: Sequence[Any]) -> int:
    """The mean size of the samples as they are."""

    def size(sample: Any) -> int:
        if isinstance(sample, Path):
            return sample.stat().st_size
        return len(sample.encode(errors="ignore")) if isinstance(sample, str) else int(np.asarray(sample).nbytes)

    return round(float(np.mean([size(sample) for sample in samples])))


def squeezed(pixels: Tensor, codec: str, scale: float, quality: int) -> tuple[Tensor, list[int]]:
    """A batch of prepared photos as the server would decode them, and the size of each one's file."""
    photos: Iterator[Image.Image] = map(Image.fromarray, pixels.byte().movedim(1, -1).contiguous().numpy())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        decoded, sizes = zip(*pool.map(partial(_round_trip, codec, scale, quality), photos), strict=True)
    return torch.tensor(np.stack(decoded)).movedim(-1, 1).float(), list(sizes)


def _round_trip(codec: str, scale: float, quality: int, photo: Image.Image) -> tuple[Image.Image, int]:
    small = photo.resize((math.ceil(photo.width * scale), math.ceil(photo.height * scale)), Image.Resampling.LANCZOS)
    file = io.BytesIO()
    small.save(file, codec, quality=quality, speed=_AVIF_SPEED, max_threads=1)
    size = file.tell()
    return Image.open(file).convert("RGB").resize(photo.size, Image.Resampling.BICUBIC), size


def bytes_for(wanted: float, ladder: Sequence[tuple[int, float]]) -> int | None:
    """The size at which one codec's (bytes, score) pairs first reach a score, on a straight line in log bytes."""
    below = None
    for size, score in sorted(ladder):
        if score >= wanted:
            if below is None:
                return size
            return round(below[0] * math.pow(size / below[0], (wanted - below[1]) / (score - below[1])))
        below = size, score
    return None
