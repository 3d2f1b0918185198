"""What each kind of step does when it starts, and when the jobs that it leads have moved on.

To add a kind of step:

1. Give it a field in `Step`, and a row in `_NOT_FOR`, in `contracts/plan.py`.
2. Give it a class in `job.py`'s `Kind`, with what it must remember, and return that from `kind_of`.
3. Write its module beside this one, and call it from the functions below. If it remembers anything, add an event to
   `events.py`, and its case to `apply.py`.
4. Give it words for people in `planward/text.py`.
"""

from typing import assert_never

from planward.machine import events as e
from planward.machine.job import Ask, ForEach, Item, Job, Plain, Turn, Undo, Wait
from planward.machine.plan import scheduler
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Gate
from planward.machine.steps import for_each, wait
from planward.machine.steps.agent import turn
from planward.machine.transaction import Transaction


def leads_to_a_call(tx: Transaction, job: Job, gate: Gate) -> bool:
    """Start a step that has made no call yet. False if it makes none of its own."""
    has_begun = job.purpose == "wait" or job.for_each.items or job.turn.moves
    if job.step.when and not has_begun and not gate.holds(job.step.when, plan_scope(tx)):
        scheduler.finish(tx, job, e.Ended(job.id, "skipped"))
        return False
    match job.kind:
        case Plain() | Item() | Ask() | Undo():
            return True
        case Wait():
            (wait.end if has_begun else wait.begin)(tx, job)
        case ForEach():
            for_each.begin(tx, job, gate)
        case Turn():
            turn.begin(tx, job)
        case _:
            assert_never(job.kind)
    return False


def advance(tx: Transaction, step: Job) -> e.Ended | e.Fault | None:
    """For a step that leads other jobs: its end or its failure, or None while it waits for them."""
    return turn.advance(tx, step) if isinstance(step.kind, Turn) else for_each.advance(tx, step)
