"""When an earlier audit's fail stands, and when a later audit clears it.

A fail is cleared only by an audit that attacks every failing sample with the same private value and the same true task
labels, attacks others too, and passes at the same limit or a lower one. An audit does not pass while the samples of a
standing fail, judged with its attackers, still fail by themselves. `cutlayer.formats.audits` stores the history.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from cutlayer.device.inputs.rows import fold
from cutlayer.formats import audits
from cutlayer.formats.audits import Audit, Overview, Result
from cutlayer.formats.features import Array
from cutlayer.training.auditor.findings import Leak, PastAudit, StandingFail
from cutlayer.training.data.dataset import Dataset
from cutlayer.training.data.labels import key


def data_hash(source: Path, fingerprints: Array) -> str:
    """The SHA-256 of a file, or of the fingerprints of a folder's samples."""
    if source.is_dir():
        return hashlib.sha256(np.sort(fingerprints).tobytes()).hexdigest()
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def marks(data: Dataset, label: str | None, fingerprints: Array) -> Array:
    """A hash of each sample together with its value of `label`, so that a shuffled column is other data."""
    if label is None:
        return fingerprints
    labels = data.labels(label, required=False)
    # A blank's id of -1 takes the last item.
    names = [*labels.names, ""]
    digests = b"".join(hashlib.sha256(key(name).encode()).digest()[:8] for name in names)
    return np.asarray(fingerprints ^ np.frombuffer(digests, "<u8")[labels.ids])


def task_marks(truths: Sequence[Array], count: int) -> Array:
    """A hash of each of `count` samples' true task labels, so that another task column is other data."""
    if not truths:
        return np.zeros(count, "<u8")
    combinations, ids = np.unique(np.stack(truths, axis=1).astype("<i8"), axis=0, return_inverse=True)
    digests = b"".join(hashlib.sha256(labels.tobytes()).digest()[:8] for labels in combinations)
    return np.frombuffer(digests, "<u8")[ids.ravel()]


def failed_samples(earlier: Sequence[Audit], data: Dataset, fingerprints: Array) -> dict[str | None, list[Array]]:
    """For each standing fail, a mask of the samples of `data` on which it was found. The key is its column, or None."""
    failed: dict[str | None, list[Array]] = {}
    for _, result in audits.standing_fails(earlier):
        if result.label is None or result.label in data.table:
            column = None if result.label is None else data.table.find(result.label)
            mask = np.isin(marks(data, column, fingerprints), _hashes(result.evidence))
            if mask.any():
                failed.setdefault(column, []).append(mask)
    return failed


def clear_fails(earlier: Sequence[Audit], audit: Audit) -> list[Audit]:
    """The earlier audits, with the fails that `audit` clears marked so. Its results must all have their evidence."""

    def updated(failed: Audit, fail: Result) -> Result:
        # The limit plays no part in rebuilding.
        is_as_strict = fail.label is None or audit.limit_points <= failed.limit_points
        if fail.is_standing_fail and is_as_strict and any(_clears(result, fail) for result in audit.results):
            return msgspec.structs.replace(fail, cleared=True)
        return fail

    return [
        msgspec.structs.replace(past, results=[updated(past, result) for result in past.results]) for past in earlier
    ]


def _clears(result: Result, fail: Result) -> bool:
    if result.verdict != "pass" or _folded(result.label) != _folded(fail.label):
        return False
    # Without evidence there is no telling which data failed.
    if not fail.task_evidence:
        return False
    has_same_samples = np.isin(_hashes(fail.task_evidence), _hashes(result.task_evidence)).all()
    return bool(has_same_samples) and len(result.evidence) > len(fail.evidence)


def _folded(label: str | None) -> str | None:
    return None if label is None else fold(label)


def _hashes(evidence: bytes) -> Array:
    return np.frombuffer(evidence, "<u8", len(evidence) // 8)


def for_storage(audit: Audit) -> Audit:
    """Only a fail needs its evidence later."""
    results = [
        result if result.verdict == "fail" else msgspec.structs.replace(result, evidence=b"", task_evidence=b"")
        for result in audit.results
    ]
    return msgspec.structs.replace(audit, results=results)


def standing_fails(earlier: Sequence[Audit]) -> list[StandingFail]:
    return [_describe_fail(audit, result) for audit, result in audits.standing_fails(earlier)]


def cleared_fails(earlier: Sequence[Audit]) -> list[StandingFail]:
    return [_describe_fail(audit, result) for audit in earlier for result in audit.results if result.cleared]


def _describe_fail(audit: Audit, result: Result) -> StandingFail:
    return StandingFail(result.label, result.reason, audit.date, audit.data, audit.limit_points)


def with_standing_fails(private: dict[str, Leak], fails: Sequence[StandingFail]) -> dict[str, Leak]:
    """The findings for each private label, where an earlier fail overrules this audit's verdict."""
    standing = dict(private)
    for fail in fails:
        if fail.label is None:
            continue
        column = next((name for name in standing if fold(name) == fold(fail.label)), fail.label)
        leak = standing.get(column, Leak(verdict="unmeasured", reason="", decided_by=None))
        if leak.verdict != "fail":
            reason = f"{_why(fail)} {leak.reason}" if leak.decided_by == "history" else _why(fail)
            standing[column] = msgspec.structs.replace(leak, verdict="fail", reason=reason, decided_by="history")
    return standing


def _why(fail: StandingFail) -> str:
    if fail.date is None:
        return "An earlier report failed it, and that stands, because the report does not say which data it used."
    return (
        f"The audit of {fail.data} on {fail.date[:10]} failed it. {fail.reason} That stands until a larger audit "
        f"that includes that data, with the same right answers, passes at a limit of {fail.limit_points:g}."
    )


def describe(audit: Audit) -> PastAudit:
    verdicts = {result.label: result.verdict for result in audit.results}
    private = {label: verdict for label, verdict in verdicts.items() if label is not None}
    overview = {field: getattr(audit, field) for field in Overview.__struct_fields__}
    return PastAudit(**overview, private=private, reconstruction=verdicts.get(None))
