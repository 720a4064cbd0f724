"""Logs as one JSON object a line. Lines about jobs list their ids under `jobs`."""

import logging
import sys
from datetime import UTC, datetime

import msgspec

from cutlayer.service.settings import Settings


class JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self.role = role

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "role": self.role,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


def configure(role: str, settings: Settings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter(role))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("cutlayer").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)


def fields(**values: object) -> dict[str, object]:
    """The `extra` of a log call."""
    return {"fields": values}
