"""Tools that are SQL statements, declared under `sql:` in the configuration."""

from planward_adapters.sql.database import Database

__all__ = ["Database"]
