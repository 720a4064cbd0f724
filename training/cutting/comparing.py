"""Measures the cut on the test samples, beside the unsplit model, the phone's part alone and picture uploads."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import ImageInput
from cutlayer.training import progress
from cutlayer.training.auditor.cut_findings import Way
from cutlayer.training.cutting import activations, uploads
from cutlayer.training.cutting.distilling import Student
from cutlayer.training.cutting.places import Halves
from cutlayer.training.cutting.questions import Question
from cutlayer.training.cutting.sources import Source
from cutlayer.training.data.dataset import Dataset

_Rung = tuple[str, float, int]


@dataclass(frozen=True)
class Comparison:
    """The rows of the table. `uploads` are by codec."""

    unsplit: Way
    alone: Way
    uploads: dict[str, list[Way]]
    cut: Way

    @property
    def ways(self) -> list[Way]:
        return [self.unsplit, self.alone, *(way for ladder in self.uploads.values() for way in ladder), self.cut]

    @property
    def upload_bytes(self) -> int | None:
        """The smallest upload that does as well as the cut."""
        ladders = ([(way.bytes, way.score) for way in ladder] for ladder in self.uploads.values())
        return min(filter(None, (uploads.bytes_for(self.cut.score, ladder) for ladder in ladders)), default=None)


@dataclass(frozen=True)
class Contenders:
    """The models that the cut is compared with. `alone` is the question as it was fitted to the phone's part alone."""

    source: Source
    halves: Halves
    student: Student
    unsplit: Question
    alone: Question

    @torch.no_grad()
    def compare(self, data: Dataset, index: Array, cut_outputs: Tensor, cut_bytes: int) -> Comparison:
        """The table for the samples `index`, for which the exported cut gave `cut_outputs`."""
        samples, device = list(data.take(index)), self.student.scaling.mean.device
        rungs = [(codec, *rung) for codec, ladder in uploads.LADDERS.items() for rung in ladder]
        rungs = rungs if isinstance(data.spec, ImageInput) else []
        whole, alone = [], []
        squeezed: dict[_Rung, list[Tensor]] = defaultdict(list)
        sizes: dict[_Rung, list[int]] = defaultdict(list)
        for batch in self.source.batches(progress.track(samples, "Comparing with the other ways", len(samples))):
            # In float32, since these are the answers that all others are held to.
            x, *mask = (activations.for_convolutions(tensor.to(device)) for tensor in batch)
            place = self.halves.front(x, *mask)
            whole.append(self.halves.rest(place, *mask)[1].cpu())
            alone.append(self.student.alone(self.student.scaling(place), mask[0] if mask else None).cpu())
            for rung in rungs:
                pixels, some_sizes = uploads.squeezed(batch[0], *rung)
                squeezed[rung].append(activations.run(self.halves, [pixels], device).embedding.cpu())
                sizes[rung] += some_sizes

        question = self.unsplit
        taught = question.top(torch.cat(whole))

        def figures(outputs: Tensor) -> tuple[float | None, float]:
            return question.score(outputs, index), round(question.goal.agreement(outputs, taught), 4)

        ladders = defaultdict(list)
        for rung in rungs:
            codec, scale, quality = rung
            name = f"{codec} upload, {round(scale * max(x.shape[2:]))} px at quality {quality}"
            size = round(sum(sizes[rung]) / len(samples))
            ladders[codec].append(Way("upload", name, size, *figures(question.top(torch.cat(squeezed[rung])))))
        return Comparison(
            Way("unsplit", "Unsplit, on the sample as it is", uploads.plain_bytes(samples), *figures(taught)),
            Way("alone", "The phone's part alone", 0, *figures(self.alone.top(torch.cat(alone)))),
            ladders,
            Way("cut", "The cut", cut_bytes, *figures(cut_outputs)),
        )
