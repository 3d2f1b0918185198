"""What a plan does about a job that has failed and certainly had no effect."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

from planward.machine import events as e
from planward.machine.escalations import escalate
from planward.machine.job import Job
from planward.machine.plan import scheduler
from planward.machine.state import PlanState
from planward.machine.steps.agent.turn import OBSERVED
from planward.machine.transaction import Transaction

# The error kinds that reach a person when the plan does not say what to do, and the reason that they are given.
ESCALATES_AS = {
    "unavailable": "exhausted",
    "timeout": "exhausted",
    "error": "exhausted",
    "exhausted": "exhausted",
    "unauthorized": "unauthorized",
    "invalid_output": "invalid_output",
}


def handle(tx: Transaction, job: Job, error: e.Fault, *, by_a_person: bool) -> None:
    """The first of these that applies decides."""
    state = tx.state
    if job.undoes and (by_a_person or not state.is_rolling_back(job)):
        scheduler.finish(tx, job, e.Ended(job.id, "skipped", error=error))
    elif job.undoes:
        escalate(tx, job, "undo_failed", error)
    elif state.stopping_above(job) or job.is_ask or (job.given and not has_written(state, job)):
        tx.emit(e.Ended(job.id, "failed", error=error))  # an agent's turn sees to its own jobs' failures
    elif can_fall_back(state, job, error):
        tx.emit(e.FellBack(job.id))
        tx.emit(e.Scheduled(job.id))
    elif _goes_on(state, job):
        scheduler.finish(tx, job, e.Ended(job.id, "failed", error=error))
    else:
        _pass_up(tx, job, error, by_a_person=by_a_person)


def fail(tx: Transaction, job: Job, error: e.Fault) -> None:
    """A person's word. It fails the nearest group that the plan can go on without, or else the plan."""
    state = tx.state
    if job.undoes or state.stopping or not (group := next(filter(partial(_goes_on, state), _groups(state, job)), None)):
        scheduler.fail(tx, job, error)
    else:
        _fail_group(tx, job, group, error)


def would_roll_back(state: PlanState, job: Job, *, is_rejected: bool) -> bool:
    """Whether a person's `fail`, or `reject`, is sure to start the rollback of a plan that has written."""
    if state.plan.on_failure != "rollback" or not state.tally.applied or job.undoes or state.stopping_above(job):
        return False
    if is_rejected and (_goes_on(state, job) or any(one.given for one in (job, *state.above(job)))):
        return False
    return not any(_goes_on(state, group) for group in _groups(state, job))


def has_written(state: PlanState, group: Job) -> bool:
    jobs = chain(state.below(group), state.inherited("", group.id))
    return any(job.may_stand or job.writing or job.deduplicated for job in jobs)


def _pass_up(tx: Transaction, job: Job, error: e.Fault, *, by_a_person: bool) -> None:
    """The failure meets each group around the job, and then the plan. A case is about the job, so `retry` resumes."""
    state, wish = tx.state, job.step.on_failure
    for group in _groups(state, job):
        if wish == "escalate" and not by_a_person:
            break
        is_told = group.given and error.kind in OBSERVED and not has_written(state, group)
        if is_told or can_fall_back(state, group, error) or _goes_on(state, group):
            _fail_group(tx, job, group, error)
            return
        wish = group.step.on_failure if group.step.on_failure and not group.given else wish
        if group.given:  # what its agent's step says is about the turn
            break
    if wish == "stop" or by_a_person:
        scheduler.fail(tx, job, error)
    elif wish == "escalate" or error.kind in ESCALATES_AS:
        escalate(tx, job, ESCALATES_AS.get(error.kind, "failed"), error)
    elif state.plan.on_failure == "escalate":
        tx.emit(e.Parked(job.id, "writes in flight", error))
    else:
        scheduler.fail(tx, job, error)


def _fail_group(tx: Transaction, job: Job, group: Job, error: e.Fault) -> None:
    has_stopped = tx.state.stopping_above(job)
    tx.emit(e.Ended(job.id, "failed", error=error))
    if not has_stopped:
        scheduler.stop_group(tx, group, error)


def _groups(state: PlanState, job: Job) -> Iterator[Job]:
    return (leader for leader in state.above(job) if leader.group)


def can_fall_back(state: PlanState, job: Job, error: e.Fault) -> bool:
    if not job.step.fallback or job.request.primary or error.kind == "denied":
        return False
    if job.request.repeats and state.jobs[job.request.repeats].may_stand:  # its write is inherited
        return False
    return not has_written(state, job) if job.group else job.tool is not None


def _goes_on(state: PlanState, job: Job) -> bool:
    graph, step = state.graph_in(job.within), job.step
    return not job.given and bool(step.on_failure == "continue" or graph.handler_of(step) or graph.rolls_back(step))


def settle_undecided(tx: Transaction) -> None:
    """A half-done plan goes to a person. Whether it is half done is known once no write is in flight."""
    state = tx.state
    while state.undecided and (state.tally.applied or not state.tally.unsettled):
        job = state.jobs[state.undecided[0]]
        assert job.error
        if state.tally.may_stand:
            escalate(tx, job, "failed", job.error)
        else:
            scheduler.fail(tx, job, job.error)
