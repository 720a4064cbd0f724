"""Runs an audit, on samples that the release never saw, and writes its report."""

import itertools
import statistics
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cutlayer.device.extractor import Extractor
from cutlayer.files import write_atomically
from cutlayer.formats import audits
from cutlayer.formats.audits import Audit, FloorHead, Result
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array
from cutlayer.formats.release import REPORT, Release, Verdict
from cutlayer.training import progress
from cutlayer.training.auditor import (
    accuracy,
    attackers,
    history,
    plans,
    private_labels,
    raw_inputs,
    reconstruction,
    report_page,
    samples,
    tallies,
    verdict,
)
from cutlayer.training.auditor.findings import BundleCost, Findings, Leak, Samples
from cutlayer.training.auditor.floors import Excuse
from cutlayer.training.auditor.private_labels import Audited, Views
from cutlayer.training.auditor.reconstruction import Examples, Reconstruction
from cutlayer.training.auditor.shapes import Maps
from cutlayer.training.data import readers, splits
from cutlayer.training.data.dataset import Dataset

Report = dict[str, Any]
_SHOWN_SAMPLES = 3
_TIMED_SAMPLES = 9
_TALLIED_SAMPLES = 2000


def run(
    release: Release,
    data: Dataset,
    test: Array,
    unseen: Array,
    fingerprints: Array,
    training: dict[str, Any] | None,
    limit: float,
    seed: int,
    *,
    source: Path,
    notes: Sequence[str] = (),
) -> Report:
    """Score the heads, attack the features, add the audit to the release's history and write the report.

    Args:
        release: The release, whose folder gets the files.
        data: The data set, which was read from `source`.
        test: The samples that score the heads.
        unseen: The samples that took no part in training. Only those of `test` are attacked, except for a gallery.
        fingerprints: Those of every sample of `data`.
        training: How training went, which the report repeats. For a cut, that is its item "cut".
        limit: The most excess that passes, in points.
        seed: Decides the folds, and which samples are left out of a large data set.
        source: The data's file or folder, for the history.
        notes: Further notes for the report.

    Returns:
        The content of report.json, which `findings.Findings` describes.
    """
    bundle_bytes, spec = release.bundle(), release.index.features
    bundle = Bundle.read(bundle_bytes)
    data = data.without_class_notes(accuracy.vector_columns(release, data))
    failed = history.failed_samples(audits.read(release), data, fingerprints)
    failed_anywhere = np.zeros(len(data), bool)
    for mask in itertools.chain(*failed.values()):
        failed_anywhere |= mask
    chosen = samples.select(release, data, test, unseen, failed_anywhere, seed)
    index = chosen.index[: chosen.attacked]
    failed = {label: [mask[index] for mask in masks] for label, masks in failed.items()}
    # Wide inputs and features can take a gigabyte each. This order holds as few copies at once as it can.
    can_attack = bool(data.columns.private) and len(index) >= plans.FOLDS
    raw_view = raw_inputs.view(raw_inputs.inputs(data, index)) if can_attack else None
    features = data.extract(Extractor(bundle), chosen.index)
    scored = accuracy.measure(release, data, chosen, features)
    # Drawn at random, since a file is often sorted by its label.
    tallied = np.random.default_rng(seed).permutation(np.flatnonzero(chosen.is_test))[:_TALLIED_SAMPLES]
    tallies.record(release, features[tallied])
    shown, features = features[:_SHOWN_SAMPLES].copy(), features[: len(index)]

    def audited_with(excuse: Excuse) -> Audited:
        floor = excuse.floor(len(index))
        return Audited(data, fingerprints, index, floor, chosen.people, seed, excuse.skill, excuse.is_own)

    excuse = Excuse.of(scored.answers)
    audited = audited_with(excuse)
    spare = np.setdiff1d(np.arange(len(data)), unseen)
    rebuilt, examples = _rebuild(bundle, audited, features, failed.get(None, []), spare)
    if excuse.is_open_ended and (given_away := _given_away(audited, rebuilt)):
        excuse = Excuse.withdrawn(given_away)
        audited = audited_with(excuse)
        rebuilt, examples = _rebuild(bundle, audited, features, failed.get(None, []), spare)
    views = None
    if raw_view is not None:
        maps = Maps.of(features, spec, is_picture=raw_inputs.arrangement(data.spec)[0] == "image")
        views = Views(attackers.view(features, spec), attackers.code_ids(features), raw_view, maps)
    del features
    private = {}
    for column in data.columns.private:
        progress.say(f"Attacking {column}...")
        limits = verdict.Limits(limit / 100)
        private[column] = private_labels.measure(audited, views, column, limits, failed.get(column, []))

    audit = _record(audited, excuse, private, rebuilt, source, limit)
    # The history is read again, because another audit may have ended meanwhile.
    earlier = history.clear_fails(audits.read(release), audit)
    audits.write(release, [*earlier, history.for_storage(audit)])
    fails = history.standing_fails(earlier)

    cut = training.get("cut") if training else None
    findings = Findings(
        extractor=release.index.extractor,
        heads={head.name: head.weights for head in release.index.heads},
        verdict="fail" if fails else audit.verdict,
        limit_points=limit,
        accuracy=next((scores.accuracy for scores in scored.tasks.values()), None),
        bits=spec.bits,
        features=spec,
        input=readers.kind(data.spec),
        tasks=scored.tasks,
        floor_tasks=[column for answer in excuse.answers for column in answer.columns],
        floor_heads=[answer.head.name for answer in excuse.answers if not answer.columns],
        new_people=None if chosen.people is None else len(np.unique(chosen.people)),
        attackers_ran=any(leak.attack is not None for leak in private.values()),
        private=history.with_standing_fails(private, fails),
        reconstruction=rebuilt,
        standing_fails=fails,
        cleared_fails=history.cleared_fails(earlier),
        history=[history.describe(past) for past in (*earlier, audit)],
        samples=Samples(test=int(chosen.is_test.sum()), attacked=len(index)),
        bundle=BundleCost(len(bundle_bytes), _milliseconds(bundle, data, chosen.index)),
        training=None if cut else training,
        cut=cut,
        notes=[*data.notes, *notes, *scored.notes, *excuse.notes, *chosen.notes],
    )
    encoded = msgspec.json.format(msgspec.json.encode(findings))
    report = msgspec.json.decode(encoded, type=Report)
    write_atomically(release.folder / REPORT, encoded, mode=0o644)
    report_page.write(release, report, shown, examples)
    return report


def _rebuild(
    bundle: Bundle, audited: Audited, features: Array, failed: list[Array], spare: Array
) -> tuple[Reconstruction, Examples] | tuple[None, None]:
    data, index = audited.data, audited.index
    if len(index) < reconstruction.FEWEST_SAMPLES:
        return None, None
    # A gallery's features are meant to say who it is, so the attacker must rebuild people whom it has not seen.
    units = audited.people
    if units is None:
        units, _ = splits.units(data, index, np.zeros(len(index), int), plans.FOLDS, audited.fingerprints)
    found = reconstruction.measure(bundle, data, index, features, audited.floor, units, audited.seed, failed, spare)
    return found or (None, None)


def _given_away(audited: Audited, rebuilt: Reconstruction | None) -> str | None:
    """What the floor gives away by itself, if anything."""
    if rebuilt and rebuilt.floor > reconstruction.LIMIT:
        return "most of the input"
    revealed = (column for column in audited.data.columns.private if private_labels.answer_reveals(audited, column))
    return next((f'"{column}"' for column in revealed), None)


def _record(
    audited: Audited,
    excuse: Excuse,
    private: dict[str, Leak],
    rebuilt: Reconstruction | None,
    source: Path,
    limit: float,
) -> Audit:
    """This audit's entry in the history, with what its own data showed."""
    tasks = history.task_marks(
        [column for answer in excuse.answers for column in answer.exact_columns()], len(audited.index)
    )

    def result(label: str | None, found: Verdict, reason: str) -> Result:
        marks = history.marks(audited.data, label, audited.fingerprints)[audited.index]
        evidence, task_evidence = np.unique(marks).tobytes(), np.unique(marks ^ tasks).tobytes()
        return Result(label, found, reason, evidence=evidence, task_evidence=task_evidence)

    results = [result(column, leak.verdict, leak.reason) for column, leak in private.items()]
    if rebuilt:
        reason = f"An attacker rebuilt {rebuilt.share:.0%} of the detail in the inputs."
        is_held_back = rebuilt.verdict == "pass" and not rebuilt.earlier_samples_pass
        results.append(result(None, "inconclusive" if is_held_back else rebuilt.verdict, reason))
    return Audit(
        date=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        data=source.resolve().name,
        data_hash=history.data_hash(source, audited.fingerprints),
        limit_points=limit,
        verdict=verdict.overall((leak.verdict for leak in private.values()), rebuilt),
        samples=len(audited.index),
        results=results,
        floor_heads=[FloorHead.of(answer.head) for answer in excuse.answers],
    )


def _milliseconds(bundle: Bundle, data: Dataset, index: Array) -> float:
    """The median time to extract one sample on one core."""
    extractor, times = Extractor(bundle, threads=1), []
    for sample in data.take(index[:_TIMED_SAMPLES]):
        start = time.perf_counter()
        extractor.extract([sample])
        times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 2)
