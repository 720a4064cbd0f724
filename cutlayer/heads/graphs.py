"""A head as one ONNX graph, from rows of float32 features to its outputs. None of this needs torch.

An exported head's file is torch's zip archive. Its graph is one more member, which torch passes over.
"""

import io
import zipfile

import numpy as np
import onnx
import safetensors.numpy
from onnx import TensorProto, helper, numpy_helper

from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import HeadSpec

INPUT = "features"
_MEMBER = "/onnx/head.onnx"


def graph_of(spec: HeadSpec, weights: bytes, features: FeatureSpec) -> onnx.ModelProto | None:
    """The head's graph, or None if only torch can run it."""
    if spec.kind == "mlp":
        return _mlp_graph(weights, len(spec.config["hidden"]) + 1, features)
    if spec.kind == "exported":
        with zipfile.ZipFile(io.BytesIO(weights)) as archive:
            for name in archive.namelist():
                if name.endswith(_MEMBER):
                    return onnx.load_model_from_string(archive.read(name))
    return None


def with_graph(archive: bytes, graph: bytes) -> bytes:
    """An exported head's archive with its graph added."""
    buffer = io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as members:
        # torch refuses an archive with more than one top folder.
        folder = members.namelist()[0].partition("/")[0]
        # A ZipInfo has a fixed date, so equal heads have equal digests.
        members.writestr(zipfile.ZipInfo(folder + _MEMBER), graph)
    return buffer.getvalue()


def _mlp_graph(weights: bytes, layers: int, features: FeatureSpec) -> onnx.ModelProto:
    """What `modules.Mlp` computes."""
    tensors = safetensors.numpy.load(weights)
    if features.middle:
        # The scaling of codes to between -1 and 1 is folded into the first layer.
        tensors["layers.0.bias"] = tensors["layers.0.bias"] - tensors["layers.0.weight"].sum(1)
        tensors["layers.0.weight"] = tensors["layers.0.weight"] / np.float32(features.middle)
    nodes: list[onnx.NodeProto] = []
    value = INPUT
    for layer in (f"layers.{number}" for number in range(layers)):
        if nodes:
            nodes.append(helper.make_node("Relu", [value], [f"{layer}.input"]))
            value = f"{layer}.input"
        nodes.append(helper.make_node("Gemm", [value, f"{layer}.weight", f"{layer}.bias"], [layer], transB=1))
        value = layer
    graph = helper.make_graph(
        nodes,
        "mlp",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["rows", features.dim])],
        [helper.make_tensor_value_info(value, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(tensor, name) for name, tensor in tensors.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
