"""Limits on what one web process holds for its callers: parked requests, arriving bodies and downloads."""

import contextlib
import resource
from collections.abc import Iterable, Iterator
from wsgiref.types import WSGIEnvironment

import gevent

from cutlayer.app.problems import Problem
from cutlayer.app.runtime.rates import Owner
from cutlayer.service.settings import Settings

CHUNK_BYTES = 256 << 10
# How many bodies of the largest size may be arriving at once: in all, and from one subject.
UPLOADS = 32
SUBJECT_UPLOADS = 2
SUBJECT_PARKED = 64
SUBJECT_DOWNLOADS = 8


class Shares:
    """Counts something scarce that callers hold. A key may hold half of it, and a subject a set amount."""

    def __init__(self, most: int, most_for_subject: int) -> None:
        self.most = most
        self.most_for_subject = most_for_subject
        self.total = 0
        self.held: dict[Owner, int] = {}

    def has_room(self, owner: Owner) -> bool:
        key, subject = owner
        if self.total >= self.most or self.held.get((key, None), 0) * 2 >= self.most:
            return False
        return subject is None or self.held.get(owner, 0) < self.most_for_subject

    def add(self, owner: Owner, amount: int) -> None:
        """A negative amount gives back."""
        self.total += amount
        for name in {owner, (owner[0], None)}:
            if held := self.held.pop(name, 0) + amount:
                self.held[name] = held


class Limits:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.parked = Shares(settings.max_parked, SUBJECT_PARKED)
        self.arriving_bytes = Shares(UPLOADS * settings.max_body_bytes, SUBJECT_UPLOADS * settings.max_body_bytes)
        # A download holds a socket and a file, and half of the process's open files are left for other requests.
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.downloads = Shares(open_files // 4, SUBJECT_DOWNLOADS)

    @contextlib.contextmanager
    def parking(self, owner: Owner, wait: float) -> Iterator[bool]:
        """Hold a place for a request that wants to wait for a job, and say whether there was one."""
        if not wait or not self.parked.has_room(owner):
            yield False
            return
        self.parked.add(owner, 1)
        try:
            yield True
        finally:
            self.parked.add(owner, -1)

    def require_download_place(self, owner: Owner) -> None:
        if not self.downloads.has_room(owner):
            raise Problem("rate-limited", "Too many downloads are under way for this caller. Try again shortly.")

    def read_body(self, environ: WSGIEnvironment, owner: Owner, most: int) -> bytes:
        """Read a request's body, within the limits on its size, on its time and on all that is arriving."""
        declared = int(environ.get("CONTENT_LENGTH") or -1)
        chunks, size = [], 0
        try:
            with gevent.Timeout(self.settings.body_seconds, TimeoutError):
                while size != declared:
                    if max(size, declared) > most:
                        raise Problem("too-large", f"A body may hold {most} bytes. Send fewer rows in each job.")
                    # A small body comes in one chunk, and is never refused.
                    if size >= CHUNK_BYTES and not self.arriving_bytes.has_room(owner):
                        raise Problem("full", "Too many large bodies are arriving at once. Try again shortly.")
                    wanted = (declared if declared > 0 else most + 1) - size
                    if not (chunk := environ["wsgi.input"].read(min(wanted, CHUNK_BYTES))):
                        break
                    chunks.append(chunk)
                    size += len(chunk)
                    self.arriving_bytes.add(owner, len(chunk))
        except TimeoutError:
            raise Problem("body-timeout", f"The body took over {self.settings.body_seconds:g} s to arrive.") from None
        finally:
            self.arriving_bytes.add(owner, -size)
        # A cut that falls between two rows must not pass for a shorter job.
        if size < declared:
            raise Problem("malformed", "The connection ended before the whole body had arrived.")
        return b"".join(chunks)


class Download:
    """A response's body that holds one of its caller's places, and is cut off when the caller stops reading."""

    def __init__(self, limits: Limits, owner: Owner, body: Iterable[bytes]) -> None:
        self.limits = limits
        self.owner = owner
        self.body = body
        self.stalled = gevent.Timeout(limits.settings.body_seconds, gevent.GreenletExit)
        limits.downloads.add(owner, 1)

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.body:
            # The server waits for the caller between two chunks.
            self.stalled.start()
            yield chunk
            self.stalled.cancel()

    def close(self) -> None:
        self.stalled.close()
        self.limits.downloads.add(self.owner, -1)
        if hasattr(self.body, "close"):
            self.body.close()
