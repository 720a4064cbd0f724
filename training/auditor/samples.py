"""Chooses the samples that an audit scores and attacks."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from cutlayer.formats.features import Array
from cutlayer.formats.release import Release
from cutlayer.training.auditor import attackers
from cutlayer.training.data import splits
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.data.labels import key

_MOST_SAMPLES = 20_000
# As float32 this is a gigabyte, and an audit holds the features twice.
_MOST_VALUES = 1 << 28


@dataclass(frozen=True)
class Selection:
    """The samples whose features are extracted.

    Attributes:
        index: Their places in the data set. Those to attack come first, so that their features need no copy.
        attacked: How many are attacked.
        is_test: Which of them score the heads.
        people: For a gallery's extractor, the class of each attacked sample.
        notes: What was left out, and why.
    """

    index: Array
    attacked: int
    is_test: Array
    people: Array | None
    notes: list[str]


def untouched(data: Dataset, used: Array, fingerprints: Array) -> Array:
    """The samples that are not in the mask `used`, nor copies of those, nor windows that overlap them."""
    return np.flatnonzero(~splits.overlapping(data, np.isin(fingerprints, fingerprints[used])))


def select(release: Release, data: Dataset, test: Array, unseen: Array, failed: Array, seed: int) -> Selection:
    """Choose the samples of `test` to score, and those to attack.

    `unseen` are the samples that took no part in training. The mask `failed` marks those on which an earlier audit
    failed, which are kept when others must be left out, so that this audit can clear that fail.
    """
    everything = np.arange(len(data))
    is_test, is_unseen = np.isin(everything, test), np.isin(everything, unseen)
    notes, people = [], None
    if release.index.heads[0].kind == "gallery":
        column = data.columns.labels[0]
        people, is_attacked = data.labels(column).ids, of_new_people(release, data, is_unseen)
        if not is_attacked.all():
            notes.append(
                f'Only values of "{column}" that did not train the extractor are attacked, as new ones will be.'
            )
    else:
        is_attacked = is_test & is_unseen
        if repeats := np.sum(is_test & ~is_unseen):
            notes.append(f"{repeats:,} test samples repeat or overlap training samples, and are not attacked.")

    index = np.flatnonzero(is_test | is_attacked)
    most = min(max(_MOST_SAMPLES, 2 * failed.sum()), _MOST_VALUES // attackers.view_width(release.index.features))
    if len(index) > most:
        notes.append(f"Of {len(index):,} samples, {most:,} were drawn at random to limit time and memory.")
        index = np.random.default_rng(seed).permutation(index)
        index = np.sort(index[np.argsort(~failed[index], kind="stable")[:most]])
    attacked = index[is_attacked[index]]
    index = np.r_[attacked, index[~is_attacked[index]]]
    return Selection(index, len(attacked), is_test[index], None if people is None else people[attacked], notes)


def of_new_people(release: Release, data: Dataset, is_unseen: Array) -> Array:
    """Marks the samples of the classes that did not train a gallery's extractor.

    Training presses each class that it sees onto one point, which hides what varies within it. Only the other classes
    show what the features of someone new give away. Their samples count even if they are enrolled.
    """
    head = release.index.heads[0]
    stored = safetensors.numpy.load(release.weights(head))
    owners = np.array([key(label) for label in head.labels]).repeat(stored.get("enrolled_counts", stored["counts"]))
    trained = set(owners[~stored["fresh"]])
    held_out = set(owners) - trained

    labels = data.labels(data.columns.labels[0])
    # Someone who has since been removed from the gallery, or has another name in this data, is known by their samples.
    has_seen_sample = np.bincount(labels.ids, ~is_unseen, minlength=len(labels.names)) > 0
    is_new = [
        key(name) in held_out or not (key(name) in trained or seen)
        for name, seen in zip(labels.names, has_seen_sample, strict=True)
    ]
    return np.asarray(np.array(is_new)[labels.ids])
