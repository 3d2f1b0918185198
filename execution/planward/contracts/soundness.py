"""Everything that can be checked about a plan without knowing the tools."""

import re
from collections import ChainMap
from collections.abc import Callable, Container, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from pydantic import ValidationError

from planward.contracts.conditions import BadCondition, bounded_expression
from planward.contracts.errors import Location, PlanwardError, Problem, did_you_mean, known_as, quoted
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.options import problems_in
from planward.contracts.ordering import disorder
from planward.contracts.plan import ExecutionPlan, Procedure, Step
from planward.contracts.references import BadReference, Reference, references_in, texts_in
from planward.contracts.values import Json, json_problems, size_of

Check = Callable[[ExecutionPlan], Iterable[Problem]]

MAX_PROBLEMS = 200
_STEP_FIELDS = ("output", "status", "verified")
_ROOTS = ("inputs", "steps", "plan_id", "callbacks")
_OTHER_WORDS = {
    "output": "result results response data body value return out",
    "status": "state outcome conclusion",
    "inputs": "params parameters vars variables args context",
    "steps": "tasks jobs nodes needs results outputs",
}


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


@dataclass(frozen=True)
class _Reach:
    """What references can name at one place. `inputs` is None in a procedure, whose callers give them."""

    inputs: dict[str, Json] | None
    steps: MutableMapping[str, bool] = field(default_factory=dict)  # and whether each comes earlier
    signals: frozenset[str] = frozenset()
    roots: tuple[str, ...] = ()  # item and output, where they have a value

    def with_root(self, root: str) -> "_Reach":
        return replace(self, roots=(*self.roots, root))


def unsound(plan: ExecutionPlan) -> Iterator[Problem]:
    """Repeated ids, an order that cannot be walked, and references and conditions that can never have a value."""
    if plan.continues and plan.continues == plan.plan_id:
        yield Problem(("continues",), "A plan cannot continue itself. Give this one a new plan_id.")
    yield from _unsound(plan.steps, plan.outputs, _Reach(plan.inputs))


def unsound_procedure(procedure: Procedure) -> Iterator[Problem]:
    return _unsound(procedure.steps, procedure.outputs, _Reach(None))


def _unsound(steps: Sequence[Step], outputs: Json, outer: _Reach) -> Iterator[Problem]:
    positions: dict[str, int] = {}
    for position, step in enumerate(steps):
        if (first := positions.setdefault(step.step_id, position)) != position:
            yield Problem(("steps", position, "step_id"), f"steps[{first}] has the id {quoted(step.step_id)} too.")
    yield from disorder(steps, positions)
    has_ended = dict.fromkeys(positions, False)
    signals = outer.signals | {step.wait_for for step in steps if step.wait_for}
    reach = replace(outer, steps=ChainMap(has_ended, outer.steps) if outer.steps else has_ended, signals=signals)
    for position, step in enumerate(steps):
        yield from (problem.under("steps", position) for problem in _step_problems(step, reach))
        has_ended[step.step_id] = True
    for location, text in texts_in(outputs, ("outputs",)):
        yield from _reference_problems(location, text, reach)


def _step_problems(step: Step, reach: _Reach) -> Iterator[Problem]:
    of_an_item = reach if step.for_each is None else reach.with_root("item")
    defaulted: dict[Location, set[Reference]] = {}
    for location, text in expressions_of(step):
        try:
            parsed = bounded_expression(text)
            defaulted[location] = set(parsed.references.values()).difference(parsed.required)
        except BadCondition as error:
            yield Problem(location, str(error))
    for location, text in texts_in(templates_of(step)):
        here = reach if location[0] in ("when", "for_each") else of_an_item
        here = here.with_root("output") if location[0] == "poll" else here
        yield from _reference_problems(location, text, here, defaulted.get(location, ()))
    if not (isinstance(step.for_each, list | None) or _is_one_reference(step.for_each)):
        yield Problem(("for_each",), "It takes a list, or one reference to a list.")
    if step.agent:
        yield from (problem.under("agent") for problem in step.agent.problems())
    if step.steps:
        yield from _unsound(step.steps, step.outputs, of_an_item)


def _is_one_reference(template: Json) -> bool:
    return isinstance(template, str) and bool(re.fullmatch(r"\$\{(?:(?!\$\{).)*\}", template))


def _reference_problems(
    location: Location, text: str, reach: _Reach, defaulted: Container[Reference] = ()
) -> Iterator[Problem]:
    try:
        for reference in references_in(text):
            if not (reference.path[0] == "inputs" and reference in defaulted):
                _check_reference(reference, reach)
    except BadReference as error:
        yield Problem(location, str(error))


def templates_of(step: Step) -> dict[str, Json]:
    """The parts of a step that may hold references, under their names in the plan. A group's body is not among them."""
    return {
        "when": step.when,
        "for_each": step.for_each,
        "args": step.args,
        "agent": step.agent.templates if step.agent else None,
        "idempotency_key": step.idempotency_key,
        "fallback": {"args": step.fallback.args} if step.fallback else None,
        "compute": step.compute,
        "poll": {"until": step.poll.until, "fail_when": step.poll.fail_when} if step.poll else None,
        "sleep": step.sleep if isinstance(step.sleep, str) else None,
    }


def expressions_of(step: Step) -> Iterator[tuple[Location, str]]:
    """The parts of a step that are CEL."""
    if step.when is not None:
        yield ("when",), step.when
    yield from ((("compute", name), text) for name, text in (step.compute or {}).items())
    for name in ("until", "fail_when") if step.poll else ():
        if (text := getattr(step.poll, name)) is not None:
            yield ("poll", name), text


def _check_reference(reference: Reference, reach: _Reach) -> None:
    match reference.path:
        case ("plan_id",):
            pass
        case (root, *_) if root in reach.roots:
            pass
        case ("item", *_):
            raise BadReference(f"{reference} has a value only in the call of a step that has for_each.")
        case ("inputs", *_):
            if reach.inputs is not None:
                reference.read({"inputs": reach.inputs})
        case ("callbacks", *rest):
            if len(rest) != 1 or str(rest[0]) not in reach.signals:
                hint = did_you_mean(rest[0], reach.signals) if rest else ""
                raise BadReference(
                    f"{reference}: a callback is named after a signal that a step has as wait_for.{hint}"
                )
        case ("steps", name, *_) if str(name) not in reach.steps:
            raise BadReference(f"{reference}: there is no step {quoted(name)}.{did_you_mean(name, reach.steps)}")
        case ("steps", name, *_) if not reach.steps[str(name)]:
            raise BadReference(f"{reference}: a reference names an earlier step only. Move {quoted(name)} up.")
        case ("steps", _, "output" | "verified", *_) | ("steps", _, "status"):
            pass
        case ("steps", *rest):
            hint = _hint(rest[1], _STEP_FIELDS) if len(rest) > 1 else ""
            hint = hint or (f" Did you mean {Reference(('steps', rest[0], 'output', *rest[1:]))}?" if rest else "")
            raise BadReference(f"{reference}: a step has an output, a status and what was verified.{hint}")
        case (root, *rest):
            hint = _hint(root, _ROOTS)
            if root in reach.steps:
                field = () if rest and rest[0] in _STEP_FIELDS else ("output",)
                hint = f" Did you mean {Reference(('steps', root, *field, *rest))}?"
            elif root in (reach.inputs or ()):
                hint = f" Did you mean {Reference(('inputs', root, *rest))}?"
            raise BadReference(f"{reference}: a reference starts with inputs, steps, callbacks or plan_id.{hint}")


def _hint(word: object, known: tuple[str, ...]) -> str:
    return known_as(word, _OTHER_WORDS, known) or did_you_mean(word, known)
