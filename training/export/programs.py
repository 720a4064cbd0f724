"""Traces one half of a user's model with `torch.export`, for any number of rows."""

import contextlib
import io

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from cutlayer.errors import InputError
from cutlayer.heads import graph_repairs
from cutlayer.training.export import onnx_export

# An operator that can draw random numbers does not if one of these arguments is false or zero.
_RANDOMNESS_SWITCHES = ("train", "training", "dropout", "dropout_p")


def trace(module: nn.Module, role: str, example: Tensor) -> ExportedProgram:
    """The module's graph. The program keeps `example`, which needs two rows and must not be a real sample."""
    try:
        program = _export(module, example, strict=False)
    except Exception as error:  # the user's own code runs here, and may raise anything
        try:
            # Strict tracing is slower and follows less of Python, but it does not take `len(x)` for a constant.
            program = _export(module, example, strict=True)
        except Exception:
            raise InputError(
                f"The {role} cannot be exported for any number of rows: {onnx_export.cause(error)} "
                "Write it in torch operations alone, with no loop over rows and no `if` on a tensor's values."
            ) from None
    graph_repairs.repair(program.graph_module)
    for each in graph_repairs.graph_modules(program.graph_module):
        for node in each.graph.nodes:
            if _is_random(node):
                raise InputError(
                    f"The {role} is random: it calls {node.target} even in eval mode, so one sample would get "
                    "different answers. Draw random numbers only if `self.training`, as nn.Dropout does."
                )
            # It holds local paths and source lines.
            node.meta.pop("stack_trace", None)
    return program


def _export(module: nn.Module, example: Tensor, strict: bool) -> ExportedProgram:
    # A failed export prints the graph so far.
    with onnx_export.quiet(), contextlib.redirect_stderr(io.StringIO()):
        return torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim("rows")},), strict=strict)


def _is_random(node: fx.Node) -> bool:
    if not node.users or torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    parameters = node.target._schema.arguments  # type: ignore[union-attr]
    names = [parameter.name for parameter in parameters]
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    arguments = defaults | dict(zip(names, node.args, strict=False)) | node.kwargs
    if "dropout" in str(node.target) and arguments.get("p") == 0:
        return False
    return all(arguments.get(switch) != 0 for switch in _RANDOMNESS_SWITCHES)
