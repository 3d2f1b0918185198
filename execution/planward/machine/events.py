"""What a journal holds. Each event's wire name, its fields in their order and their defaults are the stored format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypeVar, get_args

from typing_extensions import TypeIs, dataclass_transform

from planward.contracts.policy import Effect
from planward.contracts.values import Digest
from planward.machine.tool_spec import ToolSpec

FORMAT = 2

UNKNOWN = ("timeout", "error")  # the outcomes that leave it open whether a call took effect
REPLIES = ("success", "invalid_output")  # those that say that it did

Purpose: TypeAlias = Literal["call", "lookup", "verify", "wait"]
JobEnding: TypeAlias = Literal["success", "failed", "skipped", "cancelled", "rolled_back"]
PlanEnding: TypeAlias = Literal["success", "failed", "cancelled", "rolled_back"]

WIRE_NAMES: dict[type, str] = {}
T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[T]) -> type[T]:
    """A dataclass that only the type checker holds frozen. `frozen=True` makes one several times as slow to build."""
    return dataclass(slots=True, unsafe_hash=True)(cls)


@dataclass_transform(frozen_default=True)
def stored_as(wire_name: str) -> Callable[[type[T]], type[T]]:
    """Declare an event. Its class may be renamed, but not its name in journals and in `planward history`."""

    def declare(cls: type[T]) -> type[T]:
        WIRE_NAMES[event := immutable(cls)] = wire_name
        return event

    return declare


@immutable
class Fault:
    kind: str
    message: str


@immutable
class Claim:
    """A job's claim on an idempotency record that plans share. Two calls are one if any of their digests agree.

    `args` leaves out the fields that have their defaults. Each of those is in `defaults`, as `<place>=<value>`.
    """

    record: str
    args: Digest
    also: tuple[Digest, ...] = ()
    defaults: tuple[str, ...] = ()


@immutable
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


@immutable
class Charge:
    """An amount that a job has reserved in one time slice of a budget's ledger, which `book` names."""

    book: str
    slice: str
    amount: str


@immutable
class Rule:
    """A rule that asks for approval. It is journaled, because clients count approvals with no configuration."""

    name: str
    approvers: int = 1
    reviewers: tuple[str, ...] = ()
    message: str = ""

    @property
    def is_strict(self) -> bool:
        """Whether it takes more than any one reviewer. If so, it goes on binding a call that a person changes."""
        return self.approvers > 1 or bool(self.reviewers)


@immutable
class InheritedWrite:
    """A write of a plan that is continued. `step` made it, perhaps having `asked` for other calls first."""

    job: str
    step: str
    effect: Literal["applied", "reported", "doubt"]
    call: Intent
    output: Digest | None = None
    verified: Digest | None = None
    asked: tuple[Intent, ...] = ()
    unanswered: tuple[Intent, ...] = ()
    address: Digest | None = None  # as in `BaseUrlChosen`
    is_marked_done: bool = False
    rules: tuple[Rule, ...] = ()  # the strict ones that bind it


@stored_as("Submitted")
class Submitted:
    """`signer` is the fingerprint of the token that the plan came with, and `trace` its W3C traceparent.

    A plan `is_named` if its id was not made for this submission, so that it can come again under it.
    """

    plan: Digest
    nonce: str
    format: int
    signer: str | None = None
    trace: str | None = None
    is_named: bool = False


@stored_as("Identified")
class Identified:
    principal: str
    results: tuple[str, ...] = ()


@stored_as("Accepted")
class Accepted:
    """The plan passed its checks. `pins` gives each tool, as the plan writes it, its version."""

    pins: dict[str, str]
    warnings: tuple[str, ...] = ()
    public_url: str | None = None  # if it has callbacks


@stored_as("Called")
class Called:
    """The plan is a single call."""

    scope: str | None = None
    key: str | None = None


@stored_as("Recognised")
class Recognised:
    """A repeat of the single call finds it by any of these."""

    claims: tuple[Claim, ...]


@stored_as("Joined")
class Joined:
    """The single call repeats that of another plan, which the store may have lost."""

    plan_id: str
    is_lost: bool = False


@stored_as("Answered")
class Answered:
    """A caller has been told where the single call stands."""

    is_final: bool


@stored_as("Addressed")
class CallbacksIssued:
    issuer: Digest


@stored_as("Continued")
class Continued:
    """Another plan has taken this one's place."""

    by: str


@stored_as("Inherited")
class Inherited:
    """The plans that this one continues have settled. The first came at `since`. With none, it has been refused."""

    plans: tuple[str, ...] = ()
    since: float = 0
    writes: tuple[InheritedWrite, ...] = ()
    lists: tuple[tuple[str, Digest], ...] = ()  # the steps whose items have signals, and those items


@stored_as("Indexed")
class InheritanceIndexed:
    """What the arguments of the inherited writes mean to a tool, as pairs of a digest and a job."""

    tool: str
    meanings: tuple[tuple[Digest, str], ...]


@stored_as("Repeating")
class Repeating:
    """The job's call is the idempotent one that the job `source` has inherited, or with None is that no more."""

    job: str
    source: str | None


@stored_as("Took")
class Took:
    """The inherited write of the job `source` is this job's from now on, in place of a call or after its repeat."""

    job: str
    source: str


@stored_as("Evaluated")
class Evaluated:
    """An expression was slow."""

    seconds: float


@stored_as("Described")
class ToolDescribed:
    tool: str
    facts: ToolSpec


@stored_as("Scheduled")
class Scheduled:
    """The job goes on at `due`, at once by default, or with None on a signal.

    A `blocked` job waits for something that may never come, perhaps in the wait queue of the tool `line`. If
    it is `reserved`, that tool's rate limit is keeping a time for it.
    """

    job: str
    purpose: Purpose = "call"
    due: float | None = 0
    waiting_on: str | None = None
    blocked: bool = False
    line: str | None = None
    reserved: bool = False


@stored_as("Parked")
class Parked:
    """The job waits for other jobs of its plan."""

    job: str
    waiting_on: str
    error: Fault | None = None


@stored_as("Expanded")
class Expanded:
    job: str
    items: Digest
    count: int
    parallel: int


@stored_as("Opened")
class Opened:
    """The steps of a group, or of the procedure that the job has prepared a call of, become jobs."""

    job: str


@stored_as("Halted")
class GroupStopping:
    """None of the group's steps starts from here on, since one has failed."""

    job: str
    error: Fault


@stored_as("Launched")
class Launched:
    """The next item of a `for_each` step becomes a job, or the call that an agent has chosen does."""

    job: str
    tool: str | None = None
    args: Digest | None = None


@stored_as("Asked")
class ModelAsked:
    """An agent's model is to be asked. In the `last` request it may only point to evidence."""

    job: str
    last: bool = False


@stored_as("Heard")
class ModelReplied:
    job: str
    reply: Digest
    tokens: int
    last: bool = False


@stored_as("Acted")
class CallChosen:
    """The reply's decision with this number is answered by the job `call`."""

    job: str
    decision: int
    call: str
    save_as: str | None = None
    capture: str | None = None


@stored_as("SessionJoined")
class SessionJoined:
    """`session` names a shared value. `task` is the step's goal and inputs, for later turns to be told."""

    job: str
    session: str
    task: Digest


@stored_as("ModelAnswered")
class ModelAnswered:
    """The `answer` in the step's output is the model's, and not one that a person has given in its place."""

    job: str


@stored_as("Warned")
class Warned:
    job: str
    text: str


@stored_as("Reopened")
class Reopened:
    """An agent's call that had failed is tried again. It is the same job, so it keeps its key and its history."""

    job: str


@stored_as("Told")
class ModelCorrected:
    """The reply's decision with this number leads to no call, and the model is told why."""

    job: str
    decision: int
    text: str


@stored_as("Prepared")
class Prepared:
    """`value` is what the tool's model makes of `args`, or empty if that is just `args`.

    It is None if the model refused them, and in what release 1 wrote.
    """

    job: str
    tool: str
    args: Digest
    value: Digest | None = None


@stored_as("Claimed")
class Claimed:
    job: str
    claims: tuple[Claim, ...]


@stored_as("Charged")
class Charged:
    job: str
    charges: tuple[Charge, ...]


@stored_as("Intended")
class Intended:
    job: str
    intent: Intent


@stored_as("Returned")
class Returned:
    """A call has an outcome. If it timed out or its worker fell silent, it `lingers`: it may still be running."""

    job: str
    intent: Intent
    outcome: str
    latency_ms: float = 0
    message: str = ""
    lingers: bool = False


@stored_as("ReturnedLate")
class ReturnedLate:
    job: str
    token: str
    outcome: str
    output: Digest | None = None


@stored_as("Doubted")
class Doubted:
    """The job's effect may stand. `inherited` are calls that it takes over: another plan's, or ones the store lost."""

    job: str
    inherited: tuple[Intent, ...] = ()
    error: Fault | None = None  # the cause, if it is not the last call's outcome
    key_since: float = 0  # when the provider may first have seen the inherited key
    is_suspicion: bool = False  # the store has gone backwards, and nobody knows whether it has lost a call of this job
    address: Digest | None = None  # of the inherited calls, as in `BaseUrlChosen`


@stored_as("Cleared")
class Cleared:
    """The effect is known not to have happened."""

    job: str
    by: Literal["lookup", "person", "worker", "record"]


@stored_as("Replied")
class Replied:
    """The tool, or its lookup, says that the call `intent` took effect. That is yet to be confirmed."""

    job: str
    output: Digest | None
    intent: Intent | None = None
    error: Fault | None = None


@stored_as("Confirmed")
class Confirmed:
    """The job's write stands."""

    job: str
    output: Digest | None


@stored_as("FellBack")
class FellBack:
    job: str


@stored_as("Escalated")
class Escalated:
    """An approval has the `rules` that ask for it, which release 1 left out.

    It `follows` the cases in which others have approved the very same call.
    """

    job: str
    escalation_id: str
    reason: str
    error: Fault | None = None
    question: str | None = None
    expires: float | None = None
    rules: tuple[Rule, ...] | None = None
    follows: tuple[str, ...] = ()


@stored_as("Resolved")
class Resolved:
    """With a `new_key`, the job's next call gets another provider key. Release 1 left that out, and what follows.

    `changed` has the paths in which `args` differ from the call's. If those are denied and the amendment `returns`,
    a person is asked again. `fingerprint` is that of the decision as it was sent, to know it when it is sent again.
    """

    job: str
    escalation_id: str
    action: str
    by: str
    note: str | None = None
    args: Digest | None = None
    answer: Digest | None = None
    new_key: bool | None = None
    output: Digest | None = None
    changed: tuple[str, ...] | None = None
    returns: bool = False
    fingerprint: Digest | None = None


@stored_as("Ended")
class Ended:
    job: str
    status: JobEnding
    output: Digest | None = None
    error: Fault | None = None
    deduplicated: bool = False
    verified: Digest | None = None
    has_given_output: bool = False  # it is deduplicated, and a person had marked the other call as done


UNKNOWN_ADDRESS = "unknown"  # in place of a digest, so that no base_url matches it


@stored_as("BaseUrlChosen")
class BaseUrlChosen:
    """The job's write is about to go to the base_url with this digest, or with none to its service's own."""

    job: str
    address: Digest | None = None


@stored_as("Signalled")
class Signalled:
    name: str
    data: Digest


@stored_as("Redacted")
class Redacted:
    """A credential was taken out of an output of the job `source`."""

    source: str


@stored_as("Held")
class Held:
    by: str
    note: str | None = None


@stored_as("Resumed")
class Resumed:
    by: str
    note: str | None = None


@stored_as("Stopping")
class Stopping:
    """No step starts from here on. Once its writes are settled the plan ends as `status`, or does what `then` says."""

    status: PlanEnding
    error: Fault | None = None
    then: Literal["stop", "escalate", "rollback"] = "stop"
    by: str | None = None
    note: str | None = None


@stored_as("RollingBack")
class RollingBack:
    order: tuple[str, ...]
    group: str = ""  # that rolls back, if the plan does not


@stored_as("Undoing")
class Undoing:
    write: str
    group: str = ""


@stored_as("Announced")
class StatusChanged:
    """The unfinished plan has a new status."""

    status: str


@stored_as("Finished")
class Finished:
    status: PlanEnding
    output: Digest | None = None


JobEvent: TypeAlias = (
    Scheduled | Parked | Escalated | Resolved | Ended  # its phase
    | Prepared | Claimed | Charged | FellBack | Intended | BaseUrlChosen | Returned | ReturnedLate  # its calls
    | Doubted | Cleared | Replied | Confirmed | Took  # its effect
    | Expanded | Launched | ModelAsked | ModelReplied | CallChosen | ModelCorrected | Reopened  # the jobs that it leads
    | SessionJoined | ModelAnswered | Warned  # an agent's turn
    | Opened | GroupStopping | Repeating
)  # fmt: skip
PlanEvent: TypeAlias = (
    Submitted | Identified | Accepted | ToolDescribed | Signalled | Redacted
    | Held | Resumed | Stopping | RollingBack | Undoing | StatusChanged | Finished
    | CallbacksIssued | Continued | Inherited | InheritanceIndexed | Evaluated
    | Called | Recognised | Joined | Answered
)  # fmt: skip
Event: TypeAlias = JobEvent | PlanEvent

_ABOUT_A_JOB = frozenset(get_args(JobEvent))


def is_about_a_job(event: Event) -> TypeIs[JobEvent]:
    """Much quicker than `isinstance` with so wide a union."""
    return type(event) in _ABOUT_A_JOB
