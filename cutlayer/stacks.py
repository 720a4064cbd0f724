"""Runs a head's stacks of linear layers in ONNX Runtime, on a CPU. No device imports this.

ONNX Runtime packs a layer's weights once, where torch does so on every call, and runs a whole stack in one call.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn

from cutlayer import heads
from cutlayer.extractor import Graph
from cutlayer.wire import Array

# A smaller stack gains little from this, and a smaller layer nothing from int8. A larger stack would take too much
# memory while its graph is built.
FEWEST_WEIGHTS, MOST_WEIGHTS = 1 << 16, 1 << 26
# Each graph has its own threads.
MOST_STACKS = 8
_RELUS = (torch.ops.aten.relu.default, torch.ops.aten.relu_.default)

_GRAPH = """
<ir_version: 8, opset_import: ["" : 18, "com.microsoft" : 1]>
stack (float[rows, inputs] x0) => (float[rows, outputs] x{last})
<int64[1] across = {{1}}, float steps = {{127}}, float tiny = {{1e-30}}, float one = {{1}}> {{ {steps} }}
"""
# In each of these, # is the layer's number.
_FLOAT = "y# = Gemm(x#, weights#, bias#)"
# Each row has its own scale, so no caller's rows can change another's answer. Inputs use 7 bits, because x86
# processors without VNNI saturate on 8.
_INT8 = """
    high# = ReduceMax<keepdims = 0>({x}, across)
    safe# = Max(high#, tiny)
    step# = Div(safe#, steps)
    codes# = QuantizeLinear<axis = 0>({x}, step#)
    sums# = com.microsoft.MatMulIntegerToFloat(codes#, weights#, one, scales#)
    column# = Unsqueeze(step#, across)
    scaled# = Mul(sums#, column#)
    y# = Add(scaled#, {bias})
"""
_INT8_AFTER_RELU = _INT8.format(x="x#", bias="bias#")
_INT8_SIGNED = """
    low# = ReduceMin(x#, across)
    raised# = Sub(x#, low#)
    offset# = Gemm(low#, totals#, bias#)
""" + _INT8.format(x="raised#", bias="offset#")


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    relu: bool


class Stack(nn.Module):
    def __init__(self, layers: Sequence[Layer], int8: bool) -> None:
        # Late, because it takes most of a second, and small heads do without.
        import onnx

        super().__init__()
        steps, constants = [], dict[str, Array]()
        for number, (weight, bias, relu) in enumerate(layers):
            matrix, step = weight.detach().numpy().T, _FLOAT
            own = {"weights": matrix, "bias": np.zeros_like(matrix[0]) if bias is None else bias.detach().numpy()}
            if int8 and matrix.size >= FEWEST_WEIGHTS:
                # Not torch's own int8 kernels, which are deprecated, or slower than float32 without AVX-512.
                scales = np.maximum(np.abs(matrix).max(0) / 127, 1e-30)
                codes = (matrix / scales).round().astype("i1")
                own |= {"weights": codes, "scales": scales, "totals": matrix.sum(0)[None]}
                step = _INT8_AFTER_RELU if number and layers[number - 1].relu else _INT8_SIGNED
            steps += [step.replace("#", str(number)), f"x{number + 1} = {'Relu' if relu else 'Identity'}(y{number})"]
            constants |= {f"{name}{number}": value for name, value in own.items()}
        model = onnx.parser.parse_model(_GRAPH.format(last=len(layers), steps="\n".join(steps)))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
        self.graph = Graph(model.SerializeToString(), torch.get_num_threads())

    def forward(self, x: Tensor) -> Tensor:
        y = self.graph({"x0": x.numpy().reshape(-1, x.shape[-1])})
        return torch.from_numpy(y.reshape(*x.shape[:-1], y.shape[-1]))


def fuse(head: nn.Module, int8: bool) -> nn.Module:
    """Replace the head's linear layers, in place."""
    weights = sum(each.numel() for each in head.parameters())
    if not isinstance(head, heads.Classifier) or weights < FEWEST_WEIGHTS:
        return head
    if isinstance(head.logits, fx.GraphModule):
        head.logits = _fuse_exported(head.logits, int8)
    elif isinstance(head.logits, heads.Mlp) and weights <= MOST_WEIGHTS:
        linears = list[Any](head.logits.layers)
        layers = [Layer(each.weight, each.bias, each is not linears[-1]) for each in linears]
        head.logits.add_module("layers", Stack(layers, int8))
    return head


def _fuse_exported(module: fx.GraphModule, int8: bool) -> fx.GraphModule:
    graph, parameters, taken = module.graph, dict(module.named_parameters()), set[fx.Node]()
    room = MOST_STACKS
    for first in list(graph.nodes):
        layers, nodes = ([], []) if first in taken else _stack_from(first, parameters)
        if room and sum(layer.weight.numel() for layer in layers) >= FEWEST_WEIGHTS:
            room -= 1
            module.add_submodule(name := f"stack_at_{first.name}", Stack(layers, int8))
            with graph.inserting_before(first):
                nodes[-1].replace_all_uses_with(graph.call_module(name, first.args[:1]))
            taken.update(nodes)
            for node in reversed(nodes):
                graph.erase_node(node)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
    # A new module holds only what its graph names, so torch's copies of the weights are freed.
    return fx.GraphModule(module, graph)


def _stack_from(node: fx.Node | None, parameters: dict[str, nn.Parameter]) -> tuple[list[Layer], list[fx.Node]]:
    """The layers that begin at this node and feed only one another, and the nodes that they stand for."""
    layers: list[Layer] = []
    nodes: list[fx.Node] = []
    while node and node.target is torch.ops.aten.linear.default and not node.kwargs:
        weight, bias = (_own(argument, parameters) for argument in (*node.args, None)[1:3])
        if weight is None or weight.ndim != 2 or (bias is None and any(node.args[2:])):
            break
        if weight.numel() + sum(layer.weight.numel() for layer in layers) > MOST_WEIGHTS:
            break
        after = _only_user(node)
        relu = after if after and after.target in _RELUS else None
        layers.append(Layer(weight, bias, bool(relu)))
        nodes += [node, relu] if relu else [node]
        node = _only_user(nodes[-1])
    return layers, nodes


def _own(argument: Any, parameters: dict[str, nn.Parameter]) -> Tensor | None:
    """The float32 parameter that an argument names, unless something else uses it too, and so might change it."""
    found = parameters.get(argument.target) if argument and argument.op == "get_attr" else None
    return found if found is not None and found.dtype == torch.float32 and _only_user(argument) else None


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None
