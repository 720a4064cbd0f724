"""Builds the first nodes of a graph by hand, and puts them before an exported one."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cutlayer.formats.features import Array
from cutlayer.training.export.onnx_export import IR_VERSION, OPSET


class Nodes:
    """Collects nodes and constants, whose names start with `prefix`. Each method returns its tensor's name."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}.{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.int64) -> str:
        name = f"{self._prefix}.constant.{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def model(self, x: onnx.ValueInfoProto, result: str, output: onnx.ValueInfoProto) -> onnx.ModelProto:
        """The graph from `x` to the tensor `result`, which it returns as `output`."""
        nodes = [*self._nodes, helper.make_node("Identity", [result], [output.name])]
        graph = helper.make_graph(nodes, "front", [x], [output], self._constants)
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])


def example_after(front: onnx.ModelProto) -> dict[str, Array]:
    """Two rows like those that `front` gives, with which to export what follows it."""
    (output,) = front.graph.output
    shape = [axis.dim_value for axis in output.type.tensor_type.shape.dim[1:]]
    return {output.name: np.zeros((2, *shape), np.float32)}


def join(front: onnx.ModelProto, model: onnx.ModelProto) -> onnx.ModelProto:
    """Put `front` before a graph whose input has the name of its output."""
    first, rest = front.graph, model.graph
    graph = helper.make_graph(
        [*first.node, *rest.node], "extractor", first.input, rest.output, [*first.initializer, *rest.initializer]
    )
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=model.opset_import)
