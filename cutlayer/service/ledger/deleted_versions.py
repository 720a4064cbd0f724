"""Removes what the ledger keeps of a version that has been deleted. Its jobs stay until they expire."""

from cutlayer.service.ledger import version_counts
from cutlayer.service.ledger.database import Ledger
from cutlayer.service.ledger.galleries import forgetting
from cutlayer.service.registry.models import Model


def forget(ledger: Ledger, model: Model, number: int) -> int:
    """Returns how many gallery entries it removed: those of its extractor, if no version that is kept has that."""
    ledger.ask_for_scrub()
    with ledger.write() as connection:
        version_counts.forget(connection, model.name, number)
    extractor, entries = model.version(number).extractor, 0
    if any(version.extractor == extractor and not version.is_deleted for version in model.versions):
        return 0
    while True:
        with ledger.write() as connection:
            removed = forgetting.forget_extractor(connection, model.name, extractor)
        if not removed:
            return entries
        entries += removed
