"""Gives a command its Redis: the one that REDIS_URL names, or the home's own."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cutlayer.cli.common import require
from cutlayer.errors import CutlayerError

if TYPE_CHECKING:
    from cutlayer.service.settings import Settings


@contextlib.contextmanager
def session() -> Iterator[tuple[Any, "Settings"]]:
    require("service")
    import redis

    from cutlayer.service.connection import connect
    from cutlayer.service.local_redis import LocalRedis
    from cutlayer.service.settings import Settings

    settings = Settings.load()
    with contextlib.nullcontext() if settings.redis_url else LocalRedis(settings).use():
        try:
            yield connect(settings), settings
        except redis.RedisError as error:
            where = "The Redis at REDIS_URL" if settings.redis_url else "The home's Redis"
            raise CutlayerError(f"{where} failed: {error}") from None
