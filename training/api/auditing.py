"""`audit`: measures a finished release on more data."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from cutlayer.device.inputs.rows import fold
from cutlayer.errors import InputError
from cutlayer.formats import audits
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.inputs import ArrayInput
from cutlayer.formats.release import HeadSpec, Release
from cutlayer.training import provenance, release_folder
from cutlayer.training.auditor import accuracy, report, samples
from cutlayer.training.columns import Columns
from cutlayer.training.data import readers, splits
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.options import LIMIT, Names, check_limit, names
from cutlayer.training.tasks.kinds import VECTOR_TASKS


def audit(
    release: str | Path,
    data: str | Path,
    *,
    private: Names = (),
    label: Names = (),
    split: str | None = None,
    group: str | None = None,
    limit: float = LIMIT,
    seed: int = 0,
) -> report.Report:
    """Audit a release, add the audit to its history, and write its report.json and report.html.

    A release from `train` knows its columns and the samples it learned from. For one from `package`, mark those with
    a split column, or give only samples that it never saw. The head is loaded, so audit only releases that you trust.

    Args:
        release: The release's folder.
        data: A file or folder, in any form that `train` reads.
        private: The columns that the features should not give away. Those of earlier audits are added.
        label: The columns of the head's true answers, for a packaged release. They are looked for if left out. If
            the data has none, the head's own answers stand in for them.
        split: A column that holds train, val or test. Only test samples are used.
        group: A column of people or sources. An attacker never learns from the group that it is scored on.
        limit: The most excess that passes, in points of balanced accuracy.
        seed: The same seed gives the same figures.

    Returns:
        The content of report.json.

    Raises:
        InputError: The data cannot be read, lacks a column, or holds no sample that training did not see.
        FormatError: The release or its history is damaged.
    """
    check_limit(limit)
    opened = Release.open(release)
    release_folder.check_reports(opened)
    known = provenance.read(opened)
    before, spec = known.columns if known else Columns(), Bundle.read(opened.bundle()).manifest.input
    if before.labels:
        _check_tasks(names(label), [head.name for head in opened.index.heads] + before.labels)
    columns = msgspec.structs.replace(
        before,
        labels=names(label) or before.labels,
        private=names(private) or before.private,
        split=split,
        # The extractor's inputs are settled, and this file need not have the columns that training left out.
        ignore=before.ignore if isinstance(spec, ArrayInput) else [],
        group=group or before.group,
    )
    dataset = _with_earlier_private(readers.read(data, columns, spec), opened, before)
    if not dataset.columns.labels and (found := _label_columns(dataset, opened.index.heads[0])):
        # Read again, so that the reader's notes do not call those columns unused.
        del dataset
        dataset = readers.read(data, msgspec.structs.replace(columns, labels=found), spec)
        dataset = _with_earlier_private(dataset, opened, before)

    fingerprints, parts = dataset.fingerprints(), splits.given(dataset)
    used = known.has_seen(fingerprints) if known else np.zeros(len(dataset), bool)
    if parts is not None:
        used |= parts != "test"
    unseen = samples.untouched(dataset, used, fingerprints)
    if not len(unseen):
        raise InputError(f"The extractor trained on every sample in {Path(data).name}. An audit needs others.")
    notes = []
    if known is None and parts is None:
        notes.append("Nothing says which samples trained this extractor. The audit trusts that it saw none of these.")
    training = known.summary if known else None
    return report.run(
        opened, dataset, unseen, unseen, fingerprints, training, limit, seed, source=Path(data), notes=notes
    )


def _check_tasks(labels: list[str], tasks: list[str]) -> None:
    for name in labels:
        if fold(name) not in map(fold, tasks):
            raise InputError(f'"{name}" is not a task of this release, so it cannot set the floor. Leave out --label.')


def _with_earlier_private(data: Dataset, release: Release, trained: Columns) -> Dataset:
    """A label that was private in training or in any audit is attacked again wherever the data has it."""
    audited = [result.label for past in audits.read(release) for result in past.results if result.label is not None]
    earlier = [data.table.find(name) for name in trained.private + audited if name in data.table]
    private = list(dict.fromkeys(data.columns.private + earlier))
    return replace(data, columns=msgspec.structs.replace(data.columns, private=private))


def _label_columns(data: Dataset, head: HeadSpec) -> list[str]:
    """The columns that hold the head's true answers. Empty if none could."""
    usual_names = ("label", "labels", "y", "target", fold(head.name))
    if head.output.kind in VECTOR_TASKS:
        free = {fold(name): name for name in data.table.columns if name not in data.columns.named}
        own = [fold(name) for name in accuracy.value_names(head)]
        if all(name in free for name in own):
            return [free[name] for name in own]
        usual = [free[name] for name in (*usual_names, head.output.kind) if name in free]
        return [name for name in usual if _suits(data, name, head)][:1]
    fitting = accuracy.fitting_columns(data, head)
    spelled_alike = [name for name in fitting if set(data.labels(name, required=False).names) <= set(head.labels)]
    candidates = spelled_alike or fitting
    usual = [name for name in candidates if fold(name) in usual_names]
    found = usual or candidates
    if len(found) > 1:
        left = [
            name for name, cells in data.table.columns.items() if cells.ndim == 1 and name not in data.columns.named
        ]
        raise InputError(f"Name the task's column with --label. The columns left are: {', '.join(left) or 'none'}.")
    return found


def _suits(data: Dataset, column: str, head: HeadSpec) -> bool:
    """Whether a column could hold the head's tags or numbers. An embedding's data often has a class as its label."""
    try:
        VECTOR_TASKS[head.output.kind].read(data, [column], accuracy.value_names(head))
    except InputError:
        return False
    return True
