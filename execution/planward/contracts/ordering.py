"""Checks on the order of a plan's steps. Every need points back and every jump forward, so there can be no cycle."""

from collections.abc import Iterable, Iterator, Sequence

from planward.contracts.errors import Location, Problem, did_you_mean, known_as, quoted
from planward.contracts.plan import END, HANDLINGS, ROLLBACK, Step

_OTHER_WORDS = {
    "stop": "abort fail halt raise throw error exit terminate cancel end",
    "continue": "ignore skip proceed next warn log",
    "escalate": "ask human manual pause review notify alert",
    ROLLBACK: "undo compensate revert",
    END: "stop done finish exit complete return terminate",
}
_ELSEWHERE = {
    ("on_failure", "retry"): "Retries come first, and have a field of their own: write retry: 3.",
    ("on_failure", "fallback"): "A fallback comes first, and has a field of its own: write fallback: {tool: …}.",
    ("on_success", "continue"): "The next step follows anyway: leave on_success out.",
    ("on_success", "next"): "The next step follows anyway: leave on_success out.",
}


def disorder(steps: Sequence[Step], positions: dict[str, int]) -> Iterator[Problem]:
    with_needs = next((n for n, step in enumerate(steps) if step.needs is not None), None)
    for position, step in enumerate(steps):
        for index, need in enumerate(step.needs or ()):
            at = ("steps", position, "needs", index)
            if need not in positions:
                yield _unknown(at, need, positions)
            elif positions[need] >= position:
                yield Problem(at, f"A step needs earlier steps only, which rules out cycles. Move {quoted(need)} up.")
        # A tool may be a procedure. If it is not, the check against the tools says so.
        may_roll_back = step.steps or (step.tool is not None and ROLLBACK not in positions)
        for field, words in (("on_failure", HANDLINGS + (ROLLBACK,) * bool(may_roll_back)), ("on_success", (END,))):
            if (target := getattr(step, field)) is None:
                continue
            here = ("steps", position, field)
            if target in words and positions.get(target, -1) > position:
                yield Problem(here, f"{quoted(target)} is a keyword here, and a later step's id too. Rename the step.")
            elif target not in words and target not in positions and (hint := _meant(field, target, words)):
                yield Problem(here, f"There is no step {quoted(target)}.{hint}")
            elif with_needs is not None and (field == "on_success" or target not in words):
                yield Problem(
                    here, f"A plan has jumps or needs, and steps[{with_needs}] has needs. Use `when` instead."
                )
            elif target not in words:
                yield from _jump_problems(steps, here, target, positions, words)


def _meant(field: str, target: str, words: tuple[str, ...]) -> str:
    remedy = _ELSEWHERE.get((field, target.lower()))
    return f" {remedy}" if remedy else known_as(target, _OTHER_WORDS, words)


def _jump_problems(
    steps: Sequence[Step], here: tuple[str, int, str], target: str, known: dict[str, int], words: tuple[str, ...]
) -> Iterator[Problem]:
    _, position, field = here
    if target not in known:
        yield _unknown(here, target, [*words, *known])
    elif known[target] <= position:
        yield Problem(
            here, f"A jump goes forward only, and {quoted(target)} is not later. To repeat a call, use retry."
        )
    elif field == "on_failure" and steps[known[target] - 1].on_success is None:
        message = (
            f"The next step, {quoted(target)}, handles a failure, and this one would fall into it. Add on_success: end."
        )
        yield Problem(("steps", known[target] - 1, "on_success"), message)


def _unknown(location: Location, name: str, known: Iterable[str]) -> Problem:
    return Problem(location, f"There is no step {quoted(name)}.{did_you_mean(name, known)}")
