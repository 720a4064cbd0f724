"""Counts the answers that a release's heads give on test samples, from which drift is later measured."""

import msgspec

from cutlayer.formats import tally
from cutlayer.formats.features import Array
from cutlayer.formats.release import Release
from cutlayer.heads import served

_BATCH_ROWS = 64


def record(release: Release, features: Array, *, keep_earlier: bool = False) -> None:
    """Tally each classifier on these features. Galleries change with their entries, and numbers have no labels."""
    tallies = tally.read(release) if keep_earlier else {}
    for head in release.index.heads:
        if head.id in tallies or head.output.kind not in ("class", "tags"):
            continue
        answer, results = served.load(head, release.weights(head), release.index.features, "cpu"), []
        for start in range(0, len(features), _BATCH_ROWS):
            rows = features[start : start + _BATCH_ROWS]
            encoded = msgspec.json.encode(head.output.results(head, answer(rows, 1), [1] * len(rows)))
            results += tally.decode_results(encoded)
        tallies[head.id] = tally.Tally.of(results)
    tally.write(release, tallies)
