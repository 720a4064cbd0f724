"""Every table of the ledger, for backups. Importing a module of tables here adds them to `metadata`."""

from cutlayer.service.ledger import feedback, version_counts
from cutlayer.service.ledger.galleries import tables as gallery_tables
from cutlayer.service.ledger.tables import metadata

__all__ = ["feedback", "gallery_tables", "metadata", "version_counts"]
