"""The order of a plan's steps, as the one graph that the machine walks.

A step is ready when all that it needs have ended, however they ended. Listed order is a need on the step before, and a
jump ends the steps that it passes as skipped.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from planward.contracts.plan import END, ExecutionPlan, Step
from planward.contracts.references import BadReference, references_in
from planward.contracts.soundness import templates_of


class Edge(NamedTuple):
    """A way from a step to a later one, or with no `target` to the plan's end."""

    source: str
    target: str | None
    kind: Literal["next", "jump", "otherwise", "fails"]


class Graph:
    """It can be built from an unsound plan, which is stored before it is refused."""

    def __init__(self, plan: ExecutionPlan) -> None:
        self._steps = plan.steps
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
        before_a_handler = after < len(self._steps) and self._steps[after].step_id in self._handlers
        if ending == "failed" and step.handler:
            until = self._positions[step.handler]
        elif step.on_success and (ending == "success" or before_a_handler):
            until = len(self._steps) if step.on_success == END else self._positions[step.on_success]
        return [passed.step_id for passed in self._steps[after:until]]

    def edges(self) -> Iterator[Edge]:
        """Every way that the plan can go, for drawing it."""
        for step in self._steps:
            followers = self.followers[step.step_id]
            if step.on_success:
                yield Edge(step.step_id, None if step.on_success == END else step.on_success, "jump")
                # A step that is skipped or continued takes no jump, unless it would fall into a handler.
                if not (step.when or step.on_failure == "continue") or self.jumped_over(step, "skipped"):
                    followers = []
            for follower in followers:
                yield Edge(step.step_id, follower, "otherwise" if step.on_success else "next")
            if step.handler:
                yield Edge(step.step_id, step.handler, "fails")

    def position(self, step_id: str) -> int:
        return self._positions[step_id]

    def run_from(self, first: str, longest: int) -> list[str]:
        """`first` and the steps that follow it one after another, with no branch or join between."""
        run = [first]
        while len(run) < longest:
            followers = self.followers.get(run[-1], [])
            if len(followers) != 1 or len(self.needs[followers[0]]) != 1:
                break
            run += followers
        return run

    @cached_property
    def _handlers(self) -> set[str | None]:
        return {step.handler for step in self._steps}


def steps_read_by(step: Step) -> set[str]:
    with suppress(BadReference):
        paths = [reference.path for reference in references_in(templates_of(step))]
        return {str(path[1]) for path in paths if path[0] == "steps" and len(path) > 1}
    return set()
