"""The service's settings. Each is read from the `CUTLAYER_` variable of its name."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from cutlayer.errors import InputError

Count = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e9)]

# The most that a batch may take unless CUTLAYER_RUN_SECONDS says otherwise.
LONGEST_RUN_SECONDS = 600
DATABASE_URL_FORM = "DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE, or be unset."
# Hosting platforms set these two.
_UNPREFIXED = {"redis_url", "database_url"}


class Settings(msgspec.Struct, frozen=True):
    home: str = ".cutlayer"
    redis_url: str = ""
    redis_ca: str = ""
    redis_verify: Literal["full", "ca", "none"] = "full"
    replicas: Annotated[int, msgspec.Meta(ge=0)] = 0
    accept_volatile_redis: bool = False
    database_url: str = ""
    store: str = ""
    publisher: str = ""
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    web_processes: Count = 1
    cors_origins: tuple[str, ...] = ()
    path_prefix: str = ""
    # Each is a line that `cutlayer console create` printed on another host.
    console_sign_ins: tuple[str, ...] = ()

    max_body_bytes: Count = 16 << 20
    max_rows: Count = 10_000
    max_memory_bytes: Count = 2 << 30
    max_ledger_bytes: Count = 64 << 30
    max_parked: Count = 10_000
    key_jobs: Count = 100_000
    key_rate: Count = 20_000
    subject_jobs: Count = 1_000
    subject_rate: Count = 200
    body_seconds: Seconds = 30
    result_seconds: Seconds = 24 * 3600
    rewrite_seconds: Seconds = 1800

    # Live galleries: entries for each extractor, and a subject's non-matches an hour in shared galleries.
    key_entries: Count = 5_000_000
    subject_entries: Count = 1_000
    subject_non_matches: Count = 200
    max_gallery_bytes: Count = 2 << 30

    pools: tuple[str, ...] = ("default",)
    device: str = "auto"
    max_heads: Count = 16
    # 0 means a share of the device's memory.
    max_head_bytes: Annotated[int, msgspec.Meta(ge=0)] = 0
    # Each is MODEL=ROWS or MODEL/HEAD=ROWS.
    batch_rows: tuple[str, ...] = ()
    lease_seconds: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 5
    # 0 means a time that follows from the head's own.
    run_seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0

    webhook_allow_hosts: tuple[str, ...] = ()
    webhook_seconds: Seconds = 15
    # The schedule that Standard Webhooks recommends: a little over three days in all.
    webhook_retries: tuple[Seconds, ...] = (5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400)

    def __post_init__(self) -> None:
        if self.database_url and not re.match(r"postgres(ql)?(\+\w+)?://", self.database_url):
            raise InputError(DATABASE_URL_FORM)
        for entry in self.batch_rows:
            if not re.fullmatch(r"[^=]+=[1-9][0-9]{0,3}", entry):
                raise InputError(f'CUTLAYER_BATCH_ROWS cannot hold "{entry}". Write it like photos=32,faces/pose=8.')

    @staticmethod
    def load(environ: Mapping[str, str] = os.environ) -> "Settings":
        values = {}
        for field in msgspec.structs.fields(Settings):
            variable = field.name.upper() if field.name in _UNPREFIXED else f"CUTLAYER_{field.name.upper()}"
            if text := environ.get(variable, "").strip():
                value = text.replace(",", " ").split() if isinstance(field.default, tuple) else text
                try:
                    values[field.name] = msgspec.convert(value, field.type, strict=False)
                except msgspec.ValidationError as error:
                    raise InputError(f'{variable} cannot be "{text}": {error}.') from None
        return Settings(**values)

    @property
    def has_ledger(self) -> bool:
        """Hosts that share only an outside Redis share no home, and so no SQLite file."""
        return bool(self.database_url or not self.redis_url)

    @property
    def home_path(self) -> Path:
        return Path(self.home).expanduser().resolve()
