"""What the API takes and gives, besides plans and Planward's messages. All of it is promised to clients."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from planward.contracts.messages import Escalation, ExecutionEvent, StateChange, ToolInfo
from planward.contracts.options import Options
from planward.contracts.plan import PlanId, Tenant
from planward.contracts.record import Decision, Erasure, PlanSummary, Status
from planward.contracts.values import Json

LONGEST_WAIT = 55  # seconds. Many proxies give up on a silent request after 60.
WAIT = f"The most seconds to wait. More than {LONGEST_WAIT} counts as that."
TEXT = "Part of an id, goal, correlation id or metadata value, in either case."
SINCE = "Submitted since a date, a time (UTC unless it says otherwise) or so long ago, such as 90d."
UNTIL = "Submitted before then. A date includes its day."


class Note(Options):
    """Why, for the record."""

    note: str | None = None


class Signal(Options):
    """The output of the steps that wait for the signal."""

    data: Json = None


class Resolution(Options):
    """One of an escalation's `actions`, with what that action takes."""

    action: str
    args: dict[str, Json] | None = Field(None, description="For retry, resend and approve: all of the arguments.")
    output: Json = Field(None, description="For done: what the call would have returned.")
    answer: Json = Field(None, description="For answer.")
    note: str | None = None


class SingleCall(Options):
    """A single call. Its `args` are data, never a template."""

    tool: str
    args: Json = Field(default={}, json_schema_extra={"type": "object"})
    scope: str | None = Field(None, description="Within it, calls of a write with equal arguments are one call.")
    key: str | None = Field(None, description="Names the call, so that an equal one can be meant twice.")
    tenant: Tenant | None = Field(None, description="Whose work it is.")
    plan_id: PlanId | None = Field(None, description="A new id. A request that is sent again with it is no repeat.")
    wait: Annotated[float, Field(ge=0, strict=True)] = Field(30, description=WAIT)


class ErasureRequest(Note):
    """Filters, of which there must be at least one."""

    status: Status | None = None
    correlation_id: str | None = None
    tenant: str | None = None
    metadata: dict[str, Json] | None = None
    q: str | None = Field(None, description=TEXT)
    since: str | None = Field(None, description=SINCE)
    until: str | None = Field(None, description=UNTIL)
    after: str | None = Field(None, description="The `next` of the reply before.")


class ProblemItem(BaseModel):
    path: str = Field(description="Where in the body, or which parameter.", examples=["steps[2].args.amount"])
    message: str


class ProblemDetails(BaseModel):
    """An error, as RFC 9457 describes. Programs read `code`, and `detail` is for people."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    problems: list[ProblemItem]


class PlanStatus(BaseModel):
    plan_id: str
    status: str


class PlannedCall(BaseModel):
    """A call that a plan may make. `undo` and `lost_reply` are words for people."""

    step_id: str
    tool: str
    version: str
    effect: str
    undo: str
    lost_reply: str


class PlanCheck(BaseModel):
    calls: list[PlannedCall]
    warnings: list[str]


class NeededField(BaseModel):
    path: str = Field(description="Like output.id. A * is each item of a list.")
    needed_by: list[str]
    required: bool = Field(description="An output that lacks it is refused.")


class Case(Escalation):
    """An escalation, and whether it still waits for a person."""

    open: bool
    known: str | None = Field(default=None, description="Where it stands, in words for people. Null in a list.")
    choices: dict[str, str] | None = Field(default=None, description="What each action will do now. Null in a list.")
    decision: Decision | None = Field(default=None, description="How it was resolved. Sensitive fields are masked.")
    output_needs: list[NeededField] | None = Field(default=None, description="What `done` should give. Null in a list.")


class Tool(ToolInfo):
    pass


class Stop(Note):
    """Why, and for whom."""

    tenant: str | None = Field(default=None, description="Stop only this tenant's calls.")


class StopSwitch(BaseModel):
    pattern: str
    tenant: str | None = None
    by: str
    at: datetime
    note: str | None


class CallbackReceipt(BaseModel):
    taken: bool = Field(description="False if the signal has come with other data, or the plan has stopped.")


class Health(BaseModel):
    status: str


class _Page(BaseModel):
    next: str | None = Field(description="Send it as `after` for more, even if this page is short. Null at the end.")


class PlanPage(_Page):
    items: list[PlanSummary]


class DecisionPage(_Page):
    items: list[Decision]


class ErasurePage(_Page, Erasure):
    pass


class ChangePage(_Page):
    items: list[StateChange]


class EventPage(_Page):
    items: list[ExecutionEvent]


class CasePage(_Page):
    items: list[Case]


class ToolPage(_Page):
    items: list[Tool]


class StopSwitchPage(_Page):
    items: list[StopSwitch]
