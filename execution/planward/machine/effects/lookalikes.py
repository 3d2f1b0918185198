"""Calls that equal no earlier write, and yet may repeat one. A person must approve those.

An earlier write is one that the plan has inherited, or that a worker has put back, and that no job has taken.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from planward.contracts.plan import Step
from planward.contracts.references import BadReference, resolve
from planward.contracts.values import digest
from planward.machine.effects import arguments, inheritance, rewinds
from planward.machine.job import UNDO, Job
from planward.machine.limits.routing import describe
from planward.machine.plan.graph import graph_of_procedure
from planward.machine.plan.scope import plan_scope
from planward.machine.ports import Arguments, Gate, Refusal
from planward.machine.state import ANY, PlanState
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction


def reason_to_ask(tx: Transaction, gate: Gate, job: Job, args: Arguments) -> str | None:
    effect = tx.spec(job).effect
    if effect == "read" or not (tx.state.inheritance or rewinds.has_put_back(tx)):
        return None
    slip = effect != "idempotent" and (_other_arguments(tx, job) or _other_callback(tx, job, args))
    return slip or _fallback_over_a_write(tx, job) or _write_over_a_fallback(tx, gate, job)


def _other_arguments(tx: Transaction, job: Job) -> str | None:
    state, tool = tx.state, job.prepared.tool
    if source := next(chain(state.inherited(name_of(tool), job.id), state.inherited(tool, inheritance.UNCLEAR)), None):
        did = "has called" if source.is_applied else "may have called"
        return f"An earlier plan {did} {name_of(tool)} with other arguments: see {source.id}. Call it again?"
    return None


def _other_callback(tx: Transaction, job: Job, args: Arguments) -> str | None:
    """A callback's URL has its step's path, so it changes when a group is renamed or an item moves."""
    tool, value, given = job.prepared.tool, *map(arguments.but_for_callbacks, (args.value, args.given))
    is_inherited = value and any(tx.state.inherited(tool, value))
    if is_inherited or (given and rewinds.put_back_for(tx, job, tool, given)):
        return f"This call of {name_of(tool)} was made before, with another callback's URL. Call it again?"
    return None


def _fallback_over_a_write(tx: Transaction, job: Job) -> str | None:
    """The group may have made it under another name, or in another item's place."""
    state, primary = tx.state, job.request.primary
    if not (primary and job.group):
        return None
    tools = set(_tools_in(state, job.group.graph.steps))
    inherited = ((one.id, one.label) for tool in sorted(tools) for one in state.inherited(tool, ANY))
    put_back = ((writes[-1].job, name_of(writes[-1].intent.tool)) for writes in rewinds.leftovers(tx, state))
    for source, tool in chain(inherited, put_back):
        if tool in tools and not source.endswith(UNDO):
            return f"{source} has called {tool} before, perhaps for this group. Call its fallback all the same?"
    return None


def _write_over_a_fallback(tx: Transaction, gate: Gate, job: Job) -> str | None:
    """A group that has changed since it fell back is not recognised at its start."""
    state = tx.state
    for group in _unwritten_groups(tx, job):
        is_in_its_place = any(state.inherited(arguments.GROUP, group.id)) or rewinds.writes_of(tx, state, group.id)
        if is_in_its_place or _has_an_equal_fallback(tx, gate, group):
            return f"An earlier write may have been made as the fallback of {group.id}. Make this call too?"
    return None


def _unwritten_groups(tx: Transaction, job: Job) -> Iterator[Job]:
    for group in () if tx.spec(job).procedure else tx.state.above(job):  # a procedure's own writes come here
        if group.is_group and not any(
            one.may_stand or one.writing or one.deduplicated for one in tx.state.below(group)
        ):
            yield group


def _has_an_equal_fallback(tx: Transaction, gate: Gate, group: Job) -> bool:
    if fallback := group.step.fallback:
        with suppress(BadReference, Refusal):
            describe(tx, gate, tool := tx.state.pins[fallback.tool])
            args = gate.read(tool, given := resolve(fallback.args, plan_scope(tx, group)))
            is_inherited = inheritance.equal_to(tx, gate, group, tool, args)
            return bool(is_inherited or rewinds.put_back_for(tx, group, tool, digest(given)))
    return False


def refuse_if_fallen_back(tx: Transaction, job: Job) -> None:
    """The store may have gone back to when a group was open, and an approval of its step stood."""
    for group in _unwritten_groups(tx, job) if job.within and rewinds.has_put_back(tx) else ():
        if group.step.fallback:
            call = arguments.call_of_group(tx, group) if group.step.steps else group.prepared[:2]
            if rewinds.put_back_for(tx, group, *call):
                raise Refusal("rejected", f"{group.id} had turned to its fallback before the store went backwards.")


def _tools_in(state: PlanState, steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield from _tools_in(state, step.steps or ())
        actions = step.agent.allowed_actions if step.agent else ()
        for tool in filter(None, (step.tool, step.fallback.tool if step.fallback else None, *actions)):
            yield name_of(tool)
            if (spec := state.specs.get(state.pins[tool])) and spec.procedure:
                yield from _tools_in(state, graph_of_procedure(spec.procedure).steps)
