"""Alembic runs this, inside the transaction that `database.py` has begun."""

from alembic import context

from planward.store.archive.tables import VERSIONS

context.configure(connection=context.config.attributes["connection"], version_table=VERSIONS)
context.run_migrations()
