"""What Planward tells the world. Statuses, kinds and reasons are open sets, and a message may gain fields."""

from datetime import datetime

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
    """A case for a person. It stays open until one of its `actions` resolves it."""

    escalation_id: str
    plan_id: str | None = None
    step_id: str | None = None
    reason: str
    tool: str | None = None
    version: str | None = None
    args: Json = None
    effective_args: Json = None
    output: Json = None
    error: Error | None = None
    attempts: int = 0
    question: str | None = None
    expires_at: datetime | None = None
    undo: bool = False
    principal: str | None = None
    tenant: str | None = None
    correlation_id: str | None = None
    key: str | None = None
    actions: list[str]
    body: str | None = None
    model_words: list[str] = []  # the names in `args` that hold a model's words
    effect: str | None = None  # the call's effect class
    approved_by: list[str] = []  # who has approved these arguments so far
    approvals_needed: int = 0  # how many more must, at least
    reviewers: list[str] = []  # globs of who may decide. With none, any reviewer may.
    amended_by: list[str] = []
    changed: list[str] = []  # the paths in `args` that they have changed, masked ones too


class ExecutionEvent(_Message):
    """One call of a tool. It holds no arguments."""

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
