"""Joins the model's halves to the codec, and exports the phone's as a bundle and the server's as a head."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from cutlayer.device.extractor import Extractor
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.inputs import TextInput
from cutlayer.training import progress
from cutlayer.training.cutting import codec
from cutlayer.training.cutting.distilling import Student
from cutlayer.training.cutting.sources import Source, pad_tokens
from cutlayer.training.export import head_archive, onnx_export, programs, weight_precision

_BATCH_ROWS = 32
# Small layers suffer most from 8 bits, and cost least to keep at 16. In ResNet-50 they cause 95% of the error.
SPARED_BELOW = 1 << 16


class PhoneHalf(nn.Module):
    """From a prepared sample to the values that round to its features."""

    def __init__(self, source: Source, front: nn.Module, student: Student) -> None:
        super().__init__()
        self.front, self.scaling, self.encoder = front, student.scaling, student.encoder
        self.layout, self.spec = student.layout, source.preprocessor.spec

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            place = self.front(x)
        else:
            assert isinstance(self.spec, TextInput)
            mask = pad_tokens(mask, self.spec.max_tokens)
            place = self.front(pad_tokens(x, self.spec.max_tokens), mask)
        return self.layout.to_rows(self.encoder(self.scaling(place), mask), mask)


class ServerHalf(nn.Module):
    """From features to logits or numbers."""

    def __init__(self, student: Student, rest: nn.Module, top: nn.Module) -> None:
        super().__init__()
        self.decoder, self.scaling, self.rest, self.top = student.decoder, student.scaling, rest, top
        self.layout = student.layout

    def forward(self, features: Tensor) -> Tensor:
        codes, mask = self.layout.from_rows(features)
        place = self.scaling.undo(self.decoder(codec.centred(codes, mask)))
        _, embedding = self.rest(place) if mask is None else self.rest(place, mask)
        outputs: Tensor = self.top(embedding)
        return outputs

    @torch.no_grad()
    def answer(self, features: Array) -> Tensor:
        return torch.cat([self(rows.float()) for rows in torch.tensor(features).split(_BATCH_ROWS)])


def bundle(source: Source, phone: PhoneHalf, features: FeatureSpec, is_good: Callable[[Extractor], bool]) -> Bundle:
    """The bundle with the fewest bits to a weight that `is_good`.

    Narrower weights move some values across the border between two codes. The decoder hardly notices, so they are
    judged by the answers and not by the codes.
    """
    progress.say("Exporting the extractor...")
    preprocessor = replace(source.preprocessor, backbone=phone)
    model, spec, tokenizer = preprocessor.graph(nn.Identity()), preprocessor.spec, preprocessor.tokenizer
    for bits in (8, 16) if model.ByteSize() > weight_precision.SMALL else ():
        narrowed = onnx_export.make_bundle(
            weight_precision.narrow(model, bits, SPARED_BELOW), spec, features, tokenizer
        )
        if is_good(Extractor(narrowed)):
            return narrowed
        progress.say(f"With {bits}-bit weights on the phone, the answers get worse.")
    return onnx_export.make_bundle(model, spec, features, tokenizer)


def head_weights(server: ServerHalf, features: Array) -> bytes:
    """The head's file, checked on these real features, which are not stored."""
    progress.say("Exporting the head...")
    rows = torch.tensor(features).float()
    return head_archive.write(programs.trace(server.eval(), "head", torch.ones(2, rows.shape[1])), rows)
