"""`publish --fast`: marks a release's heads for lower precision, once they are seen to keep their answers."""

import msgspec
import numpy as np

from cutlayer.errors import InputError
from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.formats.release import HeadSpec, Release
from cutlayer.heads import graphs, int8, modules, ranking, runtime

# To be published as fast, a head must agree with float32 on this share of this many samples, within this score.
MIN_AGREEMENT = 0.99
MIN_SAMPLES = 100
MAX_SCORE_ERROR = 0.02
_MAX_SAMPLES = 2048
_BATCH_ROWS = 32


def make_fast(release: Release, samples: Array) -> Release:
    """The release with its heads marked for lower precision, if both kinds agree with float32 on these features."""
    features = release.index.features
    rows = features.decode(bytearray(features.encode(samples)))
    if len(rows) < MIN_SAMPLES:
        raise InputError(f"Checking a faster head needs at least {MIN_SAMPLES} rows of features, not {len(rows)}.")
    # Shuffled, because a file is often in the order of its labels.
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_SAMPLES]
    # A gallery has no layers, and its threshold was calibrated in float32.
    specs = [
        spec if spec.kind == "gallery" else _fast_spec(spec, release.weights(spec), features, rows)
        for spec in release.index.heads
    ]
    return Release(release.folder, msgspec.structs.replace(release.index, heads=specs))


def _fast_spec(spec: HeadSpec, weights: bytes, features: FeatureSpec, rows: Array) -> HeadSpec:
    graph = graphs.graph_of(spec, weights, features)
    ranges = int8.measure_ranges(graph, rows[: len(rows) // 4]) if graph else {}
    if ranges:
        # The rows that gave the ranges would hide how often others fall outside them.
        rows = rows[len(rows) // 4 :]
    fast = msgspec.structs.replace(spec, config={**spec.config, "fast": True, "ranges": ranges})
    exact = _best(runtime.load(spec, weights, features, "cpu"), spec, rows)
    forms = {
        "int8": runtime.load(fast, weights, features, "cpu"),
        "16 bits": runtime.in_torch(modules.build(spec, weights, features), float16=True),
    }
    for name, head in forms.items():
        _compare(exact, _best(head, spec, rows), f'The head "{spec.name}" in {name}')
    return fast


def _best(head: runtime.Head, spec: HeadSpec, rows: Array) -> ranking.Ranked:
    rank = ranking.ranker_of(head, spec)
    parts = [rank(rows[start : start + _BATCH_ROWS], 1) for start in range(0, len(rows), _BATCH_ROWS)]
    return np.concatenate([scores for scores, _ in parts]), np.concatenate([labels for _, labels in parts])


def _compare(exact: ranking.Ranked, fast: ranking.Ranked, what: str) -> None:
    scores, labels = exact
    fast_scores, fast_labels = fast
    agreement = np.mean((labels == fast_labels) & (np.abs(scores - fast_scores) <= MAX_SCORE_ERROR))
    if agreement < MIN_AGREEMENT:
        raise InputError(
            f"{what} gives float32's label, with a score within {MAX_SCORE_ERROR}, on {agreement:.1%} of the samples. "
            f"It needs {MIN_AGREEMENT:.0%}. Publish without --fast."
        )
