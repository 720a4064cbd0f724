"""Short hashes of names that callers choose. They index those names, and stand for them where they must not be kept."""

import hashlib


def short_hash(name: str) -> int:
    """64 bits, signed as a database's BIGINT is. It is SHA-1 because Redis's scripts have no other hash."""
    return int.from_bytes(hashlib.sha1(name.encode(), usedforsecurity=False).digest()[:8], signed=True)


def owner_hash(key: str, subject: str | None = None) -> int:
    return short_hash(key if subject is None else f"{key}:{subject}")


def as_hex(value: int) -> str:
    """A short hash as it stands in Redis. `lua/_load.lua` makes the same."""
    return value.to_bytes(8, signed=True).hex()
