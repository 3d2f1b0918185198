"""Stop switches, which hold every call of the tools that match a pattern, in every plan."""

import json

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import Json, encode
from planward.machine.limits.admission import SWITCHES, fenced, switches_in
from planward.store.redis import health, keys, outbox, workers
from planward.store.redis.connection import Batch, Connection

_KEY = keys.shared(SWITCHES)
_LOGGED = 1000


def read(connection: Connection) -> dict[str, Json]:
    """Each pattern that is stopped, with `by`, `at` and `note`."""
    return switches_in(json.loads(connection.execute("GET", _KEY) or "{}"))


def change(connection: Connection, pattern: str, *, stop: bool, by: str, note: str | None) -> None:
    action, decision = "hold" if stop else "resume", {"by": by, "at": connection.now(), "note": note}
    if not stop and pattern not in (stopped := read(connection)):
        hint = did_you_mean(pattern, stopped) or (f" These are: {', '.join(stopped)}." if stopped else "")
        raise PlanwardError("not_found", f"{quoted(pattern)} is not stopped.{hint}")
    while True:
        before = connection.execute("GET", _KEY)
        switches = switches_in(stored := json.loads(before or "{}"))
        if (pattern in switches) == stop:
            health.confirm(connection, workers.storage(connection).durability, "GET", _KEY)
            return
        others = {name: switch for name, switch in switches.items() if name != pattern}
        after = others | ({pattern: decision} if stop else {})
        batch = Batch(urgent=True, counts=1)
        batch.expect(before, "GET", _KEY)
        batch.write("SET", _KEY, encode(fenced(after) if isinstance(stored, list) else after))
        batch.write("RPUSH", keys.SWITCH_LOG, encode({"action": action, "tool": pattern, **decision}))
        batch.write("LTRIM", keys.SWITCH_LOG, -_LOGGED, -1)
        outbox.write_notice(batch, "tools_held" if stop else "tools_resumed", tool=pattern, by=by, note=note)
        if not stop:  # wake every stopped job. One that another switch stops will be stopped again.
            batch.write("ZUNIONSTORE", keys.DUE, 2, keys.DUE, keys.STOPPED, "AGGREGATE", "MIN")
            batch.write("DEL", keys.STOPPED)
        connection.execute_batch(batch)
