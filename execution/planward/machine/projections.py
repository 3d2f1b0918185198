"""The state, as messages and snapshots. The live commit and a replay of the journal both report through here."""

from collections.abc import Mapping
from copy import deepcopy
from datetime import UTC, datetime

from planward.contracts import messages as m
from planward.contracts.values import Digest, Json
from planward.machine import approvals, caveats, model_words
from planward.machine import events as e
from planward.machine import job as j
from planward.machine.apply import changes_status
from planward.machine.escalations import OFFERED
from planward.machine.job import PLAN, Job, ask_of, undo_of
from planward.machine.masking import Mask, Values, shown_args, shown_value
from planward.machine.state import PlanState
from planward.machine.tool_spec import ToolSpec, name_of, version_of


def actions_for(state: PlanState, opened: e.Escalated, spec: ToolSpec | None = None) -> tuple[str, ...]:
    """`spec` is the tool's as the workers have it now, if that is known."""
    job = state.jobs[opened.job]
    if opened.reason == "late_effect":
        return OFFERED[opened.reason]
    if job.id == PLAN:  # it has failed as a whole, so there is no step to retry or skip
        return ("fail",)
    if job.is_group:  # its steps have ended
        return ("skip", "fail")
    # Planward itself has stopped it, perhaps before it had a call. An agent's turn cannot go on without its job.
    if opened.error and opened.error.kind in ("too_large", "internal_error") and (job.is_ask or not job.tool):
        return ("retry", "fail") if job.is_ask or job.given else ("retry", "skip", "fail")
    # No call was prepared, so none can be recorded as made.
    if ((job.step.tool and job.is_step) or job.step.steps) and not (job.tool or job.for_each.items):
        return ("skip", "fail")
    spec = spec or state.specs.get(job.tool or "")
    if spec and not (job.uncertain and (spec.verify if opened.reason == "unverified" else spec.lookup)):
        return tuple(action for action in OFFERED[opened.reason] if action != "recheck")  # nothing to check with
    return OFFERED[opened.reason]


def _effect_of(state: PlanState, job: Job) -> str | None:
    """A deploy may have made a read of the tool since it wrote."""
    if job.sent and job.may_stand:
        return job.sent.effect
    return spec.effect if (spec := state.specs.get(job.tool or "")) else None


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def spell_time(time: float) -> str:
    return f"{moment(time):%Y-%m-%dT%H:%M:%SZ}"


def state_change(state: PlanState, event: e.Event, at: float, value: Values) -> m.StateChange | None:
    """The message for an event that has just been folded into `state`, if it has one."""
    if not changes_status(event):
        return None
    fields: dict[str, Json]
    if e.is_about_a_job(event):
        fields = _outcome(state, job := state.jobs[event.job], value) | {"step_id": job.step_id}
    elif isinstance(event, e.Finished):
        fields = {"status": event.status, "error": _plan_error(state), "receipt": receipt(state)}
        fields |= {"output": value(event.output), "model_words": model_words.in_plan_output(state)}
        fields["warnings"] = caveats.warnings_of(state)
    else:
        fields = {"status": state.announced}
    return m.StateChange(
        timestamp=moment(at),
        plan_id=state.plan_id,
        sequence=state.sequence,
        correlation_id=state.plan.correlation_id,
        tenant=state.tenant,
        **fields,
    )


def escalation(state: PlanState, opened: e.Escalated, at: float, value: Values) -> m.Escalation:
    job = state.jobs[opened.job]
    mask, amendments = Mask.around(state, job, value), job.request.amendments
    return m.Escalation(
        timestamp=moment(at),
        escalation_id=opened.escalation_id,
        plan_id=state.plan_id,
        step_id=job.step_id or None,
        reason=opened.reason,
        tool=job.tool and name_of(job.tool),
        version=job.tool and version_of(job.tool),
        args=shown_args(state, job, value),
        effective_args=shown_value(state, job, value),
        output=mask(value(job.output)),
        error=m.Error(kind=opened.error.kind, message=mask(opened.error.message)) if opened.error else None,
        question=opened.question if opened.reason == "approval" else mask(opened.question),
        expires_at=moment(opened.expires) if opened.expires else None,
        undo=bool(job.undoes),
        principal=state.principal,
        tenant=state.tenant,
        attempts=job.attempts,
        correlation_id=state.plan.correlation_id,
        key=job.sent.key if job.sent else None,
        actions=list(actions_for(state, opened)),
        model_words=model_words.in_args(state, job, value),
        effect=_effect_of(state, job),
        approved_by=approvals.approvers(state, job, opened),
        approvals_needed=max(approvals.needed(state, job, opened.rules or ()), int(opened.reason == "approval")),
        reviewers=approvals.reviewers(state, job, opened),
        amended_by=list(dict.fromkeys(one.by for one in amendments)),
        changed=list(dict.fromkeys(mask(path) for one in amendments for path in one.changed or ())),
    )


def execution_event(state: PlanState, event: e.Returned, at: float) -> m.ExecutionEvent:
    job = state.jobs[event.job]
    return m.ExecutionEvent(
        timestamp=moment(at),
        plan_id=state.plan_id,
        step_id=job.step_id,
        tool=name_of(event.intent.tool),
        version=version_of(event.intent.tool),
        purpose="undo" if job.undoes and event.intent.purpose == "call" else event.intent.purpose,
        attempt=event.intent.attempt,
        args_hash=event.intent.args,
        latency_ms=event.latency_ms,
        outcome=event.outcome,
    )


def receipt(state: PlanState) -> m.Receipt:
    unknown = {job.step_id for job in state.jobs if job.uncertain or job.writing}
    listed = _in_plan_order(state)
    jobs = [job for job in listed if job.id not in unknown]
    calls = (job for job in jobs if not (job.launched or job.is_group))
    undone = {job.effect.order: job.id for job in calls if isinstance(job.effect, j.Undone)}
    failed = (job for job in jobs if job.ending == "failed" and not job.given)
    return m.Receipt(
        applied=[job.id for job in jobs if job.is_applied],
        failed=[job.id for job in failed if not caveats.has_had_an_effect(state, job)],
        undone=[undone[order] for order in sorted(undone)],
        unknown=[job.id for job in listed if job.id in unknown],
    )


def snapshot(state: PlanState, position: int, at: float, value: Values, args: Mapping[Digest, Json]) -> m.StateSnapshot:
    return m.StateSnapshot(
        timestamp=moment(at),
        plan_id=state.plan_id,
        status=state.status,
        position=position,
        sequence=state.sequence,
        output=value(state.output),
        error=_plan_error(state),
        receipt=receipt(state),
        steps={job.id: _shown(state, job, value, args.get(job.args or "")) for job in _in_plan_order(state)},
        principal=state.principal,
        tenant=state.tenant,
        priority=state.plan.priority,
        correlation_id=state.plan.correlation_id,
        goal=state.plan.goal,
        metadata=state.plan.metadata,
        inputs=deepcopy(state.plan.inputs),
        warnings=[*caveats.warnings_of(state), *state.warnings],
        model_words=model_words.in_plan_output(state),
    )


def usage_of(step: Job) -> m.Usage:
    replies = [move for move in step.turn.moves if isinstance(move, e.ModelReplied)]
    return m.Usage(iterations=len(replies), tool_calls=step.launched, tokens=sum(reply.tokens for reply in replies))


def step_status(job: Job) -> str:
    match job.phase:
        case j.Pending():
            return "pending"
        case j.Scheduled() | j.Parked():
            return "waiting" if job.waiting_on else "queued"
        case j.Running() | j.Deciding():
            return "running"
        case j.Escalated():
            return "escalated"
        case j.Ended(status):
            return status


def is_on_hold(state: PlanState, job: Job) -> bool:
    """Whether the plan's hold keeps it, or its undo, from making its next call."""
    acting = state.jobs[undo_of(job.id) if undo_of(job.id) in state.jobs else job.id]
    return state.held and isinstance(acting.phase, j.Scheduled)


def _in_plan_order(state: PlanState) -> list[Job]:
    """The inherited writes that no step has taken, and then the steps, each followed by what it leads."""
    inherited = (state.jobs[name] for name in state.inheritance)
    steps = (state.jobs[name] for name in state.graph.needs)
    listed = [job for job in inherited if not isinstance(job.effect, j.NotMade)]
    return listed + [job for step in steps for job in (step, *state.below(step))]


def _shown(state: PlanState, job: Job, value: Values, args: Json) -> m.StepSnapshot:
    step = _step(state, job, value, args)
    if caveat := caveats.of_step(state, job):
        step = step.model_copy(update={"warnings": [caveat, *step.warnings]})
    if is_on_hold(state, job) and not isinstance(job.kind, j.Wait):
        return step.model_copy(update={"waiting_on": "the plan to be resumed", "due": None})
    if job.active == (ask_of(job.id),):
        return step.model_copy(update={"waiting_on": state.jobs[job.active[0]].waiting_on or "its model"})
    if undo_of(job.id) not in state.jobs or (undo := state.jobs[undo_of(job.id)]).ending:
        return step
    if undo.escalation_id:
        return _step(state, undo, value, None)
    return step.model_copy(update={"waiting_on": undo.waiting_on or "its undo"})


def _step(state: PlanState, job: Job, value: Values, args: Json) -> m.StepSnapshot:
    due = job.phase.due if isinstance(job.phase, j.Scheduled) else 0
    return m.StepSnapshot(
        tool=job.label,
        args=args,
        verified=value(job.verified),
        waiting_on=job.waiting_on,
        due=moment(due) if 0 < due < float("inf") else None,
        **_outcome(state, job, value),
    )


def _outcome(state: PlanState, job: Job, value: Values) -> dict[str, Json]:
    """What a step's StateChange and its snapshot both say."""
    return {
        "status": step_status(job),
        "output": value(job.output) if job.ending == "success" else None,
        "error": _error(job.error),
        "attempts": job.attempts,
        "deduplicated": job.deduplicated,
        "usage": usage_of(job) if job.step.agent else None,
        "escalation_id": job.escalation_id,
        "model_words": model_words.in_output(state, job),
        "warnings": list(job.turn.warnings) if job.step.agent else [],
    }


def _plan_error(state: PlanState) -> m.Error | None:
    return _error(state.stopping.error) if state.stopping else None


def _error(fault: e.Fault | None) -> m.Error | None:
    return m.Error(kind=fault.kind, message=fault.message) if fault else None
