"""From a model's name to an extractor that may be trusted."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cutlayer.client.cache import Cache, Offer
from cutlayer.client.demands import Demands
from cutlayer.client.transport import RETRIED
from cutlayer.device.extractor import Extractor
from cutlayer.errors import InputError, ServiceError, TrustError
from cutlayer.formats.bundle import Bundle
from cutlayer.formats.statement import Statement, verify

# With a model in the cache, a device waits only this long for the server before it goes on without.
OFFLINE_SECONDS = 2


class _Verified(NamedTuple):
    statement: Statement
    offer: Offer


class Loaded(NamedTuple):
    statement: Statement
    offer: Offer
    extractor: Extractor


class Loader:
    def __init__(self, name: str, cache: Cache, publishers: Sequence[Ed25519PublicKey], demands: Demands) -> None:
        self.name = name
        self.path = f"/v1/models/{quote(name, safe='')}"
        self.cache = cache
        self.transport = cache.transport
        self.publishers = publishers
        self.demands = demands

    def load(self, current: Loaded | None = None) -> Loaded:
        """The newest extractor. A first load, with no `current`, makes do with the cache when the server is away."""
        try:
            return self._load(current)
        except OSError as error:
            # Going on without it would forget the newest sequence, and so accept an older extractor.
            raise InputError(f"The cache cannot be used: {error}. Name another folder in CUTLAYER_CACHE.") from None

    def _load(self, current: Loaded | None) -> Loaded:
        known = self._known()
        recent_enough = known is not None and known.statement.sequence >= self.demands.min_sequence
        fallback = known if recent_enough and not current else None
        try:
            deadline = self.transport.deadline(min(self.transport.timeout, OFFLINE_SECONDS) if fallback else None)
            offer = self.transport.request("GET", self.path, Offer, deadline=deadline)
        except ServiceError as error:
            if fallback and error.status in {None, *RETRIED}:
                return self._open(*fallback, None)
            raise
        statement = verify(offer, self.publishers, self.name)
        if any(seen and statement.sequence < seen.statement.sequence for seen in (known, current)):
            raise TrustError(
                f'The server offers an older sequence of "{self.name}" than this device has seen. '
                "If its data was restored, the publisher must run `cutlayer models promote`."
            )
        loaded = self._open(statement, offer, current)
        # Read again, since another process may have seen a newer one during the download.
        if not (known := self._known()) or (statement.sequence >= known.statement.sequence and offer != known.offer):
            self.cache.keep(offer, statement.extractor)
        return loaded

    def _known(self) -> _Verified | None:
        offer = self.cache.statement()
        try:
            return _Verified(verify(offer, self.publishers, self.name), offer) if offer else None
        except TrustError:
            # It was signed by a key that this app no longer pins.
            return None

    def _open(self, statement: Statement, offer: Offer, current: Loaded | None) -> Loaded:
        self.demands.check(statement)
        if current and current.statement.extractor == statement.extractor:
            return Loaded(statement, offer, current.extractor)
        bundle = Bundle.read(self.cache.bundle(statement.extractor))
        if bundle.manifest.features.bits > statement.bits + 1e-6:
            raise TrustError(f'The bundle of "{self.name}" sends more bits than its statement says.')
        return Loaded(statement, offer, Extractor(bundle))
