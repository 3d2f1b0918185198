"""Undoing a plan's writes, one at a time and latest first. Each undo is a job, with the life of any other."""

from collections.abc import Iterable

from planward.machine import events as e
from planward.machine.effects import transitions
from planward.machine.effects.transitions import Evidence, Saw
from planward.machine.job import PLAN, Applied, Job, undo_of
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction


def applied_writes(state: PlanState, group: Job | None = None) -> list[Job]:
    """The writes of the plan's own, or of one group's, that are known to stand, latest first."""
    jobs = state.below(group) if group else state.jobs
    applied = {job.effect.order: job for job in jobs if isinstance(job.effect, Applied) and not job.undoes}
    return [applied[order] for order in sorted(applied, reverse=True)]


def proceed(tx: Transaction) -> bool:
    """Start the next undo. False when there is none."""
    state = tx.state
    if state.undo_order is None:
        if not (writes := applied_writes(state)):
            return False
        tx.emit(e.RollingBack(tuple(job.id for job in writes)))
    assert state.undo_order is not None
    return _undo_next(tx, None, state.undo_order, state.undos_begun)


def proceed_in(tx: Transaction, group: Job) -> bool:
    """The same for a group."""
    assert group.group
    if group.group.undo_order is None:
        tx.emit(e.RollingBack(tuple(job.id for job in applied_writes(tx.state, group)), group.id))
    return _undo_next(tx, group, group.group.undo_order or (), group.group.undos_begun)


def _undo_next(tx: Transaction, group: Job | None, order: tuple[str, ...], begun: int) -> bool:
    if begun == len(order):
        _mark_leaders(tx, tx.state.below(group) if group else tx.state.jobs)
        return False
    tx.emit(e.Undoing(order[begun], group.id if group else PLAN))
    tx.emit(e.Scheduled(undo_of(order[begun])))
    return True


def is_rolled_back(state: PlanState, leader: Job) -> bool:
    """A group, or a `for_each` or agent step, is rolled back once some of its calls are, and none stands."""
    below = list(state.below(leader))
    return any(job.ending == "rolled_back" for job in below) and not any(job.may_stand for job in below)


def _mark_leaders(tx: Transaction, jobs: Iterable[Job]) -> None:
    for leader in reversed([job for job in jobs if (job.launched or job.is_group) and job.ending != "rolled_back"]):
        if is_rolled_back(tx.state, leader):
            tx.emit(e.Ended(leader.id, "rolled_back"))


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
