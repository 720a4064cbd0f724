"""Finds where a model can be cut, from its graph alone.

A place is a point at which one tensor carries all that the rest of the model needs from the sample. A text's mask may
cross it too, because the mask is sent.
"""

import itertools
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils.flop_counter import FlopCounterMode

from cutlayer.device.inputs.wording import listed
from cutlayer.errors import InputError
from cutlayer.training.cutting import graphs

MOST_DEVICE_SHARE = 0.1
# The name under which `sources` holds the user's model, which is no part of a place's name.
_WRAPPER = "model."
# torch counts no arithmetic for these.
_RECURRENT = ("aten.lstm", "aten.gru", "aten.rnn")


@dataclass(frozen=True)
class Place:
    """One place, and what lies before it.

    Attributes:
        name: That of the model's module which ends here.
        node: The tensor that crosses.
        shape: Its shape for one sample.
        channels_first: Whether its channels are the first axis, as after a convolution, or the last.
        ends_block: Whether one of the model's repeated blocks ends here.
        device_share: The share of the layers' weights that lies before it. Embedding tables do not count.
        work_share: The share of the arithmetic that lies before it.
    """

    name: str
    node: fx.Node
    shape: tuple[int, ...]
    channels_first: bool
    ends_block: bool
    device_share: float
    work_share: float


@dataclass(frozen=True)
class Halves:
    """A model in three stretches. Where there is a mask, `front` and `rest` take it as a second argument.

    Attributes:
        front: From a prepared sample to the place.
        rest: From the place to two tensors: that at the model's last place, and the embedding.
        top: From the embedding to the model's outputs. It is the model's classifier, or nothing.
    """

    front: nn.Module
    rest: nn.Module
    top: nn.Module


class Survey:
    """A traced model's places, in order. `flops` is the whole model's arithmetic for one sample."""

    def __init__(self, traced: fx.GraphModule, example: Sequence[Tensor]) -> None:
        self.traced = traced
        carriers = _carriers(traced)
        with FlopCounterMode(display=False) as counter:
            self._flops = _Meter(traced, counter.get_total_flops).measure([x[:1] for x in example])
        self._layers = [node for node in carriers if self._flops[node] or str(node.target).startswith(_RECURRENT)]
        self._weights = _weights(traced, self._layers, set(carriers))
        for layer in self._layers:
            self._flops[layer] = self._flops[layer] or 2 * self._weights[layer] * _steps(layer)
        self.flops = sum(self._flops[layer] for layer in self._layers)

        layers = set(self._layers)
        # How many layers have run once each node has.
        self._depth = dict(zip(carriers, itertools.accumulate(int(node in layers) for node in carriers), strict=True))
        narrows = [node for node in _narrows(traced, carriers) if self._depth[node]]
        before_last_layer = [node for node in narrows if self._depth[node] == len(layers) - 1]
        self.ends_in_classifier = bool(before_last_layer) and len(_shape(before_last_layer[-1])) == 1
        self._embedding = before_last_layer[-1] if self.ends_in_classifier else graphs.output(traced)
        found = self._name(narrows, carriers)
        self.places = [place for place in found if self._depth[place.node] < self._depth.get(self._embedding, 0)]
        if not self.places:
            raise InputError(
                "The model has no place to cut: nowhere between two of its hidden layers does one tensor of floats "
                "carry the whole sample. Split it by hand with `package`."
            )
        self._last = next((place for place in reversed(found) if place.ends_block), self.places[-1]).node

    def default(self) -> Place:
        """The deepest place with at most a tenth of the weights before it, but none before the first block's end."""
        first = next((i for i, place in enumerate(self.places) if place.ends_block), 0)
        light = [place for place in self.places[first:] if place.device_share <= MOST_DEVICE_SHARE]
        return light[-1] if light else self.places[first]

    def find(self, name: str) -> Place:
        """The place with this name, or with this number in the list."""
        for number, place in enumerate(self.places, 1):
            if name in (place.name, str(number)):
                return place
        names = listed((place.name for place in self.places), 4)
        raise InputError(f'The model has no place "{name}". Its places are {names}. --list shows them all.')

    def halves(self, place: Place) -> Halves:
        sample, *mask = graphs.inputs(self.traced)
        last = self._last if self._depth[self._last] > self._depth[place.node] else self._embedding
        return Halves(
            graphs.stretch(self.traced, [sample, *mask], [place.node]),
            graphs.stretch(self.traced, [place.node, *mask], [last, self._embedding]),
            graphs.stretch(self.traced, [self._embedding], [graphs.output(self.traced)]),
        )

    def seconds(self, example: Sequence[Tensor]) -> dict[fx.Node, float]:
        """How long one sample takes to reach each node."""
        runs = [_Meter(self.traced, time.perf_counter).measure([x[:1] for x in example]) for _ in range(3)]
        return dict(zip(runs[0], itertools.accumulate(min(run[node] for run in runs) for node in runs[0]), strict=True))

    def _name(self, narrows: list[fx.Node], carriers: list[fx.Node]) -> list[Place]:
        """One place between each two layers: where a block ends, or else as late as possible."""
        ends = _module_ends(carriers)
        blocks = _blocks(ends, narrows, self._layers)
        places: list[Place] = []
        for depth, group in itertools.groupby(narrows, self._depth.__getitem__):
            node = max(reversed(list(group)), key=lambda node: (node in blocks, node in ends.values()))
            name = blocks.get(node) or next((path for path, end in ends.items() if end is node), node.name)
            name = name.removeprefix(_WRAPPER)
            before = self._layers[:depth]
            places.append(
                Place(
                    # A bare number would be taken for a position in the list.
                    f"layer {name}" if name.isdigit() else name,
                    node,
                    _shape(node),
                    _has_channels_first(node, before),
                    node in blocks,
                    sum(self._weights[layer] for layer in before) / max(1, sum(self._weights.values())),
                    sum(self._flops[layer] for layer in before) / max(1, self.flops),
                )
            )
        return places


class _Meter(fx.Interpreter):
    """Runs a graph, and notes how far a counter moves during each node."""

    def __init__(self, traced: fx.GraphModule, counter: Any) -> None:
        super().__init__(traced)
        self._counter = counter
        self._costs: dict[fx.Node, float] = {}

    def measure(self, example: Sequence[Tensor]) -> dict[fx.Node, float]:
        self.run(*example, enable_io_processing=False)
        return self._costs

    def run_node(self, n: fx.Node) -> Any:
        before = self._counter()
        result = super().run_node(n)
        self._costs[n] = self._counter() - before
        return result


def _shape(node: fx.Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape[1:])


def _steps(recurrent: fx.Node) -> int:
    """The length of a recurrent layer's sequence, whichever axis holds the rows, whose number is not an int."""
    return math.prod(n for n in recurrent.all_input_nodes[0].meta["val"].shape[:-1] if isinstance(n, int))


def _carriers(traced: fx.GraphModule) -> list[fx.Node]:
    """The nodes whose values depend on the sample's. The server can make all others again."""
    found = {graphs.inputs(traced)[0]: None}
    for node in traced.graph.nodes:
        is_operator = node.op == "call_function" and not graphs.counts_rows(node)
        if is_operator and any(source in found for source in node.all_input_nodes):
            found[node] = None
    return list(found)


def _narrows(traced: fx.GraphModule, carriers: list[fx.Node]) -> list[fx.Node]:
    """The carriers that no other carrier passes by, and that hold floats with a row for each sample."""
    rows = str(carriers[0].meta["val"].shape[0])
    position = {node: i for i, node in enumerate([*carriers, traced.graph.output_node()])}
    found, reach = [], 0
    for node in carriers:
        value = node.meta.get("val")
        is_rows = isinstance(value, Tensor) and 2 <= value.ndim <= 4 and str(value.shape[0]) == rows
        if reach <= position[node] and is_rows and node.meta["val"].dtype == torch.float32:
            found.append(node)
        reach = max([reach, *(position[user] for user in node.users if user in position)])
    return [node for node in found if all(isinstance(length, int) for length in _shape(node))]


def _weights(traced: fx.GraphModule, layers: list[fx.Node], carriers: set[fx.Node]) -> dict[fx.Node, int]:
    """The number of weights that each layer is the first to use."""
    seen, counts = set(carriers), dict.fromkeys(layers, 0)
    for layer in layers:
        pending = list(layer.all_input_nodes)
        while pending:
            if (node := pending.pop()) not in seen and not graphs.counts_rows(node):
                seen.add(node)
                pending += node.all_input_nodes
                if node.op == "get_attr" and isinstance(weights := graphs.stored(traced, node), Tensor):
                    counts[layer] += weights.numel()
    return counts


def _modules(node: fx.Node) -> dict[str, str]:
    """The class of each of the model's modules that the node lies in, by path, from the outermost in."""
    return {path: kind for path, kind in node.meta.get("nn_module_stack", {}).values() if path.startswith(_WRAPPER)}


def _module_ends(carriers: list[fx.Node]) -> dict[str, fx.Node]:
    """Each module's last node. A module comes before those that it holds."""
    return {path: node for node in carriers for path in _modules(node)}


def _blocks(ends: dict[str, fx.Node], narrows: list[fx.Node], layers: list[fx.Node]) -> dict[fx.Node, str]:
    """The blocks' names, by their last nodes.

    A block is a numbered module of a class that the model repeats, which holds layers in modules of its own and ends
    at a place. Of a stage and the blocks in it, only the blocks count.
    """
    classes = {path: kind for layer in layers for path, kind in list(_modules(layer).items())[:-1]}
    repeats, usable = Counter(classes.values()), set(narrows)
    paths = [
        path
        for path, kind in classes.items()
        if path.rpartition(".")[2].isdigit() and repeats[kind] > 1 and ends[path] in usable
    ]
    return {ends[path]: path for path in paths if not any(other.startswith(f"{path}.") for other in paths)}


def _has_channels_first(node: fx.Node, layers: list[fx.Node]) -> bool:
    """The tensor is laid out as the output of the last layer with its shape was. Pooling may have changed the shape."""
    outputs = [layer for layer in layers if isinstance(layer.meta["val"], Tensor)]
    if alike := [layer for layer in outputs if _shape(layer) == _shape(node)]:
        return "conv" in str(alike[-1].target)
    return bool(outputs) and "conv" in str(outputs[-1].target) and _shape(outputs[-1])[0] == _shape(node)[0]
