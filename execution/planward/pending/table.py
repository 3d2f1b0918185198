"""The table, for SQLAlchemy. `django/migrations/` makes the same one."""

from sqlalchemy import BLANK_SCHEMA, Column, Double, MetaData, String, Table, Text

from planward.pending.row import TABLE


def add_table(metadata: MetaData) -> Table:
    """Add Planward's table to yours, so that `create_all` or Alembic makes it."""
    return Table(
        TABLE,
        metadata,
        Column("id", String(32), primary_key=True),
        Column("plan_id", Text, nullable=False),
        Column("plan", Text, nullable=False),
        Column("signer", Text),
        Column("trace", Text),
        Column("created_at", Double, nullable=False, index=True),
        Column("refusal", Text),
        schema=BLANK_SCHEMA,  # `submit` and the relay name no schema
        keep_existing=True,
    )


pending = add_table(MetaData())
