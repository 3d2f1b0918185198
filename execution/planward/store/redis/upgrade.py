"""Moving a store from format 1 to format 2. Journals and records stay as they are.

A release-1 worker would ignore what this release journals, and so repeat writes. The move waits until none is left, and
fences out one that only seemed to have stopped.
"""

import json

from planward.contracts.errors import PlanwardError
from planward.contracts.values import encode
from planward.machine.effects.idempotency import UPGRADE
from planward.machine.events import FORMAT
from planward.machine.limits.switches import SWITCHES, fenced
from planward.store.redis import keys, workers
from planward.store.redis.connection import Batch, Connection, millis


def upgrade(connection: Connection) -> None:
    """In one commit, so a crash leaves the store in one format or the other."""
    while connection.execute("GET", keys.FORMAT) == "1":
        old = ", ".join(member.name for member in workers.living(connection))
        # One that is stopping no longer counts as living, while it still finishes its calls.
        if old or connection.execute("ZCOUNT", keys.OLD_LEASES, millis(connection.now()), "+inf"):
            if connection.execute("GET", keys.FORMAT) != "1":  # they are new ones, which have just made the move
                return
            message = f"This worker waits until those of 0.1 have stopped: {old or 'one still has a call in flight'}."
            raise PlanwardError("older_workers", f"{message} The two versions cannot share a store.")
        batch, storage = Batch(urgent=True), workers.storage(connection)
        batch.expect(1, "GET", keys.FORMAT)
        batch.expect(switches := connection.execute("GET", keys.shared(SWITCHES)), "GET", keys.shared(SWITCHES))
        batch.write("SET", keys.shared(SWITCHES), encode(fenced(json.loads(switches or "{}"))))
        until = connection.now() + storage.key_retention.total_seconds()
        batch.write("SET", keys.shared(UPGRADE), encode({"until": until}))
        batch.write("SET", keys.FORMAT, FORMAT)
        connection.execute_batch(batch)
