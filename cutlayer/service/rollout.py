"""Publishing a release, and choosing which version of a model serves."""

import secrets
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from cutlayer.errors import CutlayerError, InputError, TrustError
from cutlayer.files import write_atomically
from cutlayer.release import Release
from cutlayer.service import publisher
from cutlayer.service.catalog import check_name
from cutlayer.service.connection import Client
from cutlayer.service.fleet import Fleet, Staged
from cutlayer.service.models import Model, Models, Version
from cutlayer.service.settings import Settings
from cutlayer.service.store import Store
from cutlayer.signing import Signed, Statement, public_text, sign

WARM_SECONDS = 300
# The public keys that have published from this home. Its workers trust them, as they do CUTLAYER_PUBLISHER.
TRUSTED_FILE = "publishers.txt"


class Rollout:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.settings = settings
        self.models = Models(client)
        self.fleet = Fleet(client)

    def publish(
        self,
        release: Release,
        name: str,
        *,
        pool: str | None = None,
        unaudited: bool = False,
        new_publisher: bool = False,
        try_heads: Callable[[], None] = lambda: None,
    ) -> Model:
        """Store a release and make it current. `try_heads` is called when no worker is there to try them."""
        check_name("model", name)
        verdict = release.verdict()
        if verdict == "fail":
            raise InputError(
                f"The audit's verdict on {release.folder} is fail: its features give away a private label. "
                "See its report.html, then train again with fewer --bits."
            )
        if verdict is None and not unaudited:
            raise InputError(
                f"{release.folder} has no audit. Run `cutlayer audit {release.folder} DATA --private COL`, "
                "or publish it with --unaudited."
            )
        store, index = Store(self.settings), release.index
        # Files first: until the pointer moves nothing refers to them, so an interrupted publish changes nothing.
        store.put(release.bundle())
        for head in index.heads:
            store.put(release.weights(head))
        draft = Version(
            number=0,
            release=store.put(msgspec.json.encode(index)),
            extractor=index.extractor,
            features=index.features,
            heads={head.name: len(head.labels) for head in index.heads},
            verdict=verdict or "unmeasured",
            published=time.time(),
            sequence=0,
            signed=Signed(b"", []),
        )
        return self._make_current(name, draft, pool, new_publisher, try_heads)

    def promote(self, name: str, number: int, *, pool: str | None = None, new_publisher: bool = False) -> Model:
        return self._make_current(name, self.models.require(name).version(number), pool, new_publisher, lambda: None)

    def roll_back(self, name: str) -> Model:
        """Promote the newest version before the current one that is not retired."""
        model = self.models.require(name)
        earlier = [version for version in model.versions[: model.current.number - 1] if not version.retired]
        if not earlier:
            raise InputError(f'Model "{name}" has no earlier version in service to go back to.')
        return self.promote(name, earlier[-1].number)

    def retire(self, name: str, number: int) -> Model:
        """Stop a version taking jobs, and with it those that it replaced for the same extractor."""

        def update(_: Model | None) -> Model:
            model = self.models.require(name)
            target = model.version(number)
            if target == model.current:
                raise InputError(f'Version {number} of "{name}" is current. Publish or promote another first.')
            return replace(
                model,
                versions=[
                    replace(version, retired=True)
                    if version.extractor == target.extractor and version.sequence <= target.sequence
                    else version
                    for version in model.versions
                ],
            )

        return self.models.change(name, update)

    def _make_current(
        self, name: str, version: Version, pool: str | None, new_publisher: bool, try_heads: Callable[[], None]
    ) -> Model:
        keys = publisher.signing_keys()
        publishers = [public_text(key) for key in keys]

        def update(model: Model | None) -> Model:
            if model and not new_publisher and not set(publishers) & set(model.publishers):
                raise TrustError(
                    f'"{name}" is signed by {model.publishers[0]}, which is not in {publisher.key_file()}. Installed '
                    "apps would refuse this version. Set CUTLAYER_SIGNING_KEY to that key, or pass --new-publisher."
                )
            versions = list(model.versions) if model else []
            # Following the clock keeps the sequence rising even after a restore from an older backup.
            sequence = max(model.current.sequence + 1 if model else 0, time.time_ns() // 1_000_000)
            statement = Statement(
                1, name, sequence, version.extractor, version.features.bits, version.verdict, version.release
            )
            number = version.number or len(versions) + 1
            current = replace(version, number=number, sequence=sequence, signed=sign(statement, keys), retired=False)
            versions[number - 1 : number] = [current]
            return Model(
                1, name, check_name("pool", pool or (model.pool if model else "default")), publishers, versions
            )

        planned = update(self.models.get(name))
        self._trust(publishers)
        if not self._warm(Staged(secrets.token_hex(8), name, planned.pool, version.release, planned.current.signed)):
            try_heads()
        return self.models.change(name, update)

    def _trust(self, publishers: list[str]) -> None:
        path = self.settings.home_path / TRUSTED_FILE
        known = path.read_text().split() if path.exists() else []
        if not set(publishers) <= set(known):
            write_atomically(path, "\n".join(dict.fromkeys([*publishers, *known])).encode())

    def _warm(self, staged: Staged) -> bool:
        """Wait until the pool's workers have the release in memory. Returns False if the pool has none."""
        deadline = time.monotonic() + WARM_SECONDS
        with self.fleet.staging(staged, WARM_SECONDS):
            while workers := [worker for worker in self.fleet.workers() if staged.pool in worker.pools]:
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
