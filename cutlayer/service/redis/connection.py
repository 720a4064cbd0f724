"""How to reach Redis. Our client and Celery's are both derived from one URL, so they cannot disagree."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Sequence
from importlib import resources
from typing import Any
from urllib.parse import unquote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from cutlayer.service.redis import keyspace
from cutlayer.service.redis.address import Address
from cutlayer.service.settings import Settings

# redis-py's annotations cover its sync and async clients at once, and so describe neither.
Client = Any
TIMEOUT = 5
EXEC = ("EXEC",)

_LUA = resources.files(__package__) / "lua"
_FOR_DELIVERIES = ["_base", "_load", "_ended", "_deliveries"]
_FOR_JOBS = [*_FOR_DELIVERIES, "_turns", "_jobs"]
_FOR_ERASING = [*_FOR_JOBS, "_scan", "_erasing"]
# The shared files that are put before a script, by its name or else by the first word of it.
_SHARED_LUA = {
    "job": _FOR_JOBS,
    "job_cancel": _FOR_ERASING,
    "job_erase": _FOR_ERASING,
    "job_search": [*_FOR_JOBS, "_scan"],
    "subject": _FOR_ERASING,
    "delivery": _FOR_DELIVERIES,
    "ended": [*_FOR_DELIVERIES, "_scan"],
    "load": ["_base", "_load"],
}
# A full Redis must refuse new jobs, but still let the accepted ones drain. So the default is `allow-oom`.
_FLAGS = {"job_submit": "", "job_running": "no-writes", "job_search": "no-writes", "load_explain": "no-writes"}


def connect(settings: Settings, read_bytes: int = 64 << 10) -> Client:
    address = Address(settings)
    options: dict[str, Any] = {
        "protocol": 2,
        "socket_read_size": read_bytes,
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": 1,
        "max_connections": 10_000,
        # One quick retry replaces a stale connection. More would delay the 503 that callers are owed at once.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
        **address.tls,
    }
    if not address.sentinel:
        return redis.Redis.from_url(address.plain, db=address.db, **options)
    hosts = [(host.hostname or "", host.port or 26379) for host in address.hosts]
    options |= {"ssl": True} if address.tls else {}
    user, _, password = map(unquote, address.user.partition(":"))
    return redis.Sentinel(hosts, sentinel_kwargs=address.sentinel_options()).master_for(
        address.master,
        username=user or None,
        password=password or None,
        db=address.db,
        **options,
    )


def broker_settings(settings: Settings, **transport: Any) -> dict[str, Any]:
    """Celery's settings for the same Redis."""
    address = Address(settings)
    transport |= {"socket_timeout": TIMEOUT, "socket_connect_timeout": 1, "visibility_timeout": 120}
    url = address.plain
    if address.url.scheme == "unix":
        url = f"redis+socket://{address.url.netloc}{address.url.path}?virtual_host={address.db}"
    elif address.sentinel:
        user = f"{address.user}@" if address.user else ""
        url = ";".join(f"sentinel://{user}{host.netloc}/{address.db}" for host in address.hosts)
        transport |= {"master_name": address.master, "sentinel_kwargs": address.sentinel_options()}
    return {"broker_url": url, "broker_use_ssl": address.tls or None, "broker_transport_options": transport}


@functools.cache
def _script(name: str) -> tuple[str, str]:
    """A script's hash and its whole source."""
    files = [*(_SHARED_LUA.get(name) or _SHARED_LUA.get(name.partition("_")[0], ["_base"])), name]
    source = "".join((_LUA / f"{file}.lua").read_text() for file in files)
    source = re.sub(r"keyspace\.([A-Z_]+)", lambda found: repr(getattr(keyspace, found[1])), source)
    source = f"#!lua flags={_FLAGS.get(name, 'allow-oom')}\n{source}"
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source


def script(name: str, *arguments: Any) -> tuple[Any, ...]:
    """The command that runs a script of the `lua` folder, for `call`."""
    return ("EVALSHA", _script(name)[0], 0, *arguments)


def call(client: Client, *commands: tuple[Any, ...]) -> list[Any]:
    """Send commands in one round trip on one connection, and return their replies unconverted."""
    # The connection may only have gone stale, and every script is safe to run twice.
    with contextlib.suppress(redis.ConnectionError):
        return _with_scripts(client, commands)
    return _with_scripts(client, commands)


def _with_scripts(client: Client, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
    try:
        return _exchange(client, commands)
    except redis.exceptions.NoScriptError:
        for file in _LUA.iterdir():
            if not file.name.startswith("_"):
                client.script_load(_script(file.name.removesuffix(".lua"))[1])
    return _exchange(client, commands)


def _exchange(client: Client, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
    # Not through redis-py's pipeline, whose errors quote a command's arguments, and those hold features.
    connection = client.connection_pool.get_connection()
    try:
        connection.send_packed_command(connection.pack_commands(commands))
        replies = [connection.read_response() for _ in commands]
    except BaseException:
        # Replies may be left unread, and what broke this connection has probably broken the idle ones too.
        connection.disconnect()
        client.connection_pool.disconnect(inuse_connections=False)
        raise
    finally:
        client.connection_pool.release(connection)
    for command, reply in zip(commands, replies, strict=True):
        if command is EXEC:
            _raise_first_error(reply)
    return replies


def _raise_first_error(replies: Sequence[Any]) -> None:
    """A transaction returns its errors as values."""
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
