"""Every table of the ledger, for backups. Importing a module of tables here adds them to `metadata`."""

from cutlayer.service.ledger.galleries import tables as gallery_tables
from cutlayer.service.ledger.tables import metadata

__all__ = ["gallery_tables", "metadata"]
