"""A `for_each` step. Each item is a job, made only when there is room for it, so a long list costs no more per item."""

import math
from operator import ne

from planward.contracts.references import resolve
from planward.contracts.values import MAX_GATHERED_BYTES, Json, encode
from planward.machine import events as e
from planward.machine.escalations import escalate
from planward.machine.job import Job
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Gate, Refusal
from planward.machine.steps import group
from planward.machine.transaction import Transaction

_FETCHED_AT_ONCE = 50


def begin(tx: Transaction, job: Job, gate: Gate) -> None:
    if job.for_each.items is None:
        items, limits = resolve(job.step.for_each, plan_scope(tx, job)), gate.limits()
        if not isinstance(items, list):
            raise Refusal("invalid_args", f"for_each takes a list, and {job.step.for_each} is not one.")
        if len(items) > limits.items:
            raise Refusal("invalid_args", f"for_each has {len(items):,} items. {limits.stated('items')}")
        if job.within and (count := tx.state.nested_items + len(items)) > limits.items:
            raise Refusal("invalid_args", f"The plan's groups would have {count:,} items. {limits.stated('items')}")
        if (earlier := tx.state.inherited_lists.get(job.id)) and any(map(ne, tx.value(earlier), items)):
            why = (
                "Its items are not those of the plan that this one continues, whose signals and callbacks go by place."
            )
            raise Refusal("invalid_args", f"{why} Give it the same items in the same order. New ones may follow.")
        around = math.prod(min(one.for_each.parallel, one.for_each.count) or 1 for one in tx.state.above(job))
        parallel = min(job.step.parallel, max(limits.parallel // around, 1))
        tx.emit(e.Expanded(job.id, tx.keep(items), len(items), parallel))
    tx.emit(e.Parked(job.id, "its items"))


def advance(tx: Transaction, step: Job) -> e.Ended | None:
    """Start the items that there is room for. Returns the step's end, once that has come."""
    state = tx.state
    stopping = state.stopping_above(step)
    if step.error:
        for item in (state.jobs[name] for name in step.active):
            if _is_unstarted(item) and not item.escalation_id:
                tx.emit(e.Ended(item.id, "cancelled"))
    elif not stopping and _has_room(step) and not _awaits_a_verdict(tx, step):
        for name in step.for_each.held_back:
            tx.emit(e.Scheduled(name))
        while len(step.active) < step.for_each.parallel and step.launched < step.for_each.count:
            tx.emit(e.Launched(step.id))
            if step.step.steps and not step.step.fallback:  # which needs no wake-up of its own
                group.begin(tx, state.jobs[step.active[-1]])
            else:
                tx.emit(e.Scheduled(step.active[-1]))
    if step.active:
        return None
    if step.error:
        return e.Ended(step.id, "failed", error=step.error)
    items = state.items_of(step)
    if stopping and (error := stopping.error) and any(item.error == error for item in items):
        return e.Ended(step.id, "failed", error=error)
    if step.launched < step.for_each.count or any(item.ending == "cancelled" for item in items):
        return e.Ended(step.id, "cancelled")
    if (gathered := _gather(tx, items)) is None:
        message = f"Every item has ended, but their outputs come to more than {MAX_GATHERED_BYTES:,} bytes."
        escalate(tx, step, "failed", e.Fault("invalid_output", message))
        return None
    return e.Ended(step.id, "success", tx.keep(gathered))


def _gather(tx: Transaction, items: list[Job]) -> list[Json] | None:
    """The items' outputs, or None as soon as they are too large, since all of them may not fit the memory."""
    gathered: list[Json] = []
    room = MAX_GATHERED_BYTES
    for start in range(0, len(items), _FETCHED_AT_ONCE):
        names = [item.output if item.ending == "success" else None for item in items[start : start + _FETCHED_AT_ONCE]]
        outputs = tx.world.values([name for name in names if name and name not in tx.values]) | tx.values
        gathered += [outputs[name] if name else None for name in names]
        if (room := room - len(encode(gathered[start:]))) < 0:
            return None
    return gathered


def holds_back(tx: Transaction, job: Job) -> bool:
    """Park an item that is yet to make its first call, while another's failure waits for a verdict."""
    if job.index is None or job.given or not _is_unstarted(job) or not _awaits_a_verdict(tx, tx.state.leader_of(job)):
        return False
    tx.emit(e.Parked(job.id, "a verdict on another item"))
    return True


def _is_unstarted(item: Job) -> bool:
    return not (item.attempts or item.uncertain or item.group)


def _has_room(step: Job) -> bool:
    items = step.for_each
    return bool(items.held_back) or (len(items.active) < items.parallel and items.launched < items.count)


def _awaits_a_verdict(tx: Transaction, step: Job) -> bool:
    """Whether an item has failed in a way that fails the step, unless a person mends it."""
    state = tx.state
    if not state.undecided and not state.tally.escalated:
        return False
    return any(
        item.id in state.undecided or (item.escalation_id and state.escalations[item.escalation_id].reason == "failed")
        for item in state.open_below(step)
    )
