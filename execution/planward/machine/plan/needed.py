"""What the rest of a plan reads of a step's output, which a person has to give when they mark the step as done."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from planward.contracts.errors import Location, Problem, location_of, spell
from planward.contracts.plan import Step
from planward.contracts.references import BadReference, Reference, references_in, split
from planward.contracts.soundness import templates_of
from planward.contracts.values import Json
from planward.machine.job import PLAN, Job, path_in
from planward.machine.state import PlanState

EACH = "*"  # in a path, every item of a list
_NAMED = 3


class Need(NamedTuple):
    """With an empty `path`, the output as a whole. If it `is_certain`, the plan as written cannot end well without."""

    path: Location
    readers: tuple[str, ...]
    is_certain: bool

    @property
    def name(self) -> str:
        return spell(("output", *self.path)).replace(f'["{EACH}"]', f"[{EACH}]")

    @property
    def who(self) -> str:
        more = len(self.readers) - _NAMED
        return ", ".join(self.readers[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")

    def is_met_by(self, output: Json) -> bool:
        return output is not None and _has(output, self.path)


_Read = tuple[Location, str, bool]
UNDO = "the undo"


def needs_of(state: PlanState, job: Job, undo_reads: Sequence[str] = ()) -> list[Need]:
    """`undo_reads` is from the tool's listing, since a rollback uses the undo that the tool has by then."""
    if job.undoes or job.id == PLAN:
        return []
    declared = job.step.agent.outputs if job.step.agent else ()
    reads: list[_Read] = [((name,), "the step's own outputs", True) for name in declared]
    reads += [*_reads_of(state, job), *((location_of(path), UNDO, False) for path in undo_reads)]
    readers: dict[Location, dict[str, None]] = {}
    for path, reader, _ in reads:
        readers.setdefault(path, {})[reader] = None
    certain = {path for path, _, is_certain in reads if is_certain}
    return [Need(path, tuple(names), path in certain) for path, names in readers.items()]


def unmet(needs: Sequence[Need], output: Json) -> list[Problem]:
    return [
        Problem((), f"{need.name} is missing. It is needed by {need.who}.")
        for need in needs
        if not need.is_met_by(output)
    ]


def _reads_of(state: PlanState, job: Job) -> Iterator[_Read]:
    if job.given or state.stopping_above(job):  # only its agent reads it, or no step is to start
        return
    if job.index is not None:
        for path, reader, is_certain in _reads_of(state, state.leader_of(job)):
            if path and str(path[0]) in (EACH, str(job.index)):
                yield path[1:], reader, is_certain
        return
    if not job.is_step:  # such as an inherited write, whose id a step of this plan may have too
        return
    graph, name = state.graph_in(job.within), job.step.step_id
    is_straight = not any(step.on_success for step in graph.steps)
    for step in graph.steps:
        if step.step_id != name and not state.jobs[path_in(job.within, step.step_id)].ending:
            will_run = is_straight and not (step.when or step.on_failure or step.fallback)
            for path, is_certain in _read_by(step, name):
                yield path, f"step {step.step_id}", will_run and is_certain
    whose = f"the outputs of {job.within}" if job.within else "the plan's outputs"
    yield from ((path, whose, True) for path in _paths(graph.outputs, "steps", name, "output"))
    if job.within and graph.outputs is None and graph.steps[-1].step_id == name:  # so it is its group's output
        yield from _reads_of(state, state.jobs[job.within])


def _read_by(step: Step, name: str) -> Iterator[tuple[Location, bool]]:
    """An expression may have a default, and a list may be empty, so only a plain step's arguments are certain."""
    for part, template in templates_of(step).items():
        is_certain = part == "for_each" or (part == "args" and step.for_each is None)
        yield from ((path, is_certain) for path in _paths(template, "steps", name, "output"))
    inner = step.steps or []
    if isinstance(step.for_each, str) and len(split(step.for_each)) == 1:
        templates = [templates_of(step), step.outputs, *(templates_of(one) for one in inner if one.for_each is None)]
        for items in _paths(step.for_each, "steps", name, "output"):
            yield from (((*items, EACH, *path), False) for path in _paths(templates, "item") if path)
    if all(one.step_id != name for one in inner):  # else the name means that one
        yield from ((path, False) for one in inner for path, _ in _read_by(one, name))
        yield from ((path, False) for path in _paths(step.outputs, "steps", name, "output"))


def _paths(template: Json, *start: str) -> Iterator[Location]:
    with suppress(BadReference):
        for reference in references_in(template):
            if tuple(map(str, reference.path[: len(start)])) == start:
                yield reference.path[len(start) :]


def _has(value: Json, path: Location) -> bool:
    if not path:
        return True
    if path[0] == EACH and isinstance(value, list):
        return all(_has(item, path[1:]) for item in value)
    try:
        return _has(Reference(path[:1]).read(value), path[1:])
    except BadReference:
        return False
