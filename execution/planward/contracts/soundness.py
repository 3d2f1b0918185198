"""Everything that can be checked about a plan without knowing the tools."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from pydantic import ValidationError

from planward.contracts.conditions import BadCondition, bounded_expression
from planward.contracts.errors import Location, PlanwardError, Problem, did_you_mean, quoted
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.options import problems_in
from planward.contracts.ordering import disorder
from planward.contracts.plan import ExecutionPlan, Step
from planward.contracts.references import BadReference, Reference, references_in, texts_in
from planward.contracts.values import Json, json_problems, size_of

Check = Callable[[ExecutionPlan], Iterable[Problem]]

MAX_PROBLEMS = 200
_STEP_FIELDS = ("output", "status", "verified")


def parse_plan(data: object, *checks: Check, limits: Limits = DEFAULT_LIMITS) -> ExecutionPlan:
    """Read a plan, or raise one error that lists what is wrong with its shape and all that `checks` find."""
    if isinstance(data, ExecutionPlan):
        data = data.model_dump(exclude_defaults=True)
    _require_within(data, limits)
    problems: list[Problem] = []
    try:
        plan: ExecutionPlan | None = ExecutionPlan.model_validate(data)
    except ValidationError as error:
        problems = problems_in(error)
        plan = _well_formed_part(data, problems)
    if plan:
        broken = {_part_of(problem) for problem in problems}
        found = (problem for check in checks for problem in check(plan) if _part_of(problem) not in broken)
        problems += islice(found, MAX_PROBLEMS)
    if problems or not plan:
        raise PlanwardError.listing("invalid_plan", in_plan_order(problems))
    return plan


def _require_within(data: object, limits: Limits) -> None:
    """The cheapest checks come first, so that a huge plan is refused quickly."""
    steps = data.get("steps") if isinstance(data, dict) else None
    if isinstance(steps, list) and (problems := too_many_steps(len(steps), limits)):
        raise PlanwardError.listing("invalid_plan", problems)
    with suppress(ValueError, TypeError, RecursionError):  # what is not JSON is named below
        if (size := size_of(data)) > limits.plan_size:
            raise PlanwardError("too_large", f"The plan has {size:,} bytes. {limits.stated('plan_size')}")
    if problems := list(islice(json_problems(data, depth=limits.depth), MAX_PROBLEMS)):
        raise PlanwardError.listing("invalid_plan", problems)


def too_many_steps(count: int, limits: Limits) -> list[Problem]:
    return [Problem(("steps",), f"There are {count:,} steps. {limits.stated('steps')}")] if count > limits.steps else []


def in_plan_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: _part_of(problem)[1:])[:MAX_PROBLEMS]


def _part_of(problem: Problem) -> Location:
    """The step or the top-level field that a problem is in."""
    return problem.location[: 2 if problem.location[:1] == ("steps",) else 1]


def _well_formed_part(data: Json, problems: list[Problem]) -> ExecutionPlan | None:
    """The plan with stand-ins for its malformed steps, so that one typo does not hide the other problems."""
    broken = {_part_of(problem) for problem in problems}
    if broken & {(), ("steps",)}:
        return None
    steps = list(data["steps"])
    for position, step in enumerate(steps):
        if ("steps", position) in broken:
            name = step.get("step_id", step.get("id")) if isinstance(step, dict) else None
            steps[position] = Step(tool="").model_copy(update={"step_id": str(name or "")})
    fields = {name: value for name, value in data.items() if (name,) not in broken}
    return ExecutionPlan.model_validate(fields | {"steps": steps})


def unsound(plan: ExecutionPlan) -> Iterator[Problem]:
    """Repeated ids, an order that cannot be walked, and references and conditions that can never have a value."""
    positions: dict[str, int] = {}
    for position, step in enumerate(plan.steps):
        if (first := positions.setdefault(step.step_id, position)) != position:
            yield Problem(("steps", position, "step_id"), f"steps[{first}] has the id {quoted(step.step_id)} too.")
    yield from disorder(plan, positions)
    for position, step in enumerate(plan.steps):
        for location, text in texts_in(templates_of(step), ("steps", position)):
            has_item = step.for_each is not None and location[2] not in ("when", "for_each")
            yield from _reference_problems(location, text, plan, positions, position, has_item)
        if not (isinstance(step.for_each, list | None) or _is_one_reference(step.for_each)):
            yield Problem(("steps", position, "for_each"), "It takes a list, or one reference to a list.")
        if step.agent:
            yield from (problem.under("steps", position, "agent") for problem in step.agent.problems())
        try:
            if step.when is not None:
                bounded_expression(step.when)
        except BadCondition as error:
            yield Problem(("steps", position, "when"), str(error))
    for location, text in texts_in(plan.outputs, ("outputs",)):
        yield from _reference_problems(location, text, plan, positions, len(plan.steps), False)


def _is_one_reference(template: Json) -> bool:
    return isinstance(template, str) and bool(re.fullmatch(r"\$\{(?:(?!\$\{).)*\}", template))


def _reference_problems(
    location: Location, text: str, plan: ExecutionPlan, positions: dict[str, int], position: int, has_item: bool
) -> Iterator[Problem]:
    try:
        for reference in references_in(text):
            if not (has_item and reference.path[0] == "item"):
                _check_reference(reference, plan, positions, position)
    except BadReference as error:
        yield Problem(location, str(error))


def templates_of(step: Step) -> dict[str, Json]:
    """The parts of a step that may hold references, under their names in the plan."""
    return {
        "when": step.when,
        "for_each": step.for_each,
        "args": step.args,
        "agent": step.agent.prompt if step.agent else None,
        "idempotency_key": step.idempotency_key,
        "fallback": {"args": step.fallback.args} if step.fallback else None,
    }


def _check_reference(reference: Reference, plan: ExecutionPlan, positions: dict[str, int], position: int) -> None:
    match reference.path:
        case ("plan_id",):
            pass
        case ("item", *_):
            raise BadReference(f"{reference} has a value only in the call of a step that has for_each.")
        case ("inputs", *_):
            reference.read({"inputs": plan.inputs})
        case ("steps", name, *_) if str(name) not in positions:
            raise BadReference(f"{reference}: there is no step {quoted(name)}.{did_you_mean(name, positions)}")
        case ("steps", name, *_) if positions[str(name)] >= position:
            raise BadReference(f"{reference}: a reference names an earlier step only. Move {quoted(name)} up.")
        case ("steps", _, "output" | "verified", *_) | ("steps", _, "status"):
            pass
        case ("steps", *rest):
            hint = did_you_mean(rest[1], _STEP_FIELDS) if len(rest) > 1 else ""
            raise BadReference(f"{reference}: a step has an output, a status and what was verified.{hint}")
        case (root, *_):
            hint = did_you_mean(root, ("inputs", "steps", "plan_id"))
            raise BadReference(f"{reference}: a reference starts with inputs, steps or plan_id.{hint}")
