"""The table in which a write records its key and output, inside its own transaction."""

import json
from typing import Any

from sqlalchemy import inspect

from planward_adapters.sql.transactions import CommitError, Transaction

_CREATE = """CREATE TABLE IF NOT EXISTS planward_keys (
  key TEXT PRIMARY KEY,
  tool TEXT NOT NULL,
  output TEXT,
  recorded_at TIMESTAMP WITH TIME ZONE NOT NULL DEFAULT CURRENT_TIMESTAMP
)"""
_CLAIM = "INSERT INTO planward_keys (key, tool) VALUES (:key, :tool) ON CONFLICT (key) DO NOTHING"
_CREATION_LOCK = int.from_bytes(b"planward")


def claim(transaction: Transaction, key: str, tool: str) -> Any:
    """The output that is recorded for the key, or None once this transaction holds the key.

    The database makes it wait for any other transaction that holds the key, so two attempts cannot both go on.
    """
    _provide_table(transaction)
    if transaction.execute(_CLAIM, {"key": key, "tool": tool}).rowcount:
        return None
    try:
        found = transaction.execute("SELECT output FROM planward_keys WHERE key = :key", {"key": key})
        return dict(json.loads(found.scalar_one()))
    except Exception as error:  # any other error would be taken to mean that nothing happened
        cause = type(error).__name__
        raise CommitError(f"The write was committed, and its row in planward_keys cannot be read: {cause}.") from None


def record(transaction: Transaction, key: str, output: Any) -> None:
    values = {"key": key, "output": json.dumps(output)}
    transaction.execute("UPDATE planward_keys SET output = :output WHERE key = :key", values)


def _provide_table(transaction: Transaction) -> None:
    # PostgreSQL wants the right to create even when the table exists, and fails one of two that create it at once.
    if not inspect(transaction.connection).has_table("planward_keys"):
        if transaction.connection.dialect.name == "postgresql":
            transaction.execute(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})")
        transaction.execute(_CREATE)
