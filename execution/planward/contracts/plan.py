"""The shape of an ExecutionPlan."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from planward.contracts.agent import Agent
from planward.contracts.durations import Duration, PositiveDuration, parse_duration
from planward.contracts.errors import Location, PlanwardError, quoted
from planward.contracts.folding import MORE, is_folded, unfold
from planward.contracts.options import Count, Label, Options, Positive, problems_in
from planward.contracts.values import Json, encode

HANDLINGS = ("stop", "continue", "escalate")  # what `on_failure` takes, besides a step's id
ROLLBACK = "rollback"  # and what a group's takes too
END = "end"

_FOR_CALLS = ("args", "idempotency_key", "fallback", "for_each", "poll", "outputs")
_NOT_FOR = {
    "tool": ("outputs",),
    "steps": ("args", "requires_approval", "poll"),
    "compute": ("args", "idempotency_key", "fallback", "retry", "requires_approval", "timeout", "poll", "outputs"),
    "agent": _FOR_CALLS,
    "wait_for": (*_FOR_CALLS, "retry", "requires_approval"),
    "sleep": (*_FOR_CALLS, "retry", "requires_approval", "timeout"),
}
KINDS = tuple(_NOT_FOR)


def _step_id(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", text):
        raise ValueError(f"{quoted(text)} is not a step id. Use up to 200 letters, digits, _ and -.")
    return text


StepId = Annotated[Label, AfterValidator(_step_id)]


def tenant_named(text: object) -> str:
    if not isinstance(text, str) or not re.fullmatch(r"[A-Za-z0-9_.-]{1,200}", text):
        raise ValueError(f"{quoted(text)} is not a tenant. Use text of up to 200 letters, digits, _, - and dots.")
    return text


def kept_apart(tenant: str | None) -> list[Json]:
    """What a tenant adds to the parts of a stored name: an object, which no principal, key or step can pass for.

    No tenant adds nothing, so the names that are stored already still hold.
    """
    return [{"tenant": tenant}] if tenant else []


def with_tenant(data: Json, tenant: str | None) -> Json:
    """A plan's data, for a tenant that its sender gives beside it. The plan itself may not name another."""
    if tenant is None or not isinstance(data, dict):
        return data
    if (own := data.get("tenant")) is not None and str(own) != tenant:
        raise PlanwardError("invalid_plan", f"tenant: The plan names {quoted(own)}, not {quoted(tenant)}. Drop one.")
    return data | {"tenant": tenant}


class Retry(Options):
    may_be_blank = ("max", "backoff", "max_backoff")

    max: Count | None = Field(default=None, description="Attempts after the first.")
    backoff: Duration | None = None
    max_backoff: Duration | None = None


def _count_as_retry(value: object) -> object:
    return value if isinstance(value, dict | Retry) else {"max": value}


RetryOption = Annotated[Retry, BeforeValidator(_count_as_retry, json_schema_input_type=Count | Retry)]


class Fallback(Options):
    tool: str
    args: dict[str, Json] = {}


def _not_too_often(interval: timedelta) -> timedelta:
    if interval < timedelta(milliseconds=100):
        raise ValueError("It must be at least 100ms.")
    return interval


def _as_condition(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def time_or_duration(value: object) -> datetime | timedelta:
    if isinstance(value, str) and re.match(r"\s*\d{4}-\d\d-\d\d", value):
        value = datetime.fromisoformat(value.strip())
    if not isinstance(value, datetime):
        return parse_duration(value)
    if value.tzinfo is None:
        raise ValueError("A time needs its zone, as in 2031-03-31T17:00:00Z.")
    # In UTC, as it is stored, or the stored plan could not be read back.
    if not datetime(1970, 1, 1, tzinfo=UTC) <= value < datetime(9000, 1, 1, tzinfo=UTC):
        raise ValueError("The year is out of range.")
    return value.astimezone(UTC)


def _as_written(value: datetime | timedelta | str) -> str | float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, datetime) else value


Deadline = Annotated[
    datetime | timedelta,
    PlainValidator(time_or_duration),
    PlainSerializer(_as_written),
    WithJsonSchema({"type": ["string", "number"], "description": "A time with its zone, or a duration from now."}),
]


Sleep = Annotated[
    datetime | timedelta | str,
    PlainValidator(lambda value: value if isinstance(value, str) and "${" in value else time_or_duration(value)),
    PlainSerializer(_as_written),
    WithJsonSchema({"type": ["string", "number"], "description": "A duration, a time with its zone, or a reference."}),
]
ConditionText = Annotated[str, BeforeValidator(_as_condition, json_schema_input_type=str | bool)]
Interval = Annotated[Duration, AfterValidator(_not_too_often)]


def _as_expression(value: object) -> object:
    return encode(value) if isinstance(value, int | float) else value


class Poll(Options):
    """Read again until the output is as wanted."""

    until: ConditionText = Field(description="A CEL condition, like ${output.status} == 'done'.")
    fail_when: ConditionText | None = None
    every: Interval = timedelta(seconds=5)
    within: Duration = timedelta(minutes=10)


class Step(Options):
    """A call of a `tool`, a group of `steps`, a `compute`, a `sleep`, a `wait_for` a signal, or an `agent`'s turn."""

    may_be_blank = ("step_id", "id", "args", "retry", "timeout", "fallback", "on_failure", "on_success", "parallel")

    step_id: StepId = Field(default="", validation_alias=AliasChoices("step_id", "id"))
    tool: str | None = Field(default=None, description="A tool's name, or name@version.")
    args: dict[str, Json] = Field(default={}, description="Values may hold ${steps.ID.output.x} or ${inputs.x}.")
    steps: Annotated[list["Step"], Field(min_length=1), AfterValidator(lambda steps: numbered(steps))] | None = Field(
        default=None, description="A group, which runs as a plan's steps do."
    )
    outputs: dict[str, Json] | None = Field(default=None, description="A group's output, in place of its last step's.")
    compute: Annotated[dict[str, Annotated[str, BeforeValidator(_as_expression)]], Field(min_length=1)] | None = Field(
        default=None, description="Names and CEL expressions, whose values are the output."
    )
    poll: Poll | None = None
    sleep: Sleep | None = None
    wait_for: Annotated[Label, Field(min_length=1, max_length=200)] | None = None
    agent: Agent | None = None
    retry: RetryOption | None = None
    timeout: PositiveDuration | None = None
    idempotency_key: Annotated[Label, Field(min_length=1)] | None = None
    requires_approval: StrictBool = False
    fallback: Fallback | None = None
    on_failure: StepId | None = Field(
        default=None, description="stop, continue, escalate, a later step's id, or for a group rollback."
    )
    on_success: StepId | None = Field(default=None, description="A later step's id, or end.")
    needs: list[StepId] | None = Field(default=None, description="Earlier steps to wait for, not the previous one.")
    when: ConditionText | None = Field(default=None, description="A CEL condition, like ${steps.1.output.total} > 100.")
    for_each: Annotated[Json, WithJsonSchema({"type": ["array", "string"]})] = Field(
        default=None, description="A list, or a reference to one. It runs once for each ${item}."
    )
    parallel: Positive = 8

    @property
    def kind(self) -> str:
        """The name of the field that says what it does."""
        return next(kind for kind in _NOT_FOR if getattr(self, kind) is not None)

    @property
    def handler(self) -> str | None:
        """The step that a failure jumps to, if there is one of that id: `rollback` may be a step's, or a keyword."""
        return None if self.on_failure in HANDLINGS else self.on_failure

    @model_validator(mode="after")
    def _does_one_thing(self) -> "Step":
        kinds = [kind for kind in _NOT_FOR if getattr(self, kind) is not None]
        if len(kinds) != 1:
            has = " and ".join(kinds) or "none"
            raise ValueError(f"A step has one of tool, steps, compute, sleep, wait_for and agent, and this has {has}.")
        if misplaced := [name for name in _NOT_FOR[kinds[0]] if getattr(self, name) != Step.model_fields[name].default]:
            raise ValueError(f"With {kinds[0]}, a step takes no {' or '.join(misplaced)}.")
        if self.for_each is None and self.parallel != Step.model_fields["parallel"].default:
            raise ValueError("parallel goes with for_each. To run steps side by side, use needs.")
        if self.poll and self.idempotency_key:
            raise ValueError("A step that polls takes no idempotency_key, which would give it an old reading.")
        return self


def numbered(steps: list[Step]) -> list[Step]:
    return [step if step.step_id else step.model_copy(update={"step_id": str(n)}) for n, step in enumerate(steps, 1)]


def all_steps(steps: Sequence[Step], at: Location = ()) -> Iterator[tuple[Location, Step]]:
    """Each step and its place, also inside groups."""
    for position, step in enumerate(steps):
        yield (here := (*at, "steps", position)), step
        if step.steps:
            yield from all_steps(step.steps, here)


Steps = Annotated[list[Step], Field(min_length=1), AfterValidator(numbered)]
PlanId = Annotated[Label, Field(min_length=1, max_length=200)]
Tenant = Annotated[Label, AfterValidator(tenant_named)]
Priority = Literal["high", "normal", "low"]


class Procedure(Options):
    """A group that the operator has named, and that is called as a tool is. Its arguments are its `${inputs…}`."""

    steps: Steps
    outputs: dict[str, Json] | None = None


class ExecutionPlan(Options):
    """Steps to run, in the order listed unless they say otherwise."""

    may_be_blank = ("inputs", "outputs", "on_failure", "deadline", "metadata", "priority")

    plan_id: PlanId | None = None
    steps: Steps
    inputs: dict[str, Json] = {}
    outputs: dict[str, Json] | None = Field(default=None, description="The plan's output, with references in it.")
    on_failure: Literal["escalate", "stop", "rollback"] = "escalate"
    deadline: Deadline | None = None
    correlation_id: Label | None = None
    goal: str | None = None
    metadata: dict[str, Json] = {}
    tenant: Tenant | None = Field(default=None, description="Whose work it is.")
    priority: Priority = Field(default="normal", description="Among the plans of one principal and tenant.")
    continues: PlanId | None = Field(default=None, description="A plan that this replaces, and whose writes it keeps.")
    strict: StrictBool = Field(default=False, description="Refuse the plan for what would be only a warning.")

    @model_validator(mode="wrap")
    @classmethod
    def _unfolded(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not is_folded(data):
            return validate(data)
        unfolded, hidden = unfold(data), unfold({MORE: data[MORE]})
        try:
            return validate(unfolded)
        except ValidationError as error:
            problems = problems_in(error)
            if not any(name in hidden for problem in problems for name in problem.location[:1]):
                raise
            # `parse_plan` would set a bad field aside and read the rest, but cannot reach one that is folded away.
            raise ValueError(" ".join(map(str, problems))) from None

    def content(self) -> dict[str, Any]:
        """What is stored and compared: the same for every way of writing the same plan."""
        steps = [step.model_dump(mode="json", exclude_defaults=True) for step in self.steps]  # each lets go of the GIL
        return {"steps": steps} | self.model_dump(mode="json", exclude_defaults=True, exclude={"plan_id", "steps"})
