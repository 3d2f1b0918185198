"""Which jobs start when others end, and how a plan starts and stops."""

from planward.machine import events as e
from planward.machine import rollback
from planward.machine.cases import withdraw
from planward.machine.draft import NEVER, Draft
from planward.machine.ports import Gate, Refusal
from planward.machine.reports import moment
from planward.machine.state import PLAN, Job


def look_at_plan(draft: Draft, gate: Gate) -> None:
    """Accept a new plan and ready its first steps, or refuse it. Later on, see to its deadline."""
    state = draft.state
    if not state.accepted and not state.ending:
        _accept(draft, gate)
    heed_deadline(draft)
    draft.timers[PLAN] = NEVER if state.stopping or state.ending else state.deadline


def heed_deadline(draft: Draft) -> None:
    state = draft.state
    if state.accepted and draft.now >= state.deadline and not (state.stopping or state.ending):
        passed = e.Fault("deadline", f"The plan's deadline passed at {moment(state.deadline):%Y-%m-%dT%H:%M:%SZ}.")
        stop(draft, e.Stopping("failed", passed, state.plan.on_failure))


def _accept(draft: Draft, gate: Gate) -> None:
    state = draft.state
    try:
        if (identified := gate.identify(state.signer)) and identified != e.Identified(
            state.principal or "", state.results
        ):
            draft.emit(identified)
        accepted = gate.examine(state.plan, state.principal, moment(state.submitted_at).date(), draft.world.catalog)
    except Refusal as refusal:
        stop(draft, e.Stopping("failed", refusal.fault))
        return
    for event in accepted:
        draft.emit(event)
    for step_id, needs in draft.state.graph.needs.items():
        if not needs:
            draft.emit(e.Scheduled(step_id))


def finish(draft: Draft, job: Job, ended: e.Ended) -> None:
    """End a job in a way that lets the plan go on."""
    draft.emit(ended)
    if job.undoes:
        rollback.settle(draft, job)
    elif job.is_step and not draft.state.stopping:
        skipped = draft.state.graph.jumped_over(job.step, ended.status)
        for step_id in skipped:
            draft.emit(e.Ended(step_id, "skipped"))
        for step_id in draft.state.graph.followers[skipped[-1] if skipped else job.id]:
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
        stop(draft, e.Stopping("failed", error, "rollback" if state.plan.on_failure == "rollback" else "stop"))


def stop(draft: Draft, stopping: e.Stopping) -> None:
    """Start nothing more. A job whose call runs, or whose effect may stand, is left to settle."""
    draft.emit(stopping)
    for job in draft.state.jobs:
        cancel_if_idle(draft, job)


def cancel_if_idle(draft: Draft, job: Job) -> None:
    if job.phase in ("ended", "running") or job.uncertain or (job.undoes and draft.state.undo_order):
        return
    if draft.state.is_leading(job):  # it ends when the jobs that it has started have
        return
    had_failed = job.error and job.phase in ("parked", "escalated")
    withdraw(draft, job, "The plan has stopped.")
    draft.emit(e.Ended(job.id, "failed", error=job.error) if had_failed else e.Ended(job.id, "cancelled"))
    if job.undoes:
        rollback.settle(draft, job)
