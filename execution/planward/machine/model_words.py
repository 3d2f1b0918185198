"""Which parts of a call or an output hold a model's words, so that people are told."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from planward.contracts.agent import ANSWER
from planward.contracts.references import references_in
from planward.contracts.values import Json
from planward.machine.job import PLAN, Job, item_of, path_in
from planward.machine.masking import Values
from planward.machine.state import PlanState


class _Template(NamedTuple):
    text: Json
    group: str  # that it is filled in
    job: Job | None


def in_args(state: PlanState, job: Job, value: Values) -> list[str]:
    """The names of the arguments that a model has chosen, or that the plan fills from its words."""
    if not job.tool or job.undoes or job.request.amendment:
        return []
    return list(value(job.given)) if job.given else _names(state, job.wanted.args, job.within, job)


def in_output(state: PlanState, job: Job) -> list[str]:
    """The same for the fields of a step's output, or of each of its items'."""
    if job.ending != "success" or not state.has_heard_a_model:
        return []
    if item := _first_success(state, job):
        return in_output(state, item)
    if job.is_group:
        outputs = state.graph_in(job.id).outputs
        return in_output(state, state.led_by(job)[-1]) if outputs is None else _names(state, outputs, job.id, job)
    return [ANSWER] if job.turn.has_answered else _names(state, job.step.compute, job.within, job)


def in_plan_output(state: PlanState) -> list[str]:
    return _names(state, state.plan.outputs, PLAN, None) if state.output else []


def _first_success(state: PlanState, step: Job) -> Job | None:
    """A `for_each` step's items are made from one text, so one of them stands for all."""
    items = (state.jobs[item_of(step.id, index)] for index in range(step.for_each.launched))
    return next((item for item in items if item.ending == "success"), None)


def _names(state: PlanState, fields: dict[str, Json] | None, group: str, job: Job | None) -> list[str]:
    if not (fields and state.has_heard_a_model):
        return []
    return [name for name, text in fields.items() if _leads_to_a_model(state, _Template(text, group, job))]


def _leads_to_a_model(state: PlanState, start: _Template) -> bool:
    """Through `compute`, groups, procedures and items. What a tool makes of the words is the tool's own output."""
    ahead, seen = [start], set()
    while ahead:
        text, group, job = ahead.pop()
        for path in (reference.path for reference in references_in(text)):
            if (key := (path, group, job and job.id)) not in seen:
                seen.add(key)
                for source in _sources(state, path, group, job):
                    if source is None:
                        return True
                    ahead.append(source)
    return False


def _sources(state: PlanState, path: Sequence[str | int], group: str, job: Job | None) -> Iterator[_Template | None]:
    """The templates that a reference's value was made from, and None for a model's words."""
    around = [job, *state.above(job)] if job else []
    match path:
        case ["steps", name, "output", *rest] if step := state.step_named(str(name), group):
            yield from _made_of(state, step, rest)
        case ["item", *_]:
            for item in [one for one in around if one.index is not None and not one.given][:1]:
                yield _Template(item.step.for_each, item.within, state.leader_of(item))
        case ["inputs", *rest]:
            callers = [one for one in around if one.group and not one.step.steps and group.startswith(one.id)]
            for caller in callers[:1]:
                yield None if caller.given else _Template(_part(caller.step.args, rest), caller.within, caller)


def _made_of(state: PlanState, job: Job, path: Sequence[str | int]) -> Iterator[_Template | None]:
    if item := _first_success(state, job):
        yield from _made_of(state, item, path[1:])
    elif job.step.agent and job.step.agent.answer and (not path or path[0] == ANSWER):
        yield None
    elif job.step.compute:
        yield _Template(_part(job.step.compute, path), job.within, job)
    elif job.is_group and (graph := state.graph_in(job.id)).outputs is None:
        yield from _made_of(state, state.jobs[path_in(job.id, graph.steps[-1].step_id)], path)
    elif job.is_group:
        yield _Template(_part(graph.outputs, path), job.id, job)


def _part(fields: Json, path: Sequence[str | int]) -> Json:
    return fields.get(path[0]) if path else fields
