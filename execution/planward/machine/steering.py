"""A person's commands to a whole plan: hold, resume, cancel and roll back."""

from planward.contracts.errors import PlanwardError, quoted
from planward.machine import events as e
from planward.machine import flow, rollback
from planward.machine.draft import Draft
from planward.machine.state import PlanState


def would_hold(state: PlanState, by: str) -> bool:
    """Anybody else's hold replaces the sender's own, which the sender could lift."""
    return not state.held or state.held_by == state.principal != by


def hold(draft: Draft, by: str, note: str | None) -> None:
    _require_unfinished(draft, "hold")
    if would_hold(draft.state, by):
        draft.emit(e.Held(by, note))


def resume(draft: Draft, by: str, note: str | None) -> None:
    _require_unfinished(draft, "resume")
    if draft.state.held:
        draft.emit(e.Resumed(by, note))
        for job in draft.state.jobs:
            if job.phase == "scheduled":
                draft.timers[job.id] = job.due


def cancel(draft: Draft, by: str, note: str | None) -> None:
    _require_unfinished(draft, "cancel")
    resume(draft, by, note)  # a write in doubt has yet to be looked up
    flow.stop(draft, e.Stopping("cancelled", by=by, note=note))


def roll_back(draft: Draft, by: str, note: str | None) -> None:
    state = draft.state
    if state.ending and not rollback.standing_writes(state):
        raise PlanwardError("invalid_action", f"Plan {quoted(state.plan_id, 210)} has no write to undo.")
    if not state.ending:
        resume(draft, by, note)
    if state.undo_order is None:
        error = state.stopping.error if state.stopping else None
        flow.stop(draft, e.Stopping("rolled_back", error, "rollback", by, note))


def _require_unfinished(draft: Draft, command: str) -> None:
    if ending := draft.state.ending:
        message = f"Plan {quoted(draft.state.plan_id, 210)} has ended as {ending}, so there is nothing to {command}."
        raise PlanwardError("invalid_action", message)
