"""Runs a bundle's ONNX graph in torch, which gives the gradient of its features by its input.

The libraries that do this need torchvision, and ONNX Runtime gives no gradients.
"""

from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor

from cutlayer.training.auditor.rebuilding.torch_operators import OPERATORS

# Passing over one value in memory takes about as long as this many multiplications in a convolution.
_VALUE_COST = 20


class UnsupportedGraphError(Exception):
    """The features depend on the input through an operator that has no gradient here."""


class TorchGraph:
    """The graph's first output as a function of the tensor `source`, which is its input or lies on the way.

    Attributes:
        cost: Roughly how many multiplications the last call took for each row.
    """

    def __init__(self, graph: bytes, source: str = "x") -> None:
        model = onnx.load_model_from_string(graph)
        self._output = model.graph.output[0].name
        self._source = source
        self._nodes = _needed_nodes(model.graph, source, self._output)
        if source != "x" and any("x" in node.input for node in self._nodes):
            raise UnsupportedGraphError(f"The features do not follow from {source} alone.")
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
        self._fixed: dict[str, Tensor] = {}
        self._shape: tuple[int, ...] = ()
        self.cost = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        # What does not depend on the input's values, such as a shape, is worked out once for each shape of input.
        if x.shape != self._shape:
            self._shape, self._fixed = x.shape, dict(self._weights)
        values = {**self._fixed, self._source: x}
        self.cost = 0.0
        for node in self._nodes:
            if node.output[0] in self._fixed:
                continue
            inputs = [values[name] if name else None for name in node.input]
            is_fixed = node.op_type == "Shape" or all(name in self._fixed for name in node.input if name)
            try:
                outputs = self._evaluate(node, inputs) if is_fixed else self._differentiate(node, inputs)
            except Exception as error:  # An operator can refuse an attribute or a type in any way.
                raise UnsupportedGraphError(node.op_type) from error
            named = dict(zip(node.output, outputs, strict=False))
            values |= named
            if is_fixed:
                self._fixed |= named
            else:
                self.cost += _cost(node, inputs, outputs[0]) / len(x)
        return values[self._output]

    def _differentiate(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Tensor]:
        if node.op_type not in OPERATORS:
            # A comparison or an index needs no gradient. Floats without one would hide part of the features.
            outputs = self._evaluate(node, inputs)
            if any(output.is_floating_point() for output in outputs):
                raise NotImplementedError
            return outputs
        if node.op_type == "Cast" and not inputs[0].is_floating_point():
            return self._evaluate(node, inputs)
        attributes = {attribute.name: _value(attribute) for attribute in node.attribute}
        result = OPERATORS[node.op_type](*inputs, **attributes)
        return [result] if isinstance(result, Tensor) else list(result)

    def _evaluate(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Tensor]:
        """Run a node with ONNX's own implementation, which knows every operator but gives no gradient."""
        feeds = {name: value.detach().numpy() for name, value in zip(node.input, inputs, strict=True) if name}
        outputs: Any = ReferenceEvaluator(node, opsets=self._opsets).run(None, feeds)
        return [torch.tensor(output) for output in outputs]


def _needed_nodes(graph: onnx.GraphProto, source: str, output: str) -> list[onnx.NodeProto]:
    needed, nodes = {output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output) and source not in node.output:
            needed.update(name for name in node.input if name)
            nodes.append(node)
    return nodes[::-1]


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _cost(node: onnx.NodeProto, inputs: list[Any], output: Tensor) -> int:
    per_value = _VALUE_COST
    if node.op_type == "Conv":
        per_value += inputs[1][0].numel()
    elif node.op_type in ("Gemm", "MatMul"):
        per_value += inputs[0].shape[-1]
    return output.numel() * per_value
