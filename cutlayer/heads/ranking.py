"""Turns a head's outputs into each row's best labels."""

from collections.abc import Callable

import msgspec
import numpy as np
import torch

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import modules, runtime, score_correction

# Each row's k best scores, and their labels' indices.
Ranked = tuple[Array, Array]
# Takes rows of features, and k.
Ranker = Callable[[Array, int], Ranked]


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> Ranker:
    if spec.kind != "gallery":
        return ranker_of(runtime.load(spec, weights, features, device), spec)
    gallery = modules.load(spec, weights, features, device)

    def search(rows: Array, k: int) -> Ranked:
        with torch.inference_mode():
            scores, indices = gallery(torch.from_numpy(rows).to(device), k)
        return scores.cpu().numpy(), indices.cpu().numpy()

    return search


def ranker_of(head: runtime.Head, spec: HeadSpec) -> Ranker:
    """Ranks a classifier's labels, with the correction of its scores if training gave it one."""
    correction = msgspec.convert(spec.config.get("correction"), score_correction.Correction | None)

    def rank(rows: Array, k: int) -> Ranked:
        logits = head(rows)
        with np.errstate(all="ignore"):
            if spec.config.get("independent"):
                shares = np.exp(logits).clip(max=1)
            else:
                shares = np.exp(logits - logits.max(1, keepdims=True))
                shares /= shares.sum(1, keepdims=True)
        indices = np.argsort(-shares, axis=1, kind="stable")[:, :k]
        scores = np.take_along_axis(shares, indices, 1)
        if correction:
            scores = score_correction.correct(scores, indices, correction.slope, np.array(correction.offsets))
        return scores, indices

    return rank
