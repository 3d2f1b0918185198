"""A group: a step or an item that leads steps of its own, which the plan lists or a procedure does.

Those are jobs in the plan's journal like any other, so a hold, a cancel, a budget and the receipt need know nothing of
groups. `plan/failure.py` decides which group a failure stops.
"""

from planward.contracts.references import BadReference
from planward.machine import events as e
from planward.machine.escalations import escalate
from planward.machine.job import Job, undo_of
from planward.machine.plan import failure, rollback, scheduler
from planward.machine.plan.scope import output_of
from planward.machine.transaction import Transaction


def begin(tx: Transaction, job: Job) -> None:
    tx.emit(e.Opened(job.id))
    tx.emit(e.Parked(job.id, "its steps"))
    scheduler.start(tx, job.id)


def advance(tx: Transaction, job: Job) -> e.Ended | e.Fault | None:
    """Its end or its failure, once its steps have ended."""
    state, group = tx.state, job.group
    assert group
    if group.open:
        return None
    stopping = state.stopping_above(job)
    if group.error:
        is_wanted = not (state.stopping and state.stopping.by) if group.undos_begun else not stopping
        is_wanted = is_wanted and (group.undos_begun > 0 or not failure.can_fall_back(state, job, group.error))
        rolls_back = is_wanted and not job.given and state.graph_in(job.within).rolls_back(job.step)
        return _roll_back(tx, job, group.error) if rolls_back else group.error
    steps = state.led_by(job)
    if stopping and stopping.error and any(step.error == stopping.error for step in steps):
        return e.Ended(job.id, "failed", error=stopping.error)
    if any(step.ending == "cancelled" for step in steps):
        return e.Ended(job.id, "cancelled")
    if group.graph.outputs is None:
        last = next((step for step in reversed(steps) if step.ending != "skipped"), steps[-1])
        return e.Ended(job.id, "success", last.output if last.ending == "success" else None)
    try:
        return e.Ended(job.id, "success", tx.keep(output_of(tx, job.id)))
    except BadReference as error:
        tx.emit(e.GroupStopping(job.id, e.Fault("invalid_args", f"outputs: {error}")))
        return None


def _roll_back(tx: Transaction, job: Job, error: e.Fault) -> e.Ended | None:
    state = tx.state
    if rollback.proceed_in(tx, job):
        return None
    # A person knows of any other that stands: its doubt or its undo was a case.
    undos = {write.id: undo_of(write.id) for write in rollback.applied_writes(state, job)}
    left = [write for write, undo in undos.items() if undo not in state.jobs or not state.jobs[undo].was_escalated]
    inherited = [write.id for write in state.inherited("", job.id)]  # the place may be another item's now
    if (left or inherited) and not state.stopping_above(job):
        why = (
            f"there is no undo for {', '.join(left[:5])}" if left else f"it had not reached {', '.join(inherited[:5])}"
        )
        stays = f"It cannot be rolled back: {why}."
        escalate(tx, job, "failed", e.Fault(error.kind, f"{error.message} {stays}"))
        return None
    return e.Ended(job.id, "rolled_back" if rollback.is_rolled_back(state, job) else "failed", error=error)
