"""What a decision may ask of the outside, and what goes out to a worker and comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

from planward.contracts.equality import canonical, with_defaults_counted
from planward.contracts.limits import Limits
from planward.contracts.plan import ExecutionPlan, Poll
from planward.contracts.references import Scope
from planward.contracts.values import Digest, Json, digest
from planward.machine.events import Accepted, Fault, Identified, Intent, Rule, ToolDescribed
from planward.machine.state import PlanState
from planward.machine.tool_spec import Listing, ToolSpec


class SharedValues(Protocol):
    def shared(self, name: str) -> Json:
        """A value that plans share, or None. The commit fails if it has changed by then."""


class World(SharedValues, Protocol):
    """The store, as far as a decision reads it."""

    def value(self, name: Digest) -> Json:
        """Data by its digest, which never changes."""

    def item(self, name: Digest, index: int) -> Json:
        """One item of a value that is a list."""

    def values(self, names: list[Digest]) -> dict[Digest, Json]: ...

    def prefetch(self, names: list[str]) -> None:
        """Read these shared values together, so that `shared` needs no round trip for each."""

    def existing(self, names: list[str]) -> list[str]:
        """Those of these shared values that are there. The commit does not compare them."""

    def lease_until(self, token: str) -> float:
        """Until when a call counts as running, or 0 once it has reported its outcome."""

    def renewed_until(self, token: str) -> float:
        """The same by its worker's own word, without the grace that all leases get after an outage."""

    def has_room(self) -> bool:
        """False if the store is so full that it might not take the outcome of one more call."""

    def has_stored(self, size: int) -> bool:
        """Whether the plan's journal and values have come to that many bytes."""

    def may_write(self) -> bool:
        """False after a restart or a failover of the store, until the workers have checked that it has lost nothing."""

    def other_plan(self, plan_id: str) -> "tuple[PlanState, World] | None":
        """As it stands now. The commit does not compare it."""

    def call_left_by(self, plan_id: str) -> tuple[str, Json] | None:
        """Of a plan that was erased or has expired: its status, and its call's result or the id that it has joined."""

    def position(self) -> int:
        """How many entries the journal has before this decision's."""

    def catalog(self) -> dict[str, Listing]:
        """The tools that any worker has."""


class Refusal(Exception):
    """The gate lets no call through."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.fault = Fault(kind, message)


@dataclass
class Blocked(Exception):
    """The call has to wait, which uses no attempt and holds no thread. With no `until`, it polls with back-off."""

    on: str
    tool: str
    until: float | None = None
    queued: bool = False  # it is in the tool's wait queue, or a slot is kept for it
    reserved: bool = False  # the tool's rate limit has reserved `until` for it
    endless: bool = False  # only an operator can end it, so `max_wait` does not apply


class Arguments(Struct, frozen=True):
    """A call's arguments. `value` is their one meaning: what the tool's model makes of those that were `given`."""

    given: Json
    value: Json
    for_tool: Any = None
    is_read: bool = True  # if not, the model has refused them, and `value` is only what was given

    @property
    def digests(self) -> tuple[Digest, Digest]:
        """Equal arguments share the first. Identical ones share the second, whatever a deploy has done to the model."""
        return digest(["meaning", canonical(self.value)]), digest(self.given)

    def with_defaults_counted(self) -> "Arguments":
        return Arguments(self.given, with_defaults_counted(self.value), self.for_tool, self.is_read)


class Proposal(Struct, frozen=True):
    """A call that a plan asks for."""

    tool: str
    args: Json
    plan_id: str
    step_id: str
    principal: str | None
    tenant: str | None
    procedure: str | None = None  # that the plan has called, and that this call is part of


@dataclass(frozen=True, slots=True)
class Cost:
    """What a call takes from a budget. With no `window` the budget is the plan's, else the principal's or tenant's."""

    budget: str
    amount: Decimal
    limit: Decimal
    window: float | None
    by_tenant: bool = False


class Admission(Struct, frozen=True):
    rules: tuple[Rule, ...] = ()  # that ask for approval
    costs: tuple[Cost, ...] = ()


class Gate(Protocol):
    """The operator's configuration, which only workers have."""

    def identify(self, signer: str | None) -> Identified | None:
        """Whose token that is. None if there are no principals, and a Refusal if it is nobody's."""

    def examine(
        self,
        plan: ExecutionPlan,
        principal: str | None,
        today: date,
        catalog: Callable[[], dict[str, Listing]],
        is_a_call: bool = False,
    ) -> list[Accepted | ToolDescribed]:
        """Check a whole plan and pin its tools, or raise a Refusal that lists every problem."""

    def serves(self, queue: str | None) -> bool:
        """Whether this worker makes the calls that are routed to that queue. None is the default one."""

    def holds(self, condition: str, scope: Scope, took: Callable[[float], None] = ...) -> bool:
        """A plan's condition, or a Refusal if it cannot be evaluated within bounds. `took` is told the seconds."""

    def evaluate(self, expression: str, scope: Scope, took: Callable[[float], None]) -> Json:
        """The same for any value."""

    def new_secret(self) -> str: ...

    def limits(self) -> Limits: ...

    def repeat_window(self) -> float: ...

    def spec(self, tool: str) -> ToolSpec | None:
        """None if this worker lacks the tool."""

    def read(
        self, tool: str, given: Json, earlier: Json = None, *, legacy: bool = False, pinned: str | None = None
    ) -> Arguments:
        """A Refusal unless they fit the tool, or a procedure's `pinned` schema, and can have an `earlier` value."""

    def admit(self, request: Proposal) -> Admission:
        """Raise a Refusal unless the principal, the rules and the hooks allow the call."""

    def strict_rules(self, request: Proposal, *, or_on_arguments: bool = False) -> tuple[Rule, ...]:
        """Those that the call meets, or that cannot judge it. Perhaps also plain ones that look at the arguments."""

    def denial(self, request: Proposal, *, is_an_undo: bool = False) -> str | None:
        """Why a rule denies the call. Only a rule that looks at the arguments can deny an undo."""

    def admit_request(self, request: Proposal) -> None:
        """Raise a Refusal if an agent that has used what `args` says may not ask its model again."""

    def operator_key(self, tool: str, args: Arguments) -> str | None:
        """The name that the operator gives this effect across plans."""

    def legacy_keys(self, tool: str, given: Json) -> list[str] | None:
        """The names that release 1 may have given it. None if they are too many to look for."""

    def follow_up(self, tool: str, role: str, args: Arguments, scope: Scope, *, legacy: bool) -> tuple[Json, Json]:
        """What to give a tool's lookup, verification or undo, and the values that its reading must keep."""


class Call(Struct, frozen=True):
    """An order to a worker. It must not leave once `send_within` seconds have passed since the decision began."""

    plan_id: str
    job: str
    step_id: str
    intent: Intent
    args: Json
    timeout: float
    send_within: float
    subject: str  # the tool whose effect this is about: for a lookup or verification, not the one called
    scope: Scope  # the value of the subject's arguments, and what else its `match` and `expect` may read
    nonce: str = ""
    trace: str | None = None
    correlation_id: str | None = None
    principal: str | None = None
    tenant: str | None = None
    approved: bool = False
    answer: Json = None
    for_tool: Any = None  # `args` as the tool takes them, if that is not as they are
    is_legacy: bool = False  # as its plan
    poll: Poll | None = None
    repeats_legacy: bool = False  # it repeats a call that release 1 left in doubt
    address: Digest | None = None  # as its job's
    settles_a_doubt: bool = False  # it repeats or looks up a write that may have been made


OutcomeKind: TypeAlias = Literal[
    "success",
    # Nothing happened.
    "unsent",
    "unavailable",
    "invalid_args",
    "rejected",
    "not_found",
    "unauthorized",
    "needs_approval",
    "needs_answer",
    # Nobody knows what happened.
    "timeout",
    "error",
    # The reply breaks the tool's output contract.
    "invalid_output",
    # A lookup found nothing, no single thing, or a thing that breaks its subject's output contract.
    "absent",
    "ambiguous",
    "misfit",
    # A verification or a poll read something other than what is expected, or what its `fail_when` names.
    "unmet",
    "refuted",
]


class Outcome(Struct, frozen=True):
    kind: OutcomeKind
    output: Json = None
    message: str = ""
    retry_after: float = 0
    latency_ms: float = 0
    lingers: bool = False  # the call may still be running
    lost: bool = False  # its worker fell silent, or the store did, which says nothing about the service
    redacted: bool = False  # a credential was taken out of the output
    is_final: bool = False  # the service says that another attempt would fail in the same way
    cause: BaseException | None = None  # what the tool raised unexpectedly
