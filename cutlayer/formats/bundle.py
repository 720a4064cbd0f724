"""The bundle: the one file that a device downloads.

It is a zip whose entries are stored without compression, so a client needs no inflater:

    manifest.json      `Manifest`
    extractor.onnx     the graph; its first output is float32 [rows, dim], which the client rounds to codes
    tokenizer.json     for text only
    test/<name>.bin    each input of the self-test, raw and little-endian
    test/values.bin    the float32 values that the graph must return for them

Format 2 adds packed features, a shortened self-test and more kinds of input. A bundle that needs none of them is
written in format 1, so that apps that are already installed can read it.
"""

import io
import math
import zipfile
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from cutlayer.errors import FormatError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.inputs import ArrayInput, Dtype, ImageInput, Input, Size, TableInput, TextInput, WindowInput
from cutlayer.formats.limits import MAX_BUNDLE_BYTES, MAX_TEST_ELEMENTS

_INPUTS_OF_FORMAT_1 = (ArrayInput, WindowInput, ImageInput, TextInput, TableInput)


class TensorSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """An input of the self-test. With a `period`, only that many elements are stored, and they repeat."""

    name: Literal["x", "ids", "mask"]
    dtype: Dtype
    shape: Annotated[list[Size], msgspec.Meta(min_length=1, max_length=8)]
    period: Size | None = None


class SelfTest(msgspec.Struct, frozen=True, omit_defaults=True):
    """Values are compared before they are rounded, so one on the border between two codes cannot fail the test.

    Only every `stride`-th value of the flattened output is stored and compared, starting with the first.
    """

    inputs: Annotated[list[TensorSpec], msgspec.Meta(min_length=1, max_length=2)]
    tolerance: Annotated[float, msgspec.Meta(gt=0)]
    stride: Size = 1

    @property
    def is_shortened(self) -> bool:
        return self.stride > 1 or any(tensor.period for tensor in self.inputs)


class ScoredHead(msgspec.Struct, frozen=True):
    """A head whose answers the graph can score, by its `HeadSpec.id`. The graph gives a column for each label."""

    head_id: str
    labels: list[str]


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    format: Literal[1, 2]
    features: FeatureSpec
    input: Input
    self_test: SelfTest
    # If there are any, the graph's second output holds their scores side by side. It stays on the device.
    scores: list[ScoredHead] = []

    def __post_init__(self) -> None:
        if self.format < lowest_format(self.input, self.features) or (self.format < 2 and self.self_test.is_shortened):
            raise ValueError("the manifest says format 1, but uses what only format 2 has")


def lowest_format(spec: Input, features: FeatureSpec) -> Literal[1, 2]:
    """The lowest format of a bundle with this input and these features."""
    return features.format if isinstance(spec, _INPUTS_OF_FORMAT_1) else 2


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graph: bytes
    test_inputs: dict[str, Array]
    test_values: Array
    tokenizer: bytes | None = None

    @staticmethod
    def read(data: bytes) -> "Bundle":
        if len(data) > MAX_BUNDLE_BYTES:
            raise FormatError(f"The bundle has {len(data):,} bytes, but may have at most {MAX_BUNDLE_BYTES:,}.")
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return _parse(archive)
        # zipfile reports damage through all of these.
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError, OverflowError, OSError) as error:
            raise FormatError(f"The bundle is damaged, or from a newer cutlayer: {error}.") from None

    def write(self) -> bytes:
        """The same bundle always gives the same bytes, because its id is their hash."""
        manifest = self.manifest
        files = {"manifest.json": msgspec.json.encode(manifest), "extractor.onnx": self.graph}
        if self.tokenizer is not None:
            files["tokenizer.json"] = self.tokenizer
        tests = [(test.name, self.test_inputs[test.name].ravel()[: test.period]) for test in manifest.self_test.inputs]
        for name, array in [*tests, ("values", self.test_values)]:
            files[f"test/{name}.bin"] = array.astype(array.dtype.newbyteorder("<")).tobytes()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                entry = zipfile.ZipInfo(name)
                entry.create_system = 0
                archive.writestr(entry, content)
        return buffer.getvalue()


def _parse(archive: zipfile.ZipFile) -> Bundle:
    # Stored entries cannot be larger than the file, which rules out zip bombs.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
        raise ValueError("an entry is compressed")

    def tensor(name: str, dtype: str, shape: list[int], period: int | None = None) -> Array:
        array = np.frombuffer(archive.read(f"test/{name}.bin"), np.dtype(dtype).newbyteorder("<"))
        if array.size != (period or math.prod(shape)):
            raise ValueError(f"test/{name}.bin does not have the shape {[period] if period else shape}")
        if period and math.prod(shape) > MAX_TEST_ELEMENTS:
            raise ValueError(f"test/{name}.bin is repeated to more than {MAX_TEST_ELEMENTS:,} elements")
        return np.resize(array, shape) if period else array.reshape(shape)

    manifest = msgspec.json.decode(archive.read("manifest.json"), type=Manifest)
    tests, stride = manifest.self_test.inputs, manifest.self_test.stride
    rows, dim = tests[0].shape[0], manifest.features.dim
    return Bundle(
        manifest,
        archive.read("extractor.onnx"),
        {test.name: tensor(test.name, test.dtype, test.shape, test.period) for test in tests},
        tensor("values", "float32", [rows, dim] if stride == 1 else [math.ceil(rows * dim / stride)]),
        archive.read("tokenizer.json") if isinstance(manifest.input, TextInput) else None,
    )
