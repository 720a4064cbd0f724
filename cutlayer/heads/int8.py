"""Rewrites a head's ONNX graph so that its matrix products and convolutions run in 8 bits.

No scale is taken from a batch, so one caller's rows cannot change another's answer. A matrix product scales each block
of each row by itself. ONNX Runtime has no such convolution, so those use ranges that were measured on samples.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from cutlayer.device.graph import Graph
from cutlayer.formats.features import Array
from cutlayer.heads.graphs import INPUT

# The lowest and the highest value of tensors in a graph, by name.
Ranges = Mapping[str, Sequence[float]]

# Smaller layers take little of a head's time, and are often those that 8 bits harm most.
MIN_MATRIX_WEIGHTS = 1 << 16
MIN_CONVOLUTION_WEIGHTS = 1 << 12
_BLOCK = 64
# Seven bits, because x86 processors without VNNI overflow on a convolution's weights of eight.
_TOP_FILTER_CODE = 63
_TINY = 1e-30
_MEASURED_TOGETHER = 4


def measure_ranges(model: onnx.ModelProto, rows: Array) -> dict[str, tuple[float, float]]:
    """The range, over these rows, of each tensor that an 8-bit convolution reads or writes."""
    names = list({name: None for node, result in _Editor(model).convolution_steps() for name in _ends(node, result)})
    if not names:
        return {}
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    graph = Graph(probe.SerializeToString())
    # Zero is in every range, because padding must have a code.
    low, high = np.zeros(len(names)), np.zeros(len(names))
    for start in range(0, len(rows), _MEASURED_TOGETHER):
        tensors = graph.outputs({INPUT: rows[start : start + _MEASURED_TOGETHER].astype(np.float32)})
        low = np.fmin(low, [tensor.min() for tensor in tensors])
        high = np.fmax(high, [tensor.max() for tensor in tensors])
    return dict(zip(names, zip(low.tolist(), high.tolist(), strict=True), strict=True))


def quantize(model: onnx.ModelProto, ranges: Ranges) -> None:
    """Change the graph in place. `ranges` come from `measure_ranges`."""
    editor = _Editor(model)
    for node, result in editor.convolution_steps():
        if all(name in ranges for name in _ends(node, result)):
            editor.quantize_step(node, result, ranges)
    for node in model.graph.node:
        if node.op_type in ("MatMul", "Gemm"):
            editor.quantize_product(node)
    editor.finish()


def _ends(node: NodeProto, result: NodeProto) -> list[str]:
    """The tensors that a convolution or an addition reads, other than weights, and the one that it leads to."""
    return [*node.input[: 1 if node.op_type == "Conv" else 2], result.output[0]]


class _Editor:
    """Collects new nodes and constants, and puts them in the graph at the end."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self.readers[name].append(node)
        # New nodes, by the first output of the node that they stand before or after.
        self.before: dict[str, list[NodeProto]] = defaultdict(list)
        self.after: dict[str, list[NodeProto]] = defaultdict(list)
        # Tensors that every reader now gets rounded.
        self.rounded: set[str] = set()
        self.added = 0

    def convolution_steps(self) -> list[tuple[NodeProto, NodeProto]]:
        """Large convolutions and the residual additions between them, each with its ReLU or else itself."""
        steps = []
        touched: set[str] = set()
        for node in self.model.graph.node:
            is_large = node.op_type == "Conv" and self._weight_count(node.input[1]) >= MIN_CONVOLUTION_WEIGHTS
            if (is_large and all(name in self.constants for name in node.input[1:])) or (
                node.op_type == "Add" and touched.issuperset(node.input)
            ):
                readers = self.readers[node.output[0]]
                result = readers[0] if [reader.op_type for reader in readers] == ["Relu"] else node
                steps.append((node, result))
                touched.update(_ends(node, result))
        return steps

    def quantize_step(self, node: NodeProto, result: NodeProto, ranges: Ranges) -> None:
        """Round what goes in and what comes out. ONNX Runtime fuses that pattern into one integer operator."""
        *inputs, output = _ends(node, result)
        before = self.before[node.output[0]]
        for index, name in enumerate(inputs):
            if name not in self.rounded:
                node.input[index] = self._name()
                before += self._rounded(name, node.input[index], ranges[name])
        if node.op_type == "Conv":
            before += self._integer_filters(node, _scale(ranges[inputs[0]]))
        self._follow(result, lambda exact: self._rounded(exact, output, ranges[output]))
        self.rounded.add(output)

    def quantize_product(self, node: NodeProto) -> None:
        """Turn a product with a large matrix of weights into ONNX Runtime's MatMulNBits."""
        options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        is_plain = not options.get("transA") and options.get("alpha", 1) == options.get("beta", 1) == 1
        if not is_plain or self._weight_count(node.input[1]) < MIN_MATRIX_WEIGHTS:
            return
        matrix = numpy_helper.to_array(self.constants[node.input[1]])
        if matrix.ndim != 2:
            return
        matrix = matrix if options.get("transB") else matrix.T
        outputs, inputs = matrix.shape
        blocks = np.pad(matrix, [(0, 0), (0, -inputs % _BLOCK)]).reshape(outputs, -1, _BLOCK)
        scales = np.maximum(np.abs(blocks).max(2, keepdims=True) / 127, _TINY)
        codes = ((blocks / scales).round() + 128).astype(np.uint8)
        source, _, *bias = node.input
        node.CopyFrom(
            helper.make_node(
                "MatMulNBits",
                [source, self._constant(codes), self._constant(scales.ravel())],
                list(node.output),
                domain="com.microsoft",
                K=inputs,
                N=outputs,
                bits=8,
                block_size=_BLOCK,
                # Compute in int8 too, rather than only store in it.
                accuracy_level=4,
            )
        )
        if bias:
            output = node.output[0]
            self._follow(node, lambda product: [helper.make_node("Add", [product, *bias], [output])])

    def finish(self) -> None:
        graph = self.model.graph
        nodes = [
            each for node in graph.node for each in (*self.before[node.output[0]], node, *self.after[node.output[0]])
        ]
        del graph.node[:]
        graph.node.extend(nodes)
        self.model.opset_import.append(helper.make_opsetid("com.microsoft", 1))

    def _follow(self, node: NodeProto, followers: Callable[[str], list[NodeProto]]) -> None:
        """Give the node's output a new name, from which the followers make the old one."""
        old, node.output[0] = node.output[0], self._name()
        self.before[node.output[0]] = self.before.pop(old, [])
        self.after[node.output[0]] = followers(node.output[0])

    def _rounded(self, source: str, target: str, extent: Sequence[float]) -> list[NodeProto]:
        scale, codes = _scale(extent), self._name()
        grid = [self._constant(scale), self._constant(np.array(round(-extent[0] / float(scale)), np.uint8))]
        return [
            helper.make_node("QuantizeLinear", [source, *grid], [codes]),
            helper.make_node("DequantizeLinear", [codes, *grid], [target]),
        ]

    def _integer_filters(self, node: NodeProto, input_scale: Array) -> Iterator[NodeProto]:
        filters = numpy_helper.to_array(self.constants[node.input[1]])
        scales = np.abs(filters).reshape(len(filters), -1).max(1) / _TOP_FILTER_CODE
        if len(node.input) > 2:
            bias = numpy_helper.to_array(self.constants[node.input[2]])
            # A filter that training has all but switched off needs a scale at which its bias still fits in 32 bits.
            scales = np.maximum(scales, np.abs(bias) / input_scale / (1 << 30))
        scales = np.maximum(scales, 1e-12)
        parts = [(_round_filters((filters.T / scales).T), scales)]
        if len(node.input) > 2:
            parts.append(((bias / (scales * input_scale)).round().astype(np.int32), scales * input_scale))
        for index, (codes, scale) in enumerate(parts, 1):
            node.input[index] = self._name()
            stored = [self._constant(each) for each in (codes, scale, np.zeros(len(codes), codes.dtype))]
            yield helper.make_node("DequantizeLinear", stored, [node.input[index]], axis=0)

    def _weight_count(self, name: str) -> int:
        tensor = self.constants.get(name)
        return int(np.prod(tensor.dims)) if tensor and tensor.data_type == TensorProto.FLOAT else 0

    def _constant(self, array: Array) -> str:
        name = self._name()
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def _name(self) -> str:
        self.added += 1
        return f"int8.{self.added}"


def _round_filters(filters: Array) -> Array:
    """Round so that the errors within each kernel cancel. Neighbouring inputs are alike, so they would else add up."""
    kernel_size = int(np.prod(filters.shape[2:]))
    groups = filters.reshape(-1, kernel_size) if kernel_size > 1 else filters.reshape(len(filters), -1)
    codes = groups.round()
    errors = groups - codes
    shortfall = errors.sum(1, keepdims=True).round()
    # The weights that were nearest to rounding the other way now do.
    ranks = (-errors * np.sign(shortfall)).argsort(1).argsort(1)
    codes += np.sign(shortfall) * (ranks < np.abs(shortfall))
    return np.asarray(codes.reshape(filters.shape), np.int8)


def _scale(extent: Sequence[float]) -> Array:
    low, high = extent
    return np.array(max((high - low) / 255, 1e-12), np.float32)
