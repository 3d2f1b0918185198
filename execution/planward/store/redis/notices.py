"""What people decide in clients, and what else happens outside a worker's own commits, on its way to a worker's log."""

import json

from planward.contracts.values import Json, encode
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection

COMMITTED = "committed"  # a journal has a new entry: `plan_id` and `position`


def write(batch: Batch, action: str, **fields: Json) -> None:
    batch.write("LPUSH", keys.NOTICES, encode([action, fields]))


def take(connection: Connection, patience: float) -> tuple[str, dict[str, Json]] | None:
    """A worker that dies with one in hand loses a log line, as it would for a commit of its own."""
    if not (popped := connection.call("BRPOP", keys.NOTICES, patience)):
        return None
    action, fields = json.loads(popped[1])
    return action, fields
