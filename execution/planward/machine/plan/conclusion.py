"""What follows from a decision for the rest of its plan."""

from planward.contracts.references import BadReference
from planward.machine import events as e
from planward.machine.effects import outcomes, repeats, rewinds
from planward.machine.effects.consequences import give_up
from planward.machine.escalations import escalate
from planward.machine.job import PLAN
from planward.machine.limits import admission, budgets
from planward.machine.plan import continuing, failure, rollback
from planward.machine.plan.scheduler import cancel_if_idle, finish, stop
from planward.machine.plan.scope import output_of
from planward.machine.steps import start
from planward.machine.steps.agent import session
from planward.machine.transaction import NEVER, Transaction


def conclude(tx: Transaction) -> None:
    """Every decision ends here. The transaction may then take another decision."""
    state, settled = tx.state, tx.concluded
    while settled < len(tx.events):  # each round's events may lead to more
        settled = len(tx.events)
        for job in tx.touched():
            if job.calls.finding:
                outcomes.doubt_again(tx, job)
        failure.settle_undecided(tx)
        for job in tx.touched():
            if state.stopping_above(job):
                cancel_if_idle(tx, job)
        _advance_leaders(tx)
    for job in tx.touched():
        if (write := state.jobs[job.undoes or job.id]).request.claims:
            rewinds.update_records(tx, write)
        if job.request.charges:
            budgets.update(tx, job)
    admission.update(tx)
    session.update(tx)
    if not state.ending and not state.tally.open and not state.awaits_predecessor:
        _end(tx)
    status = status if (status := state.status) in ("held", "escalated") else "running"
    if not state.ending and status != state.announced:
        tx.emit(e.StatusChanged(status))
    if state.call:
        repeats.update(tx)
    tx.begin_afresh()


def _advance_leaders(tx: Transaction) -> None:
    """A group, a `for_each` step and an agent step move on when the jobs that they lead do."""
    state = tx.state
    for step in {one.id: one for job in tx.touched() for one in (job, *state.above(job))}.values():
        if state.is_leading(step):
            match start.advance(tx, step):
                case e.Ended() as ended:
                    finish(tx, step, ended)
                case e.Fault() as error:
                    give_up(tx, step, error)


def _end(tx: Transaction) -> None:
    state, output = tx.state, None
    if not state.stopping and state.plan.outputs is not None:
        try:
            output = tx.keep(output_of(tx))
        except BadReference as error:
            stop(tx, e.Stopping("failed", e.Fault("invalid_args", f"outputs: {error}"), state.plan.on_failure))
    stopping = state.stopping
    if stopping and stopping.then == "rollback" and rollback.proceed(tx):
        return
    if stopping and stopping.then == "escalate" and PLAN not in state.jobs and rollback.applied_writes(state):
        escalate(tx, None, "failed", stopping.error)
        return
    tx.timers[PLAN] = NEVER
    rewinds.warn_of_leftovers(tx)
    tx.emit(e.Finished("rolled_back" if state.undo_order else stopping.status if stopping else "success", output))
    continuing.tell_successor(tx)
