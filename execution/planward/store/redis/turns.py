"""Fair turns. A steps queue is kept short, and the wake-ups that do not fit wait in the store: see `lua/turns.lua`.

Shares take turns. Within a share its priorities do, and within a priority its lanes: one for each started plan, and
one for the new plans. So nobody waits behind a backlog or a wide plan, and few plans are under way at a time.
Commits top their queues up, so they need no loop to keep up with them.
"""

import hashlib
from collections.abc import Collection, Mapping
from functools import lru_cache

from planward.contracts.plan import all_steps
from planward.machine.job import PLAN
from planward.machine.state import PlanState
from planward.machine.tool_spec import name_of
from planward.store.redis import keys
from planward.store.redis.bands import SENT
from planward.store.redis.connection import Batch, millis
from planward.store.redis.health import Memory

ROOM = 8  # on a queue. Nothing can overtake these.
_STRIDES = {"high": 1, "normal": 4, "low": 16}


def write_share(batch: Batch, state: PlanState) -> None:
    """For wake-ups that are sent without the plan's state at hand: by a timer, or by another plan."""
    batch.write("HSET", keys.SHARES, state.plan_id, share_of(state))


def share_of(state: PlanState) -> str:
    return f"/01{state.share or ''}/{_STRIDES[state.plan.priority]:02}"


def first_queue(state: PlanState, routed: Mapping[str, str]) -> str | None:
    """That of the plan's first tool."""
    tools = (step.tool for _, step in all_steps(state.plan.steps) if step.tool)
    return routed.get(name_of(next(tools, ""))) if routed else None


def write_start(batch: Batch, plan_id: str, message: str, came_at: float, route: str | None, share: str = "") -> None:
    """A new plan waits for room on its own queue, and so behind no other queue's backlog. A feed must follow."""
    batch.write("ZADD", keys.BACKLOG, millis(came_at), keys.timer(plan_id, PLAN))
    _write(batch, route, 0, plan_id, PLAN, share, f"new{route or ''}", message)


def write_wake_up(
    batch: Batch, plan_id: str, job: str, message: str, route: str | None = None, share: str = ""
) -> None:
    """With no `share`, the store looks it up."""
    _write(batch, route, ROOM, plan_id, job, share, _lane_of(plan_id), message)


def write_out_of_turn(batch: Batch, timer: str, message: str, now: float) -> None:
    batch.write("SCORE", keys.TIMERS, timer, SENT.score(now))
    batch.write("PUSH", keys.STEPS_QUEUE, message)


def write_in_format_1(batch: Batch, timer: str, message: str, now: float) -> None:
    batch.write("SCORE", keys.TIMERS, timer, "")
    batch.write("SCORE", keys.OLD_SENT, timer, millis(now))
    batch.write("PUSH", keys.STEPS_QUEUE, message)


def write_feed(batch: Batch, routes: Collection[str | None], memory: Memory) -> None:
    """The default queue is always fed, since the others hand it their new plans."""
    for_plans = ROOM if memory.takes_plans else 1 if memory.takes_calls else 0  # a plan grows as it runs
    for route in (*filter(None, routes), None):
        batch.write("FEED", *_keys_of(route), ROOM, for_plans, *_keys_of(None)[:2])


def _write(
    batch: Batch, route: str | None, room: int, plan_id: str, job: str, share: str, lane: str, message: str
) -> None:
    timer = keys.timer(plan_id, job)
    batch.write("WAKE", *_keys_of(route), room, keys.SHARES, plan_id, share, f"01{lane}", timer, message)
    if route:
        batch.write("SADD", keys.ROUTES, route)


def _lane_of(plan_id: str) -> str:
    return hashlib.blake2s(plan_id.encode(), digest_size=6).hexdigest()


@lru_cache(256)
def _keys_of(route: str | None) -> tuple[keys.Key, ...]:
    return keys.turns(route), keys.timers(route), keys.steps_queue(route)
