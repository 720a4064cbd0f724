"""The entries of a gallery inside a release, and the head that is made of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from cutlayer.errors import InputError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.matching import Calibration, search
from cutlayer.matching.search import Match
from cutlayer.training.fit import gallery_errors


@dataclass(frozen=True)
class Enrolled:
    """A row of features and a label for each entry."""

    features: Array
    labels: Array
    # Which entries did not train the extractor. Those that did lie closer together than new samples will.
    fresh: Array

    @staticmethod
    def of(release: Release, head: HeadSpec) -> "Enrolled":
        if head.kind != "gallery":
            raise InputError(f'Head "{head.name}" is not a gallery. Give the gallery another name with --head.')
        stored = safetensors.numpy.load(release.weights(head))
        features, counts = stored.get("enrolled", stored["entries"]), stored.get("enrolled_counts", stored["counts"])
        return Enrolled(features, np.array(head.labels).repeat(counts), stored["fresh"])

    def plus(self, *others: "Enrolled") -> "Enrolled":
        columns = zip(*((part.features, part.labels, part.fresh) for part in (self, *others)), strict=True)
        return Enrolled(*map(np.concatenate, columns))

    def without(self, labels: Sequence[str]) -> "Enrolled":
        keep = ~np.isin(self.labels, list(labels))
        return Enrolled(self.features[keep], self.labels[keep], self.fresh[keep])

    def head(
        self, name: str, spec: FeatureSpec, calibration: Calibration, recall: float | None = None
    ) -> tuple[HeadSpec, bytes]:
        """The gallery head of these entries. Its threshold is that of a live gallery, unless `recall` sets it."""
        head, weights = self.uncalibrated_head(name, spec, calibration.match, None)
        sizes = Counter(Counter(self.labels.tolist()).values())
        errors = gallery_errors.expected(calibration, sizes, recall)
        config: dict[str, Any] = {
            **head.config,
            "strangers_refused": round(1 - errors.strangers_accepted.measured, 4),
            "errors": msgspec.to_builtins(errors),
            "calibration": msgspec.to_builtins(calibration),
        }
        if recall is not None:
            config["recall"] = recall
        return msgspec.structs.replace(head, config=config, threshold=errors.threshold), weights

    def uncalibrated_head(
        self, name: str, spec: FeatureSpec, match: Match, threshold: float | None
    ) -> tuple[HeadSpec, bytes]:
        """A gallery head with a given threshold, which says nothing of its errors."""
        labels, owners, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        order = np.argsort(owners, kind="stable")
        entries, counts = self.features[order].astype(spec.dtype), counts.astype(np.int64)
        stored = {"entries": entries, "counts": counts, "fresh": self.fresh[order]}
        if match == "mean":
            means, _ = search.label_vectors(search.directions(entries, spec), owners[order], match)
            served: dict[str, Array] = {"entries": means + np.float32(spec.middle), "counts": np.ones_like(counts)}
            stored |= served | {"enrolled": entries, "enrolled_counts": counts}
        weights = safetensors.numpy.save(stored)
        config = {"entries": len(entries), "match": match}
        return HeadSpec(name, "gallery", labels.tolist(), digest(weights), config, threshold), weights
