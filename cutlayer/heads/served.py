"""A head as a worker serves it: its module, followed by what its kind of output makes of the module's values."""

from collections.abc import Callable

import torch

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.outputs import Answers
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import modules, runtime

# Takes rows of features, and how many labels to rank. The head's `output` says what the answers are.
ServedHead = Callable[[Array, int], Answers]


def load(spec: HeadSpec, weights: bytes, features: FeatureSpec, device: str) -> ServedHead:
    if spec.kind != "gallery":
        return serve(runtime.load(spec, weights, features, device), spec)
    gallery = modules.load_gallery(weights, features, device)

    def search(rows: Array, k: int) -> Answers:
        with torch.inference_mode():
            scores, indices = gallery(torch.tensor(rows, device=device), k)
        return scores.cpu().numpy(), indices.cpu().numpy()

    return search


def serve(head: runtime.Head, spec: HeadSpec) -> ServedHead:
    read, width = spec.output.reader(spec), spec.width

    def answer(rows: Array, k: int) -> Answers:
        outputs = head(rows)
        if outputs.shape != (len(rows), width):
            raise ValueError(f"The head did not return {width} values for each row of features.")
        return read(outputs, k)

    return answer
