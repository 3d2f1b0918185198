"""What a step does before any call: its condition, its fan-out, its sleep or its wait for a signal."""

from planward.contracts.durations import spell_duration
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.references import resolve
from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine.cases import withdraw
from planward.machine.plan import scheduler
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Gate, Refusal
from planward.machine.state import Job
from planward.machine.transaction import Transaction


def leads_to_a_call(tx: Transaction, job: Job, gate: Gate) -> bool:
    """Begin a step that has made no call yet. False if it is one that makes none, or not now."""
    step = job.step
    if job.purpose == "wait":
        _stop_waiting(tx, job)
    elif step.when and not (job.items or job.turn.moves) and not gate.holds(step.when, plan_scope(tx)):
        scheduler.finish(tx, job, e.Ended(job.id, "skipped"))
    elif step.sleep is not None:
        tx.emit(e.Scheduled(job.id, "wait", tx.now + step.sleep.total_seconds(), "its sleep to end"))
    elif step.wait_for in tx.state.signals:
        _stop_waiting(tx, job)
    elif step.wait_for:
        due = tx.now + step.timeout.total_seconds() if step.timeout else None
        tx.emit(e.Scheduled(job.id, "wait", due, f"the signal {step.wait_for}"))
    elif step.agent:
        resolve(step.agent.prompt, plan_scope(tx))  # so that a missing value fails the step before any request
        tx.emit(e.Parked(job.id, "its agent"))
    elif step.for_each is not None:
        _fan_out(tx, job, gate)
    else:
        return True
    return False


def signal(tx: Transaction, name: str, data: Json) -> None:
    """A signal comes once and stays, for every step that waits for it then or later."""
    state = tx.state
    if name in state.signals and state.signals[name] == digest(data):
        return
    awaited = {step.wait_for for step in state.plan.steps if step.wait_for}
    if name not in awaited:
        hint = did_you_mean(name, awaited) or (f" Its signals are {quoted(sorted(awaited), 200)}." if awaited else "")
        raise PlanwardError("invalid_action", f"No step waits for {quoted(name)}.{hint}")
    scheduler.heed_deadline(tx)
    if name in state.signals or state.ending or state.stopping:
        why = "has had it already, with other data" if name in state.signals else "has stopped"
        raise PlanwardError("invalid_action", f"The signal {quoted(name)} was not taken: the plan {why}.")
    tx.emit(e.Signalled(name, tx.keep(data)))
    for step in state.plan.steps:
        if step.wait_for == name and (job := state.jobs[step.step_id]).purpose == "wait" and not job.ending:
            withdraw(tx, job, "The signal has come after all.")
            if state.held:
                tx.emit(e.Scheduled(job.id, "wait"))
            else:
                _stop_waiting(tx, job)


def _stop_waiting(tx: Transaction, job: Job) -> None:
    name, timeout = job.step.wait_for, job.step.timeout
    if name and timeout and name not in tx.state.signals:
        raise Refusal("timeout", f"The signal {name} did not come within {spell_duration(timeout.total_seconds())}.")
    scheduler.finish(tx, job, e.Ended(job.id, "success", tx.state.signals[name] if name else None))


def _fan_out(tx: Transaction, job: Job, gate: Gate) -> None:
    if job.items is None:
        items, limits = resolve(job.step.for_each, plan_scope(tx)), gate.limits()
        if not isinstance(items, list):
            raise Refusal("invalid_args", f"for_each takes a list, and {job.step.for_each} is not one.")
        if len(items) > limits.items:
            raise Refusal("invalid_args", f"for_each has {len(items):,} items. {limits.stated('items')}")
        tx.emit(e.Expanded(job.id, tx.keep(items), len(items), min(job.step.parallel, limits.parallel)))
    tx.emit(e.Parked(job.id, "its items"))
