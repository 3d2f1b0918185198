"""A plan's state. Only `apply` changes it. It names data by digest, so its size does not depend on the data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from datetime import timedelta
from operator import attrgetter
from typing import NamedTuple

from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import Digest
from planward.machine import events as e
from planward.machine.job import Deciding, Ended, Escalated, Job, Parked, Running, Scheduled, Undo, item_of
from planward.machine.plan.graph import Graph
from planward.machine.tool_spec import ToolSpec


class Tally(NamedTuple):
    """Counts of a plan's jobs, kept up by `apply` so that no decision has to visit them all."""

    open: int = 0
    moving: int = 0  # need no person to go on
    unsettled: int = 0  # have a write in flight or in doubt
    escalated: int = 0
    may_stand: int = 0  # have a write that stands, or may
    applied: int = 0


def share_of(job: Job) -> tuple[bool, ...]:
    """What a job adds to each field of its plan's Tally."""
    phase, counts = type(job.phase), type(job.kind) is not Undo  # an undo's effect is counted with its write
    is_open, moving = phase is not Ended, phase in (Scheduled, Running, Deciding)
    unsettled = is_open and (job.uncertain or job.writing)
    return is_open, moving, unsettled, phase is Escalated, counts and job.may_stand, counts and job.is_applied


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
    is_named: bool = False
    is_legacy: bool = False  # it was stored under release 1, so its bytes are text and not Base64
    redacted: bool = False  # an output of it has lost a credential

    principal: str | None = None
    results: tuple[str, ...] = ()
    accepted: bool = False
    pins: dict[str, str] = field(default_factory=dict)
    specs: dict[str, ToolSpec] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    escalations: dict[str, e.Escalated] = field(default_factory=dict)  # the open ones
    escalations_opened: int = 0
    undecided: tuple[str, ...] = ()  # failed jobs whose consequence waits for writes in flight
    writes_settled: int = 0  # numbers the writes and undos in their order
    signals: dict[str, Digest] = field(default_factory=dict)
    held_by: str | None = None
    stopping: e.Stopping | None = None
    steered_at: float = 0  # when a person last held or stopped it
    undo_order: tuple[str, ...] | None = None  # set while a rollback runs
    undos_begun: int = 0
    announced: str = "running"  # the status that was last published
    ending: e.PlanEnding | None = None
    output: Digest | None = None

    def overlay(self) -> "PlanState":
        state = PlanState(*_fields_of_plan(self))
        state.jobs = Jobs(under=self.jobs)
        return state

    def items_of(self, step: Job) -> list[Job]:
        """The items that a `for_each` step has started, or the calls that an agent step has."""
        return [self.jobs[item_of(step.id, index)] for index in range(step.launched)]

    def leader_of(self, job: Job) -> Job:
        """The `for_each` or agent step that has started an item, a call or a request."""
        return self.jobs[job.step.step_id]

    def is_leading(self, job: Job) -> bool:
        """Whether it is a `for_each` or agent step that waits for the jobs which it has started."""
        return job.is_step and type(job.phase) is Parked and job.id not in self.undecided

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
