"""A person's commands to a whole plan: hold, resume, cancel and roll back."""

from planward.contracts.errors import PlanwardError, quoted
from planward.machine import events as e
from planward.machine.escalations import ITSELF
from planward.machine.job import Scheduled
from planward.machine.plan import continuing, review, rollback, scheduler
from planward.machine.plan.conclusion import conclude
from planward.machine.plan.inbox import INBOX, Stop, is_for
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction


def has_stops(tx: Transaction) -> bool:
    """Those that were put back wait until a lost plan has its principal and its predecessor again."""
    state, stops = tx.state, tx.shared(INBOX + tx.state.plan_id)
    return bool(stops) and bool(state.accepted or state.ending or not any("at" in stop for stop in stops))


def obey(tx: Transaction) -> None:
    state, held_at, stopped_at = tx.state, tx.state.held_at, tx.state.stopped_at
    for stop in tx.shared(INBOX + state.plan_id):
        if not is_for(state, stop):
            continue
        try:
            _obey_one(tx, stop, held_at, stopped_at)
        except PlanwardError as error:  # usually the plan, or the approval, has ended meanwhile
            if error.code == "store_unavailable":  # the stop may be half applied, so commit none of it
                raise
        conclude(tx)
    tx.share(INBOX + state.plan_id, None)


def _obey_one(tx: Transaction, stop: Stop, held_at: float, stopped_at: float) -> None:
    state = tx.state
    if stop["command"] == "reject":
        opened = state.jobs[stop["job"]].escalation_id if stop["job"] in state.jobs else None
        review.resolve(tx, opened or "", review.Decision("reject", stop["by"], stop["note"]), was_accepted=True)
    elif stop["command"] == "continue":
        is_continued = continuing.consent(tx, stop["by"], was_given="at" in stop)
        if is_continued and not (state.ending or state.is_to_roll_back):
            cancel(tx, ITSELF, f"Plan {stop['by']} continues it.")
    elif "at" in stop and stop["command"] != "hold":
        _obey_again(tx, stop, held_at, stopped_at)
    elif state.held_by in (None, stop.get("holder", state.held_by)):
        BY_NAME[stop["command"]](tx, stop["by"], stop["note"])


def _obey_again(tx: Transaction, stop: Stop, held_at: float, stopped_at: float) -> None:
    """A lost cancel or rollback must neither replace a later one nor lift a later hold."""
    if stop["at"] > stopped_at:
        holder = tx.state.held_by
        BY_NAME[stop["command"]](tx, stop["by"], stop["note"])
        if holder and held_at >= stop["at"]:
            hold(tx, holder, None)


def has_obeyed(state: PlanState, stop: Stop) -> bool:
    if stop["command"] == "hold":
        return state.held or not state.ending  # somebody may have resumed it already
    return not state.held and state.stopping is not None and (state.stopping.by is not None or not state.ending)


def stop_behind(state: PlanState, event: e.Event) -> tuple[str, Stop] | None:
    """The stop that has led to an event, and the plan that it was for."""
    if type(event) is e.Inherited and event.plans:  # from here on this plan writes, so no other may take its place
        return event.plans[0], Stop(command="continue", by=state.plan_id, note=None)
    return (state.plan_id, stop) if (stop := _stop_in(event)) else None


def _stop_in(event: e.Event) -> Stop | None:
    if type(event) is e.Held:
        return Stop(command="hold", by=event.by, note=event.note)
    if type(event) is e.Stopping and event.by == ITSELF:  # its successor may be lost too, and will cancel it again
        return Stop(command="hold", by=ITSELF, note=event.note)
    if type(event) is e.Stopping and event.by:
        return Stop(command="cancel" if event.status == "cancelled" else "rollback", by=event.by, note=event.note)
    if type(event) is e.Resolved and event.action == "reject":
        return Stop(command="reject", by=event.by, note=event.note, job=event.job)
    return None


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
    if state.successor:
        message = f"Plan {quoted(state.successor, 210)} continues this one, and has its writes. Roll that one back."
        raise PlanwardError("invalid_action", message)
    if state.ending and not rollback.applied_writes(state):
        raise PlanwardError("invalid_action", f"Plan {quoted(state.plan_id, 210)} has no write to undo.")
    if not state.ending:
        resume(tx, by, note)
    if state.undo_order is None:
        error = state.stopping.error if state.stopping else None
        scheduler.stop(tx, e.Stopping("rolled_back", error, "rollback", by, note))


BY_NAME = {"hold": hold, "resume": resume, "cancel": cancel, "rollback": roll_back}


def _require_unfinished(tx: Transaction, command: str) -> None:
    if ending := tx.state.ending:
        message = f"Plan {quoted(tx.state.plan_id, 210)} has ended as {ending}, so there is nothing to {command}."
        raise PlanwardError("invalid_action", message)
