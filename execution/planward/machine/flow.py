"""Which jobs start when others end, and how a plan ends."""

from planward.machine import budgets, records, rollback
from planward.machine import events as e
from planward.machine.cases import escalate, withdraw
from planward.machine.draft import NEVER, Draft
from planward.machine.ports import Gate, Refusal
from planward.machine.reports import moment
from planward.machine.state import PLAN, Job


def look_at_plan(draft: Draft, gate: Gate) -> None:
    """Accept a new plan and ready its first steps, or refuse it."""
    state = draft.state
    draft.timers[PLAN] = NEVER
    if state.accepted or state.ending:
        return
    try:
        if identified := gate.identify(state.signer):
            draft.emit(identified)
        accepted = gate.examine(state.plan, state.principal, moment(state.submitted_at).date())
    except Refusal as refusal:
        stop(draft, e.Stopping("failed", refusal.fault))
        return
    draft.emit(accepted)
    for tool in dict.fromkeys(accepted.pins.values()):
        if facts := gate.facts(tool):
            draft.emit(e.Described(tool, facts))
    for step_id, needs in draft.state.graph.needs.items():
        if not needs:
            draft.emit(e.Scheduled(step_id))


def finish(draft: Draft, job: Job, ended: e.Ended) -> None:
    """End a job in a way that lets the plan go on."""
    draft.emit(ended)
    if job.undoes:
        rollback.settle(draft, job)
        return
    for step_id in draft.state.graph.followers[job.id]:
        follower = draft.state.jobs[step_id]
        if follower.phase == "pending" and not follower.unmet:
            draft.emit(e.Scheduled(step_id))


def fail(draft: Draft, job: Job, error: e.Fault) -> None:
    """End a job, and its plan with it. To fail an undo is to give up the rollback."""
    state = draft.state
    draft.emit(e.Ended(job.id, "failed", error=error))
    if job.undoes:
        rollback.settle(draft, job)
        stop(draft, e.Stopping("failed", error))
    elif not state.stopping:
        stop(draft, e.Stopping("failed", error, "rollback" if state.plan.on_failure == "rollback" else "end"))


def stop(draft: Draft, stopping: e.Stopping) -> None:
    """Start nothing more. A job whose call runs, or whose effect may stand, is left to settle."""
    draft.emit(stopping)
    for job in draft.state.jobs:
        _cancel_if_idle(draft, job)


def _cancel_if_idle(draft: Draft, job: Job) -> None:
    if job.phase in ("ended", "running") or job.uncertain or (job.undoes and draft.state.undo_order):
        return
    had_failed = job.error and job.phase in ("parked", "escalated")
    withdraw(draft, job, "The plan has stopped.")
    draft.emit(e.Ended(job.id, "failed", error=job.error) if had_failed else e.Ended(job.id, "cancelled"))
    if job.undoes:
        rollback.settle(draft, job)


def conclude(draft: Draft) -> None:
    """Draw what follows for the whole plan. Every decision ends here."""
    state = draft.state
    _judge_failures(draft)
    if state.stopping:
        for job in draft.touched():
            _cancel_if_idle(draft, job)
    for job in draft.touched():
        records.update(draft, state.jobs[job.step_id])
        budgets.update(draft, job)
    if not state.ending and not state.tally.open:
        _end(draft)
    status = state.status if state.status in ("held", "escalated") else "running"
    if not state.ending and status != state.announced:
        draft.emit(e.Announced(status))


def _end(draft: Draft) -> None:
    state, stopping = draft.state, draft.state.stopping
    if stopping and stopping.then == "rollback" and rollback.proceed(draft):
        return
    draft.timers[PLAN] = NEVER
    draft.emit(e.Finished("rolled_back" if state.undo_order else stopping.status if stopping else "success"))


def _judge_failures(draft: Draft) -> None:
    """A half-done plan goes to a person. Whether it is half done is known once no write is in flight."""
    state = draft.state
    while state.undecided and not state.tally.unsettled:
        job = state.jobs[state.undecided[0]]
        assert job.error
        if state.tally.standing:
            escalate(draft, job, "failed", job.error)
        else:
            fail(draft, job, job.error)
