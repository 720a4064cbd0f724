"""Gallery heads: labelled features kept on the server, which can change without a new extractor."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from cutlayer.bundle import Bundle
from cutlayer.errors import InputError
from cutlayer.extractor import Extractor
from cutlayer.heads import Gallery
from cutlayer.release import HeadSpec, Release, digest
from cutlayer.training import readers, record
from cutlayer.wire import Array, FeatureSpec

RECALL = 0.99
_PROBES = 1000


@dataclass(frozen=True)
class Entries:
    features: Array
    labels: Array
    # Which entries did not train the extractor. Those that did lie closer together than new samples will.
    fresh: Array

    @staticmethod
    def of(release: Release, head: HeadSpec) -> "Entries":
        if head.kind != "gallery":
            raise InputError(f'Head "{head.name}" is not a gallery. Give the gallery another name with --head.')
        stored = safetensors.numpy.load(release.weights(head))
        return Entries(stored["entries"], np.array(head.labels).repeat(stored["counts"]), stored["fresh"])

    def head(
        self, name: str, spec: FeatureSpec, recall: float = RECALL, threshold: float | None = None
    ) -> tuple[HeadSpec, bytes]:
        """`threshold` stands when no label has two entries, since there is then nothing to calibrate on."""
        if not 0 < recall <= 1:
            raise InputError(f"--recall is the share of right matches to keep: above 0 and at most 1, not {recall}.")
        labels, owners, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        order = np.argsort(owners, kind="stable")
        entries, fresh = self.features[order].astype(spec.dtype), self.fresh[order]
        weights = safetensors.numpy.save({"entries": entries, "counts": counts.astype(np.int64), "fresh": fresh})
        config: dict[str, Any] = {"entries": len(entries), "recall": recall}
        own, other = _left_out(Gallery(spec, torch.tensor(entries), torch.tensor(counts)), torch.tensor(fresh))
        if (own > other).any():
            # Rounded down, because the worker's arithmetic may differ in the last digit.
            threshold = float(np.floor(1e4 * np.quantile(own[own > other], 1 - recall, method="lower") - 0.1) / 1e4)
            config["strangers_refused"] = round(float(np.mean(other < threshold)), 4)
        return HeadSpec(name, "gallery", labels.tolist(), digest(weights), config, threshold), weights


def _left_out(gallery: Gallery, fresh: torch.Tensor) -> tuple[Array, Array]:
    """For some fresh entries, the best score among the other entries of their label, and among those of other labels.

    The second is what a stranger would get: someone whose label is not enrolled.
    """
    entries, owners = gallery.entries, gallery.owners
    counts = owners.bincount()
    shared = torch.nonzero((counts[owners] > 1) & fresh)[:, 0]
    # Fewer probes of a huge gallery, so that a change still takes seconds.
    most = max(200, min(_PROBES, 2**28 // len(entries)))
    # Every label gets about as many probes, or the threshold would suit only the labels with many entries.
    keys = torch.rand(len(shared), generator=torch.Generator().manual_seed(0)) * counts[owners[shared]]
    probes = shared[keys.argsort()[:most]]
    ends = counts.cumsum(0)
    own, other = [], []
    for some in probes.split(32):
        for probe, cosines in zip(some, entries[some] @ entries.T, strict=True):
            mates = slice(ends[owners[probe]] - counts[owners[probe]], ends[owners[probe]])
            # An exact copy of an entry says nothing about a new sample, unless copies are all there is.
            distinct = cosines[mates][cosines[mates] < 1 - 1e-5]
            own.append(float(distinct.max()) if len(distinct) else 1.0)
            cosines[mates] = -1
            other.append(float(cosines.max()))
    return (np.array(own) + 1) / 2, (np.array(other) + 1) / 2


def add_entries(
    release: str | Path, data: str | Path, *, label: str, head: str | None = None, recall: float | None = None
) -> HeadSpec:
    """Enrol every sample of `data` in the gallery `head`, which is made if it is new. Only these are extracted."""
    opened = Release.open(release)
    bundle = Bundle.read(opened.bundle())
    dataset = readers.read(data, record.reading(opened, label), bundle.manifest.input)
    name = head or (_only_gallery(opened).name if _galleries(opened) else dataset.columns.labels[0])
    before = next((spec for spec in opened.index.heads if spec.name == name), None)
    labels = dataset.labels(label)
    parts = [Entries.of(opened, before)] if before else []
    features = dataset.extract(Extractor(bundle), np.arange(len(dataset)))
    parts.append(Entries(features, np.array(labels.names)[labels.ids], np.ones(len(dataset), bool)))
    entries = Entries(
        *(np.concatenate([getattr(p, field) for p in parts]) for field in ("features", "labels", "fresh"))
    )
    return _write(opened, name, entries, before, recall)


def remove_entries(release: str | Path, labels: Sequence[str], *, head: str | None = None) -> HeadSpec:
    """Remove every entry of these labels."""
    opened = Release.open(release)
    before = _only_gallery(opened, head)
    for label in sorted(set(labels) - set(before.labels)):
        raise InputError(f'Gallery "{before.name}" has no label "{label}".')
    entries = Entries.of(opened, before)
    keep = ~np.isin(entries.labels, list(labels))
    if not keep.any():
        raise InputError(f'That would leave "{before.name}" empty. Add its new entries first.')
    return _write(
        opened, before.name, Entries(entries.features[keep], entries.labels[keep], entries.fresh[keep]), before, None
    )


def describe(head: HeadSpec) -> dict[str, Any]:
    return {"head": head.name, "labels": len(head.labels), "threshold": head.threshold, **head.config}


def _write(release: Release, name: str, entries: Entries, before: HeadSpec | None, recall: float | None) -> HeadSpec:
    if recall is None:
        recall = before.config["recall"] if before else RECALL
    spec, weights = entries.head(name, release.index.features, recall, before.threshold if before else None)
    release.with_head(spec, weights)
    return spec


def _galleries(release: Release) -> list[HeadSpec]:
    return [head for head in release.index.heads if head.kind == "gallery"]


def _only_gallery(release: Release, name: str | None = None) -> HeadSpec:
    found = [head for head in _galleries(release) if name in (None, head.name)]
    if len(found) != 1:
        listed = ", ".join(head.name for head in _galleries(release)) or "none"
        raise InputError(f"Name one gallery with --head. This release's galleries are: {listed}.")
    return found[0]
