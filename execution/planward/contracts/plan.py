"""The shape of an ExecutionPlan."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, StrictBool, StrictInt, model_validator

from planward.contracts.durations import Duration, PositiveDuration
from planward.contracts.errors import quoted
from planward.contracts.options import Label, Options
from planward.contracts.values import Json

MAX_STEPS = 10_000


def _step_id(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", text):
        raise ValueError(f"{quoted(text)} is not a step id. Use up to 200 letters, digits, _ and -.")
    return text


StepId = Annotated[Label, AfterValidator(_step_id)]
Count = Annotated[StrictInt, Field(ge=0)]


class Retry(Options):
    max: Count | None = Field(default=None, description="Attempts after the first.")
    backoff: Duration | None = None
    max_backoff: Duration | None = None


def _count_as_retry(value: object) -> object:
    return value if isinstance(value, dict | Retry) else {"max": value}


RetryOption = Annotated[Retry, BeforeValidator(_count_as_retry, json_schema_input_type=Count | Retry)]


class Fallback(Options):
    tool: str
    args: dict[str, Json] = {}


class Step(Options):
    step_id: StepId = Field(default="", validation_alias=AliasChoices("step_id", "id"))
    tool: str = Field(description="A tool's name, or name@version.")
    args: dict[str, Json] = {}
    retry: RetryOption | None = None
    timeout: PositiveDuration | None = None
    idempotency_key: Annotated[Label, Field(min_length=1)] | None = None
    requires_approval: StrictBool = False
    fallback: Fallback | None = None
    on_failure: Literal["stop", "continue", "escalate"] | None = None


class ExecutionPlan(Options):
    """Steps to run, in the order listed."""

    plan_id: Annotated[Label, Field(min_length=1, max_length=200)] | None = None
    steps: list[Step] = Field(min_length=1, max_length=MAX_STEPS)
    inputs: dict[str, Json] = {}
    on_failure: Literal["escalate", "stop", "rollback"] = "escalate"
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
