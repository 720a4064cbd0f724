"""Repairs to a graph from `torch.export`, which assumes the batch size, layout and number types that it traced."""

from collections.abc import Iterator

import torch
from torch import fx

aten = torch.ops.aten

_VIEWS = (aten.view.default, aten._unsafe_view.default)
_SQUEEZES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
_SQUEEZES_IN_PLACE = (aten.squeeze_.default, aten.squeeze_.dim, aten.squeeze_.dims)
RECURRENT = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)
# Autocast may leave these alone. They fail on a mix of number types, or on a mask's huge negative number.
_NEEDS_FLOAT32 = (*RECURRENT, aten.rms_norm.default, aten.masked_fill.Scalar)


def graph_modules(module: fx.GraphModule) -> Iterator[fx.GraphModule]:
    """The module and those nested in it, such as the body of a `torch.no_grad` block."""
    return (each for each in module.modules() if isinstance(each, fx.GraphModule))


def repair(module: fx.GraphModule) -> None:
    """Make the graph work for one row, and under any attention kernel. Where it already works, nothing changes."""
    for each in graph_modules(module):
        for node in each.graph.nodes:
            if node.target in _VIEWS:
                # Export drops a `contiguous()` that did nothing during tracing. Another kernel may need it.
                node.target = aten.reshape.default
            elif node.target in _SQUEEZES + _SQUEEZES_IN_PLACE:
                _keep_rows(node)
        each.recompile()


def allow_autocast(module: fx.GraphModule) -> None:
    """Make the graph work where torch's autocast turns some of its float32 tensors into float16."""
    for each in graph_modules(module):
        for node in list(each.graph.nodes):
            if node.target is aten._assert_tensor_metadata.default:
                # Export puts this check of the number type before every cast.
                each.graph.erase_node(node)
            elif node.target in _NEEDS_FLOAT32:
                with each.graph.inserting_before(node):
                    node.update_arg(0, each.graph.call_method("float", node.args[:1]))
        each.recompile()


def _keep_rows(squeeze: fx.Node) -> None:
    """Squeeze only the axes that always have length 1, which the axis of rows does not."""
    (source,) = squeeze.all_input_nodes
    shape = source.meta["val"].shape
    if not shape:
        return
    asked = squeeze.args[1] if len(squeeze.args) > 1 else range(len(shape))
    axes = [asked] if isinstance(asked, int) else asked
    assert isinstance(axes, list | tuple | range)
    squeeze.target = aten.squeeze_.dims if squeeze.target in _SQUEEZES_IN_PLACE else aten.squeeze.dims
    squeeze.args = (source, [axis for axis in axes if isinstance(shape[axis], int) and shape[axis] == 1])
