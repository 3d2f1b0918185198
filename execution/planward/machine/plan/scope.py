"""What references can read at a point in a plan. An output is fetched only when a reference asks for it."""

from collections.abc import Callable, Iterator, Mapping

from planward.contracts import callbacks
from planward.contracts.references import BadReference, Scope, map_texts, references_in, resolve
from planward.contracts.values import Json, json_problems
from planward.machine.job import PLAN, Job, path_in
from planward.machine.projections import step_status
from planward.machine.transaction import Transaction


class _Lazy(Mapping[str, Json]):
    """The names that a group has, over those of the groups around it."""

    def __init__(self, names: Mapping[str, object], read: Callable[[str], Json], outer: Mapping[str, Json]) -> None:
        self._names, self._read, self._outer = names, read, outer

    def __getitem__(self, name: str) -> Json:
        return self._read(name) if name in self._names else self._outer[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names or name in self._outer

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._names, *self._outer]))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def plan_scope(tx: Transaction, job: Job, *, as_asked: bool = False) -> Scope:
    """For the job's own templates. `as_asked`, it is as if no reviewer had amended the procedures around it."""
    scope = _scope_in(tx, job.within, as_asked=as_asked)
    if job.index is not None and not job.given:
        items = tx.state.leader_of(job).for_each.items
        assert items
        scope["item"] = tx.values[items][job.index] if items in tx.values else tx.world.item(items, job.index)
    return scope


def output_of(tx: Transaction, group: str = PLAN) -> Json:
    """Its `outputs`. A value from a step that was skipped or failed is null, since a branch may not be taken."""
    state = tx.state

    def if_taken(text: str) -> str | None:
        read = [ref.path for ref in references_in(text) if ref.path[0] == "steps" and ref.path[2] != "status"]
        steps = (state.step_named(str(path[1]), group) for path in read)
        return text if all(step and step.ending == "success" for step in steps) else None

    output = resolve(map_texts(state.graph_in(group).outputs, if_taken), _scope_in(tx, group))
    for problem in json_problems(output):  # a deep value in a deep template
        raise BadReference(str(problem))
    return output


def _scope_in(tx: Transaction, group: str, *, as_asked: bool = False) -> dict[str, Json]:
    state = tx.state
    scope: dict[str, Json]
    if group == PLAN:
        scope = {"plan_id": state.plan_id, "inputs": state.plan.inputs}
    elif (job := state.jobs[group]).step.steps:
        scope = dict(plan_scope(tx, job, as_asked=as_asked))
    else:
        scope = {"plan_id": state.plan_id, "inputs": tx.value(job.value or job.args)}
        if as_asked and job.given:
            scope["inputs"] = scope["inputs"] | tx.value(job.given)
        elif as_asked:
            scope["inputs"] = scope["inputs"] | resolve(job.step.args, plan_scope(tx, job, as_asked=True))

    def fields_of(step_id: str) -> Json:
        step = state.jobs[path_in(group, step_id)]
        fields: dict[str, Json] = {"status": step_status(step)}
        if step.ending == "success":
            fields["output"] = tx.value(step.output)
        if step.verified:
            fields["verified"] = tx.value(step.verified)
        return fields

    def url_for(signal: str) -> str:
        return callbacks.url_for(tx.value(state.issuer), path_in(group, signal))

    graph = state.graph_in(group)
    scope["steps"] = _Lazy(graph.needs, fields_of, scope.get("steps", {}))
    if state.issuer:
        scope["callbacks"] = _Lazy(graph.waits, url_for, scope.get("callbacks", {}))
    return scope
