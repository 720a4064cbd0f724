"""Alembic's migrations. Each file in `versions` is named NUMBER_TOPIC.py, and its revision is that number.

Alembic is imported only when there is something to migrate.
"""

from pathlib import Path

import sqlalchemy
from sqlalchemy import Connection

from cutlayer.errors import FormatError

VERSION_TABLE = "cutlayer_version"
_FOLDER = Path(__file__).parent


def revisions() -> list[str]:
    return sorted(file.name.partition("_")[0] for file in (_FOLDER / "versions").glob("[0-9]*.py"))


def is_current(connection: Connection) -> bool:
    if not sqlalchemy.inspect(connection).has_table(VERSION_TABLE):
        return False
    stored = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    if stored and stored not in revisions():
        raise FormatError("The ledger's tables are from a newer cutlayer. Upgrade this one.")
    return stored == revisions()[-1]


def upgrade(connection: Connection) -> None:
    """Migrate within the connection's transaction, so that a failure changes nothing."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
