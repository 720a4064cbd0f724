"""Who may search and change which gallery. `workers/inference/disclosure.py` says what a subject's results show."""

import functools
from typing import Any

from cutlayer.app.auth import Caller
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import State
from cutlayer.app.runtime.store_files import STORE_ERRORS, local_file, store_problem
from cutlayer.formats.galleries import OWN
from cutlayer.formats.outputs import MatchOutput
from cutlayer.formats.release import Index
from cutlayer.matching import NOT_CALIBRATED
from cutlayer.service.ledger.galleries.names import Place
from cutlayer.service.queue.records import Job
from cutlayer.service.registry.catalog import check_name
from cutlayer.service.registry.models import Version
from cutlayer.service.registry.release_store import ReleaseStore


def subject_of(who: Caller, options: dict[str, Any]) -> str | None:
    """Whom a request is for: a token's subject, or the one that a server key names."""
    named: str | None = options.get("subject")
    if not who.grant:
        return named
    if named not in (None, who.grant.subject):
        raise Problem("forbidden", "With a token, the subject is the token's. Leave it out.")
    return who.grant.subject


def place_to_change(who: Caller, model: str, gallery: str, options: dict[str, Any]) -> Place:
    """The gallery to enrol in, list or forget from."""
    subject = subject_of(who, options)
    if who.grant and gallery != OWN:
        raise Problem("forbidden", f'Changing or listing a shared gallery needs a server key. A token has "{OWN}".')
    if who.grant and not who.grant.enroll:
        raise Problem("forbidden", 'This token may not change or list its gallery. Make one with "enroll": true.')
    # Ignoring it would put one person's entries where all the key's subjects find them.
    if gallery != OWN and subject is not None:
        raise Problem("invalid", f'Only the gallery "{OWN}" belongs to a subject. For a shared one, leave subject out.')
    _check_name(gallery, subject)
    return Place.of(who.key.id, model, gallery, subject)


def set_search(shared: State, who: Caller, job: Job, version: Version, options: dict[str, Any]) -> None:
    """Make a job a search of the live gallery that its options name, if they name one."""
    gallery, label = options.get("gallery"), options.get("label")
    if gallery is None:
        if label is not None:
            raise Problem("invalid", "label is the claim to verify, so it needs a gallery.")
        return
    if options.get("head") or options.get("heads"):
        raise Problem("invalid", "A job asks heads or searches a live gallery. Give one of head, heads and gallery.")
    if gallery != OWN and not _is_given(who, gallery):
        raise Problem("forbidden", f'This token may not search "{gallery}". Make one that lists it in "galleries".')
    _check_name(gallery, job.subject)
    require_live_galleries(shared, version)
    job.format, job.gallery, job.label, job.head_id = 2, gallery, label, None
    job.top_k = 1 if job.subject is not None or label is not None else options["top_k"]


def require_live_galleries(shared: State, version: Version) -> None:
    if not version.live_galleries:
        raise Problem("invalid", NOT_CALIBRATED)
    shared.require_ledger("A live gallery")


def may_enroll(shared: State, who: Caller, version: Version) -> bool:
    return version.live_galleries and shared.ledger is not None and (who.grant is None or who.grant.enroll)


def visible_heads(shared: State, who: Caller, version: Version) -> list[str]:
    """The heads that a caller may ask, or even hear of.

    A gallery head may hold one person's entries under their name, so a token gets it only if it was given it. The first
    head is the model's own answer, which every token gets.
    """
    first, *others = version.heads
    if who.grant and others:
        galleries = _gallery_heads(shared.store, version)
        others = [head for head in others if head not in galleries or _is_given(who, head)]
    return [first, *others]


def too_many_non_matches(shared: State, job: Job, version: Version) -> Problem | None:
    """The refusal for a subject that has used up its non-matches, if this job would search a shared gallery."""
    if job.subject is None or job.gallery == OWN:
        return None
    if not job.gallery and not any(isinstance(version.outputs.get(h), MatchOutput) for h in job.heads or [job.head]):
        return None
    seconds = shared.seconds_barred((job.key, job.subject))
    return Problem("too-many-non-matches", shared.non_matches.refusal, retry_seconds=seconds) if seconds else None


def _is_given(who: Caller, gallery: str) -> bool:
    return who.grant is None or gallery in (who.grant.galleries or ())


def _check_name(gallery: str, subject: str | None) -> None:
    check_name("gallery", gallery)
    if gallery == OWN and subject is None:
        raise Problem("invalid", f'The gallery "{OWN}" is a subject\'s. With a server key, say whose with subject.')


def _gallery_heads(store: ReleaseStore, version: Version) -> set[str]:
    if version.outputs:
        return {head for head, output in version.outputs.items() if isinstance(output, MatchOutput)}
    try:
        return _gallery_heads_in_release(store, version.release)
    except STORE_ERRORS as error:
        raise store_problem(error) from None


@functools.lru_cache(256)
def _gallery_heads_in_release(store: ReleaseStore, release: str) -> set[str]:
    """For a version that cutlayer 0.1 published, whose record does not say."""
    local_file(store, release)
    return {head.name for head in Index.read(store.read(release)).heads if head.kind == "gallery"}
