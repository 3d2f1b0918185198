"""The shape of an ExecutionPlan."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    WithJsonSchema,
    model_validator,
)

from planward.contracts.agent import Agent
from planward.contracts.durations import Duration, PositiveDuration, parse_duration
from planward.contracts.errors import quoted
from planward.contracts.options import Count, Label, Options, Positive
from planward.contracts.values import Json

HANDLINGS = ("stop", "continue", "escalate")  # what `on_failure` takes, besides a step's id
END = "end"

_FOR_CALLS = ("args", "idempotency_key", "fallback", "for_each")
_NOT_FOR = {
    "tool": (),
    "agent": _FOR_CALLS,
    "wait_for": (*_FOR_CALLS, "retry", "requires_approval"),
    "sleep": (*_FOR_CALLS, "retry", "requires_approval", "timeout"),
}


def _step_id(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", text):
        raise ValueError(f"{quoted(text)} is not a step id. Use up to 200 letters, digits, _ and -.")
    return text


StepId = Annotated[Label, AfterValidator(_step_id)]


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


def _as_condition(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _time_or_duration(value: object) -> datetime | timedelta:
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


Deadline = Annotated[
    datetime | timedelta,
    PlainValidator(_time_or_duration),
    PlainSerializer(lambda value: value.isoformat() if isinstance(value, datetime) else value.total_seconds()),
    WithJsonSchema({"type": ["string", "number"], "description": "A time with its zone, or a duration from now."}),
]


class Step(Options):
    """A call of a `tool`, a `sleep`, a `wait_for` a signal, or an `agent`'s turn."""

    may_be_blank = ("step_id", "id", "args", "retry", "timeout", "fallback", "on_failure", "on_success", "parallel")

    step_id: StepId = Field(default="", validation_alias=AliasChoices("step_id", "id"))
    tool: str | None = Field(default=None, description="A tool's name, or name@version.")
    args: dict[str, Json] = Field(default={}, description="Values may hold ${steps.ID.output.x} or ${inputs.x}.")
    sleep: Duration | None = None
    wait_for: Annotated[Label, Field(min_length=1, max_length=200)] | None = None
    agent: Agent | None = None
    retry: RetryOption | None = None
    timeout: PositiveDuration | None = None
    idempotency_key: Annotated[Label, Field(min_length=1)] | None = None
    requires_approval: StrictBool = False
    fallback: Fallback | None = None
    on_failure: StepId | None = Field(default=None, description="stop, continue, escalate, or a later step's id.")
    on_success: StepId | None = Field(default=None, description="A later step's id, or end.")
    needs: list[StepId] | None = Field(default=None, description="Earlier steps to wait for, not the previous one.")
    when: Annotated[str, BeforeValidator(_as_condition, json_schema_input_type=str | bool)] | None = Field(
        default=None, description="A CEL condition, like ${steps.1.output.total} > 100."
    )
    for_each: Annotated[Json, WithJsonSchema({"type": ["array", "string"]})] = Field(
        default=None, description="A list, or a reference to one. The tool is called once for each ${item}."
    )
    parallel: Positive = 8

    @property
    def kind(self) -> str:
        """The name of the field that says what it does."""
        return next(kind for kind in _NOT_FOR if getattr(self, kind) is not None)

    @property
    def handler(self) -> str | None:
        """The step that a failure jumps to."""
        return None if self.on_failure in HANDLINGS else self.on_failure

    @model_validator(mode="after")
    def _does_one_thing(self) -> "Step":
        kinds = [kind for kind in _NOT_FOR if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError(
                f"A step has one of tool, sleep, wait_for and agent, and this has {' and '.join(kinds) or 'none'}."
            )
        if misplaced := [name for name in _NOT_FOR[kinds[0]] if getattr(self, name) != Step.model_fields[name].default]:
            raise ValueError(f"With {kinds[0]}, a step takes no {' or '.join(misplaced)}.")
        if self.for_each is None and self.parallel != Step.model_fields["parallel"].default:
            raise ValueError("parallel goes with for_each. To run steps side by side, use needs.")
        return self


class ExecutionPlan(Options):
    """Steps to run, in the order listed unless they say otherwise."""

    may_be_blank = ("inputs", "outputs", "on_failure", "deadline", "metadata")

    plan_id: Annotated[Label, Field(min_length=1, max_length=200)] | None = None
    steps: list[Step] = Field(min_length=1)
    inputs: dict[str, Json] = {}
    outputs: dict[str, Json] | None = Field(default=None, description="The plan's output, with references in it.")
    on_failure: Literal["escalate", "stop", "rollback"] = "escalate"
    deadline: Deadline | None = None
    correlation_id: Label | None = None
    goal: str | None = None
    metadata: dict[str, Json] = {}

    @model_validator(mode="after")
    def _number_steps(self) -> "ExecutionPlan":
        for position, step in enumerate(self.steps):
            if not step.step_id:
                self.steps[position] = step.model_copy(update={"step_id": str(position + 1)})
        return self

    def content(self) -> dict[str, Any]:
        """What is stored and compared: the same for every way of writing the same plan."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"plan_id"})
