"""A head as a worker serves it: its module, followed by what its kind of output makes of the module's values."""

from collections.abc import Callable

import numpy as np
import safetensors.numpy

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.outputs import Answers
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import runtime
from cutlayer.matching import search

# Takes rows of features, and how many labels to rank. The head's `output` says what the answers are.
ServedHead = Callable[[Array, int], Answers]


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> ServedHead:
    if spec.kind != "gallery":
        return serve(runtime.load(spec, weights, features, device), spec)
    # The entries lie in the order of their labels. Where means are matched, each label has its mean as its one entry.
    stored = safetensors.numpy.load(weights)
    vectors, owners = (
        search.directions(stored["entries"], features),
        np.arange(len(spec.labels)).repeat(stored["counts"]),
    )
    return lambda rows, k: search.nearest(search.directions(rows, features), vectors, owners, k)


def serve(head: runtime.Head, spec: HeadSpec) -> ServedHead:
    read, width = spec.output.reader(spec), spec.width

    def answer(rows: Array, k: int) -> Answers:
        outputs = head(rows)
        if outputs.shape != (len(rows), width):
            raise ValueError(f"The head did not return {width} values for each row of features.")
        return read(outputs, k)

    return answer
