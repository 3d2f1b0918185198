"""How each event changes the state. A plan's state is its journal, folded through `apply`."""

from operator import add, sub
from typing import assert_never

from planward.contracts.plan import ExecutionPlan, Step
from planward.machine import events as e
from planward.machine.escalations import action_named
from planward.machine.plan.graph import Graph
from planward.machine.state import PLAN, Job, PlanState, Tally, Turn, ask_of, is_listed, item_of, undo_of
from planward.machine.tool_spec import model_named


def begin(plan_id: str, plan: ExecutionPlan, submitted: e.Submitted, at: float) -> PlanState:
    state = PlanState(plan_id, plan, submitted.plan, submitted.nonce, at, submitted.signer, Graph(plan))
    for step in plan.steps:
        state.jobs.add(Job(step.step_id, step, unmet=len(state.graph.needs[step.step_id])))
    state.tally, state.trace = Tally(open=len(state.graph.needs)), submitted.trace
    state.is_legacy = submitted.format == 1
    return state


def changes_status(event: e.Event) -> bool:
    """Whether the event is published as a StateChange."""
    if type(event) is e.Ended:
        return is_listed(event.job)
    if type(event) is e.Escalated:
        return event.reason != "late_effect" and event.job != PLAN
    return type(event) in (e.StatusChanged, e.Finished)


def apply(state: PlanState, event: e.Event, at: float) -> None:
    state.sequence += changes_status(event)
    if not e.is_about_a_job(event):
        _apply_to_plan(state, event, at)
        return
    if event.job == PLAN and PLAN not in state.jobs:  # an escalation about the whole plan needs a job to belong to
        _add(state, Job(PLAN, Step(tool="")))
    job = state.jobs[event.job]
    before = job.tally()
    _apply_to_job(state, job, event, at)
    if (after := job.tally()) != before:
        state.tally = Tally(*map(add, state.tally, map(sub, after, before)))


def _apply_to_plan(state: PlanState, event: e.PlanEvent, at: float) -> None:
    match event:
        case e.Submitted():
            pass
        case e.Identified():
            state.principal, state.results = event.principal, event.results
        case e.Accepted():
            state.accepted, state.pins, state.warnings = True, event.pins, event.warnings
        case e.ToolDescribed():
            state.specs = state.specs | {event.tool: event.facts}
        case e.Signalled():
            state.signals = state.signals | {event.name: event.data}
        case e.Redacted():
            state.redacted = True
        case e.Held():
            state.held_by = event.by
        case e.Resumed():
            state.held_by = None
            for job in state.jobs:  # time on hold does not count against `max_wait`
                job.blocked_since = job.blocked_since and at
        case e.Stopping():
            state.stopping, state.undo_order, state.ending, state.output = event, None, None, None
        case e.RollingBack():
            state.undo_order, state.undos_begun = event.order, 0
        case e.Undoing():
            _add_undo(state, event.write)
        case e.StatusChanged():
            state.announced = event.status
        case e.Finished():
            state.ending, state.announced, state.held_by, state.undo_order = event.status, "running", None, None
            state.output = event.output
        case _:
            assert_never(event)


def _add_undo(state: PlanState, write: str) -> None:
    """An undo is the operator's own call, so nothing that the plan says about the step applies to it."""
    undo = Job(undo_of(write), Step(tool=state.jobs[write].label))
    if undo.id in state.jobs:  # an earlier rollback gave up on it
        earlier = state.jobs[undo.id]
        undo.key_generation, undo.attempts = earlier.key_generation + 1, earlier.attempts
        undo.sent, undo.unanswered, undo.found_absent_at = earlier.sent, earlier.unanswered, earlier.found_absent_at
        undo.amendment = earlier.amendment if earlier.ending == "cancelled" else None  # one that was never refused
    _add(state, undo)
    state.undos_begun += 1


def _add(state: PlanState, job: Job) -> None:
    state.jobs.add(job)
    state.tally = state.tally._replace(open=state.tally.open + 1)


def _apply_to_job(state: PlanState, job: Job, event: e.JobEvent, at: float) -> None:
    match event:
        case e.Scheduled():
            blocked_since = (job.blocked_since or at) if event.blocked else None
            _leave(state, job)
            if event.purpose != job.purpose:
                job.misses, job.checking_since = 0, at
            job.phase, job.purpose, job.blocked_since = "scheduled", event.purpose, blocked_since
            job.due = float("inf") if event.due is None else event.due
            job.waiting_on, job.lines = event.waiting_on, job.lines | {event.line} if event.line else job.lines
        case e.Parked():
            job.phase, job.waiting_on, job.error = "parked", event.waiting_on, event.error
            if event.error:
                state.undecided += (job.id,)
            elif job.index is not None:
                state.jobs[job.step.step_id].held_back += (job.id,)
        case e.Expanded():
            job.items, job.count, job.parallel = event.items, event.count, event.parallel
        case e.Launched():
            # What a step says about calls holds for those of its agent, whose failures are the turn's to handle.
            step = job.step.model_copy(update={"tool": event.tool, "agent": None}) if event.tool else job.step
            _add(state, item := Job(item_of(job.id, job.launched), step, index=job.launched, given=event.args))
            job.active, job.launched = (*job.active, item.id), job.launched + 1
        case e.ModelAsked():
            assert job.step.agent
            _add(state, ask := Job(ask_of(job.id), Step(step_id=job.id, tool=model_named(job.step.agent.model))))
            job.active, job.turn = (ask.id,), job.turn._replace(asking="last" if event.last else "next")
        case e.ModelReplied() | e.CallChosen() | e.ModelCorrected():
            job.turn = job.turn._replace(moves=(*job.turn.moves, event), asking=None)
        case e.Reopened():
            job.phase, job.ending, job.tries = "pending", None, 0
            state.jobs[job.step.step_id].active = (job.id,)
        case e.Prepared():
            if (job.tool, job.args) == (event.tool, event.args) and job.value is not None:
                job.approved = None  # a deploy has changed what the approved arguments mean
            job.tool, job.args, job.value = event.tool, event.args, event.value
        case e.Claimed():
            job.claims = event.claims
        case e.Charged():
            job.charges = event.charges
        case e.Intended():
            _intend(job, event.intent, at)
        case e.Returned():
            _record_return(job, event, at)
        case e.ReturnedLate():
            if job.found_absent_at and event.outcome in e.UNKNOWN:
                job.reported_since += tuple(call for call in job.unanswered if call.token == event.token)
            job.unanswered = _without(job.unanswered, event.token)
            job.quiet_since = at
        case e.Doubted():
            if event.inherited:
                job.sent, job.unanswered = event.inherited[-1], job.unanswered + event.inherited
                job.quiet_since, job.key_since = at, 0
            if job.sent:
                job.tool, job.args, job.value = job.sent.tool, job.sent.args, job.sent.value
            job.standing, job.was_doubted, job.error = "doubt", True, event.error or job.error
            job.doubts += 1
        case e.Cleared():
            job.standing, job.doubts, job.output, job.was_doubted = "none", 0, None, False
            if event.by != "worker":  # who speaks for one call alone
                job.found_absent_at, job.reported_since = at, ()
        case e.Replied():
            job.sent = event.intent or job.sent
            assert job.sent
            job.tool, job.args, job.value = job.sent.tool, job.sent.args, job.sent.value
            job.standing, job.output, job.error = "reported", event.output, event.error
        case e.Confirmed():
            job.standing, job.output, job.found_absent_at, job.reported_since = "applied", event.output, 0, ()
            job.settled_at = state.writes_settled = state.writes_settled + 1
        case e.FellBack():
            job.primary, job.amendment, job.tries, job.misses = job.prepared, None, 0, 0
            job.answer = None
        case e.Escalated():
            state.escalations = state.escalations | {event.escalation_id: event}
            state.escalations_opened += 1
            if event.reason != "late_effect":
                _leave(state, job)
                job.phase, job.escalation_id, job.error = "escalated", event.escalation_id, event.error
                job.was_escalated = True
        case e.Resolved():
            state.escalations = {name: case for name, case in state.escalations.items() if name != event.escalation_id}
            if job.escalation_id == event.escalation_id:
                _reopen(job, event, at)
        case e.Ended():
            if job.phase != "ended":
                _release_others(state, job, event)
            _leave(state, job)
            job.phase, job.ending, job.error = "ended", event.status, event.error
            job.output, job.verified = event.output or job.output, event.verified or job.verified
            job.deduplicated = event.deduplicated
            if event.status == "rolled_back":
                job.standing, job.settled_at = "none", state.writes_settled + 1
                state.writes_settled += 1
        case _:
            assert_never(event)


def _release_others(state: PlanState, job: Job, event: e.Ended) -> None:
    for follower in state.graph.followers.get(job.id, ()):
        state.jobs[follower].unmet -= 1
    if job.index is not None or job.is_ask:
        step = state.jobs[job.step.step_id]
        step.active = tuple(item for item in step.active if item != job.id)
        if step.items and event.status == "failed" and job.step.on_failure != "continue":
            step.error = step.error or event.error


def _intend(job: Job, intent: e.Intent, at: float) -> None:
    job.phase, job.running, job.started_at = "running", intent, at
    job.waiting_on = job.blocked_since = None
    job.lines -= {intent.tool}
    if intent.purpose != "call":
        return
    if job.sent is None or job.sent.key != intent.key:
        job.key_since = at
    job.sent, job.sent_at, job.attempts = intent, at, intent.attempt
    job.tries += 1
    if intent.effect != "read":
        job.unanswered += (intent,)


def _record_return(job: Job, event: e.Returned, at: float) -> None:
    job.running = None
    if not event.lingers:
        job.unanswered = _without(job.unanswered, event.intent.token)
    if event.intent.purpose != "call":
        job.misses = 0 if event.outcome == "unmet" else job.misses + 1
    elif event.outcome == "unsent":
        job.attempts, job.tries = job.attempts - 1, job.tries - 1
        job.misses += 1
    else:
        job.misses, job.quiet_since = 0, at
        job.error = None if event.outcome == "success" else e.Fault(event.outcome, event.message)


def _reopen(job: Job, event: e.Resolved, at: float) -> None:
    job.escalation_id, job.misses, job.checking_since = None, 0, at
    if action_named(event.action).calls_again:
        job.tries, job.turn = 0, Turn(job.turn.moves, resumed_at=len(job.turn.moves))
    # A provider may replay its refusal for as long as it keeps the key. So this is a new call, read afresh.
    if event.action == "retry" and job.error and job.error.kind in ("invalid_args", "rejected", "not_found"):
        job.key_generation, job.value = job.key_generation + 1, None
    # A doubt that came back may predate a fallback or an amendment. What is resent is the call that the case showed.
    if event.action == "resend" and job.found_absent_at:
        if shows_the_primary := job.primary and job.primary[:2] == (job.tool, job.args):
            job.primary = None
        if shows_the_primary or job.amendment or job.undoes:
            job.amendment = job.args
    if event.args:
        job.value = job.value if event.args == job.args else None
        job.args, job.amendment, job.answer = event.args, event.args, None
    if event.action == "approve":
        job.approved = (job.tool, job.args)
    job.answer = event.answer or job.answer


def _leave(state: PlanState, job: Job) -> None:
    job.running = job.waiting_on = job.blocked_since = None
    if job.phase == "parked" and job.index is not None:
        step = state.jobs[job.step.step_id]
        step.held_back = tuple(other for other in step.held_back if other != job.id)
    if job.id in state.undecided:
        state.undecided = tuple(other for other in state.undecided if other != job.id)


def _without(intents: tuple[e.Intent, ...], token: str) -> tuple[e.Intent, ...]:
    return tuple(intent for intent in intents if intent.token != token)
