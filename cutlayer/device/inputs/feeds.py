"""From files to samples, and from samples to the graph's inputs. Devices and training share this one path."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cutlayer.device.inputs import arrays, audio, rows
from cutlayer.device.inputs.samples import Samples
from cutlayer.device.inputs.tables.reading import Reading
from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import ArrayInput, AudioInput, ImageInput, Input, TableInput, TextInput, WindowInput

_BATCH_ROWS = 64
_BATCH_BYTES = 1 << 22
# Attention's memory grows with the square of a text's length.
_BATCH_TOKENS = 1024


class Feeder:
    def __init__(self, spec: Input, tokenizer: bytes | None = None) -> None:
        self.spec = spec
        self.prepare: Callable[[Any], Array]
        match spec:
            case ArrayInput():
                self.prepare = partial(arrays.array, spec)
            case WindowInput():
                self.prepare = partial(arrays.window, spec)
            case TableInput():
                self.prepare = rows.RowEncoder(spec)
            case ImageInput():
                from cutlayer.device.inputs import image

                self.prepare = partial(image.pixels, spec)
            case AudioInput():
                self.prepare = partial(audio.clip, spec)
            case TextInput():
                from cutlayer.device.inputs import text

                self.prepare = text.Tokenizer(spec, tokenizer or b"").ids

    def batches(self, samples: Iterable[Any]) -> Iterator[dict[str, Array]]:
        """The graph's inputs for these samples, in order, with one batch in memory at a time."""
        if isinstance(self.spec, ArrayInput) and (block := arrays.block(self.spec, samples)) is not None:
            step = min(_BATCH_ROWS, _BATCH_BYTES // (block[0].size * 4) + 1)
            for start in range(0, len(block), step):
                yield {"x": arrays.numbers(block[start : start + step], self.spec.dtype)}
            return
        is_text = isinstance(self.spec, TextInput)
        batch: list[Array] = []
        size = 0
        for sample in samples:
            x = self.prepare(sample)
            full = len(batch) == _BATCH_ROWS or size > (_BATCH_TOKENS * 8 if is_text else _BATCH_BYTES)
            if batch and (full or (not is_text and x.shape != batch[0].shape)):
                yield self._stack(batch)
                batch, size = [], 0
            batch.append(x)
            size += x.nbytes
        if batch:
            yield self._stack(batch)

    def _stack(self, batch: list[Array]) -> dict[str, Array]:
        if isinstance(self.spec, TextInput):
            from cutlayer.device.inputs import text

            return text.pad(batch)
        return {"x": np.stack(batch)}


def read(spec: Input, path: Path) -> Samples:
    """The samples in one file."""
    (samples,) = read_parts(spec, path, Reading())
    return samples


def read_parts(spec: Input, path: Path, reading: Reading) -> Iterable[Samples]:
    """The samples in one file, in one or more parts. `reading` matters only for tables."""
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    suffix = path.suffix.lower()
    if isinstance(spec, AudioInput):
        return [Samples([path])]
    if suffix in arrays.SUFFIXES and not isinstance(spec, TableInput):
        return [Samples(_from_array(spec, arrays.samples(path, arrays.load(path)), many=suffix == ".npz"))]
    if isinstance(spec, ImageInput):
        return [Samples([path])]
    if isinstance(spec, ArrayInput):
        raise InputError(f"This model takes arrays, so {path.name} must be an .npy or .npz file.")
    # Loaded late, since the libraries that read tables are slow to import.
    from cutlayer.device.inputs.tables import table_samples

    return table_samples.read(spec, path, reading)


def _from_array(spec: Input, x: Array, many: bool) -> Sequence[Any]:
    """The samples in an array, which may be one sample, a stack of them, or a recording."""
    match spec:
        case WindowInput() if x.ndim < 3 and not (len(spec.channels) == 1 and x.shape[1:] == (spec.length,)):
            return arrays.windows(spec, x)
        case ArrayInput():
            fits = x.ndim <= len(spec.shape) and x.size == np.prod(spec.shape)
            too_flat_for_a_stack = x.ndim < 2 and spec.shape not in ([], [1])
            is_one = bool(fits) or too_flat_for_a_stack
        case ImageInput():
            is_stack = many or x.shape[1:] == (spec.height, spec.width)
            has_channels = x.ndim == 3 and (x.shape[0] in (1, 3, 4) or x.shape[2] in (1, 3, 4))
            is_one = x.ndim < 3 or (has_channels and not is_stack)
        case _:
            is_one = x.ndim == 0
    return [x[()]] if is_one else list(x)
