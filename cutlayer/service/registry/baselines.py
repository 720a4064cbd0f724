"""The labels and scores that each version's heads gave in their audit, from which drift is measured."""

import msgspec

from cutlayer.formats import tally
from cutlayer.formats.release import Release
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client


def store(client: Client, release: Release) -> None:
    for head_id, counted in tally.read(release).items():
        client.hset(keyspace.BASELINES, release.index.extractor + head_id, msgspec.json.encode(counted))


def read(client: Client, extractor: str, head_id: str) -> tally.Tally | None:
    stored = client.hget(keyspace.BASELINES, extractor + head_id)
    return msgspec.json.decode(stored, type=tally.Tally) if stored else None
