"""The Redis that lives in the home: started by the first command that needs it, and stopped by the last."""

import contextlib
import fcntl
import logging
import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from cutlayer.errors import CutlayerError, FormatError
from cutlayer.service import ledger_file
from cutlayer.service.redis import disk, log_damage, rewrites
from cutlayer.service.redis.home import LOG_FOLDER, SNAPSHOT, data_folder, socket_path
from cutlayer.service.settings import Settings

log = logging.getLogger(__name__)
WATCH_SECONDS = 0.1
UPKEEP_SECONDS = 1.0
RESTART_SECONDS = 2.0

# What Redis prints when it cannot read the commands of its log, the snapshot at its start, or its list of files.
_UNREADABLE_LOG = re.compile("reading the (append only file|RDB base)|in RDB (reading|file)|Invalid AOF manifest")
_OPTIONS = {
    "port": "0",
    "unixsocketperm": "700",
    "appendonly": "yes",
    "appendfsync": "always",
    "auto-aof-rewrite-min-size": "512mb",
    "maxmemory-policy": "noeviction",
    "save": "",
    # The slow log would keep the arguments of slow calls, and those hold features.
    "slowlog-log-slower-than": "-1",
    "crash-log-enabled": "no",
}


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _program() -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise CutlayerError("Neither redis-server nor valkey-server is on PATH. Install one, or set REDIS_URL.")
    return program


class EmbeddedRedis:
    """Several commands can use one home at once. File locks, which end with their process, keep them in order.

    running.lock   held by Redis itself
    users.lock     shared by the commands that use Redis, so the last one knows to stop it
    turn.lock      held while a command starts, stops or looks after Redis
    snapshot.lock  held while a backup needs Redis's snapshot
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = data_folder(settings)
        self.log_folder = self.folder / LOG_FOLDER
        self.socket = socket_path(settings)
        self.client: Any = redis.Redis(unix_socket_path=str(self.socket), socket_timeout=5, retry=Retry(NoBackoff(), 0))
        self.process: subprocess.Popen[bytes] | None = None
        for folder in (settings.home_path, self.folder, self.socket.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.socket.parent != self.folder and self.socket.parent.lstat().st_uid != os.getuid():
            raise CutlayerError(f"{self.socket.parent} belongs to another user. Remove it, or shorten CUTLAYER_HOME.")

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Keep Redis running, and start it again if it dies."""
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(done,), daemon=True)
        with (self.folder / "users.lock").open("w") as users:
            try:
                with self._lock("turn"):
                    fcntl.flock(users, fcntl.LOCK_SH)
                    self._start()
                    disk.report_room(self.client, disk.Space.measure(self.client, self.folder))
                watcher.start()
                yield
            finally:
                done.set()
                if watcher.is_alive():
                    watcher.join()
                with self._lock("turn"):
                    fcntl.flock(users, fcntl.LOCK_UN)
                    if _try_lock(users):
                        self._stop()
                        ledger_file.scrub_if_asked(ledger_file.path(self.settings))
                    fcntl.flock(users, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Path]:
        """A file with all of Redis's data at one moment. It holds features, so it lasts only for the block."""
        with self._lock("snapshot"):
            try:
                rewrites.save_and_wait(self.client)
                yield self.folder / SNAPSHOT
            finally:
                # After Ctrl-C, Redis may finish the file later. `_remove_leftovers` then removes it.
                (self.folder / SNAPSHOT).unlink(missing_ok=True)

    def repair(self) -> Path | None:
        """Make a damaged log readable. Returns a copy of the damaged one, or None if Redis starts as it is."""
        if self._log_is_readable():
            return None
        with self._lock("turn"):
            copy = log_damage.repair(self.log_folder, _program())
        if self._log_is_readable():
            return copy
        # The fault is elsewhere, so the log is put back as it was.
        shutil.copytree(copy, self.log_folder, dirs_exist_ok=True)
        shutil.rmtree(copy)
        raise log_damage.beyond_repair(self.log_folder)

    def _log_is_readable(self) -> bool:
        try:
            with self.use():
                return True
        except FormatError:
            return False

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        with (self.folder / f"{name}.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _running(self) -> bool:
        if self.process:
            self.process.poll()
        with (self.folder / "running.lock").open("w") as running:
            return not _try_lock(running)

    def _start(self) -> None:
        spawned = False
        while True:
            if not self._running():
                if spawned:
                    raise self._start_error()
                self._spawn()
                spawned = True
            with contextlib.suppress(redis.RedisError):
                self.client.ping()
                break
            time.sleep(0.02)
        if spawned and "short read while loading" in self._output():
            log.warning("Redis's log ended in the middle of a write, as it can after a crash. That write is dropped")

    def _spawn(self) -> None:
        self._remove_leftovers()
        disk.require_space(self.folder)
        log_damage.check_before_start(self.log_folder)
        options = _OPTIONS | {"unixsocket": str(self.socket)}
        arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
        with (self.folder / "running.lock").open("w") as running, (self.folder / "redis.log").open("w") as output:
            fcntl.flock(running, fcntl.LOCK_EX)
            # In its own session, Redis outlives a signal to the process group, so workers can store their last batch.
            self.process = subprocess.Popen(
                [_program(), *arguments],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[running.fileno()],
                start_new_session=True,
                umask=0o077,
            )

    def _output(self) -> str:
        return (self.folder / "redis.log").read_text(errors="replace")

    def _start_error(self) -> CutlayerError:
        if _UNREADABLE_LOG.search(self._output()):
            return FormatError(f"Redis's log in {self.log_folder} is damaged. {log_damage.REMEDY}")
        tail = "\n".join(self._output().splitlines()[-5:])
        return CutlayerError(f"Redis did not start. The end of {self.folder / 'redis.log'}:\n{tail}")

    def _watch(self, done: threading.Event) -> None:
        """Start Redis again when it dies, and look after its files. Each fault is logged once, and then its end."""
        fault, next_upkeep = "", 0.0
        while not done.wait(RESTART_SECONDS if fault else WATCH_SECONDS):
            try:
                with self._lock("turn"):
                    if not fault and not self._running():
                        log.warning("The home's Redis has stopped. Its last line: %s", self._output().splitlines()[-1:])
                    self._start()
                    log_damage.note_lengths(self.client, self.log_folder)
                    if time.monotonic() >= next_upkeep:
                        self._upkeep()
                        next_upkeep = time.monotonic() + UPKEEP_SECONDS
            except (CutlayerError, redis.RedisError, OSError) as error:
                if str(error) != fault:
                    log.error("Problem: The home's Redis failed: %s", error)
                fault = str(error)
            else:
                if fault:
                    log.warning("The home's Redis works again")
                fault = ""

    def _upkeep(self) -> None:
        self._remove_leftovers()
        space = disk.Space.measure(self.client, self.folder)
        disk.report_room(self.client, space)
        rewrites.start_if_due(self.client, self.folder, space, self.settings.rewrite_seconds)

    def _remove_leftovers(self) -> None:
        """Remove the copies of Redis's data, features included, that an interrupted backup or rewrite left behind."""
        # Listed first: whatever is writing one of these has then begun, and is seen below.
        leftovers = [*self.folder.glob(SNAPSHOT), *self.folder.glob("temp-*")]
        if not leftovers or (self._running() and rewrites.is_busy(self.client.info("persistence"))):
            return
        with (self.folder / "snapshot.lock").open("w") as snapshot:
            if _try_lock(snapshot):
                for path in leftovers:
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink(missing_ok=True)

    def _stop(self) -> None:
        with contextlib.suppress(redis.RedisError):
            self._rewrite_before_stop()
            log_damage.note_lengths(self.client, self.log_folder)
            self.client.shutdown(nosave=True)
        deadline = time.monotonic() + 30
        while self._running() and time.monotonic() < deadline:
            time.sleep(0.01)
        if self.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
        if not self._running():
            self._remove_leftovers()

    def _rewrite_before_stop(self) -> None:
        """A stopped Redis rewrites nothing, so ended jobs' features would stay on disk until the next start."""
        if disk.Space.measure(self.client, self.folder).fits_rewrite:
            with contextlib.suppress(CutlayerError, redis.ResponseError):
                rewrites.rewrite_and_wait(self.client)
                return
        log.warning("Redis could not rewrite its log, which may hold ended jobs' features. Check the disk's free space")
