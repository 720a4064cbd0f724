"""Commands that run the service: one for each role, and `up` for all of them."""

import logging
import os
import socket
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cutlayer.cli.common import require
from cutlayer.cli.session import session
from cutlayer.errors import CutlayerError, InputError

if TYPE_CHECKING:
    from cutlayer.service.ops.supervisor import Child
    from cutlayer.service.settings import Settings

commands = typer.Typer()

Port = Annotated[int, typer.Option(envvar="PORT", min=1, max=65535, help="The port to listen on.")]
Host = Annotated[str, typer.Option(envvar="CUTLAYER_HOST", help="The address to listen on; 0.0.0.0 for all.")]
Device = Annotated[
    str, typer.Option(envvar="CUTLAYER_DEVICE", help="auto, cpu, cuda or cuda:N. Each device in a list gets a process.")
]
Pools = Annotated[list[str] | None, typer.Option("--pool", help="A pool to serve. Repeat it for several.")]


@commands.command()
def up(port: Port = 8000, host: Host = "127.0.0.1", device: Device = "auto", pool: Pools = None) -> None:
    """Run the web process, the workers, the webhook sender and Redis on this machine."""
    require("server", "worker")
    _run(address=(host, port), device=device, pools=pool, webhooks=True)


@commands.command()
def web(port: Port = 8000, host: Host = "127.0.0.1") -> None:
    """Run the HTTP interface, and the mover that takes ended jobs to the ledger."""
    require("server")
    _run(address=(host, port))


@commands.command()
def worker(device: Device = "auto", pool: Pools = None) -> None:
    """Run heads: a process for each GPU, or one on the CPU."""
    require("worker")
    _run(device=device, pools=pool)


@commands.command()
def webhooks() -> None:
    """Send webhooks."""
    require("service")
    _run(webhooks=True)


def _run(
    address: tuple[str, int] | None = None,
    device: str | None = None,
    pools: list[str] | None = None,
    webhooks: bool = False,
) -> None:
    if sys.platform == "win32":
        raise CutlayerError("The service does not run on Windows. Use WSL or a Linux host.")
    from cutlayer.service import logs
    from cutlayer.service.ops import checks
    from cutlayer.service.ops.supervisor import Child, supervise
    from cutlayer.service.redis.durability import require_durable
    from cutlayer.service.registry.release_store import ReleaseStore
    from cutlayer.service.settings import LONGEST_RUN_SECONDS, Settings

    settings = Settings.load()
    logs.configure("supervisor", settings)
    children = []
    if address:
        children.append(_web(*address, settings))
    if address and settings.has_ledger:
        children.append(Child("mover", ["cutlayer.workers.mover"]))
    if device is not None:
        children += _workers(device, pools or list(settings.pools), settings)
    if webhooks:
        children.append(Child("webhooks", ["cutlayer.workers.webhooks"]))
    with session() as (client, _):
        require_durable(client, settings)
        if address:
            logging.getLogger(__name__).info("starting on http://%s:%d", *address)
        with checks.watching(settings, ReleaseStore(settings) if address or device else None):
            supervise(children, (settings.run_seconds or LONGEST_RUN_SECONDS) + 10)


def _web(host: str, port: int, settings: "Settings") -> "Child":
    from cutlayer.service.ops.supervisor import Child
    from cutlayer.service.registry.sign_ins import SignIns

    # A wrong setting is named here, and not in the traceback of each web process.
    SignIns(settings)
    # granian shares its port with any process that asks, so a second service would silently split the traffic.
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    # granian puts its working folder, and the folder that its target names, first on the import path. By default both
    # are the current one, with the user's own modules, so it is given a folder that holds no Python.
    no_modules = resources.files("cutlayer.service.redis") / "lua"
    options = {
        "interface": "wsgi",
        "py-runtime": "gevent",
        "host": address[0],
        "port": port,
        "workers": settings.web_processes,
        "backlog": 4096,
        "backpressure": settings.max_parked + 4096,
        "http1-buffer-size": 64 << 10,
        "workers-kill-timeout": 3,
        "log-level": "error",
        "working-dir": no_modules,
    }
    words = [f"--{name}={value}" for name, value in options.items()]
    return Child("web", ["granian", *words, f"{no_modules}/cutlayer.app.wsgi:application"])


def _workers(wanted: str, pools: list[str], settings: "Settings") -> "list[Child]":
    from cutlayer.formats.statement import parse_publishers
    from cutlayer.service.ops.supervisor import Child
    from cutlayer.service.registry.catalog import check_name

    try:
        parse_publishers(settings.publisher)
    except InputError as error:
        raise InputError(f"CUTLAYER_PUBLISHER is wrong. {error}") from None
    celery = ["celery", "--quiet", "-A", "cutlayer.workers", "worker", "--without-gossip", "--without-mingle"]
    environment = {"CUTLAYER_POOLS": ",".join(check_name("pool", pool) for pool in pools), "C_FORCE_ROOT": "1"}
    return [
        Child(
            "worker",
            [*celery, f"--hostname={os.getpid()}-{index}@%h"],
            environment | {"CUTLAYER_DEVICE": device},
            # Celery prints its banners to standard output, which would break the log's JSON lines.
            stdout=subprocess.DEVNULL,
        )
        for index, device in enumerate(_devices(wanted))
    ]


def _devices(wanted: str) -> list[str]:
    """Asking torch takes seconds, so it is asked only where there may be a GPU."""
    # The device files of NVIDIA's drivers, of AMD's, and of WSL.
    if wanted == "auto" and not any(any(Path("/dev").glob(name)) for name in ("nvidia*", "nvgpu*", "kfd", "dxg")):
        return ["cpu"]
    if set(wanted.split(",")) == {"cpu"}:
        return wanted.split(",")
    # In a process of its own, so that the supervisor does not hold torch in memory for as long as it runs.
    command = [sys.executable, "-P", "-m", "cutlayer.workers.inference.devices", wanted]
    found = subprocess.run(command, capture_output=True, text=True)
    if found.returncode:
        raise CutlayerError(found.stderr.strip())
    if found.stderr.strip():
        logging.getLogger(__name__).warning("%s", found.stderr.strip())
    return found.stdout.split()
