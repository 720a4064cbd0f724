"""Trains the encoder within a budget. That is the part of an extractor that turns a sample into an embedding."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput
from cutlayer.training.fit import loops
from cutlayer.training.fit.loops import BATCH
from cutlayer.training.fit.targets import AnyTargets
from cutlayer.training.models import networks, sound_network
from cutlayer.training.models.preprocessing import Preprocessor

# The budget counts arithmetic and steps, not seconds, so that a seed gives the same release on a busy machine.
_FLOPS = 6e12
_MOST_STEPS = 8000
# The fewest steps, and the most epochs.
_CONVOLUTIONAL = (600, 36)
_DENSE = (300, 25)
_VALIDATED = 2000


@dataclass(frozen=True)
class Encoder:
    """`train` and `val` hold the samples' embeddings. `classifier` reads them with no bottleneck."""

    module: nn.Module
    classifier: nn.Linear | None
    train: Tensor
    val: Tensor
    epochs: float

    @torch.no_grad()
    def answers(self, embeddings: Tensor, classes: list[int]) -> Tensor:
        """Each task's likeliest class with no bottleneck, as [rows, tasks]."""
        assert self.classifier is not None
        return torch.stack([logits.argmax(1) for logits in self.classifier(embeddings).split(classes, 1)], 1)

    @torch.no_grad()
    def accuracies(self, embeddings: Tensor, truth: AnyTargets) -> list[float]:
        """Each task's accuracy with no bottleneck. For tags and numbers it is their own measure."""
        assert self.classifier is not None
        return [round(share, 4) for share in truth.merits(self.classifier(embeddings)).mean(0).tolist()]


def fit(
    preprocessor: Preprocessor,
    train: Array,
    val: Array,
    targets: AnyTargets,
    truth: AnyTargets,
    network: nn.Module | None,
    epochs: int | None,
) -> Encoder:
    device = targets.device
    # Enough samples to take means and spreads from, within 16 million values.
    rows = torch.randperm(len(train))[: max(64, 2**24 // train[0].size)].sort().values
    sample = torch.tensor(train[rows.numpy()])
    module = _build(preprocessor, sample, network).to(device).eval()
    try:
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            width = module(sample[:2].to(device)).shape[1]
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"The network must turn a batch of samples into one tensor, and failed: {error}") from error
    own = network is not None
    if not own:
        # A fifth faster for convolutions on a CPU. Someone's own network may rely on the usual layout.
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    convolutional = any(isinstance(layer, networks.Jitter) for layer in module.modules())
    per_epoch = len(train) / BATCH
    if epochs is None:
        least, passes = _CONVOLUTIONAL if convolutional or own else _DENSE
        affordable = _FLOPS / (1 + 3 * BATCH * counter.get_total_flops() / 2)
        steps = round(max(least, min(passes * per_epoch, affordable, _MOST_STEPS)))
    else:
        steps = math.ceil(epochs * per_epoch)
    some = torch.arange(0, len(val), math.ceil(len(val) / _VALIDATED))

    def attempt(steps: int, jitter: float) -> tuple[Encoder, float]:
        body, classifier = copy.deepcopy(module), nn.Linear(width, targets.width).to(device)
        for layer in body.modules():
            if isinstance(layer, networks.Jitter):
                layer.strength = jitter

        @torch.no_grad()
        def validate() -> float:
            return truth.loss(classifier(embed(body, val[some.numpy()], device)), some, 0.05).item()

        def inputs(batch: Tensor) -> Tensor:
            return torch.from_numpy(train[batch.numpy()]).to(device)

        # Wide dense layers gain nothing from Muon, and make it slow.
        matrices = [p for p in body.parameters() if convolutional and p.ndim > 1 and p[0].numel() > 32]
        loss = loops.fit_encoder(body, classifier, inputs, targets, steps, 2e-3 if own else 6e-3, matrices, validate)
        return Encoder(body, classifier, embed(body, train, device), embed(body, val, device), steps / per_epoch), loss

    # A network that sees each sample only a few times has no time to memorise, and noise would only slow it.
    jitter = min(1.0, max(0.0, (steps / per_epoch - 8) / 24)) if convolutional else 0.0
    result, loss = attempt(steps, jitter)
    if jitter and min(result.accuracies(result.train, targets)) < 0.99:
        # Augmentation may have blurred the very thing that the label is about, such as a position or an axis.
        plain, plain_loss = attempt(math.ceil(steps / 3), 0)
        return plain if plain_loss < 0.9 * loss else result
    return result


def identity(train: Array, val: Array, device: torch.device) -> Encoder:
    """No encoder at all, for inputs that are embeddings already."""
    module = nn.Flatten()
    return Encoder(module, None, embed(module, train, device), embed(module, val, device), 0)


def _build(preprocessor: Preprocessor, sample: Tensor, network: nn.Module | None) -> nn.Module:
    if network is not None:
        first = nn.Identity() if preprocessor.backbone else networks.adapter(preprocessor.spec, sample)
        return nn.Sequential(first, copy.deepcopy(network).float(), nn.Flatten())
    if preprocessor.backbone is not None:
        return nn.Sequential(networks.Standardize(sample, [0]), nn.Dropout(0.1), *networks.dense(sample.shape[1], 384))
    if isinstance(preprocessor.spec, AudioInput):
        return sound_network.build(preprocessor.spec)
    return networks.default(preprocessor.spec, sample)


@torch.no_grad()
def embed(module: nn.Module, inputs: Array, device: torch.device) -> Tensor:
    module.eval()
    return torch.cat([module(torch.tensor(inputs[i : i + 128], device=device)) for i in range(0, len(inputs), 128)])
