"""Signing a version's statement. Whoever can write to Redis can change a record, so no record is taken on trust."""

import time
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from cutlayer.errors import TrustError
from cutlayer.formats.statement import Statement, sign, verify
from cutlayer.service.registry.models import Version


def is_as_signed(name: str, version: Version, keys: Sequence[Ed25519PrivateKey]) -> bool:
    """Whether one of these keys signed what the version's record says."""
    try:
        signed = verify(version.signed, [key.public_key() for key in keys], name)
    except TrustError:
        return False
    return signed == _statement(name, version)


def with_current(
    name: str, versions: Sequence[Version], chosen: Version, keys: Sequence[Ed25519PrivateKey]
) -> list[Version]:
    """The model's versions, with `chosen` signed as the current one. If it has no number yet, it gets the next."""
    # Following the clock keeps the sequence rising even after a restore from an older backup.
    now = time.time_ns() // 1_000_000
    # Phones refuse a lower sequence than they have seen. Counting on from a forged, huge one would shut out for good
    # every statement that follows the clock.
    ahead = [each.sequence + 1 for each in versions if each.sequence >= now and is_as_signed(name, each, keys)]
    sequence = max(ahead, default=now)

    current = replace(chosen, number=chosen.number or len(versions) + 1, sequence=sequence, retired=False)
    current = replace(current, signed=sign(_statement(name, current), keys))
    others = [
        replace(each, sequence=min(each.sequence, sequence - 1)) for each in versions if each.number != current.number
    ]
    return sorted([*others, current], key=lambda each: each.number)


def signed_as_canary(name: str, version: Version, keys: Sequence[Ed25519PrivateKey]) -> Version:
    """Only workers need this statement, to trust the heads. Its sequence of 0 is below any that a phone has seen."""
    return replace(version, signed=sign(_statement(name, version), keys))


def _statement(name: str, version: Version) -> Statement:
    return Statement(
        format=1,
        model=name,
        sequence=version.sequence,
        extractor=version.extractor,
        bits=version.features.bits,
        verdict=version.verdict,
        release=version.release,
        limit=version.limit,
        private=version.private,
    )
