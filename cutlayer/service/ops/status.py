"""The state of the whole service, and what is wrong with it."""

import shlex

import msgspec

from cutlayer.service.ops.storage_status import LedgerStatus, RecentRefusal
from cutlayer.service.queue.jobs import Jobs
from cutlayer.service.queue.worker_reports import WorkerReport, WorkerReports
from cutlayer.service.redis import disk
from cutlayer.service.redis.connection import Client
from cutlayer.service.redis.durability import Durability
from cutlayer.service.registry import canaries
from cutlayer.service.registry.api_keys import Keys
from cutlayer.service.registry.models import Models
from cutlayer.service.settings import Settings
from cutlayer.service.webhooks.deliveries import Deliveries


class Pool(msgspec.Struct):
    unfinished: int = 0
    oldest_seconds: float = 0
    workers: int = 0
    rows_per_second: float = 0


class Webhooks(msgspec.Struct):
    pending: int
    failed: int
    overdue_seconds: float
    has_sender: bool


class ServiceStatus(msgspec.Struct):
    durability: Durability
    # What is left for new jobs: of Redis's memory, and of the disk of the home's own Redis.
    room_bytes: int | None
    disk_room_bytes: int | None
    pools: dict[str, Pool]
    workers: list[WorkerReport]
    webhooks: Webhooks
    ledger: LedgerStatus | None = None
    refusals: list[RecentRefusal] = []
    problems: list[str] = []

    @staticmethod
    def read(client: Client, settings: Settings) -> "ServiceStatus":
        jobs, deliveries = Jobs(client, settings), Deliveries(client)
        pools = {name: Pool(depth.unfinished, depth.oldest_seconds) for name, depth in jobs.depths().items()}
        workers = WorkerReports(client).workers()
        for worker in workers:
            for name in worker.pools:
                pool = pools.setdefault(name, Pool())
                pool.workers += 1
                pool.rows_per_second += worker.rows_per_second.get(name, 0)
        keys = Keys(client).fields()
        webhooks = Webhooks(
            pending=deliveries.count(keys, "pending"),
            failed=deliveries.count(keys, "failed"),
            overdue_seconds=deliveries.overdue_seconds(),
            has_sender=deliveries.has_sender(),
        )
        status = ServiceStatus(Durability.of(client), jobs.room(), disk.reported_room(client), pools, workers, webhooks)
        status.ledger, status.refusals = LedgerStatus.read(client, settings), RecentRefusal.read(client)
        status.problems = disk.faults(client) + status._problems(settings) + canaries.faults(Models(client).all())
        return status

    @property
    def least_room_bytes(self) -> int | None:
        """The bytes of jobs that fit both in memory and on the disk."""
        rooms = (self.room_bytes, self.disk_room_bytes, self.ledger.room_bytes if self.ledger else None)
        known = [max(room, 0) for room in rooms if room is not None]
        return min(known, default=None)

    def _problems(self, settings: Settings) -> list[str]:
        found = self.durability.faults(settings)
        nearly_full = min(settings.max_body_bytes, settings.max_memory_bytes / 8)
        if self.room_bytes is not None and self.room_bytes < nearly_full:
            found.append(
                "Redis is full or nearly so, and new jobs get 503. "
                "Raise CUTLAYER_MAX_MEMORY_BYTES and Redis's maxmemory, or lower CUTLAYER_RESULT_SECONDS."
            )
        found += self.ledger.problems(settings) if self.ledger else []
        found += [str(refusal) for refusal in self.refusals if refusal.is_problem]
        # More workers would not help a pool whose jobs wait for a head that will not load.
        stuck = {pool for worker in self.workers if worker.broken for pool in worker.pools}
        for name, pool in self.pools.items():
            if pool.unfinished and not pool.workers:
                found.append(
                    f'Pool "{name}" has {pool.unfinished} unfinished jobs and no worker. '
                    f"Start one with `cutlayer worker --pool {shlex.quote(name)}`."
                )
            elif pool.oldest_seconds > 60 and name not in stuck:
                found.append(f'A job in pool "{name}" is {pool.oldest_seconds:.0f} s old. Add workers to the pool.')
        for worker in self.workers:
            found += [f"Worker {worker.name} cannot load {head}: {reason}" for head, reason in worker.broken.items()]
        # A sender that is only behind gets time to catch up.
        if self.webhooks.overdue_seconds > (30 if self.webhooks.has_sender else 3):
            found.append(
                f"A webhook has been due for {self.webhooks.overdue_seconds:.0f} s. "
                "Start `cutlayer webhooks`, or look for a slow receiver with `cutlayer deliveries list`."
            )
        if self.webhooks.failed:
            found.append(f"{self.webhooks.failed} webhooks were given up. See `cutlayer deliveries list`.")
        return found
