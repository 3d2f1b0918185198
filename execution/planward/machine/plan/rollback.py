"""Undoing a plan's writes, one at a time and latest first. Each undo is a job, with the life of any other."""

from typing import NamedTuple

from planward.machine import events as e
from planward.machine.effects import idempotency
from planward.machine.state import Job, PlanState, undo_of
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction


class Fate(NamedTuple):
    """What a rollback would do about one write."""

    step_id: str
    tool: str
    is_undone: bool
    words: str


def standing_writes(state: PlanState) -> list[Job]:
    """The writes of the plan's own that are known to stand, latest first."""
    applied = [job for job in state.jobs if job.standing == "applied" and not job.undoes]
    return sorted(applied, key=lambda job: job.settled_at, reverse=True)


def preview(tx: Transaction) -> list[Fate]:
    """Each write's fate, by the tools as the plan last saw them."""

    def fate(job: Job) -> tuple[bool, str]:
        if job.deduplicated:
            return False, "is left alone: another step made it"
        if job.standing != "applied" and job.ending:
            return False, "is left alone: its effect is unknown"
        is_settled = job.standing == "applied"
        if not (undo := tx.spec(job).undo):
            stays = "stays" if is_settled else "is settled first, and stays if it stands"
            return False, f"{stays}: its tool has no undo"
        if not is_settled:
            return False, "is settled first, and undone if it stands"
        objection = idempotency.objection_to_undoing(tx, job)
        return True, f"will be undone with {name_of(undo)}" + (f", if approved. {objection}" if objection else "")

    others = [job for job in tx.state.jobs if not job.undoes and (job.uncertain or job.writing or job.deduplicated)]
    return [Fate(job.id, job.label, *fate(job)) for job in (*standing_writes(tx.state), *others)]


def proceed(tx: Transaction) -> bool:
    """Start the next undo. False when there is none."""
    state = tx.state
    if state.undo_order is None:
        if not (writes := standing_writes(state)):
            return False
        tx.emit(e.RollingBack(tuple(job.id for job in writes)))
    assert state.undo_order is not None
    if state.undos_begun == len(state.undo_order):
        _mark_fan_outs(tx)
        return False
    write = state.undo_order[state.undos_begun]
    tx.emit(e.Undoing(write))
    tx.emit(e.Scheduled(undo_of(write)))
    return True


def _mark_fan_outs(tx: Transaction) -> None:
    """A `for_each` or agent step is rolled back once some of its calls are, and none stands."""
    for step in [job for job in tx.state.jobs if job.launched and job.ending != "rolled_back"]:
        items = tx.state.items_of(step)
        if any(item.ending == "rolled_back" for item in items) and all(item.standing == "none" for item in items):
            tx.emit(e.Ended(step.id, "rolled_back"))


def settle(tx: Transaction, undo: Job) -> None:
    """Tell a write what has come of its undo."""
    assert undo.undoes
    write = tx.state.jobs[undo.undoes]
    if undo.standing == "applied":
        tx.emit(e.Ended(write.id, "rolled_back"))
        return
    if undo.uncertain:
        tx.emit(e.Doubted(write.id))
    if undo.was_escalated and write.ending:  # so that `escalated` is not the step's last word
        tx.emit(e.Ended(write.id, write.ending, error=write.error))
