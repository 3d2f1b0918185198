"""A plan's state. Only `fold` changes it, and it names data by digest, so its size does not depend on the data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from datetime import timedelta
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias

from planward.contracts.plan import ExecutionPlan, Fallback, Step
from planward.contracts.values import Digest
from planward.machine.events import (
    CallChosen,
    Charge,
    Claim,
    Escalated,
    Fault,
    Intent,
    JobEnding,
    ModelCorrected,
    ModelReplied,
    PlanEnding,
    Purpose,
    Stopping,
)
from planward.machine.plan.graph import Graph
from planward.machine.tool_spec import ToolSpec, name_of

PLAN = ""  # in place of a job's id: the plan as a whole

UNDO = ":undo"  # after a write's id: the job that undoes it
ASK = ":ask"  # after an agent step's id: the job that asks its model

Phase: TypeAlias = Literal["pending", "scheduled", "running", "parked", "escalated", "ended"]

# What is known of a job's write: it was not made, may have been, is said to have been, or stands.
Standing: TypeAlias = Literal["none", "doubt", "reported", "applied"]


def undo_of(write: str) -> str:
    return f"{write}{UNDO}"


def ask_of(step_id: str) -> str:
    return f"{step_id}{ASK}"


def is_listed(job_id: str) -> bool:
    """Whether the job has a status of its own, as a step or an item."""
    return job_id != PLAN and not job_id.endswith((UNDO, ASK))


def item_of(step_id: str, index: int) -> str:
    return f"{step_id}[{index}]"


class Tally(NamedTuple):
    """Counts of a plan's jobs, kept up by the fold so that no decision has to visit them all."""

    open: int = 0
    moving: int = 0  # need no person to go on
    unsettled: int = 0  # have a write in flight or in doubt
    escalated: int = 0
    standing: int = 0  # have a write that stands, or may
    applied: int = 0


class Turn(NamedTuple):
    """An agent step's moves. Its bounds count from `resumed_at`, which a person's retry moves up."""

    moves: tuple[ModelReplied | CallChosen | ModelCorrected, ...] = ()
    resumed_at: int = 0
    asking: Literal["next", "last"] | None = None

    @property
    def current(self) -> tuple[ModelReplied | CallChosen | ModelCorrected, ...]:
        return self.moves[self.resumed_at :]


class Prepared(NamedTuple):
    """A tool and its arguments, as in the event of this name."""

    tool: str
    args: Digest
    value: Digest | None


@dataclass(slots=True)
class Job:
    """One effect to bring about, over however many calls that takes."""

    id: str
    step: Step
    unmet: int = 0
    index: int | None = None  # for an item of a `for_each` step, or a call of an agent step
    given: Digest | None = None  # an agent's arguments, which are data and no template
    phase: Phase = "pending"
    ending: JobEnding | None = None

    purpose: Purpose = "call"
    due: float = 0
    waiting_on: str | None = None
    blocked_since: float | None = None
    lines: frozenset[str] = frozenset()  # the tools that may keep a slot or a turn for it
    escalation_id: str | None = None
    was_escalated: bool = False

    tool: str | None = None
    args: Digest | None = None
    value: Digest | None = None
    amendment: Digest | None = None  # a person's arguments, in place of the plan's
    primary: Prepared | None = None  # the call that the job has fallen back from
    claims: tuple[Claim, ...] = ()
    charges: tuple[Charge, ...] = ()
    approved: tuple[str | None, Digest | None] | None = None  # the tool and the arguments
    answer: Digest | None = None

    attempts: int = 0
    tries: int = 0  # the attempts that count against the present allowance
    misses: int = 0  # calls in a row that told nothing: unsent ones, failed lookups and verifications
    running: Intent | None = None
    started_at: float = 0
    sent: Intent | None = None
    sent_at: float = 0
    key_since: float = 0
    key_generation: int = 0

    standing: Standing = "none"
    settled_at: int = 0  # orders writes by when they came to stand, or were undone
    doubts: int = 0
    was_doubted: bool = False
    unanswered: tuple[Intent, ...] = ()  # writes whose own outcome has not come in
    quiet_since: float = 0
    found_absent_at: float = 0  # when a lookup or a person last found that the calls so far had made no effect
    reported_since: tuple[Intent, ...] = ()  # the calls that have reported an unknown outcome since then
    checking_since: float = 0

    items: Digest | None = None
    count: int = 0
    parallel: int = 0
    launched: int = 0
    active: tuple[str, ...] = ()
    held_back: tuple[str, ...] = ()
    turn: Turn = Turn()  # noqa: RUF009

    output: Digest | None = None
    verified: Digest | None = None
    error: Fault | None = None
    deduplicated: bool = False

    @property
    def undoes(self) -> str | None:
        return self.id.removesuffix(UNDO) if self.id.endswith(UNDO) else None

    @property
    def is_ask(self) -> bool:
        return self.id.endswith(ASK)

    @property
    def is_step(self) -> bool:
        """Whether the plan lists it: it is no item, no undo, and not the plan as a whole."""
        return self.id == self.step.step_id != PLAN

    @property
    def step_id(self) -> str:
        """The id that the job is reported under."""
        return self.undoes or self.id.removesuffix(ASK)

    @property
    def label(self) -> str:
        """What the job does, for people."""
        return name_of(self.tool or self.step.tool or self.step.kind)

    @property
    def wanted(self) -> Step | Fallback:
        """The part of its step that names the tool and arguments to use now."""
        return self.step.fallback if self.primary and self.step.fallback else self.step

    @property
    def prepared(self) -> Prepared:
        assert self.tool and self.args
        return Prepared(self.tool, self.args, self.value)

    @property
    def is_approved(self) -> bool:
        return self.approved == (self.tool, self.args)

    @property
    def cause_of_doubt(self) -> Fault:
        return self.error or Fault("error", "The outcome of the call is unknown.")

    @property
    def uncertain(self) -> bool:
        return self.standing in ("doubt", "reported")

    @property
    def writing(self) -> bool:
        return self.running is not None and self.running.effect != "read"

    def tally(self) -> tuple[bool, ...]:
        """What it adds to each field of its plan's Tally."""
        phase, standing = self.phase, "none" if self.id.endswith(UNDO) else self.standing
        is_open, moving = phase != "ended", phase in ("scheduled", "running")
        unsettled = is_open and (self.uncertain or self.writing)
        return is_open, moving, unsettled, phase == "escalated", standing != "none", standing == "applied"


class Jobs:
    """A plan's jobs by id. An overlay copies a job when it is first asked for, and leaves the original alone."""

    def __init__(self, under: "Jobs | None" = None) -> None:
        self._own: dict[str, Job] = {}
        self._under = under._own if under else {}

    def __getitem__(self, job_id: str) -> Job:
        if job_id not in self._own:
            self._own[job_id] = Job(*_fields_of_job(self._under[job_id]))
        return self._own[job_id]

    def __contains__(self, job_id: object) -> bool:
        return job_id in self._own or job_id in self._under

    def __iter__(self) -> Iterator[Job]:
        return (self[job_id] for job_id in list(self._under | self._own))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Jobs) and list(self) == list(other)

    def add(self, job: Job) -> None:
        self._own[job.id] = job

    def flatten(self) -> None:
        """Make an overlay's changes part of what it lay on."""
        self._under.update(self._own)
        self._own, self._under = self._under, {}


@dataclass(slots=True)
class PlanState:
    """Every field but `jobs` is replaced and never changed in place, which lets an overlay share them."""

    plan_id: str
    plan: ExecutionPlan
    content: Digest
    nonce: str
    submitted_at: float
    signer: str | None
    graph: Graph = field(compare=False)
    jobs: Jobs = field(default_factory=Jobs)
    tally: Tally = field(default_factory=Tally)
    sequence: int = 0
    trace: str | None = None
    is_legacy: bool = False  # it was stored under release 1, so its bytes are text and not Base64
    redacted: bool = False  # an output of it has lost a credential

    principal: str | None = None
    results: tuple[str, ...] = ()
    accepted: bool = False
    pins: dict[str, str] = field(default_factory=dict)
    specs: dict[str, ToolSpec] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    escalations: dict[str, Escalated] = field(default_factory=dict)  # the open escalations
    escalations_opened: int = 0
    undecided: tuple[str, ...] = ()  # failed jobs whose consequence waits for writes in flight
    writes_settled: int = 0
    signals: dict[str, Digest] = field(default_factory=dict)
    held_by: str | None = None
    stopping: Stopping | None = None
    undo_order: tuple[str, ...] | None = None  # set while a rollback runs
    undos_begun: int = 0
    announced: str = "running"
    ending: PlanEnding | None = None
    output: Digest | None = None

    def overlay(self) -> "PlanState":
        state = PlanState(*_fields_of_plan(self))
        state.jobs = Jobs(under=self.jobs)
        return state

    def items_of(self, step: Job) -> list[Job]:
        """The items that a `for_each` step has started, or the calls that an agent step has."""
        return [self.jobs[item_of(step.id, index)] for index in range(step.launched)]

    def is_leading(self, job: Job) -> bool:
        """Whether it is a `for_each` or agent step that waits for the jobs which it has started."""
        return job.is_step and job.phase == "parked" and job.id not in self.undecided

    @property
    def held(self) -> bool:
        return self.held_by is not None

    @property
    def deadline(self) -> float:
        deadline = self.plan.deadline
        if isinstance(deadline, timedelta):
            return self.submitted_at + deadline.total_seconds()
        return deadline.timestamp() if deadline else float("inf")

    @property
    def status(self) -> str:
        if self.ending:
            return self.ending
        if self.held:
            return "held"
        if not self.accepted:
            return "queued"
        if self.tally.escalated and not self.tally.moving:
            return "escalated"
        if self.stopping and (self.undo_order or self.stopping.status == "rolled_back"):
            return "rolling_back"
        return "cancelling" if self.stopping and self.stopping.status == "cancelled" else "running"


# Each decision copies a plan and a few jobs, and `copy.copy` takes ten times as long.
_fields_of_job, _fields_of_plan = (attrgetter(*(field.name for field in fields(cls))) for cls in (Job, PlanState))
