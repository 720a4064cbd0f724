"""Periodic tasks: background work that must outlast every fault."""

import logging
import time
from collections.abc import Callable

import redis

from cutlayer.errors import CutlayerError

log = logging.getLogger(__name__)
SWEEP_SECONDS = 0.5


def repeat(task: Callable[[], object], pause: Callable[[], object]) -> None:
    """Run a task until `pause`, which waits between runs, returns true. A fault is logged once, as is its end."""
    fault: type[Exception] | None = None
    while True:
        try:
            task()
            if fault:
                log.warning("%s works again", task.__name__)
            fault = None
        except Exception as error:
            if type(error) is not fault:
                known = isinstance(error, redis.RedisError | CutlayerError)
                log.warning("%s failed, and will be tried again: %s", task.__name__, error, exc_info=not known)
            fault = type(error)
            # Some tasks do their own waiting, and would spin when they fail at once.
            time.sleep(0.1)
        if pause():
            return
