"""Background chores that must outlast every fault."""

import logging
from collections.abc import Callable

import redis

log = logging.getLogger(__name__)
SWEEP_SECONDS = 0.5


def repeat(chore: Callable[[], object], pause: Callable[[], object]) -> None:
    """Run a chore until `pause`, which waits between runs, returns true. An outage is logged once."""
    failing = False
    while True:
        try:
            chore()
            failing = False
        except Exception as error:
            if not failing:
                known = isinstance(error, redis.RedisError)
                log.warning("%s failed, and will be tried again: %s", chore.__name__, error, exc_info=not known)
            failing = True
        if pause():
            return
