"""What Planward tells the world. Statuses, kinds and reasons are open sets, and a message may gain fields."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from planward.contracts.values import Json

ENDED = frozenset({"success", "failed", "cancelled", "rolled_back"})
AT_REST = ENDED | {"held", "escalated"}


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class _Message(_Report):
    schema_version: int = 1
    timestamp: datetime


class Error(_Report):
    kind: str
    message: str


class Receipt(_Report):
    """What a plan did to the world, by step id."""

    applied: list[str]
    failed: list[str]
    undone: list[str]
    unknown: list[str]


class Usage(_Report):
    """What an agent step has used."""

    iterations: int
    tool_calls: int
    tokens: int


class LiveEvent(_Report):
    """A piece of a model's reply (kind `delta`) or a tool's progress (kind `note`). It is stored nowhere."""

    plan_id: str
    step_id: str
    kind: str
    text: str


class StateChange(_Message):
    """A step, or with no `step_id` the plan, has a new status. `sequence` counts a plan's changes from 1."""

    plan_id: str
    step_id: str | None = None
    sequence: int
    status: str
    output: Json = None
    error: Error | None = None
    attempts: int = 0
    deduplicated: bool = False
    escalation_id: str | None = None
    correlation_id: str | None = None
    tenant: str | None = None
    receipt: Receipt | None = None
    usage: Usage | None = None
    model_words: list[str] = []  # the fields of `output` that hold a model's words
    warnings: list[str] = []


class Escalation(_Message):
    """Something that a person must decide. It stays open until one of its `actions` resolves it."""

    escalation_id: str
    plan_id: str | None = None
    step_id: str | None = None
    reason: str
    tool: str | None = None
    version: str | None = None
    args: Annotated[Json, Field(description="The call's arguments, with sensitive fields masked.")] = None
    effective_args: Annotated[Json, Field(description="What the tool's model reads them as, if that differs.")] = None
    output: Annotated[Json, Field(description="The tool's reply, if there was one.")] = None
    error: Error | None = None
    attempts: int = 0
    question: Annotated[str | None, Field(description="What a rule or the tool asks.")] = None
    expires_at: Annotated[datetime | None, Field(description="When an undecided approval is rejected.")] = None
    undo: Annotated[bool, Field(description="Whether the call is an undo.")] = False
    principal: str | None = None
    tenant: str | None = None
    correlation_id: str | None = None
    key: Annotated[str | None, Field(description="The idempotency key that the provider was sent.")] = None
    actions: list[str]
    body: Annotated[str | None, Field(description="A dead letter's message, or the plans that a rewind hit.")] = None
    model_words: Annotated[list[str], Field(description="The names in `args` that hold a model's words.")] = []
    effect: Annotated[str | None, Field(description="The call's effect class.")] = None
    approved_by: Annotated[list[str], Field(description="Who has approved these arguments so far.")] = []
    approvals_needed: Annotated[int, Field(description="How many more must approve, at least.")] = 0
    reviewers: Annotated[list[str], Field(description="Globs of who may decide. With none, any reviewer may.")] = []
    amended_by: Annotated[list[str], Field(description="Who has changed the arguments.")] = []
    changed: Annotated[list[str], Field(description="The paths in `args` that they changed, masked ones too.")] = []


class ExecutionEvent(_Message):
    """One call of a tool. It holds no arguments, only an `args_hash` that is equal for equal ones.

    `purpose` is `call`, `lookup`, `verify` or `undo`. `outcome` is `success`, an error's kind, `invalid_output`, or
    `unsent` if the call never left. A lookup may also give `absent`, `ambiguous` or `misfit` (what it found breaks the
    output contract). A verification or a poll may give `unmet` (not yet) or `refuted` (its `fail_when` is true).
    """

    plan_id: str
    step_id: str
    tool: str
    version: str
    purpose: str
    attempt: int
    args_hash: str
    latency_ms: float
    outcome: str


class CallResult(_Report):
    """Where a single call stands. Its `state` is done, pending, refused or unknown, and `message` is for a model."""

    state: str
    output: Json = None
    error: Error | None = None
    repeated: bool = False
    args: Json = None
    message: str
    plan_id: str | None = None
    escalation_id: str | None = None


class ToolInfo(_Report):
    """A tool, as its callers see it."""

    name: str
    version: str
    description: str
    effect: str
    input: dict[str, Json] = Field(description="The JSON Schema of its arguments.")
    output: dict[str, Json] | None
    deprecated: dict[str, Json] | None = Field(description="With its `sunset` and `replacement`.")


class StepSnapshot(_Report):
    status: str
    tool: str | None = None
    args: Json = None
    output: Json = None
    verified: Json = None
    error: Error | None = None
    attempts: int = 0
    deduplicated: bool = False
    waiting_on: str | None = None
    due: datetime | None = None
    usage: Usage | None = None
    escalation_id: str | None = None
    model_words: list[str] = []
    warnings: list[str] = []


class StateSnapshot(_Message):
    """A plan as it stood after entry number `position` of its journal."""

    plan_id: str
    status: str
    position: int
    sequence: int
    output: Json = None
    error: Error | None = None
    receipt: Receipt
    steps: dict[str, StepSnapshot]
    principal: str | None = None
    tenant: str | None = None
    priority: str = "normal"
    correlation_id: str | None = None
    goal: str | None = None
    metadata: dict[str, Json] = {}
    inputs: dict[str, Json] = {}
    warnings: list[str] = []
    model_words: list[str] = []
