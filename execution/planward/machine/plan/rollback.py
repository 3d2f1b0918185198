"""Undoing a plan's writes, one at a time and latest first. Each undo is a job, with the life of any other."""

from planward.machine import events as e
from planward.machine.effects import transitions
from planward.machine.effects.transitions import Evidence, Saw
from planward.machine.job import Applied, Job, undo_of
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction


def applied_writes(state: PlanState) -> list[Job]:
    """The writes of the plan's own that are known to stand, latest first."""
    applied = {job.effect.order: job for job in state.jobs if isinstance(job.effect, Applied) and not job.undoes}
    return [applied[order] for order in sorted(applied, reverse=True)]


def proceed(tx: Transaction) -> bool:
    """Start the next undo. False when there is none."""
    state = tx.state
    if state.undo_order is None:
        if not (writes := applied_writes(state)):
            return False
        tx.emit(e.RollingBack(tuple(job.id for job in writes)))
    assert state.undo_order is not None
    if state.undos_begun == len(state.undo_order):
        _mark_leaders(tx)
        return False
    write = state.undo_order[state.undos_begun]
    tx.emit(e.Undoing(write))
    tx.emit(e.Scheduled(undo_of(write)))
    return True


def _mark_leaders(tx: Transaction) -> None:
    """A `for_each` or agent step is rolled back once some of its calls are, and none stands."""
    for step in [job for job in tx.state.jobs if job.launched and job.ending != "rolled_back"]:
        items = tx.state.items_of(step)
        if any(item.ending == "rolled_back" for item in items) and not any(item.may_stand for item in items):
            tx.emit(e.Ended(step.id, "rolled_back"))


def settle(tx: Transaction, undo: Job) -> None:
    """Tell a write what has come of its undo."""
    assert undo.undoes
    write = tx.state.jobs[undo.undoes]
    if undo.is_applied:
        transitions.advance(tx, write, Evidence(Saw.UNDO_APPLIED))
        return
    if undo.uncertain:
        transitions.advance(tx, write, Evidence(Saw.UNDO_UNKNOWN))
    if undo.was_escalated and write.ending:  # its last StateChange said `escalated`, so publish its status again
        tx.emit(e.Ended(write.id, write.ending, error=write.error))
