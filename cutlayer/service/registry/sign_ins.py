"""Operators' sign-ins to the console.

Only this host's own files and settings say which there are, and they hold only hashes. Neither Redis nor a backup has
a part in that, so no copy of them gives a way in, and a sign-in works while Redis is down. Redis only carries
revocations between hosts, which can take trust away but never add it.
"""

import contextlib
import hashlib
import hmac
import secrets
import time
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from cutlayer.errors import InputError
from cutlayer.files import write_atomically
from cutlayer.formats.release import Digest
from cutlayer.service.redis import keyspace
from cutlayer.service.redis.connection import Client, call, script
from cutlayer.service.registry.catalog import NAME, check_name
from cutlayer.service.settings import Settings

PREFIX = "clo_"
FOLDER = "console"
_VALID, _REVOKED = ".json", ".revoked"


class SignIn(msgspec.Struct, frozen=True):
    format: Literal[1]
    name: Annotated[str, msgspec.Meta(pattern=f"^{NAME.pattern}")]
    expires: int
    hash: Digest

    @property
    def setting(self) -> str:
        """What another web host needs in CUTLAYER_CONSOLE_SIGN_INS. It is no secret."""
        return f"{self.name}:{self.expires}:{self.hash}"

    @staticmethod
    def from_setting(text: str) -> "SignIn":
        values = dict(zip(("name", "expires", "hash"), text.split(":"), strict=False))
        try:
            return msgspec.convert({"format": 1, **values}, SignIn, strict=False)
        except msgspec.ValidationError:
            # The text is not quoted, since it may be the secret itself.
            raise InputError(
                "CUTLAYER_CONSOLE_SIGN_INS is wrong. Each entry is NAME:TIME:HASH, as `cutlayer console list` shows."
            ) from None


class SignIns:
    """A sign-in is a file in the home, which revoking renames, or an entry of CUTLAYER_CONSOLE_SIGN_INS."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.home_path / FOLDER
        self._from_settings = [SignIn.from_setting(text) for text in settings.console_sign_ins]
        self._revoked_elsewhere: set[str] = set()

    def create(self, name: str, seconds: int) -> tuple[SignIn, str]:
        """Make a sign-in, and return it with its secret, which is never stored."""
        secret = PREFIX + secrets.token_hex(32)
        sign_in = SignIn(1, check_name("sign-in", name), round(time.time() + seconds), _hash(secret))
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path, old in self._stored().items():
            if old.expires < time.time():
                path.unlink(missing_ok=True)
        write_atomically(self._path(sign_in, _VALID), msgspec.json.encode(sign_in))
        return sign_in, secret

    def unexpired(self) -> list[SignIn]:
        known = {*self._stored().values(), *self._from_settings}
        return sorted((each for each in known if each.expires > time.time()), key=lambda each: each.setting)

    def valid(self) -> list[SignIn]:
        return [sign_in for sign_in in self.unexpired() if not self._is_revoked(sign_in)]

    def find(self, secret: str) -> SignIn | None:
        given = _hash(secret)
        return next((sign_in for sign_in in self.valid() if hmac.compare_digest(given, sign_in.hash)), None)

    def revoke_here(self, sign_in: SignIn) -> None:
        try:
            # Unlike a write, this works on a full disk.
            self._path(sign_in, _VALID).replace(self._path(sign_in, _REVOKED))
        except FileNotFoundError:
            write_atomically(self._path(sign_in, _REVOKED), msgspec.json.encode(sign_in))

    def follow_revocations(self, client: Client) -> None:
        """Take over what other hosts have revoked, so that it stays revoked when Redis is down or loses its data."""
        valid = self.valid()
        if not valid:
            return
        marks = client.hmget(keyspace.REVOKED_SIGN_INS, [sign_in.hash for sign_in in valid])
        revoked = [sign_in for sign_in, mark in zip(valid, marks, strict=True) if mark]
        # In memory first, because the home may be read-only.
        self._revoked_elsewhere |= {sign_in.hash for sign_in in revoked}
        for sign_in in revoked:
            self.revoke_here(sign_in)

    def _is_revoked(self, sign_in: SignIn) -> bool:
        return sign_in.hash in self._revoked_elsewhere or self._path(sign_in, _REVOKED).exists()

    def _stored(self) -> dict[Path, SignIn]:
        stored = {}
        for path in (*self._folder.glob(f"*{_VALID}"), *self._folder.glob(f"*{_REVOKED}")):
            # A file that was just renamed, or is damaged, lets nobody in and locks nobody else out.
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                stored[path] = msgspec.json.decode(path.read_bytes(), type=SignIn)
        return stored

    def _path(self, sign_in: SignIn, suffix: str) -> Path:
        return self._folder / f"{sign_in.hash}{suffix}"


def announce_revocation(client: Client, sign_in: SignIn) -> None:
    call(client, script("hash_set", keyspace.REVOKED_SIGN_INS, sign_in.hash, sign_in.expires))


def link(url: str, secret: str) -> str:
    """The address that signs a browser in. The secret is in its fragment, so it reaches no proxy's log."""
    return f"{url.rstrip('/')}/console/sign-in#{secret}"


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
