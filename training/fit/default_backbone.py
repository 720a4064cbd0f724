"""Tries a pretrained backbone on pictures that the small network does poorly on, and keeps the better of the two."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from cutlayer.formats.inputs import ImageInput
from cutlayer.training import progress
from cutlayer.training.fit.classifier_training import ClassifierTraining
from cutlayer.training.fit.gallery_training import GalleryTraining
from cutlayer.training.fit.vector_training import VectorTraining
from cutlayer.training.models.model_files import BackboneUnavailable
from cutlayer.training.models.preprocessing import Preprocessor

Training = ClassifierTraining | GalleryTraining | VectorTraining

BACKBONE = "facebook/dinov2-small"
SIDE = 140
# The small network is kept without a trial once its validation accuracy reaches this.
GOOD_ENOUGH = 0.9
# A backbone makes the bundle about a hundred times larger, so it must gain at least this much.
WORTHWHILE_GAIN = 0.03
# Smaller pictures hold nothing that a model of photos would know.
_SMALLEST_SIDE = 16
# A backbone takes minutes for this many pictures, so on a larger set it must first win on a part.
_TRIAL_TRAIN_SAMPLES = 4000
_TRIAL_VAL_SAMPLES = 1000


class Trial(msgspec.Struct, frozen=True):
    """What report.json says of the comparison. `accuracy` is None when the backbone could not be loaded.

    For tags or numbers, the accuracies are the `measure` that is named.
    """

    backbone: str
    accuracy: float | None
    small_network_accuracy: float
    small_network_bytes: int
    chosen: bool
    measure: str | None = None

    @property
    def small_network_result(self) -> str:
        share = f"{self.small_network_accuracy:.1%}"
        return f"gets an {self.measure} of {share}" if self.measure else f"is {share} accurate"

    def describe(self, bundle_bytes: int) -> str:
        small = f"The small network {self.small_network_result} on validation samples"
        if self.accuracy is None:
            return f"{small}. It was kept, because {self.backbone} could not be downloaded. Online, train again."
        if not self.chosen:
            return f"{small}. It was kept, because {self.backbone} gets {self.accuracy:.1%} with a far larger bundle."
        return (
            f"{small}, and {self.backbone} {self.accuracy:.1%}, so that is used. It makes the bundle "
            f"{bundle_bytes / 1e6:.1f} MB instead of about {self.small_network_bytes / 1e6:.1f} MB. "
            "To keep the small network, pass --backbone none."
        )


def better_of(small: Training, side: int | None) -> tuple[Training, Trial | None]:
    """The training to finish, and the comparison if one was called for. `side` is the user's --size."""
    run, spec = small.run, small.run.preprocessor.spec
    if not isinstance(spec, ImageInput) or max(spec.height, spec.width) < _SMALLEST_SIDE:
        return small, None
    if small.accuracy >= GOOD_ENOUGH:
        return small, None

    weights = sum(parameter.nbytes for parameter in small.encoder.module.parameters())
    trial = Trial(BACKBONE, None, round(small.accuracy, 4), weights, False, run.task.measure if run.task else None)
    progress.say(f"The small network {trial.small_network_result}, so a pretrained backbone is tried.")
    try:
        preprocessor = Preprocessor.choose(spec, BACKBONE, side or SIDE)
    except BackboneUnavailable:
        return small, trial

    whole = replace(run, preprocessor=preprocessor, data=replace(run.data, spec=preprocessor.spec))
    rng = np.random.default_rng(run.seed)
    train = np.sort(rng.permutation(run.parts.train)[:_TRIAL_TRAIN_SAMPLES])
    val = np.sort(rng.permutation(run.parts.val)[:_TRIAL_VAL_SAMPLES])
    large = type(small)(replace(whole, parts=replace(run.parts, train=train, val=val)))
    chosen = _clearly_better(large.accuracy, small.accuracy, len(val))
    if chosen and len(train) + len(val) < len(run.parts.train) + len(run.parts.val):
        large = type(small)(whole)
    return large if chosen else small, msgspec.structs.replace(trial, accuracy=round(large.accuracy, 4), chosen=chosen)


def _clearly_better(accuracy: float, other: float, samples: int) -> bool:
    """Whether the gain is worthwhile, and more than the luck of so few validation samples would give."""
    standard_error = math.sqrt((accuracy * (1 - accuracy) + other * (1 - other)) / samples)
    return accuracy - other >= max(WORTHWHILE_GAIN, 1.5 * standard_error)
