"""Which jobs start when others end, and how a plan starts and stops."""

from planward.contracts.callbacks import Issuer
from planward.contracts.controls import signature
from planward.machine import events as e
from planward.machine.escalations import withdraw
from planward.machine.job import PLAN, Deciding, Ended, Escalated, Job, Parked, Pending, Running, path_in
from planward.machine.plan import continuing, rollback
from planward.machine.ports import Blocked, Gate, Refusal
from planward.machine.projections import moment, spell_time
from planward.machine.transaction import NEVER, Transaction

# A shared value. Each plan's own secret comes of this and its nonce, so a lost plan that comes again has its URLs.
CALLBACK_SECRET = "callback-secret"
_READY = Pending(unmet=0)


def look_at_plan(tx: Transaction, gate: Gate) -> None:
    """Accept a new plan and ready its first steps, or refuse it. Later on, see to its deadline."""
    state = tx.state
    try:
        if not state.accepted and not state.ending:
            _accept(tx, gate)
        elif state.awaits_predecessor and continuing.inherit(tx) and not state.stopping:
            start(tx, PLAN)
    except Refusal as refusal:
        stop(tx, e.Stopping("failed", refusal.fault))
    except Blocked as blocked:
        tx.timers[PLAN] = blocked.until or NEVER
        return
    heed_deadline(tx)
    tx.timers[PLAN] = NEVER if state.stopping or state.ending else state.deadline


def heed_deadline(tx: Transaction) -> None:
    state = tx.state
    if state.accepted and tx.now >= state.deadline and not (state.stopping or state.ending):
        passed = e.Fault("deadline", f"The plan's deadline passed at {spell_time(state.deadline)}.")
        stop(tx, e.Stopping("failed", passed, state.plan.on_failure))


def _accept(tx: Transaction, gate: Gate) -> None:
    state = tx.state
    identified = gate.identify(state.signer)
    if identified and (identified.principal, identified.results) != (state.principal, state.results):
        tx.emit(identified)
    today = moment(state.submitted_at).date()
    accepted = gate.examine(state.plan, state.principal, today, tx.world.catalog, is_a_call=bool(state.call))
    public_url = next(event.public_url for event in accepted if isinstance(event, e.Accepted))
    # The store may be getting back another plan's claim to the predecessor, or the callbacks' secret.
    if (state.plan.continues or public_url) and not tx.world.may_write():
        raise Blocked("the store's check", "", tx.now + continuing.BETWEEN_LOOKS)
    if state.plan.continues:
        continuing.ask(tx)
    for event in accepted:
        tx.emit(event)
    if public_url:
        tx.share(CALLBACK_SECRET, secret := tx.shared(CALLBACK_SECRET) or gate.new_secret())
        issuer = Issuer(public_url=public_url, plan_id=state.plan_id, secret=signature(secret, state.nonce))
        tx.emit(e.CallbacksIssued(tx.keep(issuer)))
    start(tx, PLAN)


def start(tx: Transaction, group: str) -> None:
    """Ready the first steps of the plan, or of a group."""
    waiting_on = f"plan {tx.state.plan.continues} to settle" if tx.state.awaits_predecessor else None
    for step_id, needs in tx.state.graph_in(group).needs.items():
        if not needs:
            tx.emit(e.Scheduled(path_in(group, step_id), "call", None if waiting_on else 0, waiting_on))


def finish(tx: Transaction, job: Job, ended: e.Ended) -> None:
    """End a job in a way that lets the plan go on."""
    tx.emit(ended)
    if job.undoes:
        rollback.settle(tx, job)
    elif job.is_step and not tx.state.stopping_above(job):
        graph = tx.state.graph_in(job.within)
        skipped = graph.jumped_over(job.step, ended.status)
        for step_id in skipped:
            tx.emit(e.Ended(path_in(job.within, step_id), "skipped"))
        for step_id in graph.followers[skipped[-1] if skipped else job.step.step_id]:
            if (follower := tx.state.jobs[path_in(job.within, step_id)]).phase == _READY:
                tx.emit(e.Scheduled(follower.id))


def fail(tx: Transaction, job: Job, error: e.Fault) -> None:
    """End a job, and its plan with it. To fail an undo is to give up the rollback, a group's too."""
    state = tx.state
    tx.emit(e.Ended(job.id, "failed", error=error))
    if job.undoes:
        rollback.settle(tx, job)
        stop(tx, e.Stopping("failed", error))
    elif not state.stopping:
        stop(tx, e.Stopping("failed", error, "rollback" if state.plan.on_failure == "rollback" else "stop"))


def stop(tx: Transaction, stopping: e.Stopping) -> None:
    """Start nothing more. A job whose call runs, or whose effect may stand, is left to settle."""
    tx.emit(stopping)
    for job in tx.state.jobs:
        cancel_if_idle(tx, job)


def stop_group(tx: Transaction, group: Job, error: e.Fault) -> None:
    """The same for one group."""
    tx.emit(e.GroupStopping(group.id, error))
    for job in list(tx.state.open_below(group)):
        cancel_if_idle(tx, job)


def cancel_if_idle(tx: Transaction, job: Job) -> None:
    if isinstance(job.phase, Ended | Running | Deciding) or job.uncertain:
        return
    if tx.state.is_leading(job) or (job.undoes and tx.state.is_rolling_back(job)):  # a leader ends after its jobs
        return
    had_failed = job.error and isinstance(job.phase, Parked | Escalated)
    withdraw(tx, job, "The plan has stopped." if tx.state.stopping else "Its group has stopped.")
    tx.emit(e.Ended(job.id, "failed", error=job.error) if had_failed else e.Ended(job.id, "cancelled"))
    if job.undoes:
        rollback.settle(tx, job)
