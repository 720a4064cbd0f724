"""What the loops train toward: the true answers of some samples, as tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cutlayer.formats.features import Array
from cutlayer.training.tasks import classes as class_task
from cutlayer.training.tasks.task import VectorTask


@dataclass(frozen=True)
class Targets:
    """Class ids [rows, tasks]. Two samples have the same label when they agree in every task."""

    ids: Tensor
    classes: list[int]
    loss_weight = 1.0

    @property
    def device(self) -> torch.device:
        return self.ids.device

    @property
    def width(self) -> int:
        """How many outputs a network needs for them."""
        return sum(self.classes)

    @cached_property
    def joint(self) -> Tensor:
        labels: Tensor = self.ids.unique(dim=0, return_inverse=True)[1]
        return labels

    def each_task(self) -> list["Targets"]:
        return [Targets(self.ids[:, [task]], [classes]) for task, classes in enumerate(self.classes)]

    def oversampling(self) -> list[Tensor]:
        """For each task, how many times more often `batches` draws each class than the data has it."""
        repeats = self._repeats()
        factors = []
        for ids, classes in zip(self.ids.cpu().T, self.classes, strict=True):
            counts = ids.bincount(minlength=classes)
            drawn = ids.bincount(repeats, minlength=classes)
            factors.append(torch.where(counts > 0, drawn / counts, repeats.max()) / repeats.mean())
        return [factor.to(self.ids.device) for factor in factors]

    def _repeats(self) -> Tensor:
        """How often each sample is drawn in a pass over the data."""
        labels = self.joint.cpu()
        counts = labels.bincount()
        return (counts.max() / counts).sqrt()[labels]

    def batches(self, size: int, steps: int) -> Iterator[Tensor]:
        """The rows of each batch.

        A class is drawn in proportion to the square root of its share. That helps rare classes, whereas drawing all
        classes equally often costs the common ones more than the rare ones gain.
        """
        return _batches(self._repeats(), size, steps)

    def loss(self, logits: Tensor, batch: Tensor, smoothing: float = 0.0) -> Tensor:
        parts = zip(logits.split(self.classes, 1), self.ids[batch].T, strict=True)
        return torch.stack([class_task.loss(part, ids, smoothing) for part, ids in parts]).sum()

    def merits(self, logits: Tensor) -> Tensor:
        """For all rows, 1 where a task's answer is right and 0 where it is wrong, as [rows, tasks]."""
        parts = zip(logits.split(self.classes, 1), self.ids.T, strict=True)
        return torch.stack([class_task.merits(part, ids) for part, ids in parts], 1)


@dataclass(frozen=True)
class VectorTargets:
    """Tags or numbers [rows, names], in the units of their task's `scaling`. The methods are those of `Targets`."""

    task: VectorTask
    values: Tensor

    @staticmethod
    def of(task: VectorTask, index: Array, train: Array, device: torch.device) -> "VectorTargets":
        """The answers of the samples `index`, in the units that the samples `train` set."""
        centre, unit = task.scaling(train)
        return VectorTargets(
            task, torch.tensor((task.truth[index] - centre) / unit, dtype=torch.float32, device=device)
        )

    @property
    def loss_weight(self) -> float:
        return self.task.loss_weight

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @cached_property
    def joint(self) -> Tensor:
        return self.task.pair_labels(self.values)

    def batches(self, size: int, steps: int) -> Iterator[Tensor]:
        return _batches(torch.ones(len(self.values)), size, steps)

    def loss(self, outputs: Tensor, batch: Tensor, smoothing: float = 0.0) -> Tensor:
        """Only classes are smoothed. It would give every rare tag a score far above its chance."""
        return self.task.loss(outputs, self.values[batch])

    def merits(self, outputs: Tensor) -> Tensor:
        return self.task.merits(outputs, self.values).double()[:, None]


AnyTargets = Targets | VectorTargets


def _batches(repeats: Tensor, size: int, steps: int) -> Iterator[Tensor]:
    queue = torch.empty(0, dtype=torch.long)
    for _ in range(steps):
        while len(queue) < size:
            # Adding a random fraction rounds each sample's repeats up or down, with the right mean.
            pool = torch.repeat_interleave((repeats + torch.rand(len(repeats))).long())
            queue = torch.cat([queue, pool[torch.randperm(len(pool))]])
        batch, queue = queue[:size], queue[size:]
        yield batch
