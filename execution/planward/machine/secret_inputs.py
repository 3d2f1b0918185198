"""Which of a plan's inputs reach a sensitive argument, as far as its text tells before any step has run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from planward.contracts.plan import Step
from planward.contracts.references import Reference, references_in, split, texts_in
from planward.contracts.values import Json
from planward.machine.plan.graph import graph_of_procedure
from planward.machine.state import PlanState

Path: TypeAlias = tuple[str | None, ...]  # None is any item


class _Source(NamedTuple):
    template: Json
    scope: "_Scope"


@dataclass(eq=False)
class _Scope:
    """What the roots of references stand for. With no `inputs` they are the plan's."""

    outputs: dict[str, _Source]
    inputs: _Source | None = None
    items: _Source | None = None
    outer: "_Scope | None" = None

    def output_of(self, step_id: str) -> _Source | None:
        return self.outputs.get(step_id) or (self.outer.output_of(step_id) if self.outer else None)


def secret_inputs(state: PlanState, names: Collection[str]) -> set[Path]:
    """It follows items, procedures' arguments, computed values and groups' outputs, but cannot see through a tool."""
    calls = _calls(state, state.plan.steps, _Scope({})) if names and state.plan.inputs else ()
    paths: list[tuple[Path, _Scope]] = [
        (tuple(map(str, reference.path)), scope)
        for args, scope in calls
        for place, text in texts_in(args)
        if any(part in names for part in place)
        for reference in references_in(text)
    ]
    found, seen = set(), set()
    while paths:
        if (one := paths.pop()) in seen:
            continue
        seen.add(one)
        (root, *rest), scope = one
        if root == "inputs" and not scope.inputs:
            found.add(tuple(rest))
        elif root == "inputs" and scope.inputs:
            paths += _read_by(scope.inputs, tuple(rest))
        elif root == "item" and scope.items:
            paths += _read_by(scope.items, (None, *rest))
        elif root == "steps" and rest and (output := scope.output_of(str(rest[0]))):
            paths += _read_by(output, tuple(rest[2:]))
    return found


def _calls(state: PlanState, steps: list[Step], around: _Scope) -> Iterator[_Source]:
    """The arguments of each call. On the way it tells `around` what the steps' outputs are made of."""
    for step in steps:
        items = around.items if step.for_each is None else _Source(step.for_each, around)
        scope = _Scope({}, around.inputs, items, around)
        yield from (_Source(call.args, scope) for call in (step, step.fallback) if call)
        spec = state.specs.get(state.pins.get(step.tool or "", ""))
        outputs: Json = step.outputs
        body, inner = step.steps, scope
        if spec and spec.procedure:
            graph = graph_of_procedure(spec.procedure)
            body, outputs, inner = list(graph.steps), graph.outputs, _Scope({}, _Source(step.args, scope))
        if body:
            yield from _calls(state, body, inner)
            outputs = f"${{steps.{body[-1].step_id}.output}}" if outputs is None else outputs
        # Any part of a computed value may come of any part of what its expression reads.
        made = {name: f"({text})" for name, text in step.compute.items()} if step.compute else outputs
        around.outputs[step.step_id] = _Source(made if step.for_each is None else {None: made}, inner)


def _read_by(source: _Source, path: Path) -> Iterator[tuple[Path, _Scope]]:
    """The references that give the value at this path in a template."""
    template, scope = source
    if path and isinstance(template, dict | list):
        for part in parts_at(template, path[0]):
            yield from _read_by(_Source(template[part], scope), path[1:])
        return
    is_whole = isinstance(template, str) and [type(piece) for piece in split(template)] == [Reference]
    for reference in references_in(template):
        yield (*map(str, reference.path), *(path if is_whole else ())), scope


def parts_at(data: dict[Json, Json] | list[Json], part: str | None) -> list[Json]:
    """The keys or indexes that one part of a path stands for."""
    if isinstance(data, dict):
        return list(data) if part is None or None in data else [part] * (part in data)
    if part is None:
        return list(range(len(data)))
    return [int(part)] if part.isdecimal() and len(part) < 10 and int(part) < len(data) else []
