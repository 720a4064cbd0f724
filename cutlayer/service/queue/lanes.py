"""The names of lanes. A lane is the waiting jobs of one caller for one head; `lua/_turns.lua` gives lanes turns."""

import functools
from typing import NamedTuple
from urllib.parse import quote, unquote

from cutlayer.formats.jobs import Priority
from cutlayer.service.queue.records import Job

RELEASE_DIGITS = 16
# All of a version's jobs that ask several heads take turns as one head of this name. If each set of heads had a turn of
# its own, a caller could take most of the turns by varying the set.
SEVERAL_HEADS = "*"
# And so do all its searches of live galleries, which lets those of many subjects share a batch.
LIVE_GALLERIES = ""


class HeadName(NamedTuple):
    """A head as the queue knows it.

    After Redis is lost or restored, a version's number is given out again. So the name also holds the start of the
    release's digest, which always means the same weights.
    """

    model: str
    version: int
    release: str
    head: str

    @staticmethod
    def of(model: str, version: int, release: str, head: str) -> "HeadName":
        return HeadName(model, version, release[:RELEASE_DIGITS], head)

    @staticmethod
    def in_lane(lane: str) -> "HeadName":
        model, version, release, head = lane.split("/")[2].split(":")
        return HeadName(model, int(version), release, unquote(head))

    @property
    def text(self) -> str:
        """The name within a lane's name."""
        return _head_text(*self)

    def __str__(self) -> str:
        return f"{self.model}:{self.version}:{self.head}"


@functools.lru_cache(1024)
def _head_text(model: str, version: int, release: str, head: str) -> str:
    return f"{model}:{version}:{release[:RELEASE_DIGITS]}:{quote(head, safe='')}"


def lane_of(job: Job, pool: str, release: str, priority: Priority = "normal") -> str:
    head = LIVE_GALLERIES if job.gallery else SEVERAL_HEADS if job.heads else job.head
    # A subject may hold any character, which is why it goes last.
    return f"{pool}/{priority}/{_head_text(job.model, job.version, release, head)}/{job.key}/{job.subject or ''}"
