"""What a canary must have in common with the current version, and when it is withdrawn."""

import logging
import shlex
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from cutlayer.errors import InputError
from cutlayer.service import estimates
from cutlayer.service.queue.jobs import Jobs
from cutlayer.service.registry.models import Model, Models, Version

log = logging.getLogger(__name__)

CHECK_SECONDS = 1
# A canary is withdrawn once it surely fails this many times as often as the current version, and at least this often.
FAILURE_RATIO = 2
LEAST_FAILURE_SHARE = 0.01
LEAST_FAILURES = 5
# Three standard errors, because the same question is asked every second.
_Z = 3
# A canary that has run well for days would hide a new fault in its totals, so its last minutes are judged too.
_RECENT_CHECKS = 300

# The current version's failed and succeeded jobs, then the canary's.
Counts = tuple[int, int, int, int]


def require_interchangeable(model: Model, canary: Version) -> None:
    """A caller must not be able to tell which side it is on, except by the answers."""
    current = model.current
    if canary.extractor != current.extractor:
        raise InputError(
            f'A canary needs the extractor of "{model.name}" version {current.number}, and this release has another. '
            "`cutlayer train-head` makes a new head on the same extractor. Or publish without --canary."
        )
    if canary.release == current.release:
        raise InputError(f'This release is already the current version of "{model.name}".')
    if list(canary.heads)[:1] != list(current.heads)[:1] or not canary.heads.keys() >= current.heads.keys():
        raise InputError(
            f"A canary needs every head of the current version, with the same one first: {', '.join(current.heads)}. "
            f"This release has: {', '.join(canary.heads)}."
        )
    for head, output in current.outputs.items():
        if canary.output(head) != output:
            raise InputError(f'The head "{head}" gives another kind of result than it does in the current version.')


def count(totals: Mapping[tuple[str, int], Mapping[str, int]], model: Model, canary: int) -> Counts:
    ours, theirs = (totals.get((model.name, number), {}) for number in (model.current.number, canary))
    return ours.get("failed", 0), ours.get("succeeded", 0), theirs.get("failed", 0), theirs.get("succeeded", 0)


def fault(before: Counts, after: Counts) -> str | None:
    """Why the jobs that ended between these two counts condemn the canary, if they do."""
    failed, succeeded, canary_failed, canary_succeeded = (new - old for old, new in zip(before, after, strict=True))
    jobs, canary_jobs = failed + succeeded, canary_failed + canary_succeeded
    if canary_failed < LEAST_FAILURES or jobs <= 0 or canary_jobs < canary_failed:
        return None
    usual = estimates.proportion(failed / jobs, jobs, _Z).high
    # Where most jobs fail anyway, none could fail twice as often, so halfway to failing all is enough.
    tolerated = max(LEAST_FAILURE_SHARE, min(FAILURE_RATIO * usual, (1 + usual) / 2))
    if estimates.proportion(canary_failed / canary_jobs, canary_jobs, _Z).low < tolerated:
        return None
    return f"it failed {canary_failed:,} of {canary_jobs:,} jobs, and the current version {failed:,} of {jobs:,}"


class CanaryWatch:
    """Withdraws failing canaries. Each web process watches those that it has sent a job to."""

    def __init__(self, models: Models, jobs: Jobs) -> None:
        self.models = models
        self.jobs = jobs
        self.names: set[str] = set()
        self._recent: dict[tuple[str, int, Counts], deque[Counts]] = defaultdict(lambda: deque(maxlen=_RECENT_CHECKS))

    def check(self) -> None:
        if not self.names:
            self._recent.clear()
            return
        totals = self.jobs.totals()
        for name in list(self.names):
            model = self.models.get(name)
            if not model or not model.canary or model.canary.withdrawn:
                self.names.discard(name)
                continue
            canary = model.canary
            recent = self._recent[name, canary.version, canary.counts_before]
            recent.append(count(totals, model, canary.version))
            if reason := fault(canary.counts_before, recent[-1]) or fault(recent[0], recent[-1]):
                self._withdraw(model, reason)

    def _withdraw(self, judged: Model, reason: str) -> None:
        def update(_: Model | None) -> Model:
            model = self.models.require(judged.name)
            # Another canary may have been published meanwhile.
            if not model.canary or model.canary != judged.canary:
                return model
            return replace(model, canary=replace(model.canary, withdrawn=reason))

        self.models.change(judged.name, update)
        log.error('The canary of "%s" was withdrawn: %s', judged.name, reason)


def faults(models: Iterable[Model]) -> list[str]:
    return [
        f'Version {model.canary.version} of "{model.name}" was withdrawn as a canary: {model.canary.withdrawn}. '
        f"Publish a mended head, or clear this with `cutlayer models rollback {shlex.quote(model.name)}`."
        for model in models
        if model.canary and model.canary.withdrawn
    ]
