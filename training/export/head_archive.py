"""An exported head's file: torch's program for GPUs, and the same head as an ONNX graph for CPUs."""

import io

import torch
from google.protobuf.message import EncodeError
from torch import Tensor
from torch.export import ExportedProgram

from cutlayer.errors import CutlayerError
from cutlayer.heads import graphs, runtime
from cutlayer.training import progress
from cutlayer.training.export import onnx_export, soundness


def write(program: ExportedProgram, rows: Tensor) -> bytes:
    """The head's file. Its graph is checked against torch on these rows of features, which are not stored."""
    buffer = io.BytesIO()
    with onnx_export.quiet():
        torch.export.save(program, buffer)
    try:
        return graphs.with_graph(buffer.getvalue(), _checked_graph(program, rows.float()))
    # The second is protobuf's refusal of a graph over 2 GB.
    except (CutlayerError, EncodeError) as error:
        progress.say(f"On a CPU this head will run in torch, which is slower than ONNX: {onnx_export.cause(error)}")
        return buffer.getvalue()


def _checked_graph(program: ExportedProgram, rows: Tensor) -> bytes:
    (blank,), _ = program.example_inputs
    model = onnx_export.to_onnx(program, {graphs.INPUT: blank.numpy()})
    head = runtime.in_onnx(model)
    with torch.inference_mode():
        # Outputs are compared as rows, whatever their shape.
        answers = soundness.Answers(rows, program.module(check_guards=False)(rows).float().reshape(len(rows), -1))
    soundness.check_export(lambda x: torch.tensor(head(x.numpy())).reshape(len(x), -1), "head", answers)
    return bytes(model.SerializeToString(deterministic=True))
