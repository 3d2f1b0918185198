"""What a step does before any call: its condition, its fan-out, its sleep or its wait for a signal."""

from planward.contracts.durations import spell_duration
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.references import resolve
from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine import flow
from planward.machine.cases import withdraw
from planward.machine.draft import Draft
from planward.machine.ports import Gate, Refusal
from planward.machine.scope import plan_scope
from planward.machine.state import Job


def leads_to_a_call(draft: Draft, job: Job, gate: Gate) -> bool:
    """Begin a step that has made no call yet. False if it is one that makes none, or not now."""
    step = job.step
    if job.purpose == "wait":
        _stop_waiting(draft, job)
    elif step.when and not (job.items or job.turn.moves) and not gate.holds(step.when, plan_scope(draft)):
        flow.finish(draft, job, e.Ended(job.id, "skipped"))
    elif step.sleep is not None:
        draft.emit(e.Scheduled(job.id, "wait", draft.now + step.sleep.total_seconds(), "its sleep to end"))
    elif step.wait_for in draft.state.signals:
        _stop_waiting(draft, job)
    elif step.wait_for:
        due = draft.now + step.timeout.total_seconds() if step.timeout else None
        draft.emit(e.Scheduled(job.id, "wait", due, f"the signal {step.wait_for}"))
    elif step.agent:
        resolve(step.agent.prompt, plan_scope(draft))  # so that a missing value fails the step before any request
        draft.emit(e.Parked(job.id, "its agent"))
    elif step.for_each is not None:
        _fan_out(draft, job, gate)
    else:
        return True
    return False


def signal(draft: Draft, name: str, data: Json) -> None:
    """A signal comes once and stays, for every step that waits for it then or later."""
    state = draft.state
    if name in state.signals and state.signals[name] == digest(data):
        return
    awaited = {step.wait_for for step in state.plan.steps if step.wait_for}
    if name not in awaited:
        hint = did_you_mean(name, awaited) or (f" Its signals are {quoted(sorted(awaited), 200)}." if awaited else "")
        raise PlanwardError("invalid_action", f"No step waits for {quoted(name)}.{hint}")
    flow.heed_deadline(draft)
    if name in state.signals or state.ending or state.stopping:
        why = "has had it already, with other data" if name in state.signals else "has stopped"
        raise PlanwardError("invalid_action", f"The signal {quoted(name)} was not taken: the plan {why}.")
    draft.emit(e.Signalled(name, draft.keep(data)))
    for step in state.plan.steps:
        if step.wait_for == name and (job := state.jobs[step.step_id]).purpose == "wait" and not job.ending:
            withdraw(draft, job, "The signal has come after all.")
            if state.held:
                draft.emit(e.Scheduled(job.id, "wait"))
            else:
                _stop_waiting(draft, job)


def _stop_waiting(draft: Draft, job: Job) -> None:
    name, timeout = job.step.wait_for, job.step.timeout
    if name and timeout and name not in draft.state.signals:
        raise Refusal("timeout", f"The signal {name} did not come within {spell_duration(timeout.total_seconds())}.")
    flow.finish(draft, job, e.Ended(job.id, "success", draft.state.signals[name] if name else None))


def _fan_out(draft: Draft, job: Job, gate: Gate) -> None:
    if job.items is None:
        items, limits = resolve(job.step.for_each, plan_scope(draft)), gate.limits()
        if not isinstance(items, list):
            raise Refusal("invalid_args", f"for_each takes a list, and {job.step.for_each} is not one.")
        if len(items) > limits.items:
            raise Refusal("invalid_args", f"for_each has {len(items):,} items. {limits.stated('items')}")
        draft.emit(e.Expanded(job.id, draft.keep(items), len(items), min(job.step.parallel, limits.parallel)))
    draft.emit(e.Parked(job.id, "its items"))
