"""Trains the extractor's body within a budget, and embeds the samples with it."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from cutlayer.errors import InputError
from cutlayer.training import loops, networks
from cutlayer.training.loops import BATCH, Targets
from cutlayer.training.stem import Stem
from cutlayer.wire import Array

# The budget counts arithmetic and steps, not seconds, so that a seed gives the same release on a busy machine.
_FLOPS = 4e12
_STEPS = (300, 12_000)
_EPOCHS = 60
_DENSE_EPOCHS = 25


@dataclass(frozen=True)
class Trunk:
    """`train` and `val` hold the samples' embeddings. `classifier` reads them with no bottleneck."""

    module: nn.Module
    classifier: nn.Linear | None
    train: Tensor
    val: Tensor
    epochs: float


def fit(
    stem: Stem,
    train: Array,
    val: Array,
    targets: Targets,
    truth: Targets,
    network: nn.Module | None,
    epochs: int | None,
) -> Trunk:
    device = targets.ids.device
    sample = torch.tensor(train[torch.randperm(len(train))[: max(64, 2**24 // train[0].size)].sort().values.numpy()])
    module = _build(stem, sample, network).to(device).eval()
    try:
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            width = module(sample[:2].to(device)).shape[1]
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"The network must turn a batch of samples into one tensor, and failed: {error}") from error
    jitters = [m for m in module.modules() if isinstance(m, networks.JitterImage | networks.JitterWindow)]
    per_epoch = len(train) / BATCH
    if epochs is None:
        wanted = (_EPOCHS if jitters or network else _DENSE_EPOCHS) * per_epoch
        affordable = _FLOPS / (1 + 3 * BATCH * counter.get_total_flops() / 2)
        steps = round(max(_STEPS[0], min(wanted, affordable, _STEPS[1])))
    else:
        steps = math.ceil(epochs * per_epoch)
    for jitter in jitters:
        # A network that sees each sample only a few times has no time to memorise, and noise would only slow it.
        jitter.strength = min(1.0, max(0.0, (steps / per_epoch - 8) / 30))

    classifier = nn.Linear(width, sum(targets.classes)).to(device)
    some = torch.arange(0, len(val), math.ceil(len(val) / 2000))

    @torch.no_grad()
    def validate() -> float:
        return truth.cross_entropy(classifier(embed(module, val[some.numpy()], device)), some, 0.05).item()

    def inputs(batch: Tensor) -> Tensor:
        return torch.from_numpy(train[batch.numpy()]).to(device)

    loops.fit_trunk(module, classifier, inputs, targets, steps, 1e-3 if network else 6e-3, validate)
    return Trunk(module, classifier, embed(module, train, device), embed(module, val, device), steps / per_epoch)


def bare(train: Array, val: Array, device: torch.device) -> Trunk:
    """No trunk at all, for inputs that are embeddings already."""
    module = nn.Flatten()
    return Trunk(module, None, embed(module, train, device), embed(module, val, device), 0)


def _build(stem: Stem, sample: Tensor, network: nn.Module | None) -> nn.Module:
    if network is not None:
        first = nn.Identity() if stem.backbone else networks.adapter(stem.spec, sample)
        return nn.Sequential(first, copy.deepcopy(network).float(), nn.Flatten())
    if stem.backbone is not None:
        return nn.Sequential(networks.Standardize(sample, [0]), nn.Dropout(0.1), *networks.dense(sample.shape[1], 384))
    return networks.default(stem.spec, sample)


@torch.no_grad()
def embed(module: nn.Module, inputs: Array, device: torch.device) -> Tensor:
    module.eval()
    return torch.cat([module(torch.tensor(inputs[i : i + 128], device=device)) for i in range(0, len(inputs), 128)])
