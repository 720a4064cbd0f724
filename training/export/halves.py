"""Fits a user's two modules to the protocol, in which each half takes one tensor of rows and returns one."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cutlayer.errors import InputError
from cutlayer.training import progress
from cutlayer.training.export.code_scales import CodeScale
from cutlayer.training.export.onnx_export import cause

# The keys and indices that lead to one tensor in what a module returns. It is empty for a bare tensor.
Place = tuple[Any, ...]


class ExtractorHalf(nn.Module):
    """The user's extractor, after one of `fronts`. It returns float32 [rows, values], on the codes' scale if any."""

    def __init__(self, extractor: nn.Module, front: nn.Module, place: Place, scale: CodeScale | None = None) -> None:
        super().__init__()
        self.extractor = extractor
        self.front = front
        self.place = place
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        first, others = self.front(x)
        features = _take(self.extractor(first, **others), self.place).float().reshape(x.shape[0], -1)
        return self.scale.scaled(features) if self.scale else features


@dataclasses.dataclass(frozen=True)
class Expectation:
    """What a head must return for a row.

    Attributes:
        widths: A list of floats of one of these lengths. If there are none, any tensor will do.
        fault: Follows "For 7 rows the head returns float32 [7, 3]", if that is not it.
    """

    widths: tuple[int, ...]
    fault: str

    def is_met_by(self, row: Tensor) -> bool:
        return not self.widths or (row.is_floating_point() and row.squeeze().ndim <= 1 and row.numel() in self.widths)


@dataclasses.dataclass(frozen=True)
class HeadFit:
    """How to call a user's head.

    Attributes:
        shape: The shape of one row as the user's extractor returns it.
        dtype: That row's type.
        in_place: Whether the head changes its input, and so needs a copy of it.
        place: Where the scores lie in what the head returns.
        output_shape: The shape of one row of those.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    in_place: bool
    place: Place
    output_shape: tuple[int, ...]


class HeadHalf(nn.Module):
    """The user's head, taking float32 [rows, values] and returning float32 [rows, outputs]."""

    def __init__(self, head: nn.Module, fit: HeadFit) -> None:
        super().__init__()
        self.head = head
        self.fit = fit

    def forward(self, features: Tensor) -> Tensor:
        fit = self.fit
        x = features if len(fit.shape) == 1 else features.reshape(features.shape[0], *fit.shape)
        if fit.in_place or fit.dtype != torch.float32:
            x = x.to(fit.dtype, copy=True)
        outputs = _take(self.head(x), fit.place)
        if outputs.dtype != torch.float32:
            outputs = outputs.float()
        return outputs if outputs.ndim == 2 else outputs.reshape(features.shape[0], -1)


def private_copy(module: nn.Module, role: str, dtype: torch.dtype = torch.float32) -> nn.Module:
    """A copy on the CPU, with floats of `dtype` and in eval mode, so that the caller's module stays as it was."""
    if not isinstance(module, nn.Module):
        raise InputError(f"The {role} must be a torch.nn.Module, not a {type(module).__name__}.")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError(f"The {role} holds TorchScript, which cannot be exported. Pass the module it was made from.")
    # `deepcopy` refuses a tensor that is part of an autograd graph, as weight_norm's and a kept activation are.
    attributes = [value for part in module.modules() for value in vars(part).values()]
    detached = {id(x): x.detach().cpu().clone() for x in attributes if isinstance(x, Tensor) and not x.is_leaf}
    try:
        copied = copy.deepcopy(module, detached).cpu().eval()
        return copied.double() if dtype == torch.float64 else copied.float()
    except Exception as error:  # the user's own code runs here, and may raise anything
        raise InputError(f"The {role} cannot be copied to the CPU: {cause(error)}") from None


def run(module: nn.Module, role: str, x: Tensor) -> Any:
    """What the module returns for a copy of `x`."""
    return _call(module, role, x.clone())


def fit(
    extractor: nn.Module, front: nn.Module, heads: Sequence[tuple[nn.Module, Expectation]], batch: Tensor
) -> tuple[ExtractorHalf, list[HeadHalf]]:
    """Find which tensor passes between the halves and which holds each head's scores, by running them on `batch`."""
    first, others = front(batch)
    returned = _call(extractor, "extractor", first, **others)
    candidates = _row_tensors(returned, len(batch))
    if not candidates:
        raise InputError(
            f"The extractor must return a tensor with a row for each row of its input. "
            f"For {len(batch)} rows it returns {_describe(returned)}."
        )
    if not isinstance(returned, Tensor) and any(_accepts(head, returned) for head, _ in heads):
        raise InputError(
            f"The head takes the extractor's whole {type(returned).__name__}, but only one tensor can be sent. "
            "Make the extractor return just what the head needs, joined with torch.cat if that is several tensors."
        )
    fitting: dict[Place, list[HeadHalf]] = {}
    for place, features in candidates.items():
        try:
            fitting[place] = [_fit_head(head, features, expectation).eval() for head, expectation in heads]
        except InputError:
            if len(candidates) == 1:
                raise
    if len(fitting) != 1:
        raise InputError(
            f"The extractor returns {_describe(returned)}, and the head fits {len(fitting) or 'none'} of these. "
            "Make the extractor return the one tensor that the head takes."
        )
    [(place, head_halves)] = fitting.items()
    if len(candidates) > 1:
        progress.say(f"The features are the extractor's output{_name(place)}, the only one that fits the head.")
    return ExtractorHalf(extractor, front, place).eval(), head_halves


def _fit_head(head: nn.Module, features: Tensor, expectation: Expectation) -> HeadHalf:
    given = features.clone()
    returned = _call(head, "head", given)
    in_place = given._version > 0
    tensors = _row_tensors(returned, len(features))
    places = [place for place, x in tensors.items() if expectation.is_met_by(x[0])]
    places = [place for place in places if place == ("logits",)] or places
    if not places:
        raise InputError(f"For {len(features)} rows the head returns {_describe(returned)}{expectation.fault}")
    if len(places) > 1:
        raise InputError(f"The head returns {_describe(returned)}. Make it return only the tensor to be served.")
    output_shape = tuple(tensors[places[0]].shape[1:])
    return HeadHalf(head, HeadFit(tuple(features.shape[1:]), features.dtype, in_place, places[0], output_shape))


def _call(module: nn.Module, role: str, x: Tensor, /, **others: Tensor) -> Any:
    try:
        with torch.no_grad():
            return module(x, **others)
    except Exception as error:  # the user's own code runs here, and may raise anything
        raise InputError(f"The {role} fails on input of shape {list(x.shape)}: {cause(error)}") from None


def _accepts(head: nn.Module, returned: Any) -> bool:
    try:
        with torch.no_grad():
            head(copy.deepcopy(returned))
    except Exception:
        return False
    return True


def _tensors(returned: Any, place: Place = ()) -> Iterator[tuple[Place, Tensor]]:
    if isinstance(returned, Tensor):
        yield place, returned
    for key, part in _parts(returned).items():
        yield from _tensors(part, (*place, key))


def _parts(returned: Any) -> Mapping[Any, Any]:
    """The members of a mapping, tuple, list or dataclass, by name where they have one."""
    if isinstance(returned, Mapping):
        return returned
    if isinstance(returned, tuple | list):
        return dict(zip(getattr(returned, "_fields", range(len(returned))), returned, strict=True))
    if dataclasses.is_dataclass(returned):
        return {field.name: getattr(returned, field.name) for field in dataclasses.fields(returned)}
    return {}


def _take(returned: Any, place: Place) -> Tensor:
    for key in place:
        returned = _parts(returned)[key]
    tensor: Tensor = returned
    return tensor


def _row_tensors(returned: Any, rows: int) -> dict[Place, Tensor]:
    return {place: x for place, x in _tensors(returned) if x.shape[:1] == (rows,) and x.numel()}


def _name(place: Place) -> str:
    return "".join(f"[{key!r}]" for key in place)


def _describe(returned: Any) -> str:
    described = [
        f"{str(x.dtype).removeprefix('torch.')} {list(x.shape)}" + (f" at {_name(place)}" if place else "")
        for place, x in _tensors(returned)
    ]
    return ", ".join(described) or f"a {type(returned).__name__}"
