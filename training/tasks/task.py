"""What every kind of task provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from cutlayer.formats.features import Array
from cutlayer.formats.release import HeadSpec
from cutlayer.training.data.dataset import Dataset, joint
from cutlayer.training.options import Output
from cutlayer.training.tasks.metrics import Metric

_STEPS_PER_DEVIATION = 8


@dataclass(frozen=True)
class Floor:
    """What the answers tell an attacker who has no features. Both arrays have a row for each sample.

    Attributes:
        classes: The same id for samples whose answers are alike.
        values: Tags as 0 and 1, or numbers in standard deviations. For a class there are no columns.
    """

    classes: Array
    values: Array

    @property
    def rounded(self) -> Array:
        """`values` without their last digits. Those can mark a person or a device, and no model repeats them."""
        return np.asarray(np.round(self.values * _STEPS_PER_DEVIATION) + 0.0)

    @staticmethod
    def of_classes(ids: Array) -> "Floor":
        return Floor(ids, np.zeros((len(ids), 0), np.float32))

    @staticmethod
    def blind(samples: int) -> "Floor":
        return Floor.of_classes(np.zeros(samples, int))

    @staticmethod
    def of_all(floors: Sequence["Floor"], samples: int) -> "Floor":
        """What several answers tell together."""
        if not floors:
            return Floor.blind(samples)
        return Floor(joint([floor.classes for floor in floors]), np.hstack([floor.values for floor in floors]))


@dataclass(frozen=True)
class VectorTask(ABC):
    """A task whose answer has a value for each of its `names`: tags, or numbers.

    Attributes:
        columns: The columns that it was read from.
        names: The tags, or the names of the numbers.
        truth: The true answers of the whole data set, as [samples, names].
        notes: What reading decided.
    """

    output: ClassVar[Output]
    # The name of the figure that `merits` gives.
    measure: ClassVar[str]
    # How much `loss` counts beside the contrastive loss, where the loss of a class counts 1.
    loss_weight: ClassVar[float]

    columns: list[str]
    names: list[str]
    truth: Array
    notes: list[str]

    @property
    def head_name(self) -> str:
        return self.columns[0] if len(self.columns) == 1 else self.output

    @classmethod
    @abstractmethod
    def read(cls, data: Dataset, columns: list[str], names: list[str] | None = None) -> Self:
        """The task in these columns. With the `names` of a finished head, the answers are put in that head's order."""

    @abstractmethod
    def describe(self) -> str:
        """A sentence on what was read, so that a user can see a misreading."""

    @abstractmethod
    def strata(self) -> Array:
        """A few classes of samples, of which each part of a split should get its share."""

    @abstractmethod
    def scaling(self, train: Array) -> tuple[Array, Array]:
        """The centre and the unit of each value, from the samples `train`. Networks learn the values in these units."""

    @staticmethod
    @abstractmethod
    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss of a network's outputs, against the answers in the units of `scaling`."""

    @staticmethod
    @abstractmethod
    def merits(outputs: Tensor, targets: Tensor) -> Tensor:
        """How good the answer of each row is. Their mean is the `measure`, and 1 is the best."""

    @staticmethod
    @abstractmethod
    def pair_labels(targets: Tensor) -> Tensor:
        """The labels by which the contrastive loss pairs these rows, in a form that `contrastive.relation` takes."""

    @staticmethod
    @abstractmethod
    def calibrate(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A factor and an offset for each output, which make a head's answers honest on these held-out rows."""

    def bounds(self, train: Array) -> list[list[float]] | None:
        """The least and the greatest answers that a head may give, from the samples `train`. None if it needs none."""
        return None

    @abstractmethod
    def head_spec(self, name: str, kind: str, weights: bytes, config: dict[str, Any]) -> HeadSpec:
        """The description of a head for this task. It remembers the columns, so that a later audit finds them."""

    @abstractmethod
    def score(self, given: Array, index: Array, units: Array) -> list[Metric]:
        """How good a head's scores or values are for the samples `index`. The first metric is the main one.

        Samples that share one of `units` are not independent of each other.
        """

    @staticmethod
    @abstractmethod
    def floor(answers: Array) -> Floor:
        """What these answers give away, whether they are true ones or a head's."""
