"""What commands share: the `--json` option, and the check for an extra."""

from importlib.util import find_spec
from typing import Annotated

import msgspec
import typer

from cutlayer.errors import CutlayerError

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]

_SERVICE = ["celery", "fsspec", "redis"]
_MODULES = {
    "service": _SERVICE,
    "server": [*_SERVICE, "flask", "flask_smorest", "granian", "prometheus_client"],
    "worker": [*_SERVICE, "aiohttp", "safetensors", "torch"],
    "train": ["onnx", "onnxscript", "safetensors", "sklearn", "torch"],
}


def require(*extras: str) -> None:
    """Stop with the name of the extra to install, when one of these is missing."""
    missing = [extra for extra in extras if not all(map(find_spec, _MODULES[extra]))]
    if missing:
        # Users know `service` only as a part of `server` and `worker`.
        names = ",".join(dict.fromkeys("server" if extra == "service" else extra for extra in missing))
        raise CutlayerError(
            f'This command needs cutlayer[{names}]. In a clone of cutlayer, run: pip install ".[{names}]"'
        )


def report(value: object, text: str, as_json: bool) -> None:
    print(msgspec.json.encode(value).decode() if as_json else text)
