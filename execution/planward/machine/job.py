"""A job: one effect to bring about, over however many calls that takes.

A job is made of parts that are replaced whole and never changed. Its `kind`, `phase` and `effect` are each one of a few
classes, which have only the fields that make sense for them. Jobs are not stored: `apply` builds them from events.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from planward.contracts.plan import Fallback, Step
from planward.contracts.values import Digest
from planward.machine import events as e
from planward.machine.plan.graph import Graph
from planward.machine.tool_spec import name_of

PLAN = ""  # in place of a job's id: the plan as a whole
CALL = "call"  # the id of a single call's step
UNDO = ":undo"  # after a write's id: the job that undoes it
ASK = ":ask"  # after an agent step's id: the job that asks its model
EARLIER = "@earlier"  # in an inherited write's id, before its plan's place in the line: charge@earlier1

# What a job is.


@e.immutable
class Plain:
    """A step that calls a tool, computes or is a group. With the id PLAN, it holds an escalation about the plan."""


@e.immutable
class Wait:
    """A step that sleeps, or waits for a signal."""


@e.immutable
class ForEach:
    """A step that leads one job for each item. It has no `items` until it has begun."""

    items: Digest | None = None
    count: int = 0
    parallel: int = 0
    launched: int = 0
    active: tuple[str, ...] = ()
    held_back: tuple[str, ...] = ()  # active items that wait for a person's verdict on another


@e.immutable
class Turn:
    """An agent step, which leads its requests and calls. Its bounds count from `resumed_at`, which a retry moves up."""

    moves: tuple[e.ModelReplied | e.CallChosen | e.ModelCorrected, ...] = ()
    resumed_at: int = 0
    asking: Literal["next", "last"] | None = None
    launched: int = 0
    active: tuple[str, ...] = ()
    session: str | None = None  # the name of its shared value
    task: Digest | None = None  # its goal and inputs, for the session's later turns
    has_answered: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def current(self) -> tuple[e.ModelReplied | e.CallChosen | e.ModelCorrected, ...]:
        return self.moves[self.resumed_at :]


@e.immutable
class Item:
    """An item of a `for_each` step, or a call that an agent has chosen and `given` its arguments."""

    index: int
    given: Digest | None = None


@e.immutable
class Ask:
    """An agent's request to its model."""


@e.immutable
class Undo:
    write: str


@e.immutable
class Inheritance:
    """A write of a plan that this one continues. It is not made here, but a step may take it, or a rollback undo it."""

    write: e.InheritedWrite


Kind: TypeAlias = Plain | Wait | ForEach | Turn | Item | Ask | Undo | Inheritance
_STEPS = (Plain, Wait, ForEach, Turn)


@e.immutable
class Group:
    """What a step or an item leads, if it has `steps` or calls a procedure. Each of those is a job under its path."""

    graph: Graph = field(compare=False)
    open: int  # its steps, or while it rolls back its undo, that have not ended
    error: e.Fault | None = None  # that has stopped it
    undo_order: tuple[str, ...] | None = None  # once it rolls back
    undos_begun: int = 0


# Where it has got to.


@e.immutable
class Pending:
    unmet: int = 0  # the steps that it needs, and that have not ended


@e.immutable
class Scheduled:
    """It has a timer. If a limit has blocked it, `max_wait` counts from `blocked_since`."""

    due: float
    waiting_on: str | None
    blocked_since: float | None
    has_reservation: bool  # under its tool's rate limit


@e.immutable
class Running:
    intent: e.Intent
    since: float


@e.immutable
class Deciding:
    """Its call has returned, or a person has answered. The same commit says what follows, so no job stays here."""


@e.immutable
class Parked:
    """It waits for other jobs of its plan."""

    waiting_on: str


@e.immutable
class Escalated:
    escalation_id: str


@e.immutable
class Ended:
    status: e.JobEnding
    deduplicated: bool
    at: float


Phase: TypeAlias = Pending | Scheduled | Running | Deciding | Parked | Escalated | Ended

# What is known of its write. `effects/transitions.py` has every way from one of these to another.


@e.immutable
class NotMade:
    """No call has had an effect, though one may be in flight. A read stays here."""


@e.immutable
class InDoubt:
    """A call may have had its effect."""

    only_the_last: bool  # no earlier call is in doubt


@e.immutable
class Reported:
    """The tool or a lookup says that the write was made. That is yet to be verified, or the reply was malformed."""

    was_doubted: bool


@e.immutable
class Applied:
    order: int  # among the plan's writes and undos
    was_doubted: bool
    first_output: Digest | None = None  # for its undo, if it has repeated an inherited write


@e.immutable
class Undone:
    order: int


EffectState: TypeAlias = NotMade | InDoubt | Reported | Applied | Undone


class Prepared(NamedTuple):
    """A tool and its arguments, as in the event of this name."""

    tool: str
    args: Digest
    value: Digest | None


class Approval(NamedTuple):
    """A person's approval of a call, or their amendment of it. `rules` are those that they were told of."""

    by: str
    tool: str | None
    args: Digest | None
    rules: tuple[str, ...] | None  # None for all


class Request(NamedTuple):
    """The call that the job is to make, and what it has been granted for it."""

    prepared: Prepared | None = None
    primary: Prepared | None = None  # the call that it has fallen back from. A group's may have no tool.
    amendment: Digest | None = None  # a person's arguments, in place of the plan's
    approved: tuple[str | None, Digest | None] | None = None  # the tool and the arguments
    answer: Digest | None = None  # a person's, to the tool's question
    key_generation: int = 0  # goes into the provider's key, so raising it gives a new one
    claims: tuple[e.Claim, ...] = ()
    charges: tuple[e.Charge, ...] = ()
    repeats: str | None = None  # the job of an inherited write
    approvals: tuple[Approval, ...] = ()
    rules: tuple[e.Rule, ...] = ()  # the strict ones that its calls have met
    amendments: tuple[e.Resolved, ...] = ()  # the decisions that have led to `amendment`
    is_marked_done: bool = False  # by a person
    has_given_output: bool = False  # a person has given the output of a job that it leads
    discarded: Prepared | None = None  # the last reading of its arguments that a person's retry has dropped


class SentCall(NamedTuple):
    intent: e.Intent
    sent_at: float = 0
    key_since: float = 0  # when the provider may first have seen its key


class Finding(NamedTuple):
    """A lookup or a person found that the calls so far had had no effect."""

    at: float
    contradicted_by: tuple[e.Intent, ...] = ()  # those calls that have reported an unknown outcome since


class Calls(NamedTuple):
    """The calls that the job has made for its effect. Lookups and verifications are not among them."""

    last: SentCall | None = None
    unanswered: tuple[e.Intent, ...] = ()  # writes whose own outcome has not come in
    last_heard: float = 0  # when one last returned or timed out
    finding: Finding | None = None


class RetryState(NamedTuple):
    attempts: int = 0
    counted: int = 0  # the attempts that count against `retry.max`. A fallback or a person starts again from none.
    inconclusive: int = 0  # calls in a row that told nothing: unsent ones, and failed lookups or verifications
    checking_since: float = 0  # when the present run of lookups, verifications or polls began


@dataclass(slots=True)
class Job:
    id: str
    step: Step
    kind: Kind
    led_by: str = PLAN  # the step of an item or a request, or the group of a step or an undo
    within: str = PLAN  # the group that lists its step
    phase: Phase = field(default=Pending())
    effect: EffectState = field(default=NotMade())
    purpose: e.Purpose = "call"  # of its next or present call
    request: Request = Request()  # noqa: RUF009
    calls: Calls = Calls()  # noqa: RUF009
    retry: RetryState = RetryState()  # noqa: RUF009
    output: Digest | None = None
    verified: Digest | None = None
    error: e.Fault | None = None
    queued_for: frozenset[str] = frozenset()  # the tools that may keep a slot or a reservation for it
    was_escalated: bool = False
    suspected_at: float = 0  # when it last took into account that the store may have lost a call
    group: Group | None = None
    address: Digest | None = None  # of the base_url that a resolver gave for its last write, if it gave one

    # By its kind.

    @property
    def is_step(self) -> bool:
        """Whether the plan or a group lists it."""
        return type(self.kind) in _STEPS and self.id != PLAN

    @property
    def is_ask(self) -> bool:
        return type(self.kind) is Ask

    @property
    def undoes(self) -> str | None:
        return self.kind.write if type(self.kind) is Undo else None

    @property
    def index(self) -> int | None:
        return self.kind.index if type(self.kind) is Item else None

    @property
    def given(self) -> Digest | None:
        return self.kind.given if type(self.kind) is Item else None

    @property
    def for_each(self) -> ForEach:
        """For a job of another kind it is empty, and so is `turn`."""
        return self.kind if type(self.kind) is ForEach else ForEach()

    @property
    def turn(self) -> Turn:
        return self.kind if type(self.kind) is Turn else Turn()

    @property
    def launched(self) -> int:
        return self.kind.launched if isinstance(self.kind, (ForEach, Turn)) else 0

    @property
    def active(self) -> tuple[str, ...]:
        return self.kind.active if isinstance(self.kind, (ForEach, Turn)) else ()

    @property
    def is_group(self) -> bool:
        """Whether it has opened as one, and has not turned to its fallback since."""
        return self.group is not None and self.request.primary is None

    @property
    def is_in_an_item(self) -> bool:
        return "[" in self.id

    @property
    def step_id(self) -> str:
        """The id that the job is reported under."""
        return self.undoes or self.id.removesuffix(ASK)

    # By its phase.

    @property
    def running(self) -> e.Intent | None:
        return self.phase.intent if type(self.phase) is Running else None

    @property
    def writing(self) -> bool:
        return type(self.phase) is Running and self.phase.intent.effect != "read"

    @property
    def waiting_on(self) -> str | None:
        return self.phase.waiting_on if isinstance(self.phase, (Scheduled, Parked)) else None

    @property
    def blocked_since(self) -> float | None:
        return self.phase.blocked_since if type(self.phase) is Scheduled else None

    @property
    def escalation_id(self) -> str | None:
        return self.phase.escalation_id if type(self.phase) is Escalated else None

    @property
    def ending(self) -> e.JobEnding | None:
        return self.phase.status if type(self.phase) is Ended else None

    @property
    def deduplicated(self) -> bool:
        return type(self.phase) is Ended and self.phase.deduplicated

    # By its effect.

    @property
    def uncertain(self) -> bool:
        return type(self.effect) in (InDoubt, Reported)  # a report is not yet a confirmation

    @property
    def is_applied(self) -> bool:
        return type(self.effect) is Applied

    @property
    def may_stand(self) -> bool:
        """Whether its write stands, or may."""
        return type(self.effect) in (InDoubt, Reported, Applied)

    @property
    def first_output(self) -> Digest | None:
        """The reply that tells what its write has changed."""
        return (type(self.effect) is Applied and self.effect.first_output) or self.output

    @property
    def cause_of_doubt(self) -> e.Fault:
        return self.error or e.Fault("error", "The outcome of the call is unknown.")

    # By its calls.

    @property
    def prepared(self) -> Prepared:
        assert self.request.prepared
        return self.request.prepared

    @property
    def tool(self) -> str | None:
        return prepared.tool if (prepared := self.request.prepared) else None

    @property
    def args(self) -> Digest | None:
        return prepared.args if (prepared := self.request.prepared) else None

    @property
    def value(self) -> Digest | None:
        """What the tool's model has made of `args`, if that differs from them."""
        return prepared.value or None if (prepared := self.request.prepared) else None

    @property
    def sent(self) -> e.Intent | None:
        return last.intent if (last := self.calls.last) else None

    @property
    def attempts(self) -> int:
        return self.retry.attempts

    @property
    def is_approved(self) -> bool:
        return self.request.approved is not None and self.request.approved == (self.tool, self.args)

    @property
    def wanted(self) -> Step | Fallback:
        """The part of its step that names the tool and arguments to use now."""
        return self.step.fallback if self.request.primary and self.step.fallback else self.step

    @property
    def label(self) -> str:
        """What the job does, for people."""
        return name_of(self.tool or self.step.tool or ("group" if self.step.steps else self.step.kind))


def kind_of(step: Step) -> Kind:
    if step.for_each is not None:
        return ForEach()
    if step.agent:
        return Turn()
    return Plain() if step.sleep is None and step.wait_for is None else Wait()


def path_in(group: str, name: str) -> str:
    """The id of a group's step, or the name of its signal."""
    return f"{group}.{name}" if group else name


def undo_of(write: str) -> str:
    return f"{write}{UNDO}"


def ask_of(step_id: str) -> str:
    return f"{step_id}{ASK}"


def item_of(step_id: str, index: int) -> str:
    return f"{step_id}[{index}]"


def is_listed(job_id: str) -> bool:
    """Whether the job has a status of its own, as a step or an item."""
    return job_id != PLAN and not job_id.endswith((UNDO, ASK))
