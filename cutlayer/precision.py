"""Heads as workers run them. One published as fast runs in int8 on a CPU, and in 16 bits on a GPU."""

import msgspec
import torch
from torch import Tensor, nn

from cutlayer import heads, stacks
from cutlayer.errors import InputError
from cutlayer.release import HeadSpec, Release
from cutlayer.wire import Array, FeatureSpec

FEWEST_SAMPLES, LEAST_AGREEMENT, MOST_SCORE_ERROR = 100, 0.99, 0.02


class InHalves(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        with torch.autocast(features.device.type, torch.float16):
            scores, indices = self.head(features, k)
        return scores.float(), indices


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> nn.Module:
    """Build a head as `heads.load` does, and speed it up for its device."""
    head, fast = heads.load(spec, weights, features, device), bool(spec.config.get("fast"))
    if device == "cpu":
        return stacks.fuse(head, int8=fast)
    return InHalves(head) if fast else head


def make_fast(release: Release, samples: Array) -> Release:
    """The release with its heads marked for lower precision, if both kinds agree with float32 on these features."""
    features = release.index.features
    rows = torch.from_numpy(features.decode(bytearray(features.encode(samples)))[:2048])
    if len(rows) < FEWEST_SAMPLES:
        raise InputError(f"Checking a faster head needs at least {FEWEST_SAMPLES} rows of features, not {len(rows)}.")
    specs = []
    for spec in release.index.heads:
        # A gallery has no linear layer, and its threshold was calibrated in float32.
        if spec.kind != "gallery":
            head, second = (heads.load(spec, release.weights(spec), features) for _ in range(2))
            for name, lowered in (("int8", stacks.fuse(second, int8=True)), ("16 bits", InHalves(head))):
                _compare(head, lowered, rows, f'The head "{spec.name}" in {name}')
            spec = msgspec.structs.replace(spec, config={**spec.config, "fast": True})
        specs.append(spec)
    return Release(release.folder, msgspec.structs.replace(release.index, heads=specs))


def _compare(head: nn.Module, lowered: nn.Module, rows: Tensor, what: str) -> None:
    with torch.inference_mode():
        (scores, labels), (fast_scores, fast_labels) = head(rows, 1), lowered(rows, 1)
    agreement = float(((labels == fast_labels) & ((scores - fast_scores).abs() <= MOST_SCORE_ERROR)).float().mean())
    if agreement < LEAST_AGREEMENT:
        raise InputError(
            f"{what} gives float32's label, with a score within {MOST_SCORE_ERROR}, on {agreement:.1%} of the samples. "
            f"It needs {LEAST_AGREEMENT:.0%}. Publish without --fast."
        )
