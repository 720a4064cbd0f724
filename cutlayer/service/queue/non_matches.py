"""The limit on a subject's non-matches in shared galleries, where random features would in time list the labels.

Workers count a job's non-matches before they store its results, in one script. So the limit holds however many jobs
run at once, and rows that match cost nothing. The web process only reads the count, to refuse a job early.
"""

import math
from collections.abc import Sequence

from cutlayer.service.hashes import as_hex, owner_hash
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script
from cutlayer.service.settings import Settings

WINDOW_SECONDS = 3600


def _counter(key: str, subject: str) -> str:
    # A hash, so that erasing a subject leaves its name nowhere, and does not give it a fresh allowance either.
    return keyspace.NON_MATCHES + as_hex(owner_hash(key, subject))


class NonMatches:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client = client
        self.most = settings.subject_non_matches

    @property
    def refusal(self) -> str:
        return (
            f"A subject may have {self.most:,} rows an hour that find no match in a shared gallery. "
            "Try again later, or have CUTLAYER_SUBJECT_NON_MATCHES raised."
        )

    def seconds_barred(self, subjects: Sequence[tuple[str, str]]) -> list[int]:
        """For each key and subject, how long until it may search again. 0 if it may now."""
        counters = [_counter(*subject) for subject in subjects]
        counts, *times = call(self.client, ("MGET", *counters), *(("PTTL", counter) for counter in counters))
        return [
            max(1, math.ceil(left / 1000)) if int(count or 0) >= self.most else 0
            for count, left in zip(counts, times, strict=True)
        ]

    def count(self, jobs: Sequence[tuple[str, str, int]]) -> list[bool]:
        """Count each job's key, subject and non-matches. Returns for each whether its results may be given out."""
        arguments = [each for key, subject, rows in jobs for each in (_counter(key, subject), rows)]
        (allowed,) = call(self.client, script("gallery_non_matches", self.most, WINDOW_SECONDS, *arguments))
        return list(map(bool, allowed))
