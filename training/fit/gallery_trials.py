"""Trial galleries of classes that did not train the extractor: some samples are enrolled, and the others ask."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cutlayer.formats.features import Array, FeatureSpec
from cutlayer.matching import search
from cutlayer.matching.search import Match
from cutlayer.training.data import splits
from cutlayer.training.data.dataset import Dataset

MOST_CLASSES = 500
_QUERIES_OF_A_CLASS = 20
# Galleries are drawn again and again, until about this many scores have been seen.
_SCORES = 3_000_000
_MOST_DRAWS = 30


@dataclass(frozen=True)
class Trial:
    """One gallery with a label for each class: the samples that asked, their classes, and [samples, labels] scores."""

    samples: Array
    classes: Array
    scores: Array


def units_of(data: Dataset, index: Array, ids: Array) -> Array:
    """The largest units that a typical class has two of, for the samples `index` with these class `ids`."""
    return splits.units(data, index, ids, least=2, twins=data.fingerprints())[0]


class Trials:
    """Draws galleries from samples with these class `ids`.

    Samples of one unit, such as a recording or copies of a file, are more alike than an owner's next sample will be.
    So a unit never both enrols and asks, and a class with one unit is left out. So are samples whose unit is -1.
    """

    def __init__(self, ids: Array, units: Array) -> None:
        self._samples, self._units = len(ids), units
        (usable,) = (units >= 0).nonzero()
        usable = usable[np.argsort(ids[usable], kind="stable")]
        members = np.split(usable, np.flatnonzero(np.diff(ids[usable])) + 1)
        members = [rows for rows in members if len(rows) > 1 and (units[rows] != units[rows[0]]).any()]
        chosen = np.random.default_rng(0).permutation(len(members))[:MOST_CLASSES]
        self._members = [members[i] for i in np.sort(chosen)]

    @property
    def classes(self) -> int:
        return len(self._members)

    @property
    def most_entries(self) -> int:
        """How many samples a typical class can enrol, with a unit left to ask."""
        spare = [len(rows) - np.unique(self._units[rows], return_counts=True)[1].max() for rows in self._members]
        return int(np.median(spare))

    def run(self, rows: Array, features: FeatureSpec, match: Match, entries: int) -> Iterator[Trial]:
        """Galleries of `entries` a label, where `rows` are the samples' features. Each call draws the same ones."""
        rng, vectors = np.random.default_rng(0), search.directions(rows, features)
        queries = sum(min(len(members), _QUERIES_OF_A_CLASS) for members in self._members)
        for _ in range(np.clip(_SCORES // (queries * self.classes), 1, _MOST_DRAWS)):
            enrolled, asking = zip(*(self._divide(members, entries, rng) for members in self._members), strict=True)
            owners, classes = (np.arange(self.classes).repeat(list(map(len, part))) for part in (enrolled, asking))
            gallery = search.label_vectors(vectors[np.concatenate(enrolled)], owners, match)
            samples = np.concatenate(asking)
            yield Trial(samples, classes, search.all_scores(vectors[samples], *gallery))

    def right(self, rows: Array, features: FeatureSpec, match: Match, entries: int) -> Array:
        """For each sample that asked, the share of galleries in which its own label was nearest."""
        right, asked = np.zeros((2, self._samples))
        for trial in self.run(rows, features, match, entries):
            right[trial.samples] += trial.scores.argmax(axis=1) == trial.classes
            asked[trial.samples] += 1
        return np.asarray(right[asked > 0] / asked[asked > 0])

    def _divide(self, members: Array, entries: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Samples to enrol, from as few units as it takes, and samples of other units to ask."""
        members = rng.permutation(members)
        distinct, unit = np.unique(self._units[members], return_inverse=True)
        turn = rng.permutation(len(distinct))[unit]
        order = np.argsort(turn, kind="stable")
        enrolled = order[turn[order] < len(distinct) - 1][:entries]
        return members[enrolled], members[turn > turn[enrolled[-1]]][:_QUERIES_OF_A_CLASS]
