"""Sends one signed webhook request, to a public address or an allowed host."""

import contextlib
import socket
import string
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec
import yarl

from cutlayer.service.settings import Settings
from cutlayer.service.webhooks.deliveries import Attempt, Due
from cutlayer.service.webhooks.url_policy import REMEDY, is_allowed, is_public
from cutlayer.webhooks import signature

MOST_REPLY_BYTES = 16 << 10
# aiohttp's default of 8,190 would turn a 200 with a long cookie or security policy into a failure.
MOST_HEADER_BYTES = 32 << 10


def public_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """aiohttp calls this with the very address that it then connects to, so no later DNS answer can change it."""
    family, kind, protocol, _, address = address_info
    if not is_public(address[0]):
        raise PermissionError(0, f"The host has an address that is not public. {REMEDY}")
    return socket.socket(family, kind, protocol)


def as_written(url: str) -> yarl.URL:
    """Given text, aiohttp rewrites its escapes, such as %2F to /, and that breaks a URL which is signed."""
    parsed, parts = yarl.URL(url), urlsplit(url)
    path, query = (quote(part, string.punctuation) for part in (parts.path, parts.query))
    return yarl.URL.build(
        scheme=parsed.scheme, authority=parsed.raw_authority, path=path, query_string=query, encoded=True
    )


def seconds_until(retry_after: str) -> float:
    """Retry-After holds either seconds or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return float(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return 0


class Sender:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.guarded = self._session(socket_factory=public_socket)
        self.allowed = self._session()

    def _session(self, **options: Any) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=2, resolver=aiohttp.ThreadedResolver(), **options
            ),
            # A total, so that a receiver which drips its reply cannot hold a place for ever.
            timeout=aiohttp.ClientTimeout(total=self.settings.webhook_seconds, ceil_threshold=3600),
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=MOST_HEADER_BYTES,
            auto_decompress=False,
            trust_env=False,
        )

    async def send(self, due: Due, secrets: list[str]) -> tuple[Attempt, float]:
        """Make one attempt. Returns it, and the seconds that the receiver asked us to wait."""
        assert due.job
        job, document, url = due.job, due.job.document(), due.job.webhook or ""
        at = datetime.now(UTC)
        now = int(at.timestamp())
        body = msgspec.json.encode({"type": f"job.{job.status}", "timestamp": document.ended_at, "data": document})
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "cutlayer",
            "webhook-id": due.id,
            "webhook-timestamp": str(now),
            "webhook-signature": " ".join(signature(secret, due.id, now, body) for secret in secrets),
        }
        session = self.allowed if is_allowed(url, self.settings.webhook_allow_hosts) else self.guarded
        try:
            async with session.post(as_written(url), data=body, headers=headers, allow_redirects=False) as response:
                # Reading a short reply lets the connection be used again. Any other is dropped unread.
                if (response.content_length or 0) <= MOST_REPLY_BYTES and response.content.is_eof():
                    await response.read()
                return Attempt(at, response.status, None), seconds_until(response.headers.get("Retry-After", ""))
        except TimeoutError:
            return Attempt(at, None, f"No answer within {self.settings.webhook_seconds:g} s."), 0
        except aiohttp.ClientConnectorError as error:
            return Attempt(at, None, f"Could not connect: {error.strerror or type(error).__name__}"), 0
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The text of these can quote the URL, and a URL can hold a secret.
            return Attempt(at, None, f"The request failed: {type(error).__name__}."), 0

    async def close(self) -> None:
        await self.guarded.close()
        await self.allowed.close()
