"""`audits.json`: every audit of each extractor that a release folder has held, and the verdict that stands.

A fail stands until a later audit clears it. `cutlayer.training.auditor.history` decides when one does. Any other
verdict lapses when a head that made its floor is replaced, because the floor excused what that head's answer reveals.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec

from cutlayer.errors import FormatError
from cutlayer.files import write_atomically
from cutlayer.formats.release import REPORT, HeadSpec, Release, Verdict, digest

HISTORY = "audits.json"


class Result(msgspec.Struct, frozen=True):
    """What one audit found for one private label, or for the rebuilding of inputs.

    Attributes:
        label: The private label, or None for rebuilding.
        verdict: The verdict of this audit's data alone.
        reason: Why, in plain words.
        cleared: For a fail, whether a later audit has cleared it.
        evidence: For a fail, an 8-byte hash of each attacked sample with its private value. It is empty for a fail
            that is known only from a report.
        task_evidence: The same hashes, with each sample's true task labels mixed in.
    """

    label: str | None
    verdict: Verdict
    reason: str = ""
    cleared: bool = False
    evidence: bytes = b""
    task_evidence: bytes = b""

    @property
    def is_standing_fail(self) -> bool:
        return self.verdict == "fail" and not self.cleared


class FloorHead(msgspec.Struct, frozen=True):
    """A head whose true labels made an audit's floor. `labels` and `weights` are hashes."""

    name: str
    labels: str
    weights: str

    @staticmethod
    def of(head: HeadSpec) -> "FloorHead":
        return FloorHead(head.name, digest(msgspec.json.encode(sorted(head.labels))), head.weights)

    def has_task_of(self, head: HeadSpec) -> bool:
        # A packaged head is not named after its task, and labels such as 0 and 1 suit any, so only its weights tell.
        if head.kind == "exported" and head.weights != self.weights:
            return False
        return (head.name, FloorHead.of(head).labels) == (self.name, self.labels)


class Overview(msgspec.Struct, frozen=True):
    """What both the history and a report say of an audit.

    `date`, `data` and `data_hash` are None for one that is known only from its report.

    Attributes:
        date: When it ran, in UTC, as in 2027-01-04T15:30:00Z.
        data: The name of the data's file or folder, without its path.
        data_hash: The SHA-256 of that file, or of a folder's samples.
        limit_points: The limit that it used.
        verdict: The verdict of this audit's data alone.
        samples: How many samples it attacked.
    """

    date: str | None
    data: str | None
    data_hash: str | None
    limit_points: float
    verdict: Verdict
    samples: int


class Audit(Overview, frozen=True):
    """One audit, as the history stores it.

    Attributes:
        results: One for each private label, and one for rebuilding if that was tried.
        floor_heads: The heads whose true labels, or own answers, made its floor.
    """

    results: list[Result]
    floor_heads: list[FloorHead] = []


class Standing(msgspec.Struct, frozen=True):
    """The verdict that stands for an extractor, and what it was measured against.

    Attributes:
        verdict: "fail" while any fail stands, and otherwise the latest audit's verdict.
        limit_points: The limit of the audit that gave this verdict.
        private: The private labels of the latest audit, and those whose fail stands.
        failed_private: The private labels whose fail stands.
        inputs_rebuilt: Whether a fail stands because the inputs can be rebuilt.
    """

    verdict: Verdict
    limit_points: float
    private: list[str]
    failed_private: list[str]
    inputs_rebuilt: bool


class _History(msgspec.Struct):
    format: Literal[1]
    # Keyed by the extractor's hash, oldest audit first.
    extractors: dict[str, list[Audit]]


class _ReportedResult(msgspec.Struct):
    verdict: Verdict = "unmeasured"
    reason: str = ""


class _Report(msgspec.Struct):
    extractor: str
    verdict: Verdict
    limit_points: float = 5.0
    private: dict[str, _ReportedResult] = {}
    reconstruction: _ReportedResult | None = None
    samples: dict[str, int] = {}
    tasks: dict[str, object] = {}
    floor_heads: list[str] = []


def standing(release: Release) -> Standing | None:
    """The verdict that stands for the release's extractor. None if it was never audited, or that has lapsed."""
    audits = read(release)
    if not audits or lapsed_heads(release):
        return None
    latest = audits[-1]
    fails = standing_fails(audits)
    failed_private = list(dict.fromkeys(result.label for _, result in fails if result.label is not None))
    tested = [result.label for result in latest.results if result.label is not None]
    return Standing(
        verdict="fail" if fails else latest.verdict,
        limit_points=min((audit.limit_points for audit, _ in fails), default=latest.limit_points),
        private=list(dict.fromkeys(tested + failed_private)),
        failed_private=failed_private,
        inputs_rebuilt=any(result.label is None for _, result in fails),
    )


def lapsed_heads(release: Release) -> list[str]:
    """The names of the heads whose replacement has made the latest verdict lapse. A fail never lapses."""
    audits = read(release)
    if not audits or standing_fails(audits):
        return []
    return [old.name for old in audits[-1].floor_heads if not any(map(old.has_task_of, release.index.heads))]


def standing_fails(audits: Sequence[Audit]) -> list[tuple[Audit, Result]]:
    return [(audit, result) for audit in audits for result in audit.results if result.is_standing_fail]


def read(release: Release) -> list[Audit]:
    """The audits of the release's extractor, oldest first.

    A report counts as an audit where the history has none, or lacks its fail. Reports were written before histories
    were kept, and deleting either file alone must not clear a fail.
    """
    audits = _read_history(release).extractors.get(release.index.extractor, [])
    reported = _read_report(release)
    if reported is None:
        return audits
    ever_failed = {result.label for audit in audits for result in audit.results if result.verdict == "fail"}
    reported_fails = {result.label for result in reported.results if result.verdict == "fail"}
    if audits and reported_fails <= ever_failed:
        return audits
    return [*audits, reported]


def write(release: Release, audits: list[Audit]) -> None:
    """Replace the audits of the release's extractor, and keep those of others."""
    history = _read_history(release)
    history.extractors[release.index.extractor] = audits
    write_atomically(release.folder / HISTORY, msgspec.json.format(msgspec.json.encode(history)), mode=0o644)


def _read_history(release: Release) -> _History:
    path = release.folder / HISTORY
    if not path.is_file():
        return _History(1, {})
    try:
        return msgspec.json.decode(path.read_bytes(), type=_History)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"{path} is damaged, or from a newer cutlayer: {error}. Restore it, or upgrade.") from None


def _read_report(release: Release) -> Audit | None:
    path = release.folder / REPORT
    if not path.is_file():
        return None
    try:
        report = msgspec.json.decode(path.read_bytes(), type=_Report)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FormatError(f"{path} is damaged: {error}. Delete it, and run `cutlayer audit` again.") from None
    if report.extractor != release.index.extractor:
        return None
    results = [Result(label, found.verdict, found.reason) for label, found in report.private.items()]
    if report.verdict == "fail":
        rebuilt = report.reconstruction is not None and report.reconstruction.verdict == "fail"
        # Rebuilding is the only other cause of a fail.
        if rebuilt or not any(result.verdict == "fail" for result in results):
            results.append(Result(None, "fail", "The inputs can be rebuilt from the features."))
    in_floor = {*report.tasks, *report.floor_heads}
    heads = [FloorHead.of(head) for head in release.index.heads if head.name in in_floor and head.kind != "gallery"]
    attacked = report.samples.get("attacked", 0)
    return Audit(None, None, None, report.limit_points, report.verdict, attacked, results, heads)
