"""Which steps have run by the time that another starts, whichever way the plan goes."""

from collections.abc import Sequence

from planward.contracts.plan import END, ROLLBACK, Step


class Routes:
    """Follows the jumps of one list of steps, as `Graph.jumped_over` makes them. Call `leave` for each step in turn.

    What holds on every route to a step is a set of bits, two for each earlier step. With `needs` there are no jumps,
    and a step waits for those that it refers to, so the listed order serves there too.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps, self._positions = steps, {step.step_id: n for n, step in enumerate(steps)}
        self._handlers = {step.handler for step in steps}
        self._ahead: dict[int, int] = {}
        self._now = self._position = self._furthest = 0

    @property
    def may_skip(self) -> bool:
        """Whether a jump can pass over the present step."""
        return self._furthest > self._position

    def has_reached(self, position: int) -> bool:
        return bool(self._now >> 2 * position & 1)

    def has_succeeded(self, position: int) -> bool:
        return bool(self._now >> 2 * position & 2)

    def goes_on(self, step: Step) -> bool:
        """Whether the next step follows its failure."""
        return step.on_failure == "continue" or (step.on_failure == ROLLBACK and ROLLBACK not in self._positions)

    def leave(self) -> None:
        step, after = self._steps[self._position], self._position + 1
        reached = self._now | 1 << 2 * self._position
        onward = len(self._steps) if step.on_success == END else self._positions.get(step.on_success or "", after)
        self._jump(onward, reached | 2 << 2 * self._position)
        if is_conditional(step) or (self.goes_on(step) and step.for_each is None):  # items fail one by one
            before_a_handler = after < len(self._steps) and self._steps[after].step_id in self._handlers
            self._jump(onward if before_a_handler else after, reached)
        if step.handler in self._positions:
            self._jump(self._positions[step.handler], reached)
        self._position, self._now = after, self._ahead.pop(after, -1)  # of a step that no route reaches, all is true

    def _jump(self, target: int, facts: int) -> None:
        self._ahead[target] = self._ahead.get(target, -1) & facts
        self._furthest = max(self._furthest, target)


def is_conditional(step: Step) -> bool:
    return step.when not in (None, "true")
