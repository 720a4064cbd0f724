"""The first screen, which says what is wrong, and the page of pools and workers."""

from typing import NamedTuple

import gevent
import redis
from flask import Blueprint, current_app, render_template, request

from cutlayer.app.console.charts import Charts
from cutlayer.app.runtime.state import state
from cutlayer.errors import CutlayerError
from cutlayer.service.ops import checks, host_faults
from cutlayer.service.ops.history import KEEP_SECONDS, SAMPLE_SECONDS, History, periods
from cutlayer.service.ops.status import ServiceStatus
from cutlayer.service.redis import disk, durability
from cutlayer.service.redis.connection import connect
from cutlayer.service.redis.home import data_folder
from cutlayer.service.registry.models import Models
from cutlayer.service.settings import Settings

routes = Blueprint("overview", __name__)

# A fault takes up to five seconds to show in Redis. These two keep the time until it is on the screen under ten.
REFRESH_SECONDS = 3
LOOK_SECONDS = 3
SPANS = {"15m": 900, "1h": 3600, "6h": KEEP_SECONDS}
PERIODS_IN_A_CHART = 90


class Look(NamedTuple):
    """The service as it is now. There is no status when Redis cannot be read."""

    status: ServiceStatus | None
    problems: list[str]


def _look(settings: Settings, history: History) -> Look:
    """What `cutlayer status` finds. Each host checks its own release store, and reports a fault there to Redis."""
    silence = redis.TimeoutError(f"It gave no answer in {LOOK_SECONDS} s")
    try:
        # On a new connection, because old ones outlast a changed password or DNS record.
        with gevent.Timeout(LOOK_SECONDS, silence), connect(settings) as client:
            status = ServiceStatus.read(client, settings)
            history.read_new(client)
            found = status.problems + checks.emptiness(client, settings) + host_faults.reported(client)
            return Look(status, _full_disk(settings) + found)
    except redis.RedisError as error:
        return Look(None, _full_disk(settings) or [checks.explain(error, settings)])
    except CutlayerError as error:
        return Look(None, [str(error)])


def _full_disk(settings: Settings) -> list[str]:
    """The home's Redis stops at its next write to a full disk, so it cannot be the one to tell."""
    try:
        if not settings.redis_url and data_folder(settings).exists():
            disk.require_space(data_folder(settings))
    except CutlayerError as error:
        return [str(error)]
    return []


@routes.get("", strict_slashes=False)
def page() -> str:
    history: History = current_app.extensions["cutlayer.history"]
    status, problems = _look(state().settings, history)
    now = history.now
    span = request.args.get("span", "")
    if span not in SPANS:
        known_seconds = now - history.samples[0][0] if history.samples else 0
        span = next((name for name, seconds in SPANS.items() if seconds >= known_seconds), "6h")
    start = now - SPANS[span]
    found = list(periods(history.samples, start, max(SPANS[span] / PERIODS_IN_A_CHART, SAMPLE_SECONDS)))
    return render_template(
        "overview.html",
        status=status,
        problems=problems,
        charts=Charts(found, start, now).all(),
        spans=SPANS,
        span=span,
        now=now,
        refresh=None if "paused" in request.args else REFRESH_SECONDS,
    )


@routes.get("/workers")
def workers() -> str:
    shared = state()
    status = ServiceStatus.read(shared.client, shared.settings)
    return render_template(
        "workers.html",
        status=status,
        models=Models(shared.client).all(),
        redis_place=checks.redis_place(shared.settings),
        durability=durability.MEANING[status.durability.level],
        store=str(shared.store),
    )
