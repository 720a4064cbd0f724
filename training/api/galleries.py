"""`add_entries`, `remove_entries` and `calibrate_gallery`: changing a release's gallery without a new extractor."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.release import HeadSpec, Release
from cutlayer.matching import Calibration
from cutlayer.training import progress, provenance, release_folder
from cutlayer.training.auditor import samples
from cutlayer.training.data import readers, summary
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.fit import gallery_calibration, gallery_trials
from cutlayer.training.fit.gallery_calibration import Samples, TooFewClasses
from cutlayer.training.fit.gallery_entries import Enrolled
from cutlayer.training.options import FALSE_ACCEPTS, check_false_accepts

# With this many bits, equal features are copies of one sample. With fewer, different samples often give them.
_TELLING_BITS = 64


def add_entries(
    release: str | Path,
    data: str | Path,
    *,
    label: str,
    head: str | None = None,
    false_accepts: float | None = None,
    recall: float | None = None,
) -> HeadSpec:
    """Enrol every sample of `data` in a release's gallery, and set its threshold for its new size.

    Args:
        release: The release's folder. Publish it afterwards to serve the change.
        data: A folder or a zip of images or recordings, a table or an .npz file, with samples of the extractor's kind.
        label: The column that names each entry.
        head: The gallery's name, where the release has several. A new name starts a new gallery.
        false_accepts: The most strangers to accept, as a share. By default the gallery's present one, or 0.01.
        recall: Sets the threshold by the share of owners to accept instead, however many strangers that lets in.

    Returns:
        The gallery's description, with its `labels` and `threshold`. Its `config["errors"]` has both error rates.

    Raises:
        InputError: The data is not usable, it is not clear which gallery is meant, or no threshold can be measured.
        FormatError: The folder holds no release, or a damaged one.
    """
    _check_rates(false_accepts, recall)
    opened = Release.open(release)
    dataset = _read(opened, data, label, to_enrol=True)
    name = head or (_only_gallery(opened).name if _galleries(opened) else dataset.columns.labels[0])
    before = next((spec for spec in opened.index.heads if spec.name == name), None)
    known = Enrolled.of(opened, before) if before else None
    added = _extract(opened, dataset)
    enrolled = known.plus(added) if known else added
    try:
        calibration = _calibration(opened, before, false_accepts, added)
    except TooFewClasses:
        always_answered = before is not None and before.threshold is None
        if not (false_accepts == 1 or (always_answered and false_accepts is None)):
            raise
        return _write(opened, before, *enrolled.uncalibrated_head(name, opened.index.features, "entry", None))
    if false_accepts is None and recall is None:
        recall = _chosen_recall(before)
    return _write(opened, before, *enrolled.head(name, opened.index.features, calibration, recall))


def remove_entries(
    release: str | Path, labels: str | int | Iterable[str | int], *, head: str | None = None
) -> HeadSpec:
    """Remove every entry of some labels from a release's gallery, and set its threshold for its new size.

    Args:
        release: The release's folder. Publish it afterwards to serve the change.
        labels: One label, or several.
        head: The gallery's name, where the release has several.

    Returns:
        The gallery's description, with its `labels` and `threshold`.

    Raises:
        InputError: The gallery lacks one of the labels, or would be left empty.
        FormatError: The folder holds no release, or a damaged one.
    """
    opened = Release.open(release)
    before, features = _only_gallery(opened, head), opened.index.features
    # A text is one label, and not a list of its letters.
    wanted = [
        str(label) for label in ([labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else labels)
    ]
    if unknown := sorted(set(wanted) - set(before.labels)):
        raise InputError(f'Gallery "{before.name}" has no label "{unknown[0]}".')
    left = Enrolled.of(opened, before).without(wanted)
    if not len(left.labels):
        raise InputError(f'That would leave "{before.name}" empty. Add its new entries first.')
    try:
        changed = left.head(before.name, features, _calibration(opened, before, None), _chosen_recall(before))
    except TooFewClasses:
        # Someone must always be removable.
        changed = left.uncalibrated_head(before.name, features, before.config["match"], before.threshold)
    return _write(opened, before, *changed)


def calibrate_gallery(
    release: str | Path, data: str | Path | None = None, *, label: str = "label", false_accepts: float | None = None
) -> list[HeadSpec]:
    """Measure the extractor's errors again, and set the threshold of each of the release's galleries and of live ones.

    Args:
        release: The release's folder. Publish it afterwards to serve the change.
        data: Samples of classes like those that will be enrolled. None is enrolled, and classes that trained the
            extractor are not counted. By default, the galleries' own entries.
        label: The column that names each sample's class in `data`.
        false_accepts: The most strangers to accept, as a share. By default each gallery's present one, or 0.01.

    Returns:
        The description of each gallery.

    Raises:
        InputError: The release has no gallery, or there are too few classes to measure on.
        FormatError: The folder holds no release, or a damaged one.
    """
    _check_rates(false_accepts, None)
    opened = Release.open(release)
    if not _galleries(opened):
        raise InputError(f"{release} has no gallery. Train with --gallery, or start one with `cutlayer gallery add`.")
    measured_on = _stored_samples(opened) if data is None else _data_samples(opened, _read(opened, data, label))
    measured = gallery_calibration.calibrate(measured_on, opened.index.features, FALSE_ACCEPTS)
    heads = []
    for before in _galleries(opened):
        present = Calibration.of([before]) or measured
        calibration = msgspec.structs.replace(measured, false_accepts=false_accepts or present.false_accepts)
        recall = None if false_accepts else _chosen_recall(before)
        changed = Enrolled.of(opened, before).head(before.name, opened.index.features, calibration, recall)
        heads.append(_write(opened, before, *changed))
        opened = Release.open(release)
    return heads


def _check_rates(false_accepts: float | None, recall: float | None) -> None:
    if false_accepts is not None:
        check_false_accepts(false_accepts)
    if recall is not None and not 0 < recall <= 1:
        raise InputError(f"--recall is the share of owners to accept: above 0 and at most 1, not {recall}.")
    if false_accepts is not None and recall is not None:
        raise InputError("--false-accepts and --recall each set the threshold. Give only one.")


def _read(release: Release, data: str | Path, label: str, to_enrol: bool = False) -> Dataset:
    columns = msgspec.structs.replace(provenance.reading(release, label), identity=label if to_enrol else None)
    dataset = readers.read(data, columns, Bundle.read(release.bundle()).manifest.input)
    progress.say(*summary.describe(dataset))
    return dataset


def _extract(release: Release, dataset: Dataset) -> Enrolled:
    labels = dataset.labels(dataset.columns.labels[0])
    features = dataset.extract(Extractor(Bundle.read(release.bundle())), np.arange(len(dataset)))
    return Enrolled(features, np.array(labels.names)[labels.ids], np.ones(len(dataset), bool))


def _calibration(release: Release, head: HeadSpec | None, false_accepts: float | None, *added: Enrolled) -> Calibration:
    """The head's own, or else the release's. A release that has none gets one from the entries of its galleries."""
    calibration = Calibration.of([head, *release.index.heads] if head else release.index.heads)
    if calibration is None:
        stored = _stored_samples(release, *added)
        calibration = gallery_calibration.calibrate(stored, release.index.features, FALSE_ACCEPTS)
    return msgspec.structs.replace(calibration, false_accepts=false_accepts or calibration.false_accepts)


def _chosen_recall(head: HeadSpec | None) -> float | None:
    """A gallery from cutlayer 0.1 has a recall whether or not anyone chose it, and so loses it."""
    return head.config.get("recall") if head and "calibration" in head.config else None


def _stored_samples(release: Release, *added: Enrolled) -> Samples:
    first, *others = [*(Enrolled.of(release, head) for head in _galleries(release)), *added]
    entries = first.plus(*others)
    ids = np.unique(entries.labels, return_inverse=True)[1]
    units = np.arange(len(ids))
    if release.index.features.bits >= _TELLING_BITS:
        units = np.unique(entries.features, axis=0, return_inverse=True)[1].ravel()
    return Samples(entries.features, ids, units, np.isin(ids, ids[~entries.fresh]))


def _data_samples(release: Release, dataset: Dataset) -> Samples:
    ids, everything = dataset.labels(dataset.columns.labels[0]).ids, np.arange(len(dataset))
    is_trained = np.zeros(len(dataset), bool)
    if release.index.heads[0].kind == "gallery" and (record := provenance.read(release)):
        is_trained = ~samples.of_new_people(release, dataset, ~record.has_seen(dataset.fingerprints()))
    units = gallery_trials.units_of(dataset, everything, ids)
    return Samples(_extract(release, dataset).features, ids, units, is_trained)


def _write(release: Release, before: HeadSpec | None, head: HeadSpec, weights: bytes) -> HeadSpec:
    someone_removed = before is not None and not set(before.labels) <= set(head.labels)
    release_folder.add_head(release, head, weights, someone_removed=someone_removed)
    return head


def _galleries(release: Release) -> list[HeadSpec]:
    return [head for head in release.index.heads if head.kind == "gallery"]


def _only_gallery(release: Release, name: str | None = None) -> HeadSpec:
    found = [head for head in _galleries(release) if name in (None, head.name)]
    if len(found) != 1:
        listed = ", ".join(head.name for head in _galleries(release)) or "none"
        raise InputError(f"Name one gallery with --head. This release's galleries are: {listed}.")
    return found[0]
