"""`train_head`: a new head on an extractor that has already shipped."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array
from cutlayer.formats.release import Release
from cutlayer.training import progress, provenance, release_folder
from cutlayer.training.auditor import samples, tallies
from cutlayer.training.data import readers, splits, summary
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.fit import added_heads, fitting
from cutlayer.training.options import Names, Output, Rule, names
from cutlayer.training.tasks import kinds


def train_head(
    release: str | Path,
    data: str | Path,
    *,
    label: Names,
    output: Output | None = None,
    name: str | None = None,
    split: str | None = None,
    group: str | None = None,
    t3: float = Rule().t3,
    force: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Train a head for `label` on the release's features, and add it to the release or replace its namesake.

    Args:
        release: The release's folder. Its extractor stays as it is, so phones need no update.
        data: A folder or a zip of images or recordings, a table or an .npz file, with samples of the extractor's kind.
        label: The column of the classes to predict, or the columns of the tags or numbers.
        output: Which of those the labels are. By default, numbers if they are plainly measurements.
        name: The head's name. By default, the label's.
        split: A column that holds train and test.
        group: A column of people or sources, each of which stays on one side of the split.
        t3: Training ends once the loss is this low.
        force: Keep the head even if the features do not carry the label.
        seed: The same seed gives the same head on the same machine.

    Returns:
        The head's name, its accuracy on unseen samples beside that of chance and of raw inputs,
        and what ended its loop. For tags or numbers it has `metrics` in place of the accuracy.

    Raises:
        InputError: The data is not usable, the features do not carry the label, or a gallery has that name.
        FormatError: The folder holds no release, or a damaged one.
    """
    opened = Release.open(release)
    bundle = Bundle.read(opened.bundle())
    columns = msgspec.structs.replace(provenance.reading(opened, *names(label)), split=split, group=group)
    dataset = readers.read(data, columns, bundle.manifest.input)
    if not dataset.columns.labels:
        raise InputError("Name the column to predict with --label.")
    task, remarks = kinds.read(dataset, output)
    if task is None and len(dataset.columns.labels) > 1:
        raise InputError("A head of classes has one --label. For several columns, pass --output tags or numbers.")
    name = name or (task.head_name if task else dataset.columns.labels[0])
    _check_not_a_gallery(opened, name)
    strata = task.strata() if task else dataset.task(dataset.columns.labels[0]).ids
    classed = dataset.without_labels() if task else dataset
    progress.say(*summary.describe(classed), *remarks)
    fingerprints = dataset.fingerprints()
    parts = splits.split(classed, [strata], fingerprints, seed)
    # A head has no settings to choose, so the validation samples train it too.
    parts = replace(parts, train=np.sort(np.r_[parts.train, parts.val]))
    known = provenance.read(opened) if (opened.folder / provenance.FILE).is_file() else None
    if known:
        parts = _scored_on_unseen(dataset, parts, known.has_seen(fingerprints), fingerprints)
    extractor = Extractor(bundle)
    train, test = (torch.tensor(dataset.extract(extractor, index)).float() for index in (parts.train, parts.test))
    lesson = added_heads.Lesson(dataset, parts, train, test, opened.index.features, t3)
    with fitting.seeded(seed):
        fitted = added_heads.fit_vectors(lesson, task, name) if task else added_heads.fit_classes(lesson, name)
    # Correlation with the extractor's own labels lifts a head a little above a guess without making it useful.
    is_own_task = known is not None and set(dataset.columns.labels) <= set(known.columns.labels)
    carried = fitted.beats_guess and (is_own_task or fitted.keeps_half_of_raw)
    if not (carried or force):
        options = " ".join(f"--label {column}" for column in dataset.columns.labels)
        raise InputError(
            f'The features do not carry "{name if task else dataset.columns.labels[0]}": a head on them gets '
            f"{fitted.finding}. Train a new extractor with {options}, or keep this head with --force."
        )
    release_folder.add_head(opened, *fitted.head)
    tallies.record(Release.open(release), test.numpy(), keep_earlier=True)
    return {"head": name, **fitted.figures, "carried": carried, **msgspec.to_builtins(fitted.outcome)}


def _check_not_a_gallery(release: Release, name: str) -> None:
    if any(head.name == name and head.kind == "gallery" for head in release.index.heads):
        raise InputError(f'"{name}" is a gallery, whose entries would be lost. Give the new head another --name.')


def _scored_on_unseen(data: Dataset, parts: splits.Split, seen: Array, fingerprints: Array) -> splits.Split:
    """An extractor can memorise its own samples, so a score on those would flatter the head."""
    unseen = samples.untouched(data, seen, fingerprints)
    if not data.columns.split and 0 < len(unseen) <= len(data) / 2:
        return replace(parts, train=np.flatnonzero(seen), test=unseen)
    if not len(test := np.intersect1d(parts.test, unseen)):
        raise InputError(
            "The extractor trained on every sample that could score this head. Add some that it never saw."
        )
    return replace(parts, test=test)
