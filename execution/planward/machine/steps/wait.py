"""The steps that only wait: a `sleep`, and a `wait_for` a signal."""

import re
from collections.abc import Iterator
from datetime import datetime

from planward.contracts.durations import spell_duration
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.plan import time_or_duration
from planward.contracts.references import resolve
from planward.contracts.values import Json, digest
from planward.machine import events as e
from planward.machine.escalations import withdraw
from planward.machine.job import PLAN, Job, path_in
from planward.machine.plan import scheduler
from planward.machine.plan.graph import Graph, graph_of_procedure
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Refusal
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction

_IN_A_GROUP = re.compile(r"(?P<group>(?P<step>[\w-]+)(?:\[(?P<index>0|[1-9][0-9]{0,8})\])?)\.(?P<rest>.+)", re.DOTALL)


def begin(tx: Transaction, job: Job) -> None:
    step = job.step
    if step.sleep is not None:
        tx.emit(e.Scheduled(job.id, "wait", _end_of_sleep(tx, job), "its sleep to end"))
    elif (name := signal_of(job)) in tx.state.signals:
        end(tx, job)
    else:
        due = tx.now + step.timeout.total_seconds() if step.timeout else None
        tx.emit(e.Scheduled(job.id, "wait", due, f"the signal {name}"))


def _end_of_sleep(tx: Transaction, job: Job) -> float:
    written = job.step.sleep
    try:
        until = time_or_duration(resolve(written, plan_scope(tx, job)) if isinstance(written, str) else written)
    except ValueError as error:
        raise Refusal("invalid_args", f"sleep: {error}") from None
    return max(until.timestamp(), tx.now) if isinstance(until, datetime) else tx.now + until.total_seconds()


def signal_of(job: Job) -> str | None:
    return job.step.wait_for and path_in(job.within, job.step.wait_for)


def signal(tx: Transaction, name: str, data: Json) -> None:
    """A signal comes once and stays, for every step that waits for it then or later."""
    state = tx.state
    if name in state.signals and state.signals[name] == digest(data):
        return
    if not any(_waiters(state, state.graph, PLAN, name)):
        awaited = {*state.graph.waits, *filter(None, map(signal_of, state.jobs))}
        hint = did_you_mean(name, awaited) or (f" Its signals are {quoted(sorted(awaited), 200)}." if awaited else "")
        raise PlanwardError("invalid_action", f"No step waits for {quoted(name)}.{hint}")
    scheduler.heed_deadline(tx)
    if name in state.signals or state.ending or state.stopping:
        stopped = f"is continued by {quoted(state.successor, 210)}" if state.successor else "has stopped"
        why = "has had it already, with other data" if name in state.signals else stopped
        raise PlanwardError("invalid_action", f"The signal {quoted(name)} was not taken: the plan {why}.")
    _deliver(tx, name, data)


def call_back(tx: Transaction, name: str, data: Json) -> str | None:
    """Returns the plan to pass it on to, if any. A plan that has stopped keeps it, since it may be continued."""
    state = tx.state
    if name in state.signals or state.ending == "success":
        signal(tx, name, data)
    elif state.successor:
        return state.successor
    else:
        scheduler.heed_deadline(tx)
        _deliver(tx, name, data)
    return None


def _deliver(tx: Transaction, name: str, data: Json) -> None:
    state = tx.state
    tx.emit(e.Signalled(name, tx.keep(data)))
    for job in (state.jobs[waiter] for waiter in _waiters(state, state.graph, PLAN, name) if waiter in state.jobs):
        if job.purpose == "wait" and not job.ending:
            withdraw(tx, job, "The signal has come after all.")
            if state.held:
                tx.emit(e.Scheduled(job.id, "wait"))
            else:
                end(tx, job)


def _waiters(state: PlanState, graph: Graph, group: str, name: str) -> Iterator[str]:
    """The jobs that wait for a signal, or will if their groups begin."""
    yield from (path_in(group, step_id) for step_id in graph.waits.get(name, ()))
    if not (found := _IN_A_GROUP.fullmatch(name)) or not (step := graph.step(found["step"])):
        return
    leader, inner = path_in(group, step.step_id), path_in(group, found["group"])
    items = state.jobs[leader].for_each if leader in state.jobs else None
    if inner in state.jobs and (opened := state.jobs[inner].group):
        yield from _waiters(state, opened.graph, inner, found["rest"])
    elif (step.for_each is None) != (found["index"] is None) or (
        items and items.items and int(found["index"]) >= items.count
    ):
        return
    elif step.steps:
        yield from _waiters(state, graph.of_group(step), inner, found["rest"])
    elif step.tool and not state.accepted:  # it may be a procedure
        yield path_in(inner, found["rest"])
    elif step.tool and (text := state.specs[state.pins[step.tool]].procedure):
        yield from _waiters(state, graph_of_procedure(text), inner, found["rest"])


def end(tx: Transaction, job: Job) -> None:
    name, timeout = signal_of(job), job.step.timeout
    if name and timeout and name not in tx.state.signals:
        raise Refusal("timeout", f"The signal {name} did not come within {spell_duration(timeout.total_seconds())}.")
    scheduler.finish(tx, job, e.Ended(job.id, "success", tx.state.signals[name] if name else None))
