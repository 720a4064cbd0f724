"""Erases subjects from Redis, and remembers when, so that their earlier tokens stop working."""

from collections.abc import Iterator, Sequence

from cutlayer.service.hashes import as_hex, owner_hash
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script

LONGEST_TOKEN_SECONDS = 24 * 3600
# Tokens expire by the web hosts' clocks, which may be behind Redis's.
REMEMBER_ERASURE_MILLISECONDS = (LONGEST_TOKEN_SECONDS + 3600) * 1000


class Subjects:
    def __init__(self, client: Client) -> None:
        self.client = client

    def last_erasures(self, subjects: Sequence[tuple[str, str]]) -> list[int]:
        """For each server key's id and subject, when it was last erased, or 0."""
        names = (keyspace.ERASED + as_hex(owner_hash(*subject)) for subject in subjects)
        return [int(time or 0) for time in call(self.client, ("MGET", *names))[0]]

    def revoke_tokens(self, key: str, subject: str) -> int:
        """Returns the time of this erasure."""
        command = script("subject_revoke", as_hex(owner_hash(key, subject)), REMEMBER_ERASURE_MILLISECONDS)
        erased: int = call(self.client, command)[0]
        return erased

    def erase_jobs(self, key: str, subject: str) -> Iterator[list[str]]:
        """Erase in steps, and yield the ids that each has erased."""
        place = b""
        while True:
            place, ids = call(self.client, script("subject_erase_jobs", place, key, subject))[0]
            if ids:
                yield [job_id.decode() for job_id in ids]
            if not place:
                return

    def erase_deliveries(self, key: str, subject: str) -> None:
        """Call it after `erase_jobs`, when no job is left that could make another."""
        place = b""
        while place := call(self.client, script("subject_erase_deliveries", place, key, subject))[0]:
            pass
