"""What an extractor takes, as its manifest states it. `cutlayer.device.inputs` turns samples into these."""

from typing import Annotated, ClassVar, Literal

import msgspec

Size = Annotated[int, msgspec.Meta(ge=1, le=1 << 24)]
Dtype = Literal["uint8", "int32", "int64", "float32"]


class _Input(msgspec.Struct, frozen=True, tag_field="kind"):
    pass


class ArrayInput(_Input, frozen=True, tag="array"):
    """The graph takes `x`, of `dtype` and shape [rows, *shape]."""

    shape: list[Size]
    dtype: Dtype = "float32"


class WindowInput(_Input, frozen=True, tag="window"):
    """The graph takes `x`, float32 [rows, length, channels]. In a recording, a window starts every `stride` steps."""

    length: Size
    stride: Size
    channels: Annotated[list[str], msgspec.Meta(min_length=1)]


class ImageInput(_Input, frozen=True, tag="image", omit_defaults=True):
    """The graph takes `x`, upright RGB uint8 [rows, any height, any width, 3], and stretches it to this size.

    A client may shrink a photo first, to no less than twice this size. Transparency is laid over white.
    `drawing` is a hint that a sample may be drawn by hand. "digit" is one digit, white on black and centred, and
    "symbol" any such shape, in its own proportions. Readers ignore other values.
    """

    height: Size
    width: Size
    drawing: str | None = None


class AudioInput(_Input, frozen=True, tag="audio"):
    """The graph takes `x`, float32 [rows, length]: one channel from -1 to 1, with `rate` samples a second.

    A client takes the part of a longer recording that holds its sound, and pads a shorter one on the right with 0.
    It refuses a recording that is silent, whose rate is under `least_rate`, or whose sound lasts fewer than `shortest`
    samples. Unless the model is for `steady` sounds, it also refuses even noise, and sound that outlasts `length`.
    """

    # Resamplers differ in what they do to pitches above this share of the rate.
    USABLE_BAND: ClassVar[float] = 0.45

    rate: Annotated[int, msgspec.Meta(ge=1000, le=384_000)]
    length: Size
    least_rate: Annotated[int, msgspec.Meta(ge=0)] = 0
    shortest: Annotated[int, msgspec.Meta(ge=0)] = 0
    steady: bool = False


class TextInput(_Input, frozen=True, tag="text", omit_defaults=True):
    """The graph takes `ids` and `mask`, int64 [rows, tokens], both padded on the right with 0.

    Text is put in NFC and trimmed. `max_tokens` counts the tokenizer's special tokens, which survive the cut.
    `column` names the table column that the model was trained on, if there was one.
    """

    max_tokens: Size
    column: str | None = None


class Column(msgspec.Struct, frozen=True):
    """A column of numbers, or of `categories`, which are compared in NFKC, trimmed and in lower case."""

    name: str
    categories: list[str] | None = None


class TableInput(_Input, frozen=True, tag="table"):
    """The graph takes `x`, float32 [rows, columns]: a number or NaN if missing; a category's index or -1 if unknown."""

    columns: Annotated[list[Column], msgspec.Meta(min_length=1)]


Input = ArrayInput | WindowInput | ImageInput | AudioInput | TextInput | TableInput
