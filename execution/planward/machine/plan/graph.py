"""The order of a plan's steps, as the one graph that the machine walks.

A step is ready when all that it needs have ended, however they ended. Listed order is a need on the step before, and a
jump ends the steps that it passes as skipped.
"""

from contextlib import suppress
from functools import cached_property

from planward.contracts.plan import END, ExecutionPlan, Step
from planward.contracts.references import BadReference, references_in
from planward.contracts.soundness import templates_of


class Graph:
    """It can be built from an unsound plan, which is stored before it is refused."""

    def __init__(self, plan: ExecutionPlan) -> None:
        self.steps = plan.steps
        self._positions = {step.step_id: position for position, step in enumerate(plan.steps)}
        self.needs: dict[str, set[str]] = {}
        self.followers: dict[str, list[str]] = {step.step_id: [] for step in plan.steps}
        branched = any(step.needs is not None for step in plan.steps)
        previous: list[str] = []
        for step in plan.steps:
            # In a single line, the steps that a reference names have ended anyway.
            needs = {*(previous if step.needs is None else step.needs), *(steps_read_by(step) if branched else ())}
            self.needs[step.step_id] = needs = {need for need in needs if need in self.needs}
            for need in needs:
                self.followers[need].append(step.step_id)
            previous = [step.step_id]

    def jumped_over(self, step: Step, ending: str) -> list[str]:
        """The steps that are skipped when this one ends so."""
        after = until = self._positions[step.step_id] + 1
        before_a_handler = after < len(self.steps) and self.steps[after].step_id in self._handlers
        if ending == "failed" and step.handler:
            until = self._positions[step.handler]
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
    def _handlers(self) -> set[str | None]:
        return {step.handler for step in self.steps}


def steps_read_by(step: Step) -> set[str]:
    with suppress(BadReference):
        paths = [reference.path for reference in references_in(templates_of(step))]
        return {str(path[1]) for path in paths if path[0] == "steps" and len(path) > 1}
    return set()
