"""Works out whether a user's head ends in logits or probabilities, and turns either into what workers expect."""

import enum

import torch
from torch import Tensor, fx, nn

from cutlayer.errors import InputError
from cutlayer.heads import graph_repairs
from cutlayer.training.export import programs

_SMALLEST_PROBABILITY = 1e-37
_GIVE_PROBABILITIES = {"sigmoid", "hardsigmoid", "special_expit", "softmax", "_softmax", "exp", "special_ndtr"}
_GIVE_LOGARITHMS = {"log_sigmoid", "log_softmax", "_log_softmax"}
# What comes before one of these says nothing about what comes out of the head.
_LAYERS = {"linear", "bilinear", "matmul", "mm", "addmm", "bmm", "einsum", "conv1d", "conv2d", "conv3d"}


class Ending(enum.Enum):
    """What a head's outputs are. The value is for a message."""

    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    LOG_PROBABILITIES = "the logarithms of probabilities"


class Logits(nn.Module):
    """The head, with a logit for each label. One output is the second label's, as in binary cross-entropy."""

    def __init__(self, head: nn.Module, ending: Ending) -> None:
        super().__init__()
        self.head = head
        self.ending = ending

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.head(features)
        if self.ending is Ending.LOGITS:
            return torch.cat([torch.zeros_like(outputs), outputs], 1) if outputs.shape[1] == 1 else outputs
        return probabilities(outputs, self.ending).clamp(min=_SMALLEST_PROBABILITY).log()


class TagLogits(Logits):
    """The head, with a logit for each tag."""

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.head(features)
        if self.ending is Ending.LOGITS:
            return outputs
        chances = tag_probabilities(outputs, self.ending)
        return chances.clamp(min=_SMALLEST_PROBABILITY).log() - (1 - chances).clamp(min=_SMALLEST_PROBABILITY).log()


def tag_probabilities(outputs: Tensor, ending: Ending) -> Tensor:
    """The score that each tag must be served with, given the head's outputs."""
    if ending is Ending.LOGITS:
        return outputs.sigmoid()
    return outputs.exp() if ending is Ending.LOG_PROBABILITIES else outputs


def probabilities(outputs: Tensor, ending: Ending) -> Tensor:
    """The score that each label must be served with, given the head's outputs."""
    is_single = outputs.shape[1] == 1
    if ending is Ending.LOGITS:
        outputs = outputs.sigmoid() if is_single else outputs.softmax(1)
    elif ending is Ending.LOG_PROBABILITIES:
        outputs = outputs.exp()
    return torch.cat([1 - outputs, outputs], 1) if is_single else outputs


def add_up_to_one(scores: Tensor) -> bool:
    return scores.shape[1] > 1 and bool(((scores.sum(1) - 1).abs() < 1e-4).all())


def detect(head: nn.Module, outputs: Tensor, example: Tensor) -> Ending:
    """The ending of a head that gave these outputs for varied rows. `example` is what to trace it with."""
    # Logits may lie between 0 and 1 by chance, so unless they add up, the head's last steps decide.
    is_bounded = bool(((outputs >= 0) & (outputs <= 1 + 1e-6)).all())
    if is_bounded and (add_up_to_one(outputs) or _last_operators(head, example) & _GIVE_PROBABILITIES):
        return Ending.PROBABILITIES
    if is_bounded:
        raise InputError(
            "The head's outputs all lie between 0 and 1, but it does not end in a sigmoid or a softmax. "
            'Say what they are with `head_returns="probabilities"` or `head_returns="logits"`.'
        )
    # The output of LogSoftmax, whose exponentials add up, is a set of logits as it stands.
    may_be_logarithms = bool((outputs <= 0).all()) and not add_up_to_one(outputs.exp())
    if may_be_logarithms and _last_operators(head, example) & _GIVE_LOGARITHMS:
        return Ending.LOG_PROBABILITIES
    return Ending.LOGITS


def _last_operators(head: nn.Module, example: Tensor) -> set[str]:
    """The names of the operators between the head's last layers and its output."""
    program = programs.trace(head, "head", example)
    graphs = [module.graph for module in graph_repairs.graph_modules(program.graph_module)]
    pending = [node for graph in graphs for node in graph.find_nodes(op="output")]
    seen = set(pending)
    while pending:
        for source in pending.pop().all_input_nodes:
            if source not in seen and _operator(source) not in _LAYERS:
                seen.add(source)
                pending.append(source)
    return {_operator(node) for node in seen}


def _operator(node: fx.Node) -> str:
    """For example "sigmoid", for both aten.sigmoid.default and aten.sigmoid_.default."""
    return str(getattr(node.target, "overloadpacket", "")).removeprefix("aten.").removesuffix("_")
