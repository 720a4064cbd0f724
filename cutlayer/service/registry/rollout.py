"""Publishing a release, and choosing which version of a model serves."""

import secrets
import time
from collections.abc import Callable
from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from cutlayer.errors import CutlayerError, InputError, TrustError
from cutlayer.formats.release import Index, Release
from cutlayer.formats.statement import Signed, public_text
from cutlayer.matching import Calibration
from cutlayer.service.queue.jobs import Jobs
from cutlayer.service.queue.worker_reports import Staged, WorkerReports
from cutlayer.service.redis.connection import Client
from cutlayer.service.registry import baselines, canaries, gate, signing_keys, statements, trust
from cutlayer.service.registry.catalog import check_name
from cutlayer.service.registry.models import Canary, Model, Models, Version
from cutlayer.service.registry.release_store import ReleaseStore
from cutlayer.service.settings import Settings

WARM_SECONDS = 300


def _index_fields(index: Index) -> dict[str, Any]:
    """The fields of a version's record that repeat its release's index."""
    return {
        "extractor": index.extractor,
        "features": index.features,
        "heads": {head.name: len(head.labels) for head in index.heads},
        "head_ids": {head.name: head.id for head in index.heads},
        "outputs": {head.name: head.output for head in index.heads},
        "live_galleries": Calibration.of(index.heads) is not None,
    }


class Rollout:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.client = client
        self.settings = settings
        self.models = Models(client)
        self.reports = WorkerReports(client)
        self.store = ReleaseStore(settings)

    def publish(
        self,
        release: Release,
        name: str,
        *,
        pool: str | None = None,
        unaudited: bool = False,
        accept_leak: bool = False,
        new_publisher: bool = False,
        canary: float | None = None,
        try_heads: Callable[[], None] = lambda: None,
    ) -> Model:
        """Store a release, and make it current or give it `canary` percent of the current version's jobs.

        `try_heads` is called when no worker is there to try them.
        """
        check_name("model", name)
        audit = gate.check(release, unaudited=unaudited, accept_leak=accept_leak)
        keys, index = self._keys(name, new_publisher), release.index
        self._check_store()
        # Files first: until the model's record changes nothing refers to them, so an interruption changes nothing.
        for file_name, path in release.checked_files().items():
            with path.open("rb") as file:
                self.store.add(file_name, file)
        draft = Version(
            number=0,
            release=self.store.put(msgspec.json.encode(index)),
            verdict=audit.verdict if audit else "unmeasured",
            limit=audit.limit_points if audit else None,
            private=audit.private if audit else [],
            published=time.time(),
            sequence=0,
            signed=Signed(b"", []),
            **_index_fields(index),
        )
        baselines.store(self.client, release)
        if canary is None:
            return self._make_current(name, draft, pool, keys, try_heads)
        return self._start_canary(name, draft, canary, pool, keys, try_heads)

    def promote(self, name: str, number: int, *, pool: str | None = None) -> Model:
        version = self.models.require(name).version(number)
        if version.is_deleted:
            raise InputError(f'Version {number} of "{name}" has been deleted. Publish its release again.')
        keys = self._keys(name, new_publisher=False)
        if version.number != number or not statements.is_as_signed(name, version, keys):
            raise TrustError(
                f'Version {number} of "{name}" is not as any key in {signing_keys.key_file()} signed it: its key was '
                "dropped, or its record in Redis was changed. Publish its release again."
            )
        index = Index.read(self.store.read(version.release))
        for file in (index.extractor, *(head.weights for head in index.heads)):
            if not self.store.has(file):
                raise InputError(self.store.lacks(f"the file {file}"))
        return self._make_current(name, replace(version, **_index_fields(index)), pool, keys, lambda: None)

    def roll_back(self, name: str) -> Model:
        """Go back to the version that served before the current one. One that was rolled back is passed over.

        While there is a canary, this only ends it.
        """
        model = self.models.require(name)
        if model.canary:
            return self.models.change(name, lambda _: replace(self.models.require(name), canary=None))
        target = model.rollback_target()
        if target is None:
            raise InputError(
                f'Model "{name}" has no earlier version to go back to, other than retired and rolled-back ones. '
                f"`cutlayer models promote {name} VERSION` makes any version current."
            )
        return self.promote(name, target.number)

    def retire(self, name: str, number: int) -> Model:
        """Stop a version taking jobs, and with it those that it replaced for the same extractor."""

        def update(_: Model | None) -> Model:
            model = self.models.require(name)
            target = model.version(number)
            if target == model.current:
                raise InputError(f'Version {number} of "{name}" is current. Publish or promote another first.')
            canary = model.canary if model.canary and model.canary.version != number else None

            def was_replaced(version: Version) -> bool:
                is_canary = canary is not None and version.number == canary.version
                return version.extractor == target.extractor and version.sequence < target.sequence and not is_canary

            versions = [
                replace(version, retired=version.retired or version == target or was_replaced(version))
                for version in model.versions
            ]
            return replace(model, versions=versions, canary=canary)

        return self.models.change(name, update)

    def _keys(self, name: str, new_publisher: bool) -> list[Ed25519PrivateKey]:
        """The keys to sign with. Apps have pinned this model's publisher, or for a new model the other models'."""
        existing = self.models.get(name)
        models = [existing] if existing else self.models.all()
        pinned = [key for model in models for key in model.publishers]
        held = signing_keys.existing_public_keys()
        if pinned and not new_publisher and not set(held) & set(pinned):
            raise TrustError(
                f"Redis says that apps expect the key {pinned[0]}, which is not in {signing_keys.key_file()}. "
                "Set CUTLAYER_SIGNING_KEY to the file that holds it, or publish with --new-publisher."
            )
        return signing_keys.signing_keys()

    def _check_store(self) -> None:
        """With CUTLAYER_STORE forgotten, a release would go to a folder that no other host can read."""
        if self.settings.redis_url and not self.settings.store:
            models = self.models.all()
            if models and not any(self.store.has(model.current.release) for model in models):
                raise InputError(
                    f"CUTLAYER_STORE is not set, and {self.store} holds none of this service's releases. "
                    "Set it to the store that the workers read."
                )

    def _make_current(
        self,
        name: str,
        version: Version,
        pool: str | None,
        keys: list[Ed25519PrivateKey],
        try_heads: Callable[[], None],
    ) -> Model:
        publishers = [public_text(key) for key in keys]

        def update(model: Model | None) -> Model:
            versions = statements.with_current(name, model.versions if model else [], version, keys)
            chosen_pool = pool or (model.pool if model else "default")
            lowest_format = max(each.format for each in versions)
            return Model(lowest_format, name, check_name("pool", chosen_pool), publishers, versions)

        return self._change_once_warm(name, update, publishers, try_heads)

    def _start_canary(
        self,
        name: str,
        draft: Version,
        percent: float,
        pool: str | None,
        keys: list[Ed25519PrivateKey],
        try_heads: Callable[[], None],
    ) -> Model:
        if not 0 < percent < 100:
            raise InputError("--canary must be a percentage over 0 and under 100.")

        def update(_: Model | None) -> Model:
            model = self.models.require(name)
            if pool not in (None, model.pool):
                raise InputError(f'A canary runs in its model\'s pool, "{model.pool}". Leave out --pool.')
            canaries.require_interchangeable(model, draft)
            # The same release again only changes the share.
            is_same = model.canary and model.version(model.canary.version).release == draft.release
            number = model.canary.version if model.canary and is_same else len(model.versions) + 1
            version = statements.signed_as_canary(name, replace(draft, number=number), keys)
            versions = [*model.versions[: number - 1], version, *model.versions[number:]]
            counts = canaries.count(Jobs(self.client, self.settings).totals(), model, number)
            lowest_format = max(each.format for each in versions)
            return replace(model, format=lowest_format, versions=versions, canary=Canary(number, percent, counts))

        return self._change_once_warm(name, update, [public_text(key) for key in keys], try_heads)

    def _change_once_warm(
        self, name: str, update: Callable[[Model | None], Model], publishers: list[str], try_heads: Callable[[], None]
    ) -> Model:
        planned = update(self.models.get(name))
        version = planned.version(planned.canary.version) if planned.canary else planned.current
        trust.update_home(self.settings, publishers)
        if not self._warm(Staged(secrets.token_hex(8), name, planned.pool, version.release, version.signed)):
            try_heads()
        return self.models.change(name, update)

    def _warm(self, staged: Staged) -> bool:
        """Wait until the pool's workers have the release in memory. Returns False if the pool has none."""
        deadline = time.monotonic() + WARM_SECONDS
        with self.reports.staging(staged, WARM_SECONDS):
            while workers := [worker for worker in self.reports.workers() if staged.pool in worker.pools]:
                for worker in workers:
                    if worker.warmed.get(staged.id):
                        raise CutlayerError(
                            f"Worker {worker.name} could not load this release, so nothing has changed: "
                            f"{worker.warmed[staged.id]}"
                        )
                if all(staged.id in worker.warmed for worker in workers):
                    return True
                if time.monotonic() > deadline:
                    raise CutlayerError(f"Workers did not load the release in {WARM_SECONDS} s. Nothing has changed.")
                time.sleep(0.05)
        return False
