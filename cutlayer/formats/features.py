"""Features as they travel: rows of codes, in a byte each or packed into bits, or of little-endian float32 values."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from cutlayer.errors import InputError
from cutlayer.formats.limits import MAX_DIM

Array = NDArray[Any]
_Length = Annotated[int, msgspec.Meta(ge=1, le=MAX_DIM)]


class FeatureSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one sample becomes: `dim` codes of `levels` values each, or `dim` floats.

    Attributes:
        shape: How a row's values are arranged, such as (channels, height, width). Graphs and heads pass flat rows.
        packed: Whether a code travels in `code_bits` bits rather than in a byte. The lowest bit goes first, and zeros
            fill each row's last byte.
    """

    dim: _Length
    dtype: Literal["uint8", "float32"]
    # A default from a factory is not omitted, and format 1 promises `"levels": null`.
    levels: Annotated[int, msgspec.Meta(ge=2, le=256)] | None = msgspec.field(default_factory=lambda: None)
    shape: Annotated[tuple[_Length, ...], msgspec.Meta(min_length=1, max_length=8)] | None = None
    packed: bool = False

    def __post_init__(self) -> None:
        if (self.dtype == "uint8") != (self.levels is not None):
            raise ValueError("uint8 features have levels, and float32 features have none")
        if self.packed and not self.levels:
            raise ValueError("only codes can be packed")
        if self.shape and math.prod(self.shape) != self.dim:
            raise ValueError(f"the shape {list(self.shape)} does not hold {self.dim} values")

    @staticmethod
    def of(shape: Sequence[int], levels: int | None = None) -> "FeatureSpec":
        """Floats of this shape or, with `levels`, codes. They are packed if that makes a row shorter."""
        dim = math.prod(shape)
        plain = FeatureSpec(dim, "uint8" if levels else "float32", levels, tuple(shape) if len(shape) > 1 else None)
        if not levels:
            return plain
        packed = msgspec.structs.replace(plain, packed=True)
        return packed if packed.row_bytes < plain.row_bytes else plain

    @property
    def format(self) -> Literal[1, 2]:
        """The lowest format of a bundle or a release that can hold these features."""
        return 2 if self.packed else 1

    @property
    def code_bits(self) -> int:
        """The bits that one value takes on the wire."""
        if not self.levels:
            return 32
        return (self.levels - 1).bit_length() if self.packed else 8

    @property
    def bits(self) -> float:
        """The most information that one row can hold."""
        return self.dim * (math.log2(self.levels) if self.levels else 32.0)

    @property
    def middle(self) -> float:
        """The value halfway between the lowest code and the highest. Floats are centred on 0 already."""
        return (self.levels - 1) / 2 if self.levels else 0.0

    @property
    def row_bytes(self) -> int:
        return (self.dim * self.code_bits + 7) // 8

    def encode(self, rows: Any) -> bytes:
        """Check rows of numbers, and return them as wire bytes."""
        try:
            array = np.asarray(rows)
        except ValueError:
            raise InputError(f"The rows of features differ in length. Each needs {self.dim} numbers.") from None
        if array.ndim != 2 or not len(array) or array.dtype.kind not in "uif":
            raise InputError(f"Features must be one or more rows, each a list of {self.dim} numbers.")
        if array.shape[1] != self.dim:
            raise InputError(f"Each row of features has length {array.shape[1]}, but this extractor makes {self.dim}.")
        if not self.levels:
            with np.errstate(over="ignore"):
                array = array.astype("<f4", copy=False)
        self._check_values(array)
        if self.levels:
            array = array.astype("u1", copy=False)
        return (_pack(array, self.code_bits) if self.packed else array).tobytes()

    def check(self, data: bytes) -> int:
        """Check wire bytes, and return how many rows they hold."""
        if not data or len(data) % self.row_bytes:
            values = f"codes packed into {self.code_bits} bits each" if self.packed else f"{self.dtype} values"
            raise InputError(
                f"The features' length is {len(data)} bytes, but a row of {self.dim} {values} "
                f"takes {self.row_bytes}. Send one or more whole rows."
            )
        if self.packed and (used := self.dim * self.code_bits % 8):
            last_bytes = np.frombuffer(data, "u1").reshape(-1, self.row_bytes)[:, -1:]
            _require(last_bytes >> used == 0, "bits after its last code. Codes are packed from the lowest bit up")
        # Where the codes use all that their bits can hold, none can be out of range.
        if self.levels != 1 << self.code_bits:
            self._check_values(self.decode(data))
        return len(data) // self.row_bytes

    def decode(self, data: bytes | bytearray) -> Array:
        """Wire bytes as an array of [rows, dim]."""
        if self.packed:
            return _unpack(np.frombuffer(data, "u1").reshape(-1, self.row_bytes), self.dim, self.code_bits)
        return np.frombuffer(data, "u1" if self.levels else "<f4").reshape(-1, self.dim)

    def _check_values(self, array: Array) -> None:
        # Messages give the row and never the value, because features must not reach logs.
        if not self.levels or array.dtype.kind == "f":
            _require(np.isfinite(array), "NaN, an infinity or a value too large for float32")
        if self.levels:
            good = array < self.levels
            if array.dtype.kind != "u":
                good &= (array >= 0) & (array == np.floor(array))
            _require(good, f"a code out of range. Codes are whole numbers from 0 to {self.levels - 1}")


def _pack(codes: Array, width: int) -> Array:
    bits = np.stack([codes >> place & 1 for place in range(width)], axis=2)
    return np.packbits(bits.reshape(len(codes), -1), axis=1, bitorder="little")


def _unpack(rows: Array, dim: int, width: int) -> Array:
    bits = np.unpackbits(rows, axis=1, count=dim * width, bitorder="little")
    codes = bits[:, ::width].copy()
    for place in range(1, width):
        codes |= bits[:, place::width] << place
    return codes


def _require(good: Array, fault: str) -> None:
    if np.count_nonzero(good) != good.size:
        raise InputError(f"Row {good.all(axis=1).argmin()} of the features holds {fault}.")
