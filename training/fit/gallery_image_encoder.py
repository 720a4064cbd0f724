"""Trains an encoder of images for a gallery, where the angle between two embeddings must say whether they match.

What carries over to new classes depends on how many classes training sees. So each class is also shown turned and
mirrored, and every such pose counts as a class of its own.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from cutlayer.formats.features import Array
from cutlayer.formats.inputs import Input
from cutlayer.training import progress
from cutlayer.training.fit import contrastive, precision
from cutlayer.training.fit.encoder import Encoder, embed
from cutlayer.training.fit.optimizer import Optimizer
from cutlayer.training.fit.targets import Targets
from cutlayer.training.models import networks

_WIDTH = 192
_PAIRS = 32
# Degrees, and -1 for a mirror image. Poses are taken from the start until there are enough classes.
_POSES = [(degrees + half, mirror) for half in (0, 45) for mirror in (1, -1) for degrees in (0, 180, 90, 270)]
_ENOUGH_CLASSES = 2400
# The budget counts arithmetic and steps, not seconds, so that a seed gives the same release on a busy machine.
_FLOPS = 2.5e13
_EPOCHS = 80
_FEWEST_STEPS = 400
_MOST_STEPS = 8000
# An embedding must be nearer to its class's centre than to any other by this much cosine (CosFace, Wang et al., 2018).
_COSINE_MARGIN = 0.1
_LOGIT_SCALE = 30
_CONTRASTIVE_WEIGHT = 0.3
# How far the points of a 4 by 4 grid move when an image is bent, as a share of half its side.
_BEND = 0.02


def fit(spec: Input, train: Array, held_out: Array, targets: Targets, epochs: int | None) -> Encoder:
    """An encoder whose `val` holds the embeddings of `held_out`, which take no part in training."""
    device, classes = targets.device, targets.joint
    sample = torch.tensor(train[:: math.ceil(train.size / 2**24)])
    front = _front(spec, sample).to(device)
    sample = front(sample[:2].to(device))
    body = _body(*sample.shape[1:]).to(device)
    per_epoch = len(train) / (2 * _PAIRS)
    steps = math.ceil(epochs * per_epoch) if epochs else _affordable_steps(body, sample, per_epoch)

    class_count = int(classes.max()) + 1
    pose_count = min(len(_POSES), math.ceil(_ENOUGH_CLASSES / class_count))
    centres = nn.Parameter(0.05 * torch.randn(class_count, pose_count, _WIDTH).to(device))
    matrices = [p for p in body.parameters() if p.ndim > 1 and p[0].numel() > 32]
    optimizer = Optimizer([*body.parameters(), centres], 6e-3, steps, decay=0.05, matrices=matrices)
    jitter = networks.JitterImage()
    body.train()
    for batch in progress.track(_pairs(targets, steps), "Training the encoder", steps):
        poses = torch.randint(pose_count, (_PAIRS,)).repeat(2).to(device)
        images = jitter(_posed(front(torch.from_numpy(train[batch.numpy()]).to(device)), poses))
        with precision.quickly(device):
            embeddings = body(images)
        optimizer.step(_loss(F.normalize(embeddings.float()), centres, classes[batch], poses))
    module = nn.Sequential(front, body)
    return Encoder(module, None, embed(module, train, device), embed(module, held_out, device), steps / per_epoch)


def _front(spec: Input, sample: Tensor) -> nn.Module:
    layers = nn.Sequential(networks.adapter(spec, sample))
    if (sample == sample[:, :1]).all():
        layers.append(networks.Grey())
    return layers.append(networks.Standardize(layers(sample), [0, 2, 3]))


def _body(channels: int, height: int, width: int) -> nn.Module:
    side = max(height, width)
    halvings = max(1, math.ceil(math.log2(side / 32)))
    # Each layer's channels, stride and kernel.
    plan = [(32, 2 if side > 16 else 1, 5), (64, 2, 3), (64, 1, 3), *[(96, 2, 3)] * halvings, (96, 1, 3), (256, 1, 3)]
    layers: list[nn.Module] = []
    for outputs, stride, kernel in plan:
        layers.append(nn.Conv2d(channels, outputs, kernel, stride, kernel // 2, bias=False))
        layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        channels = outputs
    # No ReLU at the end, since embeddings must be free to point in any direction.
    ending = [nn.Flatten(), nn.Linear(channels, _WIDTH, bias=False), nn.BatchNorm1d(_WIDTH, affine=False)]
    body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), *ending)
    body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return body


def _affordable_steps(body: nn.Module, two_images: Tensor, steps_per_epoch: float) -> int:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        body.eval()(two_images)
    affordable = _FLOPS / (3 * _PAIRS * counter.get_total_flops())
    return round(max(_FEWEST_STEPS, min(_EPOCHS * steps_per_epoch, affordable, _MOST_STEPS)))


def _pairs(targets: Targets, steps: int) -> Iterator[Tensor]:
    """Batches whose second half holds a classmate of each sample of the first, for the contrastive loss to pull on."""
    classes = targets.joint.cpu()
    by_class, sizes = classes.argsort(stable=True), classes.bincount()
    starts = sizes.cumsum(0) - sizes
    for batch in targets.batches(_PAIRS, steps):
        places = torch.randint(2**31, (_PAIRS,)) % sizes[classes[batch]]
        yield torch.cat([batch, by_class[starts[classes[batch]] + places]])


def _posed(images: Tensor, poses: Tensor) -> Tensor:
    """The images in their poses, and slightly bent."""
    degrees, mirror = images.new_tensor(_POSES)[poses].T
    angle = degrees.deg2rad()
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    matrices = torch.stack([cos * mirror, -sin, zero, sin * mirror, cos, zero], 1).view(-1, 2, 3)
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    bend = _BEND * torch.randn(len(images), 2, 4, 4, device=images.device)
    grid = grid + F.interpolate(bend, images.shape[2:], mode="bilinear", align_corners=True).movedim(1, -1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _loss(embeddings: Tensor, centres: Tensor, classes: Tensor, poses: Tensor) -> Tensor:
    pose_count = centres.shape[1]
    cosines = embeddings @ F.normalize(centres.flatten(0, 1)).T
    truth, numbers = classes * pose_count + poses, torch.arange(cosines.shape[1], device=cosines.device)
    is_own = numbers == truth[:, None]
    # A class's other poses are not rivals, because a thing may look the same, or be the same, when it is turned.
    is_other_pose = (numbers // pose_count == classes[:, None]) & ~is_own
    logits = (_LOGIT_SCALE * (cosines - _COSINE_MARGIN * is_own)).masked_fill(is_other_pose, -math.inf)
    return F.cross_entropy(logits, truth) + _CONTRASTIVE_WEIGHT * contrastive.loss(embeddings, truth, 1.0)
