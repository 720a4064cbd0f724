"""Device tokens, which a backend makes with its server key and gives to a phone."""

import secrets
import time

from flask import Response, request
from flask_smorest import Blueprint

from cutlayer.app.auth import Grant, issue, server_caller
from cutlayer.app.messages import answer, content, load, parse_json, route
from cutlayer.app.problems import Problem
from cutlayer.app.responses import Token
from cutlayer.app.runtime.state import state
from cutlayer.app.schemas import TokenRequestSchema
from cutlayer.service.queue.records import moment
from cutlayer.service.webhooks.url_policy import check_url

routes = Blueprint("tokens", __name__, url_prefix="/v1")
_request = TokenRequestSchema()


@route(
    routes,
    "POST",
    "/tokens",
    {200: content(Token)},
    (400, 403, 408, 413, 422),
    requestBody=content(TokenRequestSchema),
)
def create_token() -> Response:
    """Make a short-lived token for a device"""
    who, shared = server_caller(), state()
    asked = load(_request, parse_json(shared.limits.read_body(request.environ, who.owner, 64 << 10) or b"{}"))
    if beyond := [model for model in asked.get("models") or () if not who.may_use(model)]:
        raise Problem("forbidden", f"This key may not use, and so cannot grant: {', '.join(beyond)}.")
    if asked.get("webhook_url"):
        check_url(asked["webhook_url"], shared.settings.webhook_allow_hosts)
    expires = round(time.time() + asked.pop("ttl"), 3)
    # Without a subject of its own, a token would share its jobs with every other such token.
    subject = asked.pop("subject", None) or secrets.token_hex(12)
    # Not from the cache, which may not know of an erasure that another process has just made.
    (last_erasure,) = shared.subjects.last_erasures([(who.key.id, subject)])
    token = issue(who.key, Grant(format=1, subject=subject, expires=expires, last_erasure=last_erasure, **asked))
    return answer(Token(token, moment(round(expires * 1000))))
