"""`cutlayer link`: opens a published model on a phone."""

import secrets
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from cutlayer.cli.common import Json, report, require, when
from cutlayer.cli.session import session
from cutlayer.errors import InputError, TrustError
from cutlayer.terminal import printable

if TYPE_CHECKING:
    from cutlayer.service.settings import Settings

commands = typer.Typer()

# A token belongs to a server key. All links share this one, so that revoking it ends them and nothing else.
KEY_NAME = "page-links"
LONGEST_SECONDS = 24 * 3600

Url = Annotated[
    str | None, typer.Option(envvar="CUTLAYER_URL", help="The service's address. By default, this machine's.")
]
Port = Annotated[int, typer.Option(envvar="PORT", min=1, max=65535, help="Its port, without --url.")]


@commands.command()
def link(
    name: str,
    url: Url = None,
    port: Port = 8000,
    ttl: Annotated[int, typer.Option(min=1, max=LONGEST_SECONDS, help="Seconds for which the link works.")] = 3600,
    as_json: Json = False,
) -> None:
    """Print the phone page's address for a model, and its QR code."""
    require("server")
    from cutlayer.app.routes import page
    from cutlayer.cli import page_link

    if url:
        check_url(url)
    expires = time.time() + ttl
    with session() as (client, settings):
        publisher = _publisher(client, settings, name)
        token = _token(client, name, expires)
    url = page_link.for_phones(url or f"http://127.0.0.1:{port}")
    address = page_link.page_link(url, token, publisher, name)

    if not as_json:
        page_link.print_qr_code(address)
    text = f'{address}\n\nAnyone with this link can use "{name}" until {when(expires)}.'
    report({"model": name, "url": address, "expires_at": when(expires)}, text, as_json)
    if page_link.is_local(url):
        print(
            "cutlayer: A phone cannot open this address. Start the service with `cutlayer up --host 0.0.0.0` "
            "and run this again, or give its public address with --url.",
            file=sys.stderr,
        )
    if not page.is_built():
        print(f"cutlayer: {page.HOW_TO_GET}", file=sys.stderr)


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
        usable = usable and not (parts.query or parts.fragment)
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f'"{printable(url)}" is not a service\'s address, such as https://api.example.com.')


def _publisher(client: Any, settings: "Settings", name: str) -> str:
    from cutlayer.service.registry.models import Models
    from cutlayer.service.registry.trust import publishers_to_pin

    publishers = publishers_to_pin([Models(client).require(name)], settings)
    if not publishers:
        raise TrustError(
            f'No key that this host knows has signed "{name}". Run this where you publish, '
            "or set CUTLAYER_PUBLISHER to what `cutlayer publisher show` prints there."
        )
    return publishers[0]


def _token(client: Any, name: str, expires: float) -> str:
    from cutlayer.app.auth import Grant, issue
    from cutlayer.service.registry.api_keys import Keys

    keys = Keys(client)
    # The key's own text is dropped, so it can never be used for anything but these tokens.
    key = keys.named(KEY_NAME) or keys.create(KEY_NAME)[0]
    if key.models is not None and name not in key.models:
        raise InputError(f'Links belong to the key "{KEY_NAME}", which may not use "{name}". Revoke that key first.')
    subject = f"link-{secrets.token_hex(6)}"
    return issue(key, Grant(format=1, subject=subject, expires=round(expires), models=[name], enroll=True))
