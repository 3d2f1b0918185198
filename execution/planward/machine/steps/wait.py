"""The steps that only wait: a `sleep`, and a `wait_for` a signal."""

from planward.contracts.durations import spell_duration
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine.escalations import withdraw
from planward.machine.job import Job
from planward.machine.plan import scheduler
from planward.machine.ports import Refusal
from planward.machine.transaction import Transaction


def begin(tx: Transaction, job: Job) -> None:
    step = job.step
    if step.sleep is not None:
        tx.emit(e.Scheduled(job.id, "wait", tx.now + step.sleep.total_seconds(), "its sleep to end"))
    elif step.wait_for in tx.state.signals:
        end(tx, job)
    else:
        due = tx.now + step.timeout.total_seconds() if step.timeout else None
        tx.emit(e.Scheduled(job.id, "wait", due, f"the signal {step.wait_for}"))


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
                end(tx, job)


def end(tx: Transaction, job: Job) -> None:
    name, timeout = job.step.wait_for, job.step.timeout
    if name and timeout and name not in tx.state.signals:
        raise Refusal("timeout", f"The signal {name} did not come within {spell_duration(timeout.total_seconds())}.")
    scheduler.finish(tx, job, e.Ended(job.id, "success", tx.state.signals[name] if name else None))
