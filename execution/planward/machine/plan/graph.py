"""The order of a plan's steps, as the one graph that the machine walks.

A step is ready when all that it needs have ended, however they ended. Listed order is a need on the step before, and a
jump ends the steps that it passes as skipped.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from planward.contracts.plan import END, ROLLBACK, Procedure, Step
from planward.contracts.references import BadReference, references_in
from planward.contracts.soundness import templates_of
from planward.contracts.values import Json


class Graph:
    """Of a plan or of a group. It can be built from an unsound plan, which is stored before it is refused."""

    def __init__(self, steps: Sequence[Step], outputs: Json = None, procedure: str | None = None) -> None:
        self.steps, self.outputs = steps, outputs
        self.procedure = procedure  # the text that it was made from, if it is a procedure's
        self._positions = {step.step_id: position for position, step in enumerate(steps)}
        self._groups: dict[str, Graph] = {}
        needs_of: dict[str, set[str]] = {}
        followers: dict[str, list[str]] = {step.step_id: [] for step in steps}
        branched = any(step.needs is not None for step in steps)
        previous: list[str] = []
        for step in steps:
            # In a single line, the steps that a reference names have ended anyway.
            needs = {*(previous if step.needs is None else step.needs), *(steps_read_by(step) if branched else ())}
            needs_of[step.step_id] = needs = {need for need in needs if need in needs_of}
            for need in needs:
                followers[need].append(step.step_id)
            previous = [step.step_id]
        self.needs: Mapping[str, set[str]] = needs_of
        self.followers: Mapping[str, list[str]] = followers

    def of_group(self, step: Step) -> "Graph":
        if step.step_id not in self._groups:
            self._groups[step.step_id] = Graph(step.steps or (), step.outputs)
        return self._groups[step.step_id]

    def step(self, step_id: str) -> Step | None:
        return self.steps[self._positions[step_id]] if step_id in self._positions else None

    def handler_of(self, step: Step) -> str | None:
        """The step that its failure jumps to."""
        return step.handler if step.handler in self._positions else None

    def rolls_back(self, step: Step) -> bool:
        return step.on_failure == ROLLBACK and ROLLBACK not in self._positions

    def jumped_over(self, step: Step, ending: str) -> list[str]:
        """The steps that are skipped when this one ends so."""
        after = until = self._positions[step.step_id] + 1
        before_a_handler = after < len(self.steps) and self.steps[after].step_id in self.handlers
        if ending == "failed" and (handler := self.handler_of(step)):
            until = self._positions[handler]
        elif step.on_success and (ending == "success" or before_a_handler):
            until = len(self.steps) if step.on_success == END else self._positions[step.on_success]
        return [passed.step_id for passed in self.steps[after:until]]

    def later_than(self, step_id: str) -> set[str]:
        """The steps that can only start once this one has ended."""
        reached, ahead = set[str](), [step_id]
        while ahead:
            ahead += (new := set(self.followers[ahead.pop()]) - reached)
            reached |= new
        return reached

    def position(self, step_id: str) -> int:
        return self._positions[step_id]

    @cached_property
    def waits(self) -> dict[str, list[str]]:
        """The steps that wait for each signal."""
        found: dict[str, list[str]] = {}
        for step in self.steps:
            if step.wait_for:
                found.setdefault(step.wait_for, []).append(step.step_id)
        return found

    @cached_property
    def handlers(self) -> set[str | None]:
        return {step.handler for step in self.steps}


@lru_cache(maxsize=256)
def graph_of_procedure(text: str) -> Graph:
    procedure = Procedure.model_validate_json(text)
    return Graph(procedure.steps, procedure.outputs, text)


def steps_read_by(step: Step) -> set[str]:
    """For a group, those outside it that any of its steps reads."""
    names = steps_named_in(templates_of(step))
    if step.steps:
        inside = steps_named_in(step.outputs).union(*map(steps_read_by, step.steps))
        names |= inside - {inner.step_id for inner in step.steps}
    return names


def steps_named_in(template: Json) -> set[str]:
    with suppress(BadReference):
        paths = [reference.path for reference in references_in(template)]
        return {str(path[1]) for path in paths if path[0] == "steps" and len(path) > 1}
    return set()
