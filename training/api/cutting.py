"""`cut`: from a finished model to an audited release whose server runs most of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from torch import nn

from cutlayer.errors import InputError
from cutlayer.formats.features import Array
from cutlayer.formats.inputs import AudioInput, ImageInput, TextInput
from cutlayer.formats.release import Release
from cutlayer.training import progress, provenance, release_folder
from cutlayer.training.auditor import report, samples
from cutlayer.training.columns import Columns
from cutlayer.training.cutting import questions, sources
from cutlayer.training.cutting.cutter import Choices, Cutter
from cutlayer.training.cutting.plans import Plan
from cutlayer.training.cutting.sources import Source
from cutlayer.training.data import readers, recordings, splits, summary
from cutlayer.training.data.dataset import Dataset, Labels
from cutlayer.training.fit import fitting
from cutlayer.training.options import LIMIT, Names, Output, Rule, check_limit, names
from cutlayer.training.tasks import kinds
from cutlayer.training.tasks.task import VectorTask

_DEFAULT_RULE = Rule()
_FEWEST_SAMPLES = 40
_FOLDER_LABEL = "label"
NO_LABEL = "none"


def cut(
    model: str | Path | nn.Module,
    data: str | Path,
    *,
    out: str | Path,
    label: Names = (),
    output: Output | None = None,
    labels: Sequence[str] | None = None,
    private: Names = (),
    split: str | None = None,
    group: str | None = None,
    input: Names = (),
    at: str | int | None = None,
    bytes: int | None = None,
    size: int | None = None,
    rate: int | None = None,
    hide: bool = False,
    epochs: int | None = None,
    rule: Rule = _DEFAULT_RULE,
    limit: float = LIMIT,
    seed: int = 0,
    overwrite: bool = False,
) -> report.Report:
    """Cut a model in two, learn the bottleneck between the halves, write the release to `out` and audit it.

    The arguments are the options of `cutlayer cut`. docs/cut.md says what a module of your own is given.

    Args:
        model: A name on the Hugging Face hub, a folder that holds such a model, or a module, which is left unchanged.
        data: Samples like those that the model will be asked about, in any form that `train` reads.
        out: The folder to write the release to.
        label: The column to fit a new classifier for. Without one the model keeps its own answers, except that a folder
            of classes is taken for labelled. "none" keeps the model's own answers there too.
        output: What the label's values are, or without a label, what the model's outputs are.
        labels: The names of the model's own outputs, in order.
        private: Columns that the features should not give away. The audit attacks each.
        split: A column that holds train, test and optionally val.
        group: A column of people or sources, each of which stays on one side of the split.
        input: The column, or the array, that holds the samples.
        at: The place to cut at, by its name or its number in `list_places`.
        bytes: The most that one sample's features may take. By default, the fewest that keep the answers.
        size: The longer side that photos are resized to, the most tokens of a text, or the samples in a clip of sound.
        rate: The samples a second that a module of your own takes. By default, those of the recordings.
        hide: Also train against rebuilding the samples and guessing the private labels.
        epochs: The passes over the data through the server's half. By default, some minutes' worth.
        rule: With a label, the contrastive loss's margin, and when the bottleneck's and the classifier's loops stop.
        limit: The largest leak that passes the audit, in points of balanced accuracy.
        seed: The same seed gives the same release on the same machine.
        overwrite: Replace what is in `out`, even an enrolled gallery or someone's own file.

    Returns:
        The content of report.json, whose `cut` compares the release with the other ways to get an answer.

    Raises:
        InputError: The model, the data or an argument is not usable, or `out` holds something that would be lost.
    """
    check_limit(limit)
    if (epochs is not None and epochs < 1) or not 0 <= seed < 2**32:
        raise InputError("--epochs must be 1 or more, and --seed from 0 to 4294967295.")
    if output not in (None, *get_args(Output)):
        raise InputError(f'--output is "{output}", but must be class, tags or numbers.')
    wanted = [] if names(label) == [NO_LABEL] else names(label)
    if wanted and labels is not None:
        raise InputError("`labels` names the model's own outputs, which `label` replaces. Give only one of them.")
    columns = Columns(wanted, names(private), split, group, names(input))
    dataset = _read(model, data, columns)
    if len(dataset) < _FEWEST_SAMPLES:
        raise InputError(f"A cut needs at least {_FEWEST_SAMPLES} samples, and does well with a few thousand.")
    with release_folder.replacing(out, overwrite) as draft:
        with fitting.seeded(seed):
            source = sources.load(model, dataset, size, rate)
            if labels is not None:
                source = replace(source, labels=list(map(str, labels)))
            if not (names(label) or output or labels) and _has_new_classes(Path(data), dataset, source):
                dataset = _read(model, data, msgspec.structs.replace(columns, labels=[_FOLDER_LABEL]))
                dataset.notes.append(f"To keep the model's own answers and fit no classifier, pass --label {NO_LABEL}.")
            source = replace(source, output=output or source.output)
            dataset = _as_prepared(dataset, source)
            plan = Plan(source, source.example(dataset))
            place = plan.survey.default() if at is None else plan.survey.find(str(at))
            fingerprints = dataset.fingerprints()
            task, parts = _task_and_split(dataset, output, fingerprints, seed)
            progress.say(f"Cutting after {place.name}, with {place.device_share:.0%} of the weights on the phone.")
            cutter = Cutter(plan, dataset, parts, task, Choices(place, bytes, hide, epochs, rule, seed))
            if task is None:
                progress.say(cutter.question.describe())
            fitted = cutter.finish()
        dataset = replace(dataset, columns=msgspec.structs.replace(dataset.columns, labels=cutter.question.columns))
        used = np.isin(np.arange(len(dataset)), np.r_[parts.train, parts.val])
        release = Release.write(draft, fitted.bundle.write(), fitted.bundle.manifest.features, fitted.heads)
        seen = np.unique(fingerprints[used]).tobytes()
        provenance.Provenance(1, release.index.extractor, dataset.columns, fitted.summary, seen).write(draft)
        unseen = samples.untouched(dataset, used, fingerprints)
        return report.run(
            release, dataset, parts.test, unseen, fingerprints, fitted.summary, limit, seed, source=Path(data)
        )


def list_places(
    model: str | Path | nn.Module,
    data: str | Path,
    *,
    size: int | None = None,
    rate: int | None = None,
    input: Names = (),
) -> list[dict[str, Any]]:
    """The places at which `cut` can cut a model, in order, and what each leaves on the phone.

    Returns:
        For each place its `number`, its name as `place`, the `shape` of the tensor there, the `device_share` of the
        weights and the `work_share` of the arithmetic before it, an estimate of `bundle_bytes`, the `device_ms` that
        one sample takes to reach it on one core here, and whether it is the `default`.

    Raises:
        InputError: The model or the data is not usable.
    """
    dataset = _read(model, data, Columns(inputs=names(input)))
    with fitting.seeded(0):
        source = sources.load(model, dataset, size, rate)
        return Plan(source, source.example(_as_prepared(dataset, source))).listing()


def _read(model: str | Path | nn.Module, data: str | Path, columns: Columns) -> Dataset:
    if sources.takes_arrays(model) and Path(data).suffix.lower() in (".npz", ".npy"):
        columns = msgspec.structs.replace(columns, kind="array")
    return readers.read(data, columns)


def _has_new_classes(path: Path, data: Dataset, source: Source) -> bool:
    """Whether the data is a folder of classes that the model does not already answer with."""
    is_folder = path.is_dir() or path.suffix.lower() == ".zip"
    if not (is_folder and _FOLDER_LABEL in data.table) or data.table.find(_FOLDER_LABEL) in data.columns.named:
        return False
    classes = data.labels(_FOLDER_LABEL, required=False)
    is_labelled = len(classes.names) > 1 and np.mean(classes.ids >= 0) > 0.5
    return bool(is_labelled) and not (source.labels and questions.own_column(data, source.labels))


def _as_prepared(data: Dataset, source: Source) -> Dataset:
    spec, notes = source.preprocessor.spec, list(data.notes)
    if isinstance(spec, TextInput):
        notes.append(
            f"A text is cut off after {spec.max_tokens} tokens, which --size changes. The features say how many it has."
        )
    elif isinstance(spec, ImageInput) and source.is_own:
        notes.append(f"The model gets photos as RGB from 0 to 1, stretched to {spec.height} by {spec.width} pixels.")
    elif isinstance(spec, AudioInput):
        # At the model's rate and length, a device may refuse other recordings than before.
        data = recordings.read(list(data.samples), data.table, data.columns, spec)
        notes += [
            *data.notes,
            f"The model gets {spec.length:,} samples at {spec.rate:,} Hz. Zeros follow a shorter sound.",
        ]
    return replace(data, spec=spec, notes=notes)


def _task_and_split(
    data: Dataset, output: Output | None, fingerprints: Array, seed: int
) -> tuple[Labels | VectorTask | None, splits.Split]:
    """Read the labels, if there are any, divide the samples, and say what was read."""
    columns = data.columns.labels
    task: Labels | VectorTask | None
    task, remarks = kinds.read(data, output) if columns else (None, [])
    strata = []
    if task is not None:
        data.notes.extend(task.notes)
        data, strata = data.without_labels(), [task.strata()]
    elif len(columns) > 1:
        raise InputError("A cut answers with one class, so give --label once. `cutlayer train-head` can add a head.")
    elif columns:
        task = data.task(columns[0])
        strata = [task.ids]
    parts = splits.split(data, strata, fingerprints, seed)
    progress.say(*dict.fromkeys([*summary.describe(data), *remarks]), *summary.describe_split(data, parts))
    return task, parts
