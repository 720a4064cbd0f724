"""Commands for operators' sign-ins to the console. Only a revocation for other hosts needs Redis."""

from typing import TYPE_CHECKING, Annotated

import typer

from cutlayer.cli.common import Json, report, require, table, when
from cutlayer.cli.link import Port, Url, check_url
from cutlayer.cli.session import session
from cutlayer.errors import CutlayerError

if TYPE_CHECKING:
    from cutlayer.service.registry.sign_ins import SignIns

DAY = 24 * 3600

commands = typer.Typer()
console = typer.Typer(help="Create, list and revoke sign-ins to the console.", no_args_is_help=True)
commands.add_typer(console, name="console")


def _sign_ins() -> "SignIns":
    require("service")
    from cutlayer.service.registry.sign_ins import SignIns
    from cutlayer.service.settings import Settings

    return SignIns(Settings.load())


@console.command()
def create(
    name: Annotated[str, typer.Argument(help="Whose sign-in it is.")],
    ttl: Annotated[int, typer.Option(min=1, max=90 * DAY, help="Seconds for which it works.")] = 7 * DAY,
    url: Url = None,
    port: Port = 8000,
    as_json: Json = False,
) -> None:
    """Print a link that signs an operator in. The first one turns the console on."""
    if url:
        check_url(url)
    sign_in, secret = _sign_ins().create(name, ttl)
    from cutlayer.service.registry.sign_ins import link

    address, expires_at = link(url or f"http://127.0.0.1:{port}", secret), when(sign_in.expires)
    report(
        {"name": name, "url": address, "secret": secret, "expires_at": expires_at, "setting": sign_in.setting},
        f"{address}\n\n"
        f"This link is shown only now. Anyone who has it can see every key's jobs until {expires_at}.\n"
        f"A web host that does not share this home needs CUTLAYER_CONSOLE_SIGN_INS={sign_in.setting}",
        as_json,
    )


@console.command("list")
def list_sign_ins(as_json: Json = False) -> None:
    """Show the sign-ins that work on this host, without their secrets."""
    rows = [
        {"name": sign_in.name, "expires_at": when(sign_in.expires), "setting": sign_in.setting}
        for sign_in in _sign_ins().valid()
    ]
    report(rows, table(rows) or "There is no sign-in, so the console is off on this host.", as_json)


@console.command()
def revoke(name: str, as_json: Json = False) -> None:
    """End every sign-in of this name, on all web hosts."""
    sign_ins = _sign_ins()
    from cutlayer.service.registry.catalog import unknown_name
    from cutlayer.service.registry.sign_ins import announce_revocation
    from cutlayer.service.settings import Settings

    known = sign_ins.unexpired()
    named = [sign_in for sign_in in known if sign_in.name == name]
    if not named:
        raise unknown_name("sign-in", name, sorted({sign_in.name for sign_in in known}), "cutlayer console list")
    for sign_in in named:
        sign_ins.revoke_here(sign_in)
    text = f'The sign-in "{name}" is revoked.'
    if Settings.load().redis_url:
        try:
            with session() as (client, _):
                for sign_in in named:
                    announce_revocation(client, sign_in)
        except CutlayerError as error:
            raise CutlayerError(
                f'The sign-in "{name}" is revoked on this host only. Run this on each web host, or again once Redis '
                f"works. {error}"
            ) from None
        text += " If a web host has it in CUTLAYER_CONSOLE_SIGN_INS, take it out there too."
    report({"name": name, "revoked": len(named)}, text, as_json)
