"""How each event changes the state. A plan's state is its journal, folded through `apply`.

Nothing here refuses an event or decides anything, since every journal that was ever stored must replay.
"""

from dataclasses import replace
from operator import add, sub
from typing import assert_never

from planward.contracts.plan import ExecutionPlan, Step
from planward.machine import approvals
from planward.machine import events as e
from planward.machine import job as j
from planward.machine.escalations import action_named
from planward.machine.job import PLAN, Job, ask_of, is_listed, item_of, path_in, undo_of
from planward.machine.plan.graph import Graph, graph_of_procedure
from planward.machine.state import ANY, PlanState, SingleCall, Tally, share_of
from planward.machine.tool_spec import model_named, name_of

_DECIDING = j.Deciding()
_NO_CALL = j.Prepared("", "", None)


def begin(plan_id: str, plan: ExecutionPlan, submitted: e.Submitted, at: float) -> PlanState:
    state = PlanState(
        plan_id, plan, submitted.plan, submitted.nonce, at, submitted.signer, Graph(plan.steps, plan.outputs)
    )
    for step in plan.steps:
        state.jobs.add(job_for(step, state.graph, PLAN))
    state.tally, state.trace, state.began_at = Tally(open=len(state.graph.needs)), submitted.trace, at
    state.is_legacy, state.is_named = submitted.format == 1, submitted.is_named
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
        _add(state, Job(PLAN, Step(tool=""), j.Plain()))
    job = state.jobs[event.job]
    before = share_of(job)
    _apply_to_job(state, job, event, at)
    if (after := share_of(job)) != before:
        state.tally = Tally(*map(add, state.tally, map(sub, after, before)))


def _apply_to_plan(state: PlanState, event: e.PlanEvent, at: float) -> None:
    match event:
        case e.Submitted():
            pass
        case e.Identified():
            state.principal, state.results = event.principal, event.results
        case e.Accepted():
            state.accepted, state.pins, state.warnings = True, event.pins, event.warnings
        case e.Called():
            state.call = SingleCall(event)
        case e.Recognised():
            state.call = state.single_call._replace(claims=event.claims)
        case e.Joined():
            state.call = state.single_call._replace(joined=event)
        case e.Answered(is_final=True):
            state.call = state.single_call._replace(given_at=at)
        case e.Answered():
            state.call = state.single_call._replace(is_awaited=True)
        case e.CallbacksIssued():
            state.issuer = event.issuer
        case e.Continued():
            state.successor = event.by
        case e.Inherited():
            _inherit(state, event)
            state.inherited_at = at
        case e.InheritanceIndexed():
            _index(state, [((event.tool, ""), ""), *(((event.tool, name), job) for name, job in event.meanings)])
        case e.Evaluated():
            state.expression_time += event.seconds
        case e.ToolDescribed():
            state.specs = state.specs | {event.tool: event.facts}
        case e.Signalled():
            state.signals = state.signals | {event.name: event.data}
        case e.Redacted():
            state.redacted = True
        case e.Held():
            state.held_by, state.held_at = event.by, at
        case e.Resumed():
            state.held_by = None
            for job in state.jobs:  # time on hold does not count against `max_wait`
                if isinstance(job.phase, j.Scheduled) and job.phase.blocked_since:
                    job.phase = replace(job.phase, blocked_since=at)
        case e.Stopping():
            state.stopping, state.undo_order, state.ending, state.output = event, None, None, None
            state.stopped_at = at if event.by else state.stopped_at
        case e.RollingBack() if event.group and (opened := state.jobs[event.group].group):
            state.jobs[event.group].group = replace(opened, undo_order=event.order)
        case e.RollingBack():
            state.undo_order, state.undos_begun = event.order, 0
        case e.Undoing():
            _add_undo(state, event.write, event.group)
        case e.StatusChanged():
            state.announced = event.status
        case e.Finished():
            state.ending, state.announced, state.held_by, state.undo_order = event.status, "running", None, None
            state.output = event.output
        case _:
            assert_never(event)


def _apply_to_job(state: PlanState, job: Job, event: e.JobEvent, at: float) -> None:
    match event:
        case e.Scheduled():
            _schedule(state, job, event, at)
        case e.BaseUrlChosen():
            job.address = event.address
        case e.Prepared():
            # If the same arguments get another value, a deploy has changed what was approved.
            is_changed = (job.tool, job.args) == (event.tool, event.args) and job.prepared.value is not None
            prepared = j.Prepared(event.tool, event.args, event.value)
            job.request = job.request._replace(prepared=prepared)
            if is_changed:
                job.request = job.request._replace(approved=None, approvals=())
        case e.Intended():
            _intend(job, event.intent, at)
        case e.Returned():
            _record_return(job, event, at)
        case e.Replied() | e.Confirmed() | e.Doubted() | e.Cleared():
            _move_effect(state, job, event, at)
        case e.Ended():
            _end(state, job, event, at)
        case e.ReturnedLate():
            late, finding = [call for call in job.calls.unanswered if call.token == event.token], job.calls.finding
            if finding and event.outcome in e.UNKNOWN:
                finding = finding._replace(contradicted_by=(*finding.contradicted_by, *late))
            job.calls = job.calls._replace(unanswered=_without(job, event.token), last_heard=at, finding=finding)
        case e.Claimed():
            job.request = job.request._replace(claims=event.claims)
        case e.Charged():
            job.request = job.request._replace(charges=event.charges)
        case e.FellBack():
            primary = job.request.prepared or _NO_CALL
            job.request = job.request._replace(primary=primary, amendment=None, amendments=(), answer=None)
            job.retry = job.retry._replace(counted=0, inconclusive=0)
        case e.Parked():
            job.phase, job.error = j.Parked(event.waiting_on), event.error
            if event.error:
                state.undecided += (job.id,)
            elif job.index is not None and not job.group:
                leader = state.leader_of(job)
                leader.kind = replace(leader.for_each, held_back=(*leader.for_each.held_back, job.id))
        case e.Escalated():
            state.escalations = state.escalations | {event.escalation_id: event}
            state.escalations_opened += 1
            if event.rules:
                met = approvals.merged((*job.request.rules, *event.rules))
                job.request = job.request._replace(rules=tuple(rule for rule in met if rule.is_strict))
            if event.reason != "late_effect":
                _enter(state, job, j.Escalated(event.escalation_id))
                job.error, job.was_escalated = event.error, True
        case e.Resolved():
            if job.escalation_id == event.escalation_id:
                _note_who(state, job, event)
                _resolve(job, event, at)
            state.escalations = {name: one for name, one in state.escalations.items() if name != event.escalation_id}
            if state.call and event.action != "withdraw":
                state.call = state.call._replace(decisions=(*state.call.decisions, event))
        case e.Expanded():
            job.kind = j.ForEach(event.items, event.count, event.parallel)
            state.nested_items += event.count if job.within else 0
        case e.Opened():
            _open(state, job)
        case e.GroupStopping():
            assert job.group
            job.group = replace(job.group, error=event.error)
        case e.Repeating():
            job.request = job.request._replace(repeats=event.source)
        case e.Took() if job.is_applied and isinstance(first := state.jobs[event.source].effect, j.Applied):
            source = state.jobs[event.source]
            job.effect = replace(first, first_output=source.output)
            if source.request.is_marked_done:  # its undo will go by that person's output
                rules = approvals.merged(source.request.rules + job.request.rules)
                job.request = job.request._replace(rules=rules, is_marked_done=True)
        case e.Took():
            source = state.jobs[event.source]
            job.request = job.request._replace(
                prepared=source.prepared,
                claims=source.request.claims,
                rules=approvals.merged(source.request.rules + job.request.rules),
                is_marked_done=source.request.is_marked_done,
            )
            job.effect, job.output, job.verified = source.effect, source.output, source.verified
            job.address = source.address
            job.calls = source.calls._replace(unanswered=job.calls.unanswered + source.calls.unanswered, last_heard=at)
            if source.request.is_marked_done and source.output:
                _note_given_output(state, job)
        case e.Launched():
            assert isinstance(job.kind, j.ForEach | j.Turn)
            # An agent's call has its step's retries and timeout.
            step = job.step.model_copy(update={"tool": event.tool, "agent": None}) if event.tool else job.step
            _add(
                state,
                item := Job(item_of(job.id, job.launched), step, j.Item(job.launched, event.args), job.id, job.within),
            )
            job.kind = replace(job.kind, active=(*job.active, item.id), launched=job.launched + 1)
        case e.ModelAsked():
            assert job.step.agent
            _add(state, Job(ask_of(job.id), Step(tool=model_named(job.step.agent.model)), j.Ask(), job.id, job.within))
            job.kind = replace(job.turn, active=(ask_of(job.id),), asking="last" if event.last else "next")
        case e.ModelReplied() | e.CallChosen() | e.ModelCorrected():
            job.kind, state.has_heard_a_model = replace(job.turn, moves=(*job.turn.moves, event), asking=None), True
        case e.SessionJoined():
            job.kind, state.has_sessions = replace(job.turn, session=event.session, task=event.task), True
        case e.ModelAnswered():
            job.kind = replace(job.turn, has_answered=True)
        case e.Warned():
            job.kind = replace(job.turn, warnings=(*job.turn.warnings, event.text))
        case e.Reopened():
            job.phase, job.retry, leader = j.Pending(), job.retry._replace(counted=0), state.leader_of(job)
            leader.kind = replace(leader.turn, active=(job.id,))
        case _:
            assert_never(event)


def _schedule(state: PlanState, job: Job, event: e.Scheduled, at: float) -> None:
    due = float("inf") if event.due is None else event.due
    blocked_since = (job.blocked_since or at) if event.blocked else None
    _enter(state, job, j.Scheduled(due, event.waiting_on, blocked_since, event.reserved))
    if event.purpose != job.purpose:
        job.purpose, job.retry = event.purpose, job.retry._replace(inconclusive=0, checking_since=at)
    if event.line:
        job.queued_for |= {event.line}


def _intend(job: Job, intent: e.Intent, at: float) -> None:
    job.phase = j.Running(intent, at)
    job.queued_for -= {intent.tool}
    if intent.purpose == "call":
        last, unanswered, last_heard, finding = job.calls
        sent = j.SentCall(intent, at, last.key_since if last and last.intent.key == intent.key else at)
        job.calls = j.Calls(sent, unanswered if intent.effect == "read" else (*unanswered, intent), last_heard, finding)
        _, counted, inconclusive, checking_since = job.retry
        job.retry = j.RetryState(
            intent.attempt, counted + 1, inconclusive, checking_since or (at if job.step.poll else 0)
        )


def _record_return(job: Job, event: e.Returned, at: float) -> None:
    job.phase = _DECIDING
    (attempts, counted, inconclusive, checking_since), last_heard = job.retry, job.calls.last_heard
    if event.intent.purpose != "call":
        inconclusive = 0 if event.outcome == "unmet" else inconclusive + 1
    elif event.outcome == "unsent":
        attempts, counted, inconclusive = attempts - 1, counted - 1, inconclusive + 1
    elif event.outcome == "unmet":  # a poll
        counted, inconclusive, last_heard, job.error = 0, 0, at, None
    else:
        inconclusive, last_heard = 0, at
        job.error = None if event.outcome == "success" else e.Fault(event.outcome, event.message)
    unanswered = job.calls.unanswered if event.lingers else _without(job, event.intent.token)
    job.calls = j.Calls(job.calls.last, unanswered, last_heard, job.calls.finding)
    job.retry = j.RetryState(attempts, counted, inconclusive, checking_since)


def _move_effect(state: PlanState, job: Job, event: e.Replied | e.Confirmed | e.Doubted | e.Cleared, at: float) -> None:
    before = job.effect
    was_doubted = type(before) is j.InDoubt or (isinstance(before, (j.Reported, j.Applied)) and before.was_doubted)
    match event:
        case e.Replied():
            _turn_to(job, event.intent)
            job.effect, job.output, job.error = j.Reported(was_doubted), event.output, event.error
        case e.Confirmed():
            state.writes_settled += 1
            job.effect, job.output = j.Applied(state.writes_settled, was_doubted), event.output
            job.calls = job.calls._replace(finding=None) if job.calls.finding else job.calls
        case e.Doubted():
            if calls := event.inherited:
                last = j.SentCall(calls[-1], job.calls.last.sent_at if job.calls.last else 0, event.key_since)
                job.calls = job.calls._replace(last=last, unanswered=job.calls.unanswered + calls, last_heard=at)
                job.address = event.address
            if event.is_suspicion:
                job.address = e.UNKNOWN_ADDRESS
            _turn_to(job, None)
            job.suspected_at = at if event.is_suspicion else job.suspected_at
            job.effect, job.error = j.InDoubt(only_the_last=type(before) is j.NotMade), event.error or job.error
        case e.Cleared():
            job.effect, job.output = j.NotMade(), None
            if event.by != "worker":  # a worker's "unsent" covers only its own call, so it can't clear earlier ones
                job.calls = job.calls._replace(finding=j.Finding(at))


def _turn_to(job: Job, call: e.Intent | None) -> None:
    """Make the job about a call that it has sent, by default its last, whatever it has prepared since."""
    if call:
        job.calls = job.calls._replace(last=(job.calls.last or j.SentCall(call))._replace(intent=call))
    if (sent := job.sent) and job.request.prepared != (sent.tool, sent.args, sent.value):
        job.request = job.request._replace(prepared=j.Prepared(sent.tool, sent.args, sent.value))


def _note_who(state: PlanState, job: Job, event: e.Resolved) -> None:
    """An amendment starts the count of approvals again, with its author as the first."""
    request, amends = job.request, event.args not in (None, job.args)
    if amends:
        request = request._replace(approvals=(), amendments=(*request.amendments, event))
    if amends or event.action == "approve":
        rules = state.escalations[event.escalation_id].rules if event.action == "approve" else ()
        names = None if rules is None else tuple(rule.name for rule in rules)
        approval = j.Approval(event.by, job.tool, event.args or job.args, names)
        request = request._replace(approvals=(*request.approvals, approval))
    job.request = request._replace(is_marked_done=True) if event.action == "done" else request
    if event.output:
        _note_given_output(state, job)


def _note_given_output(state: PlanState, job: Job) -> None:
    for leader in state.above(job):
        leader.request = leader.request._replace(has_given_output=True)


def _resolve(job: Job, event: e.Resolved, at: float) -> None:
    job.phase, job.retry = _DECIDING, job.retry._replace(inconclusive=0, checking_since=at)
    if action_named(event.action).calls_again:
        job.retry = job.retry._replace(counted=0)
        if type(job.kind) is j.Turn:
            job.kind = replace(job.kind, resumed_at=len(job.kind.moves), asking=None)
    if new_key := _gave_a_new_key(job, event) if event.new_key is None else event.new_key:
        job.request = job.request._replace(key_generation=job.request.key_generation + 1)
    if job.request.prepared:
        _amend(job, event, new_key)


def _amend(job: Job, event: e.Resolved, new_key: bool) -> None:
    request, (tool, args, value) = job.request, job.prepared
    if new_key and value is not None:  # another call, so its generated defaults are made again
        request, value = request._replace(discarded=job.prepared), None
    # A doubt that came back may predate a fallback or an amendment. What is resent is the call that the person saw.
    if event.action == "resend" and job.calls.finding:
        if saw_the_primary := request.primary and request.primary[:2] == (tool, args):
            request = request._replace(primary=None)
        if saw_the_primary or request.amendment or job.undoes:
            request = request._replace(amendment=args)
    if event.args:
        request, value = request._replace(amendment=event.args, answer=None), value if event.args == args else None
        args = event.args
    approved = (tool, args) if event.action == "approve" else request.approved
    answer = event.answer or request.answer
    job.request = request._replace(prepared=j.Prepared(tool, args, value), approved=approved, answer=answer)


def _gave_a_new_key(job: Job, event: e.Resolved) -> bool:
    """Release 1's rule, for its entries, which do not say. It must never change."""
    refusal = job.error and job.error.kind
    return event.action == "retry" and refusal in ("invalid_args", "rejected", "not_found")


def _end(state: PlanState, job: Job, event: e.Ended, at: float) -> None:
    if not job.ending:  # a rollback ends a job a second time
        for name in state.graph_in(job.within).followers[job.step.step_id] if job.is_step else ():
            if type((follower := state.jobs[path_in(job.within, name)]).phase) is j.Pending:
                follower.phase = j.Pending(follower.phase.unmet - 1)
        if job.led_by and (leader := state.leader_of(job)).group:
            leader.group = replace(leader.group, open=leader.group.open - 1)
        elif job.led_by:
            step = state.leader_of(job)
            assert isinstance(step.kind, j.ForEach | j.Turn)
            step.kind = replace(step.kind, active=tuple(other for other in step.active if other != job.id))
            if type(step.kind) is j.ForEach and event.status == "failed" and not _goes_on_after_failure(state, job):
                step.error = step.error or event.error
    _enter(state, job, j.Ended(event.status, event.deduplicated, at))
    job.output, job.verified, job.error = event.output or job.output, event.verified or job.verified, event.error
    if event.has_given_output:
        _note_given_output(state, job)
    if event.status == "rolled_back":
        state.writes_settled += 1
        job.effect = j.Undone(state.writes_settled)


def _goes_on_after_failure(state: PlanState, job: Job) -> bool:
    return job.step.on_failure == "continue" or state.graph_in(job.within).rolls_back(job.step)


def job_for(step: Step, graph: Graph, group: str) -> Job:
    phase = j.Pending(len(graph.needs[step.step_id]))
    return Job(path_in(group, step.step_id), step, j.kind_of(step), group, group, phase)


def _open(state: PlanState, job: Job) -> None:
    if job.step.steps:
        graph = state.graph_in(job.within).of_group(job.step)
    else:
        graph = graph_of_procedure(state.specs[job.prepared.tool].procedure)
    job.group = j.Group(graph, len(graph.steps))
    for step in graph.steps:
        # A group is never tried again as a whole, so what it says of attempts is for its calls.
        unset = [name for name in ("retry", "timeout") if getattr(job.step, name) and not getattr(step, name)]
        if unset and step.kind in ("tool", "steps", "agent"):
            step = step.model_copy(update={name: getattr(job.step, name) for name in unset})
        _add(state, job_for(step, graph, job.id))


def _inherit(state: PlanState, event: e.Inherited) -> None:
    state.predecessors, state.began_at = event.plans, event.since or state.began_at
    state.inheritance, state.inherited_lists = tuple(write.job for write in event.writes), dict(event.lists)
    for write in event.writes:
        call, is_applied = write.call, write.effect == "applied"
        job = Job(write.job, Step(tool=name_of(call.tool)), j.Inheritance(write), address=write.address)
        job.phase = j.Ended("success" if is_applied else "skipped", False, 0)
        state.writes_settled += 1
        job.effect = j.Reported(True) if write.effect == "reported" else j.InDoubt(False)
        job.effect = j.Applied(state.writes_settled, False) if is_applied else job.effect
        prepared = j.Prepared(call.tool, call.args, call.value)
        job.request = j.Request(prepared, claims=call.claims, rules=write.rules, is_marked_done=write.is_marked_done)
        job.calls, job.output, job.verified = j.Calls(j.SentCall(call), write.unanswered), write.output, write.verified
        state.jobs.add(job)
        state.tally = Tally(*map(add, state.tally, share_of(job)))
    dots = [(write, at) for write in event.writes for at, character in enumerate(write.step) if character == "."]
    _index(state, [(("", write.step[:at]), write.job) for write, at in dots])
    calls = [(write, name_of(call.tool), call.args) for write in event.writes for call in (write.call, *write.asked)]
    _index(state, [((tool, key), write.job) for write, tool, args in calls for key in (write.step, args, ANY)])


def _index(state: PlanState, pairs: list[tuple[tuple[str, str], str]]) -> None:
    found: dict[tuple[str, str], dict[str, None]] = {}
    for key, job in pairs:
        found.setdefault(key, {})[job] = None
    state.inherited_by = state.inherited_by | {key: tuple(jobs) for key, jobs in found.items()}


def _enter(state: PlanState, job: Job, phase: j.Phase) -> None:
    """Change the job's phase. If it was parked, take it off the list that it waited on."""
    if type(job.phase) is j.Parked:
        state.undecided = tuple(other for other in state.undecided if other != job.id)
        if job.index is not None and type((step := state.leader_of(job)).kind) is j.ForEach:
            step.kind = replace(step.kind, held_back=tuple(other for other in step.kind.held_back if other != job.id))
    job.phase = phase


def _add_undo(state: PlanState, write: str, group: str) -> None:
    """An undo is the operator's own call, so nothing that the plan says about the step applies to it."""
    undo = Job(undo_of(write), Step(tool=state.jobs[write].label), j.Undo(write), group)
    if undo.id in state.jobs:  # an earlier rollback gave up on it
        earlier = state.jobs[undo.id]
        amendment = earlier.request.amendment if earlier.ending == "cancelled" else None  # if it was never refused
        undo.request = j.Request(amendment=amendment, key_generation=earlier.request.key_generation + 1)
        last, finding = j.SentCall(earlier.sent) if earlier.sent else None, earlier.calls.finding
        undo.calls = j.Calls(last, earlier.calls.unanswered, finding=finding and j.Finding(finding.at))
        undo.retry = j.RetryState(earlier.attempts)
    _add(state, undo)
    if group and (opened := state.jobs[group].group):
        state.jobs[group].group = replace(opened, open=1, undos_begun=opened.undos_begun + 1)
    else:
        state.undos_begun += 1


def _add(state: PlanState, job: Job) -> None:
    state.jobs.add(job)
    state.tally = state.tally._replace(open=state.tally.open + 1)


def _without(job: Job, token: str) -> tuple[e.Intent, ...]:
    return tuple(intent for intent in job.calls.unanswered if intent.token != token)
