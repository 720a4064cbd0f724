"""Faults in what a host was pointed at: its Redis and its release store. Each comes with its remedy."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator

import redis

from cutlayer.errors import CutlayerError
from cutlayer.service.ops.host_faults import HostFaults
from cutlayer.service.redis import disk
from cutlayer.service.redis.address import Address
from cutlayer.service.redis.connection import Client, connect
from cutlayer.service.redis.durability import CLUSTER_FAULT, Durability
from cutlayer.service.registry import deletion
from cutlayer.service.registry.api_keys import Keys
from cutlayer.service.registry.models import Models
from cutlayer.service.registry.release_store import ReleaseStore
from cutlayer.service.settings import Settings

log = logging.getLogger(__name__)
WATCH_SECONDS = 5

# Errors that have no class of their own, by a pattern for their text. The first that matches applies.
_REMEDIES_BY_TEXT = {
    "Hostname mismatch|IP address mismatch": (
        "Use the host name that is on its certificate, or set CUTLAYER_REDIS_VERIFY=ca to check only who signed it."
    ),
    "certificate has expired|certificate is not yet valid": "Renew its certificate, or correct this host's clock.",
    "CERTIFICATE_VERIFY_FAILED": (
        "Set CUTLAYER_REDIS_CA to a file with its certificate or its authority's. Where the provider gives neither, "
        "as on Heroku, CUTLAYER_REDIS_VERIFY=none encrypts without checking who answers."
    ),
    "reset by peer|closed by server": "It may have stopped. If it needs TLS, start REDIS_URL with rediss://.",
    "MISCONF": "It cannot write to its disk. Check the free space there.",
    "cluster mode": CLUSTER_FAULT,
    "DB index is out of range": "Use database 0 in REDIS_URL, and a Redis with cluster mode disabled.",
}
# The first that matches applies: each of the first two is also a ConnectionError.
_REMEDIES = {
    redis.AuthenticationError: "Check the password in REDIS_URL.",
    redis.BusyLoadingError: "Wait until it has read its log.",
    redis.ConnectionError: "Check that it is running, and that this host can reach it.",
    redis.TimeoutError: "It is frozen or overloaded, or the network drops its packets.",
    redis.ReadOnlyError: "Point REDIS_URL at the primary.",
    redis.OutOfMemoryError: "Raise its maxmemory.",
    redis.exceptions.ClusterDownError: CLUSTER_FAULT,
    redis.exceptions.ClusterCrossSlotError: CLUSTER_FAULT,
    redis.exceptions.AskError: CLUSTER_FAULT,
}


def redis_place(settings: Settings) -> str:
    """Where Redis is, without its password."""
    if not settings.redis_url:
        return f"in {settings.home_path}"
    address = Address(settings)
    return f"at {','.join(host.netloc for host in address.hosts)}{address.url.path}"


def explain(error: redis.RedisError, settings: Settings) -> str:
    remedies = [remedy for pattern, remedy in _REMEDIES_BY_TEXT.items() if re.search(pattern, str(error))]
    remedies += [remedy for kind, remedy in _REMEDIES.items() if isinstance(error, kind)]
    remedy = remedies[0] if remedies else ""
    return f"The Redis {redis_place(settings)} failed: {str(error).rstrip('.')}. {remedy}".strip()


def emptiness(client: Client, settings: Settings) -> list[str]:
    """An empty Redis is usually the wrong one, or one that has lost its data."""
    if Models(client).fields() or Keys(client).fields():
        return []
    other = "REDIS_URL names the wrong one" if settings.redis_url else "REDIS_URL or CUTLAYER_HOME is missing here"
    return [f"Redis holds no model and no key. Unless the service is new, Redis has lost its data, or {other}."]


def database_faults(settings: Settings) -> list[str]:
    """Whether this host reaches the ledger. The running service's mover reports on its own connection."""
    from cutlayer.service.ledger.database import Ledger

    try:
        with contextlib.closing(Ledger.require(settings, "This check")) as ledger, ledger.read():
            return []
    except CutlayerError as error:
        return [str(error)]


def store_faults(client: Client, store: ReleaseStore) -> list[str]:
    """Whether this host's store has the bundle and index of each version that takes jobs."""
    try:
        lacking = [
            f'"{model.name}" version {version.number}'
            for model in Models(client).all()
            for version in model.routes.values()
            if not (store.has(version.extractor) and store.has(version.release))
        ]
    except (CutlayerError, OSError) as error:
        return [str(error)]
    more = f" and {len(lacking) - 3} more" if len(lacking) > 3 else ""
    return [store.lacks(", ".join(lacking[:3]) + more)] if lacking else []


@contextlib.contextmanager
def watching(settings: Settings, store: ReleaseStore | None) -> Iterator[None]:
    """Log each fault when it appears, and when it ends. A Redis that was safe at the start can be changed later."""
    done, host_faults = threading.Event(), HostFaults()

    def look() -> list[str]:
        try:
            # On a new connection, because old ones outlast a changed password or DNS record.
            with connect(settings) as client:
                found = Durability.of(client).faults(settings) + disk.faults(client) + emptiness(client, settings)
                on_this_host = store_faults(client, store) if store else []
                host_faults.report(client, on_this_host)
                if store:
                    deletion.clear_cache(client, store)
                return found + on_this_host
        except redis.RedisError as error:
            return [explain(error, settings)]
        except CutlayerError as error:
            return [str(error)]

    def watch() -> None:
        logged: list[str] = []
        while not done.is_set():
            found = look()
            # Redis may have been stopped on purpose during the look.
            if done.is_set():
                return
            for fault in found:
                if fault not in logged:
                    log.error("Problem: %s", fault)
            if logged and not found:
                log.warning("The problems above have ended")
            logged = found
            done.wait(WATCH_SECONDS)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        host_faults.report(connect(settings), [])
