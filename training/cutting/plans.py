"""A loaded model with its places, what each place would cost a phone, and how much training a cut gets."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cutlayer.formats.inputs import ImageInput, TextInput
from cutlayer.training.cutting import codec, exporting, graphs
from cutlayer.training.cutting.codec import Layout
from cutlayer.training.cutting.distilling import BATCH
from cutlayer.training.cutting.places import Place, Survey
from cutlayer.training.cutting.sources import Source

# The budget counts arithmetic and steps, not seconds, so that a seed gives the same release on a busy machine.
_FLOPS = 1.1e14
_FEWEST_STEPS = 300
_MOST_STEPS = 1500
_MOST_EPOCHS = 30
_MOST_VIEWS = 3
_PASSES_PER_VIEW = 3
_MOST_RECORDED_BYTES = 8e9


@dataclass(frozen=True)
class Budget:
    """How many batches go through the rest of the model, how many samples are recorded, and in how many views each."""

    steps: int
    samples: int
    views: int


class Plan:
    def __init__(self, source: Source, example: list[Tensor]) -> None:
        self.source, self.example = source, example
        self.survey = Survey(graphs.trace(source.module, example), example)

    def layout(self, place: Place, budget: int | None) -> Layout:
        spec = self.source.preprocessor.spec
        picture, masked = isinstance(spec, ImageInput), isinstance(spec, TextInput)
        return Layout.of(place.shape, place.channels_first, picture=picture, masked=masked, budget=budget)

    def budget(self, place: Place, samples: int, epochs: int | None) -> Budget:
        if epochs is None:
            # The gradient takes as much arithmetic again as the answer.
            affordable = _FLOPS / (1 + 2 * BATCH * self.survey.flops * (1 - place.work_share))
            steps = round(min(max(affordable, _FEWEST_STEPS), _MOST_STEPS, _MOST_EPOCHS * samples / BATCH))
        else:
            steps = math.ceil(epochs * samples / BATCH)
        # Each row keeps the input, the place and the last place, in two bytes a value.
        row_bytes = 2 * (self.example[0][0].numel() + 2 * math.prod(place.shape))
        rows = int(min(steps * BATCH, _MOST_RECORDED_BYTES / row_bytes))
        views = min(_MOST_VIEWS, rows // samples, steps * BATCH // (_PASSES_PER_VIEW * samples))
        has_views = isinstance(self.source.preprocessor.spec, ImageInput)
        return Budget(steps, min(samples, rows), max(1, views) if has_views else 1)

    def listing(self) -> list[dict[str, Any]]:
        """Each place, with an estimate of its bundle with narrow weights, and the model's time on one core."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            seconds = self.survey.seconds(self.example)
        finally:
            torch.set_num_threads(threads)
        rows = []
        for number, place in enumerate(self.survey.places, 1):
            layout = self.layout(place, None)
            parts = (self.survey.halves(place).front, codec.Encoder(layout, max(layout.sizes())))
            sizes = [x.numel() for part in parts for x in part.state_dict().values()]
            weights = sum(size * (2 if size < exporting.SPARED_BELOW else 1) for size in sizes)
            rows.append(
                {
                    "number": number,
                    "place": place.name,
                    "shape": list(place.shape),
                    "device_share": round(place.device_share, 4),
                    "work_share": round(place.work_share, 4),
                    "bundle_bytes": weights + len(self.source.preprocessor.tokenizer or b""),
                    "device_ms": round(1000 * seconds[place.node], 1),
                    "default": place is self.survey.default(),
                }
            )
        return rows
