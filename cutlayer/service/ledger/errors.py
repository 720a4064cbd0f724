"""The ledger's errors. They stand apart so that catching one does not import SQLAlchemy."""

from cutlayer.errors import CutlayerError


class LedgerUnavailable(CutlayerError):
    """The database failed or did not answer. A write may still have been committed. Callers get 503."""


class LedgerNeeded(CutlayerError):
    """The service has no ledger, and this cannot be done without one. Callers get 501."""

    def __init__(self, purpose: str) -> None:
        super().__init__(
            f"{purpose} needs the ledger. With REDIS_URL set, hosts share one only through PostgreSQL: "
            "set DATABASE_URL for every role and command."
        )
