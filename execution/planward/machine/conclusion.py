"""What follows from a decision for the rest of its plan."""

from planward.contracts.references import BadReference
from planward.machine import budgets, fanout, findings, pace, records, rollback
from planward.machine import events as e
from planward.machine.agent import turn
from planward.machine.cases import escalate, escalate_plan
from planward.machine.draft import NEVER, Draft
from planward.machine.failures import give_up
from planward.machine.flow import cancel_if_idle, fail, finish, stop
from planward.machine.scope import plan_output
from planward.machine.slots import Slots
from planward.machine.state import PLAN


def conclude(draft: Draft) -> None:
    """Every decision ends here. A draft may then take another."""
    state, settled = draft.state, draft.concluded
    while settled < len(draft.events):
        settled = len(draft.events)
        for job in draft.touched():
            findings.void_if_outlived(draft, job)
        _judge_failures(draft)
        for job in draft.touched() if state.stopping else ():
            cancel_if_idle(draft, job)
        _advance_leaders(draft)
    for job in draft.touched():
        records.update(draft, state.jobs[job.undoes or job.id])
        budgets.update(draft, job)
    for event in draft.events[draft.concluded :]:
        if isinstance(event, e.Ended):
            pace.give_turns_back(draft, state.jobs[event.job].lines)
            for tool in sorted(state.jobs[event.job].lines):
                Slots(draft, tool).leave(state.jobs[event.job])
    if not state.ending and not state.tally.open:
        _end(draft)
    status = state.status if state.status in ("held", "escalated") else "running"
    if not state.ending and status != state.announced:
        draft.emit(e.Announced(status))
    draft.begin_afresh()


def _advance_leaders(draft: Draft) -> None:
    """A `for_each` step and an agent step move on when the jobs that they lead do."""
    state = draft.state
    for step_id in dict.fromkeys(job.step.step_id for job in draft.touched() if job.step.step_id):
        if state.is_leading(step := state.jobs[step_id]):
            match (turn if step.step.agent else fanout).advance(draft, step):
                case e.Ended() as ended:
                    finish(draft, step, ended)
                case e.Fault() as error:
                    give_up(draft, step, error)


def _end(draft: Draft) -> None:
    state, output = draft.state, None
    if not state.stopping and state.plan.outputs is not None:
        try:
            output = draft.keep(plan_output(draft))
        except BadReference as error:
            stop(draft, e.Stopping("failed", e.Fault("invalid_args", f"outputs: {error}"), state.plan.on_failure))
    stopping = state.stopping
    if stopping and stopping.then == "rollback" and rollback.proceed(draft):
        return
    if stopping and stopping.then == "escalate" and PLAN not in state.jobs and rollback.standing_writes(state):
        escalate_plan(draft, stopping.error)
        return
    draft.timers[PLAN] = NEVER
    draft.emit(e.Finished("rolled_back" if state.undo_order else stopping.status if stopping else "success", output))


def _judge_failures(draft: Draft) -> None:
    """A half-done plan goes to a person. Whether it is half done is known once no write is in flight."""
    state = draft.state
    while state.undecided and (state.tally.applied or not state.tally.unsettled):
        job = state.jobs[state.undecided[0]]
        assert job.error
        if state.tally.standing:
            escalate(draft, job, "failed", job.error)
        else:
            fail(draft, job, job.error)
