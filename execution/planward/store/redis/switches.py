"""Stop switches, which hold every call of the tools that match a pattern, in every plan or in one tenant's."""

import json

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import Json, encode
from planward.machine.limits.switches import FOR_TENANT, SWITCHES, fenced, switch_name, switches_in
from planward.store.redis import health, keys, outbox
from planward.store.redis.bands import DUE, STOPPED
from planward.store.redis.connection import Batch, Connection

_KEY = keys.shared(SWITCHES)
_LOGGED = 1000


def read(connection: Connection) -> dict[str, Json]:
    """Each switch that is on by its name, with `by`, `at` and `note`."""
    return switches_in(json.loads(connection.execute("GET", _KEY) or "{}"))


def change(connection: Connection, pattern: str, tenant: str | None, *, stop: bool, by: str, note: str | None) -> None:
    action, decision = "hold" if stop else "resume", {"by": by, "at": connection.now(), "note": note}
    name, what = switch_name(pattern, tenant), {"tool": pattern} | ({"tenant": tenant} if tenant else {})
    if FOR_TENANT in pattern:
        raise PlanwardError("invalid_input", f"{quoted(pattern)} is not a pattern of tools. Give the tenant apart.")
    if not stop and name not in (stopped := read(connection)):
        hint = did_you_mean(name, stopped) or (f" These are: {', '.join(stopped)}." if stopped else "")
        raise PlanwardError("not_found", f"{quoted(name, 300)} is not stopped.{hint}")
    while True:
        before = connection.execute("GET", _KEY)
        switches = switches_in(stored := json.loads(before or "{}"))
        if (name in switches) == stop:
            health.confirm(connection, "GET", _KEY)
            return
        others = {other: switch for other, switch in switches.items() if other != name}
        after = others | ({name: decision} if stop else {})
        batch = Batch(urgent=True, counts=1)
        batch.expect(before, "GET", _KEY)
        batch.write("SET", _KEY, encode(fenced(after) if isinstance(stored, list) else after))
        batch.write("RPUSH", keys.SWITCH_LOG, encode({"action": action, **what, **decision}))
        batch.write("LTRIM", keys.SWITCH_LOG, -_LOGGED, -1)
        outbox.write_notice(batch, "tools_held" if stop else "tools_resumed", **what, by=by, note=note)
        if not stop:  # wake every stopped job. One that another switch stops will be stopped again.
            batch.write("SHIFT", keys.TIMERS, *STOPPED.between(), DUE.start - STOPPED.start)
            if connection.execute("GET", keys.FORMAT) == "1":
                batch.write("ZUNIONSTORE", keys.TIMERS, 2, keys.TIMERS, keys.OLD_STOPPED, "AGGREGATE", "MIN")
                batch.write("DEL", keys.OLD_STOPPED)
        connection.execute_batch(batch)
