"""From a torch module to a bundle that old mobile runtimes can load."""

import itertools
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import onnx
import torch
from torch import nn
from torch.export import ExportedProgram

from cutlayer.device.graph import Graph
from cutlayer.device.inputs.feeds import Feeder
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle, Manifest, SelfTest, TensorSpec, lowest_format
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.inputs import ArrayInput, AudioInput, ImageInput, Input, TableInput, TextInput, WindowInput

IR_VERSION = 8
OPSET = 18
_TEST_ROWS = 3
# A shortened self-test stores about this many elements of its input, and as many values. It is a prime, so that rows
# and channels of the repeated input differ.
_SHORT_TEST_ELEMENTS = 4099
# Shortening needs format 2, which apps that are already installed refuse. Saving less than this is not worth that.
_LARGE_TEST_BYTES = 256 << 10


def to_onnx(
    module: nn.Module | ExportedProgram, example: dict[str, Array], outputs: Sequence[str] = ("values",)
) -> onnx.ModelProto:
    """Export a module, on the CPU and in eval mode, or a traced program. The example's values are not stored."""
    # Ids and their mask vary in length as well as in number.
    axes = {0: "rows", 1: "tokens"} if "ids" in example else {0: "rows"}
    try:
        with quiet():
            program = torch.onnx.export(
                module,
                tuple(torch.tensor(array) for array in example.values()),
                input_names=list(example),
                output_names=list(outputs),
                dynamic_shapes=tuple(axes for _ in example),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"The extractor cannot be exported to ONNX: {cause(error)}") from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    _strip(model)
    return model


def cause(error: BaseException) -> str:
    """The first line of the innermost error, which torch wraps in pages of advice."""
    if error.__cause__:
        return cause(error.__cause__)
    return str(error).strip().split("\n")[0] or type(error).__name__


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the exporters' remarks about their own internals, which a user cannot act on."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _strip(message: Any) -> None:
    """Remove annotations at any depth: they hold local paths and source lines."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _strip(child)


def synthetic(spec: Input, tokenizer: bytes | None = None) -> dict[str, Array]:
    """A batch of inputs that owes nothing to any real sample."""
    rng = np.random.default_rng(0)
    rows = _TEST_ROWS
    match spec:
        case ArrayInput():
            # Two rows of a large input keep the bundle small. Whole numbers may be indices, and 0 and 1 always fit.
            noise = rng.random((2, *spec.shape))
            return {"x": (noise if spec.dtype == "float32" else noise.round()).astype(spec.dtype)}
        case WindowInput():
            return {"x": rng.normal(size=(rows, spec.length, len(spec.channels))).astype(np.float32)}
        case TableInput():
            return {"x": rng.integers(-1, 3, (rows, len(spec.columns))).astype(np.float32)}
        case ImageInput():
            # Larger than a small network's input on one side, so that the resize is tested both ways.
            return {"x": rng.integers(0, 256, (rows, 75, 21, 3), np.uint8)}
        case AudioInput():
            return {"x": rng.normal(scale=0.1, size=(2, spec.length)).astype(np.float32)}
        case TextInput():
            texts = ["A short test.", "Naïve café, 東京 and 🙂 make a longer one than that", "0123456789"]
            return next(Feeder(spec, tokenizer).batches(texts))


def make_bundle(
    model: onnx.ModelProto,
    spec: Input,
    features: FeatureSpec,
    tokenizer: bytes | None = None,
    test_inputs: dict[str, Array] | None = None,
    shorten_large_test: bool = False,
) -> Bundle:
    """The bundle, with a self-test of the graph's first output. `test_inputs` are stored, so they must be made up.

    The self-test is shortened if the bundle needs format 2 anyway or, with `shorten_large_test`, if it is large.
    """
    graph = model.SerializeToString(deterministic=True)
    inputs = test_inputs or synthetic(spec, tokenizer)
    count = len(next(iter(inputs.values()))) * features.dim
    is_large = 4 * count + sum(x.nbytes for x in inputs.values()) > _LARGE_TEST_BYTES
    shorten = lowest_format(spec, features) > 1 or (shorten_large_test and is_large)
    stride = _stride(count, features.dim) if shorten else 1
    period = None
    if shorten and "x" in inputs and inputs["x"].size > _SHORT_TEST_ELEMENTS:
        period = _SHORT_TEST_ELEMENTS
        inputs = {"x": np.resize(inputs["x"].ravel()[:period], inputs["x"].shape)}

    values = Graph(graph, threads=1)(inputs)
    if not np.isfinite(values).all():
        raise InputError("The extractor gives NaN or an infinity for made-up inputs, so it has no self-test.")
    # Processors differ in the last digits of a float; a broken runtime differs by far more.
    tolerance = 2e-3 * max(1.0, float(np.abs(values).max()))
    if features.levels:
        tolerance += 0.05
    tensors = [{"name": name, "dtype": x.dtype.name, "shape": x.shape, "period": period} for name, x in inputs.items()]
    test = SelfTest(msgspec.convert(tensors, list[TensorSpec]), float(f"{tolerance:.2g}"), stride)
    manifest = Manifest(2 if test.is_shortened else lowest_format(spec, features), features, spec, test)
    return Bundle(manifest, graph, inputs, values if stride == 1 else values.ravel()[::stride], tokenizer)


def _stride(count: int, dim: int) -> int:
    """A step through `count` values that shares no factor with a row's length, and so favours no channel or place."""
    least = math.ceil(count / _SHORT_TEST_ELEMENTS)
    return next(stride for stride in itertools.count(least) if math.gcd(stride, dim) == 1)
