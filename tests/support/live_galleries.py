"""Gallery releases that need no training, and things to enrol in their live galleries."""

import functools
import tempfile

import numpy as np
import safetensors.numpy
import torch

from cutlayer.formats.release import HeadSpec, Release, digest
from tests.support.galleries import gallery_config

DIM = 32


@functools.cache
def _extractor(seed):
    """DIM numbers, turned about. Angles between samples stay as they are, and each seed gives other features."""
    from cutlayer.training import package

    torch.manual_seed(seed)
    turn = torch.nn.Linear(DIM, DIM, bias=False)
    torch.nn.init.orthogonal_(turn.weight)
    with tempfile.TemporaryDirectory() as folder:
        package(turn, torch.nn.Linear(DIM, 2), example=torch.randn(4, DIM), labels=["a", "b"], out=folder)
        release = Release.open(folder)
        return release.bundle(), release.index.features


def gallery_head(name, labels, entries, **calibration):
    """A gallery inside a release, with one entry for each label."""
    weights = safetensors.numpy.save({"entries": np.asarray(entries), "counts": np.ones(len(labels), np.int64)})
    config = gallery_config(**{"false_accepts": 1e-4, **calibration})
    return HeadSpec(name, "gallery", labels, digest(weights), config, threshold=0.9), weights


def gallery_release(folder, seed=0, **calibration):
    """Its first head knows the features `thing(1)` and `thing(2)`, and its head "alice" knows `thing(3)`."""
    heads = [
        gallery_head("known", ["first", "second"], [thing(1), thing(2)], **calibration),
        gallery_head("alice", ["secret"], [thing(3)], **calibration),
    ]
    Release.write(folder, *_extractor(seed), heads)
    return folder


def thing(number):
    return np.random.default_rng(number).normal(size=DIM).astype(np.float32)


def views(number, count=3, seed=0):
    """Samples of one thing. They match each other, and no other thing's."""
    noise = np.random.default_rng([number, seed]).normal(0, 0.1, (count, DIM))
    return (thing(number) + noise).astype(np.float32)


def strangers(count, seed=0):
    return np.random.default_rng([10**9, seed]).normal(size=(count, DIM)).astype(np.float32)
