"""What submitting and enrolling both need of their arguments."""

import re
import secrets
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from cutlayer.errors import InputError
from cutlayer.formats.features import Array

Samples = list[Any] | Array


def several(samples: Iterable[Any]) -> Iterable[Any]:
    # These can be iterated, but would be taken apart into letters or keys.
    if isinstance(samples, str | bytes | dict) or not isinstance(samples, Iterable | Sized):
        raise InputError("This takes a list of samples. For one sample, put it in a list or use predict().")
    return samples


def kept(samples: Iterable[Any]) -> Samples:
    """Samples that can be extracted twice. An array is extracted fastest as it is."""
    return samples if isinstance(samples, np.ndarray) else list(several(samples))


def idempotency_header(key: str | None) -> dict[str, str]:
    """A request that timed out may still have been stored, so every try carries the same key."""
    if key is not None and not re.fullmatch("[ -~]{1,255}", key):
        raise InputError("idempotency_key must be 1 to 255 characters of ASCII.")
    return {"Idempotency-Key": key or secrets.token_hex(16)}
