"""A model as one flat graph of operators, from which any stretch can be taken as a module of its own."""

import contextlib
import io
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from cutlayer.errors import InputError
from cutlayer.heads import graph_repairs
from cutlayer.training.export import onnx_export

aten = torch.ops.aten

_CONVOLUTIONS = (aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)


def trace(module: nn.Module, example: Sequence[Tensor]) -> fx.GraphModule:
    """The frozen module's graph, for any number of rows. No operator in it changes a tensor in place."""
    rows = tuple({0: torch.export.Dim("rows")} for _ in example)
    try:
        # A failed export prints the graph so far.
        with onnx_export.quiet(), contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(module, tuple(example), dynamic_shapes=rows)
            traced: fx.GraphModule = program.run_decompositions({}).module(check_guards=False)
    except Exception as error:  # the user's own code runs here, and may raise anything
        raise InputError(
            f"The model cannot be exported for any number of rows: {onnx_export.cause(error)} "
            "Write it in torch operations alone, with no loop over rows and no `if` on a tensor's values."
        ) from None
    for node in list(traced.graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            # These insist on float32, and training runs the graph in 16 bits.
            traced.graph.erase_node(node)
        elif node.target is aten.clone.default:
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)
        elif node.target is aten._native_batch_norm_legit_no_training.default:
            _fold_batch_norm(traced, node)
    traced.graph.eliminate_dead_code()
    graph_repairs.repair(traced)
    return traced.requires_grad_(False)


def _fold_batch_norm(traced: fx.GraphModule, norm: fx.Node) -> None:
    """Make a batch norm part of the convolution before it, which saves training two passes over each activation."""
    arguments: Any = norm.args
    convolution, scale, shift, mean, variance, _, epsilon = arguments
    if convolution.target not in _CONVOLUTIONS or len(convolution.users) > 1:
        return
    source, weight, *others = convolution.args
    nodes = (weight, others[0] if others else None, mean, variance, scale, shift)
    if any(node is not None and node.op != "get_attr" for node in nodes):
        return
    values: list[Any] = [node and stored(traced, node) for node in nodes]
    weight, bias, mean, variance, scale, shift = values
    folded: list[fx.Node] = []
    for value in nn.utils.fuse_conv_bn_weights(weight, bias, mean, variance, epsilon, scale, shift):
        name = f"{convolution.name}_folded_{len(folded)}"
        traced.register_parameter(name, value)
        with traced.graph.inserting_before(convolution):
            folded.append(traced.graph.get_attr(name))
    convolution.args = (source, *folded, *others[1:])
    for item in norm.users:
        item.replace_all_uses_with(convolution)
    # The pair now ends where the batch norm did, which matters to the names of places.
    convolution.meta["nn_module_stack"] = norm.meta.get("nn_module_stack", {})


def stored(traced: fx.GraphModule, node: fx.Node) -> Any:
    """The weights, or the nested graph, that a `get_attr` node stands for."""
    return operator.attrgetter(str(node.target))(traced)


def inputs(traced: fx.GraphModule) -> list[fx.Node]:
    """The sample, and then its mask if it has one."""
    return list(traced.graph.find_nodes(op="placeholder"))


def output(traced: fx.GraphModule) -> fx.Node:
    node: fx.Node = traced.graph.output_node().all_input_nodes[0]
    return node


def counts_rows(node: fx.Node) -> bool:
    """Only the number of rows varies, so any size that the graph asks a tensor for follows from that."""
    return node.target is aten.sym_size.int


def stretch(traced: fx.GraphModule, starts: Sequence[fx.Node], ends: Sequence[fx.Node]) -> fx.GraphModule:
    """A module that takes the values of `starts` and returns that of the one end, or a tuple for several.

    It shares the model's weights, and works out again whatever depends only on them, on a mask or on the rows' number.
    """
    needed, pending = set(starts), list(ends)
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += [] if counts_rows(node) else node.all_input_nodes
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input_{i}") for i, node in enumerate(starts)}
    for node in traced.graph.nodes:
        if node in copies or node not in needed:
            continue
        if counts_rows(node):
            copies[node] = graph.call_function(aten.sym_size.int, (copies[starts[0]], 0))
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
    graph.output(copies[ends[0]] if len(ends) == 1 else tuple(copies[end] for end in ends))
    return fx.GraphModule(traced, graph).eval()


def move(module: nn.Module, device: torch.device, memory_format: torch.memory_format = torch.preserve_format) -> None:
    """`module.to(device)`, which by itself would miss the tensors that a traced graph makes as it runs."""
    module.to(device)
    for weights in module.parameters():
        if weights.ndim == 4:
            weights.data = weights.data.clone(memory_format=memory_format)
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.nodes:
                if "device" in node.kwargs:
                    node.update_kwarg("device", device)
            part.recompile()
