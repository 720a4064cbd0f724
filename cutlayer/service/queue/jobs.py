"""The queue. Only this folder and its Lua scripts touch jobs in Redis, and each change is one script."""

import contextlib
import enum
import itertools
from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

import msgspec
import redis

from cutlayer.service.queue.lanes import HeadName
from cutlayer.service.queue.migration import migrate_queue
from cutlayer.service.queue.records import Job
from cutlayer.service.queue.wakeup import Wakeup
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import EXEC, Client, call, script
from cutlayer.service.settings import Settings

# Lua copies and hashes every byte that passes through it, so larger features are stored by a command of their own.
LARGE_BYTES = 16 << 10
REPLICA_WAIT_MILLISECONDS = 2000
# A pool is in demand for this long after it has accepted a job, so that an autoscaler sees light traffic too.
DEMAND_SECONDS = 60
_ACCEPTED = 1


class Refusal(enum.Enum):
    KEY_FULL = -1
    SUBJECT_FULL = -2
    REDIS_FULL = -3
    DISK_FULL = -4
    LEDGER_FULL = -5
    KEY_DISK_FULL = -6
    SUBJECT_DISK_FULL = -7
    # Jobs have moved to the ledger since `Submission.ledger_batch`, and one of them may have this id.
    LOOK_AGAIN = -8
    SUBJECT_ERASED = -9


class Submission(msgspec.Struct, gc=False):
    """A new job, with what the queue needs to know about it."""

    job: Job
    features: bytes
    lane: str
    # The bytes to set aside for its features and results.
    cost: int
    # It expires unless it starts by this time, or within this wait. Both are in milliseconds, and 0 means none.
    deadline: int = 0
    timeout: int = 0
    # The web process to tell when it ends.
    watcher: str = ""
    # Under an idempotency key: the ledger's last batch when it was found to lack this id, or 0 with no look there.
    ledger_batch: int = -1
    # With a token: its subject's last erasure before it was made, or 0.
    last_erasure: int = -1


class BatchLimits(NamedTuple):
    """How much a claim may take."""

    # By `HeadName.text`: the most rows, and the seconds that the head's last batch took. A head with 0 rows is
    # skipped, and "" stands for every head that is not named.
    heads: Mapping[str, tuple[int, float]]
    most_bytes: int


class Batch(msgspec.Struct):
    """Jobs for one head, leased under `token`. For one part of a large job, `rows` and `features` are the part's."""

    token: str
    pool: str
    head: HeadName
    jobs: list[Job]
    features: list[bytes]
    # How long its first job has waited.
    waited_seconds: float
    # A suspect is a job whose worker stopped while running it, so that it now runs alone.
    suspect: bool
    # Whether that was because its batch ran out of time.
    overran: bool
    # Whether other jobs wait in the pool.
    more: bool

    @property
    def rows(self) -> int:
        return sum(job.rows for job in self.jobs)


class Done(NamedTuple):
    """What became of a batch, by job id: results as JSON, or an error message.

    Jobs that are left out wait again. If the batch `overran` its time, they do so as suspects.
    """

    token: str
    outcomes: Mapping[str, bytes | str]
    overran: bool = False
    # The time in the head, for usage.
    seconds_per_row: float = 0


class Depth(msgspec.Struct):
    """A pool's unfinished jobs and the oldest one's age. `demand` is at least 1 for a minute after any job came."""

    unfinished: int
    oldest_seconds: float
    demand: int = 0


class Jobs:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client = client
        self.settings = settings
        self.wakeup = Wakeup(settings)
        self.keep_milliseconds = round(settings.result_seconds * 1000)
        self.lease_milliseconds = round(settings.lease_seconds * 1000)

    def submit(self, submissions: Sequence[Submission]) -> list[Job | Refusal]:
        """Store jobs with their features. Where an id is taken, the answer is the job that has it."""
        incoming = f"{keyspace.INCOMING}{token_hex(8)}:"
        commands: list[tuple[Any, ...]] = []
        fields: list[Any] = []
        small_features = []
        for number, new in enumerate(submissions, 1):
            job = new.job
            fields += (job.id, msgspec.json.encode(job).decode(), new.lane, job.rows, new.cost, len(new.features))
            fields += (1 if job.webhook else 0, new.deadline, new.timeout, new.watcher)
            fields += (new.ledger_batch, new.last_erasure)
            if len(new.features) > LARGE_BYTES:
                commands.append(("SET", f"{incoming}{number}", new.features, "EX", 60))
                small_features.append(b"")
            else:
                small_features.append(new.features)
        limits = (self.settings.key_jobs, self.settings.subject_jobs)
        # One packed argument costs redis-py and Redis much less than twelve for each job.
        commands.append(script("job_submit", *limits, incoming, msgspec.msgpack.encode(fields), *small_features))
        now, to_wake, answers = self._store(*commands)
        self.wakeup.send(to_wake)

        outcomes: list[Job | Refusal] = []
        for new, answer in zip(submissions, answers, strict=True):
            if answer == _ACCEPTED:
                new.job.created = now
                outcomes.append(new.job)
            elif isinstance(answer, int):
                outcomes.append(Refusal(answer))
            else:
                outcomes.append(Job.decode(*answer))
        return outcomes

    def _store(self, *commands: tuple[Any, ...]) -> Any:
        """Run commands, wait for the replicas that the settings ask for, and return the last command's reply."""
        # Outside a transaction Redis would sync its log after each command, as they arrive.
        in_transaction = len(commands) > 1
        if in_transaction:
            commands = (("MULTI",), *commands, EXEC)
        if wanted := self.settings.replicas:
            *_, reply, replicated = call(self.client, *commands, ("WAIT", wanted, REPLICA_WAIT_MILLISECONDS))
            if replicated < wanted:
                raise redis.TimeoutError(f"Only {replicated} of {wanted} replicas have the jobs.")
        else:
            reply = call(self.client, *commands)[-1]
        return reply[-1] if in_transaction else reply

    def read(self, ids: Sequence[str], watcher: str | None = None) -> list[Job | None]:
        """Read jobs. Those that have moved to the ledger are not found.

        Each that is unfinished is sent to the web process `watcher` when it ends.
        """
        # Many requests may ask for the same large job at once.
        unique = list(set(ids))
        commands = [script("job_watch", watcher, *unique)] if watcher else []
        commands += [script("job_running", *unique), ("MGET", *(keyspace.JOB + job_id for job_id in unique))]
        *_, running, stored_jobs = call(self.client, *commands)
        started = set(map(bytes.decode, running))
        found = {
            job_id: Job.decode(stored_job, job_id in started)
            for job_id, stored_job in zip(unique, stored_jobs, strict=True)
            if stored_job
        }
        return [found.get(job_id) for job_id in ids]

    def cancel(self, job_id: str) -> Job | None:
        stored_job = self._run("job_cancel", job_id, self.keep_milliseconds)
        return Job.decode(stored_job) if stored_job else None

    def erase(self, job_id: str) -> None:
        self._run("job_erase", job_id)

    def claim(
        self,
        token: str,
        pools: Sequence[str],
        limits: BatchLimits,
        *,
        suspects: bool = True,
        wait_seconds: float = 0,
        after: Done | None = None,
    ) -> Batch | None:
        """Lease a batch, waiting for a job to arrive first if asked to. `after` is completed in the same round trip.

        Redis runs the claim the moment a submission ends the wait, so the two share one write to disk.
        """
        commands = [self._completion(after)] if after else []
        if wait_seconds:
            commands.append(("BLPOP", *(keyspace.JOBS_SIGNAL + pool for pool in pools), wait_seconds))
        times = (self.lease_milliseconds, self.keep_milliseconds)
        sizes = (limits.most_bytes, msgspec.json.encode(limits.heads))
        commands.append(script("job_claim", token, *times, int(suspects), *sizes, *pools))
        commands.append(keyspace.read_batch_command(token))
        *_, reply, values = call(self.client, *commands)
        if reply is None:
            return None
        lane, waited, deaths, overran, part_rows, part_features, more, to_wake = reply
        self.wakeup.send(to_wake)
        # There are no jobs if they were canceled between the claim and the read.
        jobs, features = [Job.decode(record, started=True) for record in values[::2]], values[1::2]
        if part_rows and jobs:
            jobs[0].rows, features = part_rows, [part_features]
        return Batch(
            token=token,
            pool=lane.decode().partition("/")[0],
            head=HeadName.in_lane(lane.decode()),
            jobs=jobs,
            features=features,
            waited_seconds=waited / 1000,
            suspect=deaths > 0,
            overran=bool(overran),
            more=bool(more),
        )

    def complete(self, done: Done) -> int:
        """Record a batch's outcomes, and return how many jobs that ended."""
        ended: int = call(self.client, self._completion(done))[0]
        return ended

    def renew(self, tokens: Sequence[str]) -> None:
        self._run("job_renew", self.lease_milliseconds, *tokens)

    def sweep(self) -> None:
        arguments = (self.lease_milliseconds, self.keep_milliseconds, self.settings.max_memory_bytes)
        to_wake, has_old_queue = self._run("job_sweep", *arguments)
        self.wakeup.send(to_wake)
        if has_old_queue:
            migrate_queue(self.client)

    def waiting(self, pools: Sequence[str]) -> bool:
        names = [prefix + pool for pool in pools for prefix in (keyspace.TURNS, keyspace.SUSPECTS)]
        return bool(self.client.exists(*names))

    def depths(self) -> dict[str, Depth]:
        depths = {}
        for pool, unfinished, oldest, since_last_job in sorted(self._run("job_depths")):
            least_demand = 1 if since_last_job < DEMAND_SECONDS * 1000 else 0
            depths[pool.decode()] = Depth(unfinished, oldest / 1000, max(unfinished, least_demand))
        return depths

    def ready(self) -> bool:
        """Whether a submission would get an answer: it takes the same path as one, with no job."""
        # A full queue still counts as ready: callers must go on reading results, and a 503 tells them of the rest.
        with contextlib.suppress(redis.OutOfMemoryError):
            self.submit([])
        return self.room() is not None

    def room(self) -> int | None:
        """The bytes left for new jobs, or None before the first sweep."""
        room, held = self.client.hmget(keyspace.LOAD, "room", "bytes")
        return None if room is None else int(room) - int(held or 0)

    def totals(self) -> dict[tuple[str, int], dict[str, int]]:
        """For each model and version: its ended jobs by status, and under `last` when the latest ended."""
        totals: dict[tuple[str, int], dict[str, int]] = {}
        for field, value in self.client.hgetall(keyspace.TOTALS).items():
            model, version, status = field.decode().split(":")
            totals.setdefault((model, int(version)), {})[status] = int(value)
        return totals

    def _completion(self, done: Done) -> tuple[Any, ...]:
        outcomes = itertools.chain.from_iterable(done.outcomes.items())
        arguments = (done.token, self.keep_milliseconds, int(done.overran), done.seconds_per_row)
        return script("job_complete", *arguments, *outcomes)

    def _run(self, name: str, *arguments: Any) -> Any:
        return call(self.client, script(name, *arguments))[0]
