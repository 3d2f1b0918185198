"""The check of a whole plan against the tools, before its first step."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple

from planward.contracts.durations import spell_duration
from planward.contracts.errors import Location, Problem, did_you_mean, quoted
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.plan import ROLLBACK, ExecutionPlan, Procedure, Step, all_steps
from planward.contracts.references import texts_in
from planward.contracts.soundness import expressions_of, templates_of, too_many_steps
from planward.contracts.values import Json
from planward.machine.job import path_in
from planward.machine.plan.graph import graph_of_procedure
from planward.machine.tool_spec import ToolSpec, model_named
from planward.text import after_a_lost_reply, undone_by
from planward.tools.analysis.walk import Findings, analyse, analyse_procedure
from planward.tools.procedures import tools_of
from planward.tools.registry import Registered, Registry

_LONGEST_WARNING = 500


class Wanted(NamedTuple):
    tool: str
    args: dict[str, Json] | None  # None where a model will choose them


class Risk(NamedTuple):
    """One call that a plan may make, in plain words."""

    step_id: str
    tool: str
    effect: str
    undo: str
    lost_reply: str


@dataclass
class Preflight:
    """What the check found. `pins` gives each tool, as the plan writes it, the version that will be called."""

    problems: list[Problem] = field(default_factory=list)
    denials: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    deprecations: list[str] = field(default_factory=list)  # those of the warnings that say nothing of the plan's data
    strict_only: list[Problem] = field(default_factory=list)  # those of the problems that would be warnings
    pins: dict[str, str] = field(default_factory=dict)
    specs: dict[str, ToolSpec] = field(default_factory=dict)
    callbacks: Location | None = None  # the first place that leads to one
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # of its procedures: steps in all, and nesting


def preflight(
    plan: ExecutionPlan | Procedure,
    registry: Registry,
    today: date,
    limits: Limits = DEFAULT_LIMITS,
    *,
    strict: bool = False,
) -> Preflight:
    """`strict` makes each warning a problem, as the plan's own field does."""
    strict = strict or (isinstance(plan, ExecutionPlan) and plan.strict)
    _check(plan, registry, today, limits, found := Preflight(), strict)
    steps, nesting = _size(plan.steps, found)
    found.problems[:0] = too_many_steps(steps, limits)  # its sender may have had other limits
    if nesting > limits.nesting:
        found.problems.append(Problem(("steps",), f"Groups nest {nesting} deep. {limits.stated('nesting')}"))
    findings = Findings() if steps > limits.steps or nesting > limits.nesting else _analyse(plan, registry)
    warnings = findings.warnings + [Problem((), f"There are {findings.more:,} more warnings.")] * bool(findings.more)
    found.problems += findings.errors
    if strict:
        found.strict_only = [Problem(one.location, f"{one.message} (strict)") for one in warnings]
        found.problems += found.strict_only
    else:
        found.warnings = [*found.deprecations, *(str(one)[:_LONGEST_WARNING] for one in warnings)]
    return found


def _analyse(plan: ExecutionPlan | Procedure, registry: Registry) -> Findings:
    """A procedure's body is the operator's to mend, so a plan that calls it is not told what is amiss there."""
    if isinstance(plan, ExecutionPlan):
        return analyse(plan, registry)
    return analyse_procedure(next(entry for entry in registry if entry.procedure is plan), registry)[0]


def _check(
    plan: ExecutionPlan | Procedure, registry: Registry, today: date, limits: Limits, found: Preflight, strict: bool
) -> None:
    for location, step in all_steps(plan.steps):
        found.problems += (problem.under(*location) for problem in _excesses(step, limits))
        if step.agent and model_named(step.agent.model) not in registry.models:
            known = [entry.tool.name.partition(":")[2] for entry in registry.models.values()]
            hint = did_you_mean(step.agent.model, known) or " Declare it under models."
            message = f"There is no model {quoted(step.agent.model)}.{hint}"
            found.problems.append(Problem((*location, "agent", "model"), message))
        templates = templates_of(step) | {"outputs": step.outputs}
        found.callbacks = found.callbacks or _first_callback(templates, location)
    found.callbacks = found.callbacks or _first_callback(plan.outputs, ("outputs",))
    found.problems += _misuses(plan.steps, registry, ())
    for location, call in calls_in(plan):
        entry = registry.find(call.tool)
        if entry is None:
            found.problems.append(Problem(location, registry.not_found(call.tool)))
            continue
        if call.args is not None:
            found.problems += (problem.under(*location[:-1], "args") for problem in entry.literal_problems(call.args))
        elif "save_as" in entry.tool.input.json_schema().get("properties", ()):
            found.problems.append(Problem(location, "An agent cannot call it: its argument save_as would name a slot."))
        if (old := entry.policy.deprecated) and old.sunset and today > old.sunset:
            found.problems.append(Problem(location, deprecation_notice(entry, today, registry)))
        elif old and call.tool not in found.pins and strict:
            found.problems.append(Problem(location, f"{deprecation_notice(entry, today, registry)} (strict)"))
        elif old and call.tool not in found.pins:
            found.deprecations.append(deprecation_notice(entry, today, registry))
        is_new, found.pins[call.tool] = entry.pin not in found.specs, entry.pin
        if spec := registry.spec(entry.pin):
            found.specs[entry.pin] = spec
        if entry.procedure and is_new:
            inside = replace(found, problems=[], callbacks=None)  # it shares the rest
            _check(entry.procedure, registry.whole, today, limits, inside, strict)
            found.problems += (Problem(location, f"In {entry.pin}, {problem}") for problem in inside.problems)
            found.callbacks = found.callbacks or (inside.callbacks and location)
            found.sizes[entry.pin] = _size(entry.procedure.steps, found)


def _first_callback(template: Json, at: Location) -> Location | None:
    return next((place for place, text in texts_in(template, at) if re.search(r"(?<!\$)\$\{callbacks", text)), None)


def _size(steps: Sequence[Step], found: Preflight) -> tuple[int, int]:
    """How many steps there are with those of groups and procedures, and how deep these nest."""
    count, nesting = len(steps), 0
    for step in steps:
        pins = (found.pins.get(tool, "") for tool in tools_of(step))
        for inner, depth in [_size(step.steps, found)] if step.steps else filter(None, map(found.sizes.get, pins)):
            count, nesting = count + inner, max(nesting, depth + 1)
    return count, nesting


def _misuses(steps: Sequence[Step], registry: Registry, at: Location) -> Iterator[Problem]:
    """Fields that only some tools can take."""
    has_a_step_named_rollback = any(step.step_id == ROLLBACK for step in steps)
    for position, step in enumerate(steps):
        here, entry = (*at, "steps", position), registry.find(step.tool or "")
        spec, is_group = entry and registry.spec(entry.pin), bool(step.steps or (entry and entry.procedure))
        if entry and step.on_failure == ROLLBACK and not (is_group or has_a_step_named_rollback):
            message = "Only a group or a procedure rolls back by itself. Give the plan on_failure: rollback."
            yield Problem((*here, "on_failure"), message)
        if step.poll and spec and (is_group or spec.effect != "read"):
            yield Problem((*here, "poll"), f"Only a tool with effect: read can be polled, and {step.tool} is none.")
        if step.fallback and (other := registry.find(step.fallback.tool)) and other.procedure:
            yield Problem(
                (*here, "fallback", "tool"), "A fallback is one call. To turn to a procedure, use on_failure."
            )
        if is_group and step.fallback and step.idempotency_key:
            yield Problem((*here, "fallback"), "No one key could cover both a group's writes and its fallback.")
        yield from _misuses(step.steps or (), registry, here)


def risks_in(plan: ExecutionPlan, found: Preflight) -> Iterator[Risk]:
    return _risks(plan.steps, "", found)


def _risks(steps: Sequence[Step], group: str, found: Preflight) -> Iterator[Risk]:
    for step in steps:
        name = path_in(group, step.step_id)
        yield from _risks(step.steps or (), name, found)
        for (part, *_), call in _calls_of(step):
            if (pin := found.pins.get(call.tool)) and (tool := found.specs[pin]).procedure:
                yield from _risks(graph_of_procedure(tool.procedure).steps, name, found)
            elif pin:
                label = name if part == "tool" else f"{name} ({part})"
                yield Risk(label, pin, tool.effect, undone_by(tool), after_a_lost_reply(tool))


def deprecation_notice(entry: Registered, today: date, registry: Registry) -> str:
    old = entry.policy.deprecated
    assert old
    if old.sunset is None:
        state = "is deprecated"
    elif today > old.sunset:
        state = f"was retired on {old.sunset}"
    else:
        state = f"is deprecated, and new plans may use it until {old.sunset}"
    is_hidden = registry.whole.find(old.replacement or "") and not registry.find(old.replacement or "")
    return f"{entry.pin} {state}." + (f" Use {old.replacement}." if old.replacement and not is_hidden else "")


def _excesses(step: Step, limits: Limits) -> Iterator[Problem]:
    for location, text in expressions_of(step):
        if len(text) > limits.condition_length:
            yield Problem(location, f"It has {len(text):,} characters. {limits.stated('condition_length')}")
    if step.retry and (step.retry.max or 0) >= limits.attempts:
        yield Problem(("retry",), f"The limit is {limits.attempts} attempts in all (limits.attempts).")
    if isinstance(step.for_each, list) and len(step.for_each) > limits.items:
        yield Problem(("for_each",), f"The limit is {limits.items:,} items (limits.items).")
    if "parallel" in step.model_fields_set and step.parallel > limits.parallel:
        yield Problem(("parallel",), limits.stated("parallel"))
    if step.agent and step.agent.max_iterations > limits.iterations:
        yield Problem(("agent", "max_iterations"), limits.stated("iterations"))
    if not step.wait_for and step.timeout and step.timeout > limits.timeout:
        yield Problem(("timeout",), f"The limit is {spell_duration(limits.timeout.total_seconds())} (limits.timeout).")


def calls_in(plan: ExecutionPlan | Procedure) -> Iterator[tuple[Location, Wanted]]:
    """Each tool that it names, with the place of the name."""
    return (((*at, *place), call) for at, step in all_steps(plan.steps) for place, call in _calls_of(step))


def _calls_of(step: Step) -> Iterator[tuple[Location, Wanted]]:
    if step.tool is not None:
        yield ("tool",), Wanted(step.tool, step.args)
    if step.fallback:
        yield ("fallback", "tool"), Wanted(step.fallback.tool, step.fallback.args)
    for index, action in enumerate(step.agent.allowed_actions if step.agent else ()):
        yield ("agent", "allowed_actions", index), Wanted(action, None)
