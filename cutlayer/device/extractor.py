"""Runs a bundle on the device."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cutlayer.device.graph import Graph
from cutlayer.device.inputs import arrays, feeds
from cutlayer.errors import FormatError, InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.inputs import WindowInput


def quantize(values: Array, features: FeatureSpec) -> Array:
    """The graph's values as features. The client does this, so that no graph can send more bits than it states."""
    if not features.levels:
        return values.astype("<f4")
    codes: Array = np.floor(values + 0.5).clip(0, features.levels - 1).astype(np.uint8)
    return codes


class Extraction(NamedTuple):
    """A row for each sample: the features to send, and the device's own scores for the manifest's scored heads."""

    features: Array
    scores: Array


class Extractor:
    """A bundle that is loaded and has passed its self-test. `threads` of 0 uses every core."""

    def __init__(self, bundle: Bundle, threads: int = 0) -> None:
        self.features = bundle.manifest.features
        self.input = bundle.manifest.input
        self.scored_heads = bundle.manifest.scores
        self._score_columns = sum(len(head.labels) for head in self.scored_heads)
        self._feeder = feeds.Feeder(self.input, bundle.tokenizer)
        self._graph = Graph(bundle.graph, threads)
        tested = self._outputs(bundle.test_inputs)[0].ravel()[:: bundle.manifest.self_test.stride]
        error = np.abs(tested - bundle.test_values.ravel()).max()
        if not error <= bundle.manifest.self_test.tolerance:
            raise FormatError(
                f"The extractor failed its self-test on this device: a value is off by {error:.3g}. "
                "Its results would be wrong. Try another version of onnxruntime."
            )

    def extract(self, samples: Iterable[Any]) -> Array:
        """A row of features for each array, image, recording, text or table row."""
        parts = [np.empty((0, self.features.dim), self.features.dtype)]
        parts += (batch.features for batch in self._batches(samples))
        return np.concatenate(parts)

    def run(self, samples: Iterable[Any]) -> Extraction:
        """As `extract` for one or more samples, with their scores."""
        features, scores = zip(*self._batches(samples), strict=True)
        return Extraction(np.concatenate(features), np.concatenate(scores))

    def read(self, path: str | Path) -> Sequence[Any]:
        """The samples in a file: an image, a sound, arrays, a table's rows, lines of text, or a sensor's windows."""
        return feeds.read(self.input, Path(path))

    def windows(self, recording: Any) -> list[Array]:
        """The windows of a sensor recording of shape [steps, channels]."""
        if not isinstance(self.input, WindowInput):
            raise InputError("This model does not take sensor windows.")
        return arrays.windows(self.input, recording)

    def _batches(self, samples: Iterable[Any]) -> Iterator[Extraction]:
        for inputs in self._feeder.batches(samples):
            values, scores = self._outputs(inputs)
            # A graph that picks the best class gives a finite code even when every score is NaN.
            if not (np.isfinite(values).all() and np.isfinite(scores).all()):
                raise InputError("The extractor gave NaN or an infinity for a sample. Check the scale of its values.")
            yield Extraction(quantize(values, self.features), scores)

    def _outputs(self, inputs: dict[str, Array]) -> tuple[Array, Array]:
        rows = len(next(iter(inputs.values())))
        values, *others = self._graph.outputs(inputs)
        scores = others[0] if self.scored_heads and others else np.empty((rows, 0), np.float32)
        return _checked(values, rows, self.features.dim), _checked(scores, rows, self._score_columns)


def _checked(output: Any, rows: int, columns: int) -> Array:
    array = np.asarray(output)
    if array.shape != (rows, columns) or array.dtype != np.float32:
        raise FormatError(
            f"The extractor returned {array.dtype} {list(array.shape)}, "
            f"but its manifest promises float32 {[rows, columns]}."
        )
    return array
