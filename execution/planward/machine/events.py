"""What a journal holds. `WIRE_NAMES`, the fields in their order and their defaults are the stored format."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from typing_extensions import TypeIs

from planward.contracts.policy import Effect
from planward.contracts.values import Digest
from planward.machine.tool_spec import ToolSpec

FORMAT = 2

UNKNOWN = ("timeout", "error")  # the outcomes that leave it open whether a call took effect

Purpose: TypeAlias = Literal["call", "lookup", "verify", "wait"]
JobEnding: TypeAlias = Literal["success", "failed", "skipped", "cancelled", "rolled_back"]
PlanEnding: TypeAlias = Literal["success", "failed", "cancelled", "rolled_back"]


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    message: str


@dataclass(frozen=True, slots=True)
class Claim:
    """A job's stake in an idempotency record that plans share. Two calls are one if any of their digests agree."""

    record: str
    args: Digest
    also: tuple[Digest, ...] = ()


@dataclass(frozen=True, slots=True)
class Intent:
    """A call that may have been made. `token` names its lease, and `value` is as in `Prepared`."""

    token: str
    tool: str
    args: Digest
    attempt: int
    purpose: Purpose = "call"
    effect: Effect = "read"
    key: str | None = None
    claims: tuple[Claim, ...] = ()
    value: Digest | None = None


@dataclass(frozen=True, slots=True)
class Charge:
    """An amount that a job has reserved in one time slice of a budget's book."""

    book: str
    slice: str
    amount: str


@dataclass(frozen=True, slots=True)
class Submitted:
    """`signer` is the fingerprint of the token that the plan came with, and `trace` its W3C traceparent."""

    plan: Digest
    nonce: str
    format: int
    signer: str | None = None
    trace: str | None = None


@dataclass(frozen=True, slots=True)
class Identified:
    principal: str
    results: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Accepted:
    """The plan passed its checks. `pins` gives each tool, as the plan writes it, its version."""

    pins: dict[str, str]
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolDescribed:
    tool: str
    facts: ToolSpec


@dataclass(frozen=True, slots=True)
class Scheduled:
    """The job goes on at `due`, at once by default, or with None on a signal.

    A `blocked` job waits for something that may never come, perhaps in the `line` of a tool.
    """

    job: str
    purpose: Purpose = "call"
    due: float | None = 0
    waiting_on: str | None = None
    blocked: bool = False
    line: str | None = None


@dataclass(frozen=True, slots=True)
class Parked:
    """The job waits for other jobs of its plan."""

    job: str
    waiting_on: str
    error: Fault | None = None


@dataclass(frozen=True, slots=True)
class Expanded:
    job: str
    items: Digest
    count: int
    parallel: int


@dataclass(frozen=True, slots=True)
class Launched:
    """The next item of a `for_each` step becomes a job, or the call that an agent has chosen does."""

    job: str
    tool: str | None = None
    args: Digest | None = None


@dataclass(frozen=True, slots=True)
class ModelAsked:
    """An agent's model is to be asked. In the `last` request it may only point to evidence."""

    job: str
    last: bool = False


@dataclass(frozen=True, slots=True)
class ModelReplied:
    job: str
    reply: Digest
    tokens: int
    last: bool = False


@dataclass(frozen=True, slots=True)
class CallChosen:
    """The reply's decision with this number is answered by the job `call`."""

    job: str
    decision: int
    call: str
    save_as: str | None = None


@dataclass(frozen=True, slots=True)
class Reopened:
    """An agent's call that had failed is tried again. It is the same job, so it keeps its key and its history."""

    job: str


@dataclass(frozen=True, slots=True)
class ModelCorrected:
    """The reply's decision with this number leads to no call, and the model is told why."""

    job: str
    decision: int
    text: str


@dataclass(frozen=True, slots=True)
class Prepared:
    """`value` is what the tool's model makes of `args`, or empty if that is just `args`.

    It is None if the model refused them, and in what release 1 wrote.
    """

    job: str
    tool: str
    args: Digest
    value: Digest | None = None


@dataclass(frozen=True, slots=True)
class Claimed:
    job: str
    claims: tuple[Claim, ...]


@dataclass(frozen=True, slots=True)
class Charged:
    job: str
    charges: tuple[Charge, ...]


@dataclass(frozen=True, slots=True)
class Intended:
    job: str
    intent: Intent


@dataclass(frozen=True, slots=True)
class Returned:
    """A call has an outcome. One that `lingers` may still be running: it timed out, or its worker fell silent."""

    job: str
    intent: Intent
    outcome: str
    latency_ms: float = 0
    message: str = ""
    lingers: bool = False


@dataclass(frozen=True, slots=True)
class ReturnedLate:
    job: str
    token: str
    outcome: str
    output: Digest | None = None


@dataclass(frozen=True, slots=True)
class Doubted:
    """The job's effect may stand. `inherited` are another plan's calls, whose doubt this job takes over."""

    job: str
    inherited: tuple[Intent, ...] = ()
    error: Fault | None = None  # the cause, if it is not the last call's outcome


@dataclass(frozen=True, slots=True)
class Cleared:
    """The effect is known not to have happened."""

    job: str
    by: Literal["lookup", "person", "worker", "record"]


@dataclass(frozen=True, slots=True)
class Replied:
    """The tool, or its lookup, says that the call `intent` took effect. That is yet to be confirmed."""

    job: str
    output: Digest | None
    intent: Intent | None = None
    error: Fault | None = None


@dataclass(frozen=True, slots=True)
class Confirmed:
    """The job's write stands."""

    job: str
    output: Digest | None


@dataclass(frozen=True, slots=True)
class FellBack:
    job: str


@dataclass(frozen=True, slots=True)
class Escalated:
    job: str
    escalation_id: str
    reason: str
    error: Fault | None = None
    question: str | None = None
    expires: float | None = None


@dataclass(frozen=True, slots=True)
class Resolved:
    job: str
    escalation_id: str
    action: str
    by: str
    note: str | None = None
    args: Digest | None = None
    answer: Digest | None = None


@dataclass(frozen=True, slots=True)
class Ended:
    job: str
    status: JobEnding
    output: Digest | None = None
    error: Fault | None = None
    deduplicated: bool = False
    verified: Digest | None = None


@dataclass(frozen=True, slots=True)
class Signalled:
    name: str
    data: Digest


@dataclass(frozen=True, slots=True)
class Redacted:
    """A credential was taken out of an output of the job `source`."""

    source: str


@dataclass(frozen=True, slots=True)
class Held:
    by: str
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Resumed:
    by: str
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Stopping:
    """No step starts from here on. Once its writes are settled the plan ends as `status`, or does what `then` says."""

    status: PlanEnding
    error: Fault | None = None
    then: Literal["stop", "escalate", "rollback"] = "stop"
    by: str | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class RollingBack:
    order: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Undoing:
    write: str


@dataclass(frozen=True, slots=True)
class StatusChanged:
    """The unfinished plan has a new status."""

    status: str


@dataclass(frozen=True, slots=True)
class Finished:
    status: PlanEnding
    output: Digest | None = None


JobEvent: TypeAlias = (
    Scheduled
    | Parked
    | Expanded
    | Launched
    | ModelAsked
    | ModelReplied
    | CallChosen
    | Reopened
    | ModelCorrected
    | Prepared
    | Claimed
    | Charged
    | Intended
    | Returned
    | ReturnedLate
    | Doubted
    | Cleared
    | Replied
    | Confirmed
    | FellBack
    | Escalated
    | Resolved
    | Ended
)
PlanEvent: TypeAlias = (
    Submitted
    | Identified
    | Accepted
    | ToolDescribed
    | Signalled
    | Redacted
    | Held
    | Resumed
    | Stopping
    | RollingBack
    | Undoing
    | StatusChanged
    | Finished
)
Event: TypeAlias = JobEvent | PlanEvent

# An event's name in a journal and in `planward history`. A class may be renamed, and these may not.
WIRE_NAMES: dict[type, str] = {
    Scheduled: "Scheduled",
    Parked: "Parked",
    Expanded: "Expanded",
    Launched: "Launched",
    ModelAsked: "Asked",
    ModelReplied: "Heard",
    CallChosen: "Acted",
    Reopened: "Reopened",
    ModelCorrected: "Told",
    Prepared: "Prepared",
    Claimed: "Claimed",
    Charged: "Charged",
    Intended: "Intended",
    Returned: "Returned",
    ReturnedLate: "ReturnedLate",
    Doubted: "Doubted",
    Cleared: "Cleared",
    Replied: "Replied",
    Confirmed: "Confirmed",
    FellBack: "FellBack",
    Escalated: "Escalated",
    Resolved: "Resolved",
    Ended: "Ended",
    Submitted: "Submitted",
    Identified: "Identified",
    Accepted: "Accepted",
    ToolDescribed: "Described",
    Signalled: "Signalled",
    Redacted: "Redacted",
    Held: "Held",
    Resumed: "Resumed",
    Stopping: "Stopping",
    RollingBack: "RollingBack",
    Undoing: "Undoing",
    StatusChanged: "Announced",
    Finished: "Finished",
}

_ABOUT_A_JOB = frozenset(get_args(JobEvent))


def is_about_a_job(event: Event) -> TypeIs[JobEvent]:
    """Much quicker than `isinstance` with so wide a union."""
    return type(event) in _ABOUT_A_JOB
