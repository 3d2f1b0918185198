"""What follows from a decision for the rest of its plan."""

from planward.contracts.references import BadReference
from planward.machine import events as e
from planward.machine import findings
from planward.machine.cases import escalate, escalate_plan
from planward.machine.effects import idempotency
from planward.machine.effects.retry import give_up
from planward.machine.limits import budgets, rate_limit
from planward.machine.limits.concurrency import Semaphore
from planward.machine.plan import rollback
from planward.machine.plan.scheduler import cancel_if_idle, fail, finish, stop
from planward.machine.plan.scope import plan_output
from planward.machine.state import PLAN
from planward.machine.steps import for_each
from planward.machine.steps.agent import turn
from planward.machine.transaction import NEVER, Transaction


def conclude(tx: Transaction) -> None:
    """Every decision ends here. A draft may then take another."""
    state, settled = tx.state, tx.concluded
    while settled < len(tx.events):
        settled = len(tx.events)
        for job in tx.touched():
            findings.void_if_outlived(tx, job)
        _judge_failures(tx)
        for job in tx.touched() if state.stopping else ():
            cancel_if_idle(tx, job)
        _advance_leaders(tx)
    for job in tx.touched():
        idempotency.update(tx, state.jobs[job.undoes or job.id])
        budgets.update(tx, job)
    for event in tx.events[tx.concluded :]:
        if isinstance(event, e.Ended):
            rate_limit.give_turns_back(tx, state.jobs[event.job].lines)
            for tool in sorted(state.jobs[event.job].lines):
                Semaphore(tx, tool).leave(state.jobs[event.job])
    if not state.ending and not state.tally.open:
        _end(tx)
    status = state.status if state.status in ("held", "escalated") else "running"
    if not state.ending and status != state.announced:
        tx.emit(e.StatusChanged(status))
    tx.begin_afresh()


def _advance_leaders(tx: Transaction) -> None:
    """A `for_each` step and an agent step move on when the jobs that they lead do."""
    state = tx.state
    for step_id in dict.fromkeys(job.step.step_id for job in tx.touched() if job.step.step_id):
        if state.is_leading(step := state.jobs[step_id]):
            match (turn if step.step.agent else for_each).advance(tx, step):
                case e.Ended() as ended:
                    finish(tx, step, ended)
                case e.Fault() as error:
                    give_up(tx, step, error)


def _end(tx: Transaction) -> None:
    state, output = tx.state, None
    if not state.stopping and state.plan.outputs is not None:
        try:
            output = tx.keep(plan_output(tx))
        except BadReference as error:
            stop(tx, e.Stopping("failed", e.Fault("invalid_args", f"outputs: {error}"), state.plan.on_failure))
    stopping = state.stopping
    if stopping and stopping.then == "rollback" and rollback.proceed(tx):
        return
    if stopping and stopping.then == "escalate" and PLAN not in state.jobs and rollback.standing_writes(state):
        escalate_plan(tx, stopping.error)
        return
    tx.timers[PLAN] = NEVER
    tx.emit(e.Finished("rolled_back" if state.undo_order else stopping.status if stopping else "success", output))


def _judge_failures(tx: Transaction) -> None:
    """A half-done plan goes to a person. Whether it is half done is known once no write is in flight."""
    state = tx.state
    while state.undecided and (state.tally.applied or not state.tally.unsettled):
        job = state.jobs[state.undecided[0]]
        assert job.error
        if state.tally.standing:
            escalate(tx, job, "failed", job.error)
        else:
            fail(tx, job, job.error)
