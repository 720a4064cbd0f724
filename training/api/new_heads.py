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
from cutlayer.training.auditor import attackers, intervals, raw_inputs, samples, tallies
from cutlayer.training.data import readers, splits, summary
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.fit import calibration, fitting, loops
from cutlayer.training.fit.classifier_training import mlp_head
from cutlayer.training.options import Rule

_REFERENCE_SAMPLES = 6000


def train_head(
    release: str | Path,
    data: str | Path,
    *,
    label: str,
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
        data: A folder of images, a table or an .npz file, with samples of the extractor's kind.
        label: The column of the classes to predict.
        name: The head's name. By default, the label's.
        split: A column that holds train and test.
        group: A column of people or sources, each of which stays on one side of the split.
        t3: Training ends once the loss is this low.
        force: Keep the head even if the features do not carry the label.
        seed: The same seed gives the same head on the same machine.

    Returns:
        The head's name, its accuracy on unseen samples beside that of chance and of raw inputs,
        and what ended its loop.

    Raises:
        InputError: The data is not usable, the features do not carry the label, or a gallery has that name.
        FormatError: The folder holds no release, or a damaged one.
    """
    opened = Release.open(release)
    bundle = Bundle.read(opened.bundle())
    columns = msgspec.structs.replace(provenance.reading(opened, label), split=split, group=group)
    dataset = readers.read(data, columns, bundle.manifest.input)
    (label,) = dataset.columns.labels
    name = name or label
    _check_not_a_gallery(opened, name)
    labels = dataset.task(label)
    progress.say(*summary.describe(dataset))
    fingerprints = dataset.fingerprints()
    parts = splits.split(dataset, [labels.ids], fingerprints, seed)
    # A head has no settings to choose, so the validation samples train it too.
    parts = replace(parts, train=np.sort(np.r_[parts.train, parts.val]))
    known = provenance.read(opened) if (opened.folder / provenance.FILE).is_file() else None
    if known:
        parts = _scored_on_unseen(dataset, parts, known.has_seen(fingerprints), fingerprints)
    extractor, spec = Extractor(bundle), opened.index.features
    train, test = (torch.tensor(dataset.extract(extractor, index)).float() for index in (parts.train, parts.test))
    with fitting.seeded(seed):
        ids = torch.tensor(labels.ids[parts.train], device=fitting.device())
        head, outcome = loops.fit_head(train.to(fitting.device()), spec, ids, len(labels.names), t3)
    truth = labels.ids[parts.test]
    # The other samples may have trained the extractor. This changes no answer, so the accuracy stays a fair test.
    (oversampling,) = loops.Targets(ids.cpu()[:, None], [len(labels.names)]).oversampling()
    correction = calibration.fit_correction(head.cpu(), test, torch.tensor(truth), oversampling)
    progress.say(*calibration.warn_of_few_samples(len(truth)))
    right = (head(test).argmax(1).numpy() == truth).astype(float)
    score, chance = intervals.balanced(right, truth), 1 / len(np.unique(truth))
    reference = _from_raw(dataset, labels.ids, parts)
    low, _ = intervals.interval(right, truth, np.arange(len(truth)), np.zeros_like(truth))
    # Correlation with the extractor's own labels lifts a head a little above chance without making it useful.
    is_own_task = known is not None and label in known.columns.labels
    carried = low > chance and (is_own_task or score - chance >= (reference - chance) / 2)
    if not (carried or force):
        raise InputError(
            f'The features do not carry "{label}": a head on them gets {score:.1%} balanced accuracy, where chance '
            f"gets {chance:.1%} and raw inputs {reference:.1%}. Train a new extractor with --label {label}, "
            "or keep this head with --force."
        )
    release_folder.add_head(opened, *mlp_head(name, labels.names, head, correction))
    tallies.record(Release.open(release), test.numpy(), keep_earlier=True)
    figures = {"accuracy": right.mean(), "balanced_accuracy": score, "chance": chance, "raw": reference}
    rounded = {key: round(float(value), 4) for key, value in figures.items()}
    return {"head": name, **rounded, "carried": carried, **msgspec.to_builtins(outcome)}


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


def _from_raw(data: Dataset, ids: Array, parts: splits.Split) -> float:
    """The balanced accuracy of a plain classifier on raw inputs."""
    rng = np.random.default_rng(0)
    train, test = (rng.permutation(index)[:_REFERENCE_SAMPLES] for index in (parts.train, parts.test))
    index = np.r_[train, test]
    x, rows = raw_inputs.view(raw_inputs.inputs(data, index)), np.arange(len(index))
    guesses = attackers.guess(("linear", "forest"), x, ids[index], rows[: len(train)], rows[len(train) :], seed=0)
    return max(intervals.balanced(guess.argmax(1) == ids[test], ids[test]) for guess in guesses.values())
