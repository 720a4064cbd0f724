"""Who is calling: a server key, or a device token that one of them made. `job_access` says who may read a job."""

import functools
import time
from typing import Literal, NamedTuple
from wsgiref.types import WSGIEnvironment

import msgspec
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from flask import request

from cutlayer.app.problems import Problem
from cutlayer.app.runtime.refusals import ERASED
from cutlayer.app.runtime.state import State, state
from cutlayer.service.registry import api_keys
from cutlayer.service.registry.api_keys import Key

TOKEN_PREFIX = "clt"
# In a request's environment: the id of the key that it named, if there is such a key.
KEY_ID = "cutlayer.key_id"


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    """A token's content. It is encrypted, so the phone does not learn its backend's webhook URL."""

    format: Literal[1]
    subject: str
    expires: float
    models: list[str] | None = None
    webhook_url: str | None = None
    reference: str | None = None
    # Whether it may change its own gallery, and which of its key's galleries it may search.
    enroll: bool = False
    galleries: list[str] | None = None
    # When its subject had last been erased, as the token was made. A later erasure ends it.
    last_erasure: int = 0


class Caller(NamedTuple):
    key: Key
    grant: Grant | None
    owner: tuple[str, str | None]

    def may_use(self, model: str) -> bool:
        if self.grant and self.grant.models is not None and model not in self.grant.models:
            return False
        return self.key.models is None or model in self.key.models


def issue(key: Key, grant: Grant) -> str:
    sealed = Fernet(api_keys.live(key.token_secrets)[0]).encrypt(msgspec.json.encode(grant))
    return f"{TOKEN_PREFIX}_{key.id}_{sealed.decode()}"


@functools.lru_cache(4096)
def _unseal(sealed: str, secrets: tuple[str, ...]) -> Grant:
    return msgspec.json.decode(MultiFernet(map(Fernet, secrets)).decrypt(sealed), type=Grant)


def identify(shared: State, environ: WSGIEnvironment) -> Caller:
    scheme, _, text = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    if scheme.lower() != "bearer" or not (text := text.strip()):
        raise Problem("unauthorized", "The request has no key. Send `Authorization: Bearer` with a key or a token.")
    prefix, _, rest = text.partition("_")
    key_id, _, secret = rest.partition("_")
    key = shared.keys.get(key_id) if len(key_id) == 10 and text.isascii() else None
    environ[KEY_ID] = key.id if key else None
    grant = None
    try:
        if key and prefix == TOKEN_PREFIX and not key.revoked:
            grant = _unseal(secret, tuple(api_keys.live(key.token_secrets)))
        elif not (key and key.accepts(text)):
            raise InvalidToken
    except InvalidToken:
        raise Problem("unauthorized", "The key or token is unknown, or has been revoked or rotated.") from None
    if grant and grant.expires <= time.time():
        raise Problem("token-expired", "The token has expired. Get a new one from your backend.")
    owner = (key.id, grant.subject if grant else None)
    # Before the rate, so that an erased token cannot use up its key's.
    if grant and (shared.last_erasures.get((key.id, grant.subject)) or 0) > grant.last_erasure:
        raise Problem("unauthorized", ERASED)
    shared.rates.spend(owner)
    return Caller(key, grant, owner)


def caller() -> Caller:
    return identify(state(), request.environ)


def server_caller() -> Caller:
    found = caller()
    if found.grant:
        raise Problem("forbidden", "This needs a server key. A token can only fetch models, submit and read its jobs.")
    return found
