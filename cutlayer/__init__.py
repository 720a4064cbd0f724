"""Private split inference: the extractor runs here, and only its features go to the server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cutlayer.errors import CutlayerError

if TYPE_CHECKING:
    from cutlayer.client import Client
    from cutlayer.webhooks import verify_webhook

__all__ = ["Client", "CutlayerError", "verify_webhook"]
_HOMES = {"Client": "cutlayer.client", "verify_webhook": "cutlayer.webhooks"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that servers and most commands do not load the device's libraries.
    if name not in _HOMES:
        raise AttributeError(f"module 'cutlayer' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
