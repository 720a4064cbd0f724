"""`train`: from a data set to an audited release."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from torch import nn

from cutlayer.errors import InputError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.inputs import ArrayInput, ImageInput, TextInput, WindowInput
from cutlayer.formats.release import Release
from cutlayer.training import progress, provenance, release_folder
from cutlayer.training.auditor import report, samples
from cutlayer.training.columns import Columns, Kind
from cutlayer.training.data import readers, splits, summary
from cutlayer.training.fit import code_search, default_backbone, fitting
from cutlayer.training.fit.classifier_training import ClassifierTraining
from cutlayer.training.fit.gallery_training import GalleryTraining
from cutlayer.training.fit.vector_training import VectorTraining
from cutlayer.training.models.preprocessing import Preprocessor
from cutlayer.training.options import (
    FALSE_ACCEPTS,
    LIMIT,
    Drawing,
    Names,
    Output,
    Rule,
    check_false_accepts,
    check_limit,
    names,
    parse_bits,
)
from cutlayer.training.tasks import kinds

_DEFAULT_RULE = Rule()
NO_BACKBONE = "none"


def train(
    data: str | Path,
    *,
    out: str | Path,
    label: Names = "label",
    output: Output | None = None,
    private: Names = (),
    split: str | None = None,
    group: str | None = None,
    input: Names = (),
    ignore: Names = (),
    kind: Kind | None = None,
    window: int | None = None,
    stride: int | None = None,
    recording: Names = (),
    backbone: str | None = None,
    network: nn.Module | None = None,
    size: int | None = None,
    bits: str | int | None = None,
    gallery: bool = False,
    false_accepts: float = FALSE_ACCEPTS,
    epochs: int | None = None,
    rule: Rule = _DEFAULT_RULE,
    limit: float = LIMIT,
    seed: int = 0,
    overwrite: bool = False,
    drawing: Drawing | None = None,
) -> report.Report:
    """Train an extractor and a head for each label, write the release to `out`, audit it and return the report.

    The arguments are the options of `cutlayer train`. Those that name columns take one name or a list.

    Args:
        data: A folder or a zip of images or recordings, a table or an .npz file.
        out: The folder to write the release to.
        label: The column of each task's classes. A folder of class subfolders has the one column "label".
            Tags or numbers may lie in one column or in several, and get one head.
        output: Whether the labels are classes, tags or numbers. By default, numbers if they are plainly measurements.
        private: Columns that the features should not give away. The audit attacks each.
        split: A column that holds train, test and optionally val.
        group: A column of people or sources, each of which stays on one side of the split.
        input: The columns, or the array, to learn from. By default, all that are not named otherwise.
        ignore: Columns to leave out.
        kind: What the samples are, where the guess is wrong.
        window: Cuts rows of sensor readings into windows of this many steps.
        stride: The steps between two windows. By default, half a window.
        recording: Columns that name each row's recording.
        backbone: A Hugging Face encoder's name or folder, which stands frozen before the trained layers. By default,
            text gets one, and images get one if the small network does poorly. "none" keeps the small network.
        network: A module of your own to train in place of the default. A copy of it gets float batches, and returns
            an embedding for each sample. docs/training.md gives their shapes.
        size: The longer side that images are resized to.
        bits: The size of the features, such as 8, "8x4" or "8xfloat". By default, the fewest bits that do the task.
        gallery: Train for matching classes that are enrolled later.
        false_accepts: The most strangers that a gallery of any size may accept, as a share.
        epochs: The encoder's passes over the data. By default, a few minutes' worth.
        rule: When the extractor's and the heads' loops stop.
        limit: The largest leak that passes the audit, in points of balanced accuracy.
        seed: The same seed gives the same release on the same machine.
        overwrite: Replace what is in `out`, even an enrolled gallery or someone's own file.
        drawing: Says that the images are single digits or symbols, white on black, so that the phone page can draw one.

    Returns:
        The content of report.json.

    Raises:
        InputError: The data or an argument is not usable, or `out` holds something that would be lost.
    """
    check_limit(limit)
    check_false_accepts(false_accepts)
    if false_accepts != FALSE_ACCEPTS and not gallery:
        raise InputError("--false-accepts sets a gallery's threshold, so add --gallery or leave it out.")
    wanted = None if bits is None else parse_bits(bits)
    if not names(label) or (gallery and len(names(label)) > 1):
        raise InputError("Name one or more columns with --label, or exactly one for a gallery.")
    if gallery and output not in (None, "class"):
        raise InputError(f"A gallery matches classes, so leave out --gallery or --output {output}.")
    if (epochs is not None and epochs < 1) or not 0 <= seed < 2**32:
        raise InputError("--epochs must be 1 or more, and --seed from 0 to 4294967295.")
    columns = Columns(
        names(label), names(private), split, group, names(input), names(ignore), kind, window, stride, names(recording)
    )
    dataset = readers.read(data, columns)
    if network is not None and isinstance(dataset.spec, WindowInput) and not (window or kind):
        # Someone's own network expects their arrays the way round that they saved them.
        dataset = replace(dataset, spec=ArrayInput(list(dataset.samples[0].shape)))
    if backbone == NO_BACKBONE and isinstance(dataset.spec, TextInput):
        raise InputError("Text needs a backbone, so leave out --backbone none.")
    if drawing and not (isinstance(dataset.spec, ImageInput) and dataset.spec.height == dataset.spec.width):
        raise InputError("--drawing is for square images.")
    task, remarks = kinds.read(dataset, "class" if gallery else output)
    classed = dataset if task is None else dataset.without_labels()
    labels = [dataset.task(column) for column in classed.columns.labels]
    if wanted and labels and not gallery:
        code_search.check_size(wanted, [len(classes.names) for classes in labels])
    fingerprints = dataset.fingerprints()
    parts = splits.split(classed, [task.strata()] if task else [classes.ids for classes in labels], fingerprints, seed)
    with release_folder.replacing(out, overwrite) as draft:
        progress.say(*summary.describe(classed), *remarks, *summary.describe_split(classed, parts))
        with fitting.seeded(seed):
            preprocessor = Preprocessor.choose(dataset.spec, None if backbone == NO_BACKBONE else backbone, size)
            dataset = replace(dataset, spec=preprocessor.spec)
            run = fitting.Run(
                dataset, labels, parts, preprocessor, network, wanted, epochs, rule, seed, task, false_accepts
            )
            kind_of_training = GalleryTraining if gallery else VectorTraining if task else ClassifierTraining
            training: default_backbone.Training = kind_of_training(run)
            trial = None
            if backbone is None and network is None:
                training, trial = default_backbone.better_of(training, size)
            fitted, dataset = training.finish(), training.run.data
        bundle = (_with_drawing(fitted.bundle, drawing) if drawing else fitted.bundle).write()
        notes = list(fitted.notes)
        if trial:
            fitted.summary["backbone_trial"] = msgspec.to_builtins(trial)
            notes.append(trial.describe(len(bundle)))
        progress.say(*notes)
        dataset = replace(dataset, notes=[*dataset.notes, *(task.notes if task else []), *notes])

        used = np.isin(np.arange(len(dataset)), np.r_[parts.train, parts.val])
        release = Release.write(draft, bundle, fitted.bundle.manifest.features, fitted.heads)
        seen = np.unique(fingerprints[used]).tobytes()
        provenance.Provenance(1, release.index.extractor, dataset.columns, fitted.summary, seen).write(draft)
        unseen = samples.untouched(dataset, used, fingerprints)
        return report.run(
            release, dataset, parts.test, unseen, fingerprints, fitted.summary, limit, seed, source=Path(data)
        )


def _with_drawing(bundle: Bundle, drawing: Drawing) -> Bundle:
    spec = msgspec.structs.replace(bundle.manifest.input, drawing=drawing)
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, input=spec))
