"""Makes releases and measures them. The names here load on first use, so that reading data needs no torch."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cutlayer.training.api.auditing import audit as audit
    from cutlayer.training.api.cutting import cut as cut
    from cutlayer.training.api.cutting import list_places as list_places
    from cutlayer.training.api.galleries import add_entries as add_entries
    from cutlayer.training.api.galleries import calibrate_gallery as calibrate_gallery
    from cutlayer.training.api.galleries import remove_entries as remove_entries
    from cutlayer.training.api.new_heads import train_head as train_head
    from cutlayer.training.api.package_heads import Head as Head
    from cutlayer.training.api.package_inputs import Photos as Photos
    from cutlayer.training.api.package_inputs import Texts as Texts
    from cutlayer.training.api.packaging import package as package
    from cutlayer.training.api.training import train as train
    from cutlayer.training.options import Rule as Rule

_MODULES = {
    "Head": "api.package_heads",
    "Photos": "api.package_inputs",
    "Rule": "options",
    "Texts": "api.package_inputs",
    "add_entries": "api.galleries",
    "audit": "api.auditing",
    "calibrate_gallery": "api.galleries",
    "cut": "api.cutting",
    "list_places": "api.cutting",
    "package": "api.packaging",
    "remove_entries": "api.galleries",
    "train": "api.training",
    "train_head": "api.new_heads",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # OpenMP reads this as torch loads. By default its threads spin while they wait for each other, which makes
    # training several times slower as soon as another program wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
