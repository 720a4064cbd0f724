"""Files of the release store, as the web process gets them."""

import logging
import sys
from pathlib import Path

from gevent import subprocess
from gevent.lock import Semaphore

from cutlayer.app.problems import Problem
from cutlayer.errors import TrustError
from cutlayer.service.registry.release_store import ReleaseStore

log = logging.getLogger(__name__)
_fetching = Semaphore()

STORE_ERRORS = (OSError, TrustError, subprocess.SubprocessError)


def local_file(store: ReleaseStore, name: str) -> Path:
    path = store.local_path(name)
    if store.url and not path.exists():
        # In a process of its own, once for each file: remote stores' clients use asyncio, which hangs under gevent.
        with _fetching:
            if not path.exists():
                subprocess.run(
                    [sys.executable, "-P", "-m", "cutlayer.service.registry.release_store", name],
                    check=True,
                    timeout=300,
                )
    return path


def store_problem(error: BaseException) -> Problem:
    log.error("The release store failed: %s", error)
    return Problem("unavailable", "The release store cannot be read. Try again shortly.")
