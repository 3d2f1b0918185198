"""A person's commands to a whole plan: hold, resume, cancel and roll back."""

from planward.contracts.errors import PlanwardError, quoted
from planward.machine import events as e
from planward.machine.job import Scheduled
from planward.machine.plan import rollback, scheduler
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction


def would_hold(state: PlanState, by: str) -> bool:
    """A plan that its own sender has held can be held again by somebody else, so that the sender cannot resume it."""
    return not state.held or state.held_by == state.principal != by


def hold(tx: Transaction, by: str, note: str | None) -> None:
    _require_unfinished(tx, "hold")
    if would_hold(tx.state, by):
        tx.emit(e.Held(by, note))


def resume(tx: Transaction, by: str, note: str | None) -> None:
    _require_unfinished(tx, "resume")
    if tx.state.held:
        tx.emit(e.Resumed(by, note))
        for job in tx.state.jobs:
            if isinstance(job.phase, Scheduled):
                tx.timers[job.id] = job.phase.due


def cancel(tx: Transaction, by: str, note: str | None) -> None:
    _require_unfinished(tx, "cancel")
    resume(tx, by, note)  # a write in doubt has yet to be looked up
    scheduler.stop(tx, e.Stopping("cancelled", by=by, note=note))


def roll_back(tx: Transaction, by: str, note: str | None) -> None:
    state = tx.state
    if state.ending and not rollback.applied_writes(state):
        raise PlanwardError("invalid_action", f"Plan {quoted(state.plan_id, 210)} has no write to undo.")
    if not state.ending:
        resume(tx, by, note)
    if state.undo_order is None:
        error = state.stopping.error if state.stopping else None
        scheduler.stop(tx, e.Stopping("rolled_back", error, "rollback", by, note))


def _require_unfinished(tx: Transaction, command: str) -> None:
    if ending := tx.state.ending:
        message = f"Plan {quoted(tx.state.plan_id, 210)} has ended as {ending}, so there is nothing to {command}."
        raise PlanwardError("invalid_action", message)
