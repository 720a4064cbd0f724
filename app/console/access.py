"""Who may see the console: a signed-in operator, in a browser tab of its own.

The phone page has the same origin, so the browser would send the operator's cookie with any request of a script there.
Cookie flags cannot stop that. So the console answers only a tab's own navigations, which the browser marks with headers
that no script can set, and cuts a tab off from the page that opened it.
"""

import hmac
import logging
import time
from typing import Any

import gevent
from flask import Blueprint, Response, current_app, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import RequestTimeout

from cutlayer.app.links import link
from cutlayer.app.problems import Problem
from cutlayer.app.runtime.state import state
from cutlayer.service import logs
from cutlayer.service.registry.sign_ins import SignIn, SignIns

routes = Blueprint("access", __name__)
log = logging.getLogger(__name__)

COOKIE = "cutlayer_console"
MOST_FORM_BYTES = 4096
MOST_COOKIES = 4
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def href(endpoint: str, **values: Any) -> str:
    """The address of one of the console's pages, as the browser must ask for it."""
    return link(request.environ, state().settings, url_for(f"console.{endpoint}", **values))


def _sign_ins() -> SignIns:
    found: SignIns = current_app.extensions["cutlayer.sign_ins"]
    return found


def guard() -> ResponseReturnValue | None:
    """Runs before every page. An answer from here takes the page's place."""
    if request.endpoint == "console.static":
        return None
    if not _sign_ins().valid():
        raise Problem("not-found", "The console is off on this host. `cutlayer console create NAME` makes a sign-in.")
    _require_own_navigation()
    if request.method == "POST":
        _read_form()
    if request.endpoint == "console.access.sign_in":
        return None
    # A script on the phone page can add a cookie of this name, though it cannot read or replace ours.
    for secret in request.cookies.getlist(COOKIE)[:MOST_COOKIES]:
        if operator := _sign_ins().find(secret):
            break
    else:
        # A link from another site comes without the cookie. One more click, from this site, has it.
        return render_template("sign_in.html", offers_retry=request.headers.get("Sec-Fetch-Site") == "cross-site"), 401
    g.operator, g.form_token = operator, hmac.new(secret.encode(), b"form", "sha256").hexdigest()
    if request.method == "POST" and not hmac.compare_digest(
        request.form.get("token", "").encode(), g.form_token.encode()
    ):
        raise Problem("forbidden", "That form is not from this sign-in. Load its page again, and repeat the step.")
    return None


def _require_own_navigation() -> None:
    destination = request.headers.get("Sec-Fetch-Dest")
    if destination is None:
        # Other programs, such as curl, share their cookies with no page.
        if request.user_agent.string.startswith("Mozilla/") or request.origin:
            raise Problem(
                "forbidden",
                "The console needs HTTPS or the address 127.0.0.1, and a browser from 2023 or later. Only there can a "
                "browser keep it apart from the phone page. From elsewhere, use a proxy with TLS or an SSH tunnel.",
            )
    elif destination != "document":
        raise Problem("forbidden", "The console answers only a browser's tab, and no script or frame.")
    elif request.method == "POST" and request.headers.get("Sec-Fetch-Site") != "same-origin":
        raise Problem("forbidden", "That form is from another site.")


def _read_form() -> None:
    """Within the time that any body has, since the caller is not known yet."""
    request.max_content_length = MOST_FORM_BYTES
    with gevent.Timeout(state().settings.body_seconds, RequestTimeout()):
        request.get_data(parse_form_data=True)


def protect(response: Response) -> Response:
    response.headers.update(HEADERS)
    if request.endpoint != "console.static":
        response.headers["Cache-Control"] = "no-store"
    return response


def log_action(action: str, **fields: object) -> None:
    operator: SignIn = g.operator
    log.info(action, extra=logs.fields(operator=operator.name, **fields))


@routes.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("sign_in.html")
    # The whole link may have been pasted.
    secret = request.form.get("secret", "").strip().rpartition("#")[2]
    if not (operator := _sign_ins().find(secret)):
        return render_template("sign_in.html", was_refused=True), 401
    g.operator = operator
    log_action("signed in")
    response = redirect(href("overview.page"), 303)
    response.set_cookie(COOKIE, secret, max_age=round(operator.expires - time.time()), **_cookie_options())
    return response


@routes.post("/sign-out")
def sign_out() -> ResponseReturnValue:
    response = redirect(href("access.sign_in"), 303)
    response.delete_cookie(COOKIE, **_cookie_options())
    return response


def _cookie_options() -> dict[str, Any]:
    # Behind a proxy, only the browser's own Origin tells that it uses HTTPS.
    secure = (request.origin or "").startswith("https:") or request.headers.get("X-Forwarded-Proto") == "https"
    return {"path": href("overview.page"), "secure": secure, "httponly": True, "samesite": "Strict"}
