"""What Alembic runs in order to migrate. `upgrade` gives it the connection."""

from alembic import context

from cutlayer.service.ledger.migrations import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True)
context.run_migrations()
