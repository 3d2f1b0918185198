"""Fair turns. A steps queue is kept short, and the wake-ups that do not fit wait in the store: see `lua/turns.lua`.

Shares take turns. Within a share its priorities do, and within a priority its lanes: one for each started plan, and
one for the new plans. So nobody waits behind a backlog or a wide plan, and few plans are under way at a time.
Every commit tops its queues up, so they need no loop to keep up with them.
"""

from collections.abc import Collection, Mapping

from planward.contracts.plan import all_steps
from planward.contracts.values import digest
from planward.machine.job import PLAN
from planward.machine.state import PlanState
from planward.machine.tool_spec import name_of
from planward.store.redis import keys
from planward.store.redis.connection import Batch, millis
from planward.store.redis.health import Memory

ROOM = 8  # on a queue. Nothing can overtake these.
WAITING = 10**15  # as in the script
_STRIDES = {"high": 1, "normal": 4, "low": 16}


def write_share(batch: Batch, state: PlanState) -> None:
    """Its plan's id is all that is known of a timer, or of another plan's waiter."""
    batch.write("HSET", keys.SHARES, state.plan_id, f"/01{state.share or ''}/{_STRIDES[state.plan.priority]:02}")


def first_queue(state: PlanState, routed: Mapping[str, str]) -> str | None:
    """That of the plan's first tool."""
    tools = (step.tool for _, step in all_steps(state.plan.steps) if step.tool)
    return routed.get(name_of(next(tools, ""))) if routed else None


def write_start(batch: Batch, plan_id: str, message: str, came_at: float, route: str | None) -> None:
    """A new plan waits for room on its own queue, and so behind no other queue's backlog. A feed must follow."""
    batch.write("ZADD", keys.BACKLOG, millis(came_at), keys.timer(plan_id, PLAN))
    _write(batch, route, 0, plan_id, PLAN, f"new{route or ''}", message)


def write_wake_up(batch: Batch, plan_id: str, job: str, message: str, route: str | None = None) -> None:
    _write(batch, route, ROOM, plan_id, job, digest(plan_id)[:12], message)


def write_out_of_turn(batch: Batch, timer: str, message: str, now: float) -> None:
    batch.write("ZADD", keys.SENT, millis(now), timer)
    batch.write("LPUSH", keys.STEPS_QUEUE, message)


def write_feed(batch: Batch, routes: Collection[str | None], memory: Memory) -> None:
    """The default queue's comes last, since the others hand it their new plans."""
    for_plans = ROOM if memory.takes_plans else 1 if memory.takes_calls else 0  # a plan grows as it runs
    for route in (*filter(None, routes), None):
        batch.write("FEED", *_keys_of(route), ROOM, for_plans, keys.turns(None), keys.SENT)


def _write(batch: Batch, route: str | None, room: int, plan_id: str, job: str, lane: str, message: str) -> None:
    batch.write("WAKE", *_keys_of(route), room, keys.SHARES, plan_id, f"01{lane}", keys.timer(plan_id, job), message)
    if route:
        batch.write("SADD", keys.ROUTES, route)


def _keys_of(route: str | None) -> tuple[keys.Key, ...]:
    return keys.turns(route), keys.sent(route), keys.steps_queue(route)
