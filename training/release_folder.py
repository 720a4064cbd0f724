"""Puts a new release in a folder, without losing anything there that cannot be made again."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cutlayer.errors import FormatError, InputError
from cutlayer.formats import audits, tally
from cutlayer.formats.release import BUNDLE, INDEX, REPORT, HeadSpec, Release
from cutlayer.training import provenance
from cutlayer.training.auditor import report_page

# In the order in which they are replaced. The index names the rest, so it goes last.
_FILES = (BUNDLE, provenance.FILE, REPORT, provenance.PAGE, audits.HISTORY, tally.FILE, INDEX)


class _Described(msgspec.Struct):
    """What every report and every record of training holds."""

    format: int
    extractor: str


@contextlib.contextmanager
def replacing(out: str | Path, overwrite: bool = False) -> Iterator[Path]:
    """Give an empty folder to write a release in, and move that release to `out` if the block succeeds.

    Until then `out` is untouched. Files in it that are no part of a release stay.
    """
    out = Path(out)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, but a release is a folder. Choose another --out.")
    if (out / "heads").is_file():
        raise InputError(f"{out / 'heads'} is a file, but a release needs a folder of that name. Choose another --out.")
    if not overwrite:
        _check_replaceable(out)
    # The draft must be on the same file system as `out`, which may be a mount point.
    home = out if out.exists() else out.parent
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home, prefix=".release-draft-") as folder:
        draft = Path(folder)
        _keep_history(out, draft)
        yield draft
        if not overwrite:
            # Training takes minutes, in which someone may have enrolled.
            _check_replaceable(out)
        names = {path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file()}
        try:
            _move(draft, out, names)
        except KeyboardInterrupt:
            # Stopping halfway would leave neither release whole.
            _move(draft, out, names)
            raise


def add_head(release: Release, head: HeadSpec, weights: bytes, *, someone_removed: bool = False) -> None:
    """Add a head to a finished release, or replace its namesake, and bring the report's page up to date.

    With `someone_removed`, the page also loses its real samples, which may be theirs.
    """
    is_replacement = head.kind != "gallery" and any(old.name == head.name for old in release.index.heads)
    if is_replacement and not _foreign_reports(release) and (earlier := audits.read(release)):
        # An audit that is known only from its report must record the heads that it was made with.
        audits.write(release, earlier)
    # Training again would not bring this head back, so `replacing` must know not to drop it unasked.
    changed = release.with_head(msgspec.structs.replace(head, config={**head.config, "added": True}), weights)
    if not _foreign_reports(changed):
        report_page.refresh(changed, remove_samples=someone_removed)


def check_reports(release: Release) -> None:
    """Refuse a release's folder in which writing the audit's report would replace someone's own file."""
    if foreign := _foreign_reports(release):
        path = release.folder / foreign[0]
        raise InputError(f"{path} is no part of this release, and its report would replace it. Move it away.")


def _keep_history(out: Path, draft: Path) -> None:
    """The same seed gives the same extractor again, and a fail must then still stand."""
    with contextlib.suppress(FormatError):
        old = Release.open(out)
        if (out / audits.HISTORY).is_file():
            shutil.copy(out / audits.HISTORY, draft)
        # This adds an audit that is known only from its report.
        if earlier := audits.read(old):
            audits.write(Release(draft, old.index), earlier)


def _check_replaceable(out: Path) -> None:
    remedy = "Choose another --out, or pass --overwrite."
    try:
        release = Release.open(out)
    except FormatError:
        release = None
    foreign = _foreign_reports(release) if release else [name for name in _FILES if (out / name).exists()]
    if foreign:
        raise InputError(f"{out / foreign[0]} is no part of a release, and would be replaced. {remedy}")
    if release and (added := _added_heads(release)):
        described = ", ".join(f'the {"gallery" if head.kind == "gallery" else "head"} "{head.name}"' for head in added)
        raise InputError(f"The release in {out} has work that training again would lose: {described}. {remedy}")


def _foreign_reports(release: Release) -> list[str]:
    """The files in a release's folder that have a report's name, but that cutlayer did not write."""
    folder, foreign = release.folder, []
    for name in (REPORT, provenance.FILE):
        try:
            msgspec.json.decode((folder / name).read_bytes(), type=_Described)
        except FileNotFoundError:
            continue
        except (msgspec.DecodeError, UnicodeError):
            foreign.append(name)
    # Our page names its extractor.
    page = folder / provenance.PAGE
    if page.exists() and release.index.extractor.encode() not in page.read_bytes():
        foreign.append(provenance.PAGE)
    return foreign


def _added_heads(release: Release) -> list[HeadSpec]:
    """The heads that were added, or enrolled in, after the release was made."""
    try:
        trained = provenance.read(release)
    except FormatError:
        trained = None
    tasks = trained.columns.labels if trained else []

    def was_added(head: HeadSpec) -> bool:
        # Heads from cutlayer 0.1 do not say, and any gallery of theirs may have been enrolled in.
        likely = head.kind == "gallery" or (head.kind == "mlp" and head.name not in tasks)
        return bool(head.config.get("added", likely))

    return [head for head in release.index.heads if was_added(head)]


def _move(draft: Path, out: Path, names: set[str]) -> None:
    """Replace the release in `out` by the files `names` of `draft`. A second call finishes an interrupted one."""
    (out / "heads").mkdir(parents=True, exist_ok=True)
    for name in (*names.difference(_FILES), *_FILES):
        if name not in names:
            (out / name).unlink(missing_ok=True)
        elif (draft / name).exists():
            (draft / name).replace(out / name)
    for weights in (out / "heads").glob("[0-9a-f]" * 64):
        if f"heads/{weights.name}" not in names:
            weights.unlink()
