"""Stores a large graph's weights in fewer bits. It still computes in float32, which every runtime does alike."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cutlayer.device.extractor import Extractor
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.inputs import Input
from cutlayer.training import progress
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.export import onnx_export

SMALL = 450_000
AGREEMENT = 0.995
_SAMPLES = 400


def narrow(model: onnx.ModelProto, bits: int, spared_below: int = 0) -> onnx.ModelProto:
    """The graph with weights of 8 or 16 bits. Tensors of fewer than `spared_below` weights get 16 in any case."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph, nodes = result.graph, []
    for tensor in list(graph.initializer):
        if tensor.data_type != TensorProto.FLOAT or len(tensor.dims) < 2 or np.prod(tensor.dims) < 2048:
            continue
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        # One scale for each slice along the first axis: a filter, or a token's vector.
        own_bits = 16 if weights.size < spared_below else bits
        top = 2 ** (own_bits - 1) - 1
        scale = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True).clip(min=1e-30) / np.float32(top)
        whole = (weights / scale).round()
        stored = whole.astype(np.int8) if own_bits == 8 else whole.astype(np.float16)
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}.stored"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        # Not DequantizeLinear, which runtimes fuse into integer arithmetic that differs between processors.
        nodes.append(helper.make_node("Cast", [f"{name}.stored"], [f"{name}.whole"], to=TensorProto.FLOAT))
        nodes.append(helper.make_node("Mul", [f"{name}.whole", f"{name}.scale"], [name]))
    for node in reversed(nodes):
        graph.node.insert(0, node)
    return result


def smallest(
    model: onnx.ModelProto,
    spec: Input,
    tokenizer: bytes | None,
    features: FeatureSpec,
    data: Dataset,
    val: Array,
    expected: Array,
) -> tuple[Bundle, dict[str, float]]:
    """The smallest bundle whose features for the samples `val` agree with those that training `expected`."""
    some = np.random.default_rng(0).permutation(len(val))[:_SAMPLES]
    for bits in (8, 16, 32) if model.ByteSize() > SMALL else (32,):
        bundle = onnx_export.make_bundle(model if bits == 32 else narrow(model, bits), spec, features, tokenizer)
        sent = data.extract(Extractor(bundle), val[some])
        slack = 0 if features.levels else 0.01 * expected.std()
        same = np.abs(sent - expected[some]) <= slack
        # Among a few codes, each one decides the answer.
        agreement = float(np.mean(same.all(axis=1) if features.dim <= 16 else same))
        if agreement >= AGREEMENT:
            break
        progress.say(f"With {bits}-bit weights, {agreement:.1%} of the features agree with training.")
    return bundle, {"bits": bits, "agreement": round(agreement, 4)}
