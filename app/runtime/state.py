"""What the requests of one web process share."""

import functools
from collections.abc import Callable

import gevent
from flask import current_app

from cutlayer.app.runtime import rates
from cutlayer.app.runtime.cache import Cache
from cutlayer.app.runtime.coalescer import Coalescer
from cutlayer.app.runtime.job_waiter import JobWaiter
from cutlayer.app.runtime.kept_jobs import KeptJobs
from cutlayer.app.runtime.ledger_threads import LedgerThreads
from cutlayer.app.runtime.limits import Limits
from cutlayer.app.runtime.refusals import Refusals
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.errors import LedgerNeeded
from cutlayer.service.periodic import SWEEP_SECONDS, repeat
from cutlayer.service.queue.jobs import Jobs
from cutlayer.service.queue.non_matches import NonMatches
from cutlayer.service.queue.subjects import Subjects
from cutlayer.service.redis.connection import connect
from cutlayer.service.registry import canaries
from cutlayer.service.registry.api_keys import Keys
from cutlayer.service.registry.models import Models
from cutlayer.service.registry.release_store import ReleaseStore
from cutlayer.service.settings import Settings
from cutlayer.service.webhooks.deliveries import Deliveries


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.client = connect(settings)
        self.jobs = Jobs(self.client, settings)
        ledger = Ledger.open(settings)
        self.ledger = LedgerThreads(ledger) if ledger else None
        self.deliveries = Deliveries(self.client)
        self.store = ReleaseStore(settings)
        self.limits = Limits(settings)
        self.refusals = Refusals(self.client, settings)
        self.rates = rates.Rates(self.client, settings, self.refusals.counts)
        self.subjects = Subjects(self.client)
        self.last_erasures = Cache(self.subjects.last_erasures)
        self.non_matches = NonMatches(self.client, settings)
        self.seconds_barred = Coalescer(self.non_matches.seconds_barred)
        self.keys = Cache(Keys(self.client).get_many)
        self.models = Cache(Models(self.client).get_many)
        self.canaries = canaries.CanaryWatch(Models(self.client), self.jobs)
        self.kept_jobs = KeptJobs(self.client, self.ledger)
        self.job_waiter = JobWaiter(self.jobs, self.kept_jobs, self.forget)
        self._greenlets: list[gevent.Greenlet[..., None]] = []

        # The first wake-up task would otherwise pay for importing Celery.
        self.jobs.wakeup.celery.amqp  # noqa: B018
        # Redis announces each change to the catalog; the timer covers an announcement that was lost.
        self.every(1, self.forget)
        self.every(SWEEP_SECONDS, self.jobs.sweep)
        self.every(canaries.CHECK_SECONDS, self.canaries.check)
        self.every(rates.SHARE_EVERY_SECONDS, self.rates.share)
        self.every(rates.PRUNE_EVERY_SECONDS, self.rates.prune)
        self.every(1, self.refusals.counts.add_to_redis)
        self.every(0.1, self.job_waiter.listen)

    def require_ledger(self, purpose: str) -> LedgerThreads:
        """`purpose` opens the error's sentence, as in "Listing jobs"."""
        if not self.ledger:
            raise LedgerNeeded(purpose)
        return self.ledger

    def every(self, seconds: float, task: Callable[[], object]) -> None:
        """Run a task now, and again this long after each run, until `close`."""
        self._greenlets.append(gevent.spawn(repeat, task, functools.partial(gevent.sleep, seconds)))

    def close(self) -> None:
        """Stop the periodic tasks."""
        gevent.killall(self._greenlets)

    def forget(self) -> None:
        self.keys.clear()
        self.models.clear()
        self.last_erasures.clear()
        self.refusals.shortages.clear()


def state() -> State:
    found: State = current_app.extensions["cutlayer"]
    return found
