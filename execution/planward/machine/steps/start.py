"""What each kind of step does when it starts, and when the jobs that it leads have moved on.

To add a kind of step:

1. Give it a field in `Step`, and a row in `_NOT_FOR`, in `contracts/plan.py`.
2. If it has anything to remember, give it a class in `job.py`'s `Kind`, and return that from `kind_of`.
3. Write its module beside this one, and call it from the functions below. For what it remembers, add an event to
   `events.py`, and its case to `apply.py`.
4. Give it words for people in `planward/text.py`.
"""

from typing import assert_never

from planward.machine import events as e
from planward.machine.job import Ask, ForEach, Inheritance, Item, Job, Plain, Turn, Undo, Wait
from planward.machine.plan import scheduler
from planward.machine.ports import Gate
from planward.machine.steps import compute, for_each, group, wait
from planward.machine.steps.agent import turn
from planward.machine.transaction import Transaction


def leads_to_a_call(tx: Transaction, job: Job, gate: Gate) -> bool:
    """Start a step or an item that has made no call yet. False if it makes none of its own, and is no group."""
    has_begun = not job.is_step or job.purpose == "wait" or job.for_each.items or job.turn.moves or job.request.primary
    if job.step.when and not has_begun and not compute.holds(tx, job, gate, job.step.when):
        scheduler.finish(tx, job, e.Ended(job.id, "skipped"))
        return False
    match job.kind:
        case Plain() | Item() if job.step.compute:
            scheduler.finish(tx, job, e.Ended(job.id, "success", compute.output(tx, job, gate)))
        case Plain() | Item() | Ask() | Undo() | Inheritance():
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


def advance(tx: Transaction, job: Job) -> e.Ended | e.Fault | None:
    """For a job that leads others: its end or its failure, or None while it waits for them."""
    if job.group:
        return group.advance(tx, job)
    return turn.advance(tx, job) if isinstance(job.kind, Turn) else for_each.advance(tx, job)
