"""The check of a whole plan against the tools, before its first step."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

from planward.contracts.durations import spell_duration
from planward.contracts.errors import Location, Problem, did_you_mean, quoted
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.plan import ExecutionPlan
from planward.contracts.soundness import too_many_steps
from planward.contracts.values import Json
from planward.machine.tool_spec import ToolSpec, model_named
from planward.text import after_a_lost_reply, undone_by
from planward.tools.registry import Registered, Registry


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
    pins: dict[str, str] = field(default_factory=dict)
    specs: dict[str, ToolSpec] = field(default_factory=dict)


def preflight(plan: ExecutionPlan, registry: Registry, today: date, limits: Limits = DEFAULT_LIMITS) -> Preflight:
    found = Preflight(problems=list(_excesses(plan, limits)))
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
            found.problems.append(Problem(location, deprecation_notice(entry, today)))
        elif old and call.tool not in found.pins:
            found.warnings.append(deprecation_notice(entry, today))
        found.pins[call.tool] = entry.pin
        if spec := registry.spec(entry.pin):
            found.specs[entry.pin] = spec
    for position, step in enumerate(plan.steps):
        if step.agent and model_named(step.agent.model) not in registry.models:
            known = [entry.tool.name.partition(":")[2] for entry in registry.models.values()]
            hint = did_you_mean(step.agent.model, known) or " Declare it under models."
            found.problems.append(
                Problem(("steps", position, "agent", "model"), f"There is no model {quoted(step.agent.model)}.{hint}")
            )
    return found


def risks_in(plan: ExecutionPlan, found: Preflight) -> Iterator[Risk]:
    for (_, position, part, *_), call in calls_in(plan):
        if pin := found.pins.get(call.tool):
            step = plan.steps[int(position)].step_id + (f" ({part})" if part in ("fallback", "agent") else "")
            yield Risk(step, pin, (tool := found.specs[pin]).effect, undone_by(tool), after_a_lost_reply(tool))


def deprecation_notice(entry: Registered, today: date) -> str:
    old = entry.policy.deprecated
    assert old
    if old.sunset is None:
        state = "is deprecated"
    elif today > old.sunset:
        state = f"was retired on {old.sunset}"
    else:
        state = f"is deprecated, and new plans may use it until {old.sunset}"
    return f"{entry.pin} {state}." + (f" Use {old.replacement}." if old.replacement else "")


def _excesses(plan: ExecutionPlan, limits: Limits) -> Iterator[Problem]:
    yield from too_many_steps(len(plan.steps), limits)  # its sender may have had other limits
    for position, step in enumerate(plan.steps):
        if step.when and len(step.when) > limits.condition_length:
            message = f"It has {len(step.when):,} characters. {limits.stated('condition_length')}"
            yield Problem(("steps", position, "when"), message)
        if step.retry and (step.retry.max or 0) >= limits.attempts:
            yield Problem(
                ("steps", position, "retry"), f"The limit is {limits.attempts} attempts in all (limits.attempts)."
            )
        if isinstance(step.for_each, list) and len(step.for_each) > limits.items:
            yield Problem(("steps", position, "for_each"), f"The limit is {limits.items:,} items (limits.items).")
        if "parallel" in step.model_fields_set and step.parallel > limits.parallel:
            yield Problem(("steps", position, "parallel"), limits.stated("parallel"))
        if step.agent and step.agent.max_iterations > limits.iterations:
            yield Problem(("steps", position, "agent", "max_iterations"), limits.stated("iterations"))
        if not step.wait_for and step.timeout and step.timeout > limits.timeout:
            limit = spell_duration(limits.timeout.total_seconds())
            yield Problem(("steps", position, "timeout"), f"The limit is {limit} (limits.timeout).")


def calls_in(plan: ExecutionPlan) -> Iterator[tuple[Location, Wanted]]:
    """Each tool that the plan may call, with the place of its name."""
    for position, step in enumerate(plan.steps):
        if step.tool is not None:
            yield ("steps", position, "tool"), Wanted(step.tool, step.args)
        if step.fallback:
            yield ("steps", position, "fallback", "tool"), Wanted(step.fallback.tool, step.fallback.args)
        for index, action in enumerate(step.agent.allowed_actions if step.agent else ()):
            yield ("steps", position, "agent", "allowed_actions", index), Wanted(action, None)
