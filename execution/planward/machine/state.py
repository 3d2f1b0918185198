"""A plan's state. Only `apply` changes it. It names data by digest, so its size does not depend on the data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from datetime import timedelta
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import Digest, digest
from planward.machine import events as e
from planward.machine.job import (
    CALL,
    PLAN,
    Applied,
    Deciding,
    Ended,
    Escalated,
    InDoubt,
    Job,
    Parked,
    Reported,
    Running,
    Scheduled,
    Undo,
    item_of,
    path_in,
)
from planward.machine.plan.graph import Graph
from planward.machine.tool_spec import ToolSpec

ANY = "*"  # as a key of inherited writes
_MOVING = {Scheduled, Running, Deciding}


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
    phase, effect = type(job.phase), type(job.effect)
    is_open, moving = phase is not Ended, phase in _MOVING
    is_uncertain, is_applied = effect is InDoubt or effect is Reported, effect is Applied
    unsettled = is_open and (is_uncertain or (phase is Running and job.writing))
    counts = type(job.kind) is not Undo  # an undo's effect is counted with its write
    may_stand = counts and (is_uncertain or is_applied)
    return is_open, moving, unsettled, phase is Escalated, may_stand, counts and is_applied


class SingleCall(NamedTuple):
    """What a plan has beside its one step, if it is a single call. See `effects/repeats.py`."""

    called: e.Called
    claims: tuple[e.Claim, ...] = ()
    joined: e.Joined | None = None
    decisions: tuple[e.Resolved, ...] = ()  # people's
    is_awaited: bool = False  # a caller has been told that it had not ended
    given_at: float | None = None  # when one was first given its final result

    @property
    def has_a_window(self) -> bool:
        """Whether it counts as a repeat only for `repeat_window`."""
        return not (self.called.scope or self.called.key)

    @property
    def is_amended(self) -> bool:
        return any(decision.args and decision.job == CALL for decision in self.decisions)


class Jobs:
    """A plan's jobs by id. An overlay copies a job when it is first asked for, and leaves the original alone."""

    def __init__(self, under: "Jobs | None" = None, own: dict[str, Job] | None = None) -> None:
        self._own = {} if own is None else own  # a snapshot passes a dict that loads each job on first use
        self._under = under._own if under else {}

    def __getitem__(self, job_id: str) -> Job:
        if job_id not in self._own:
            self._own[job_id] = Job(*_fields_of_job(self._under[job_id]))
        return self._own[job_id]

    def __contains__(self, job_id: object) -> bool:
        return job_id in self._own or job_id in self._under

    def __iter__(self) -> Iterator[Job]:
        return (self[job_id] for job_id in dict.fromkeys(chain(self._under, self._own)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Jobs) and list(self) == list(other)

    def may_stand(self, job_id: str) -> bool:
        """Without the copy."""
        return (self._own if job_id in self._own else self._under)[job_id].may_stand

    def add(self, job: Job) -> None:
        self._own[job.id] = job

    def changed(self) -> list[str]:
        """The jobs that an overlay has added or changed."""
        return [job_id for job_id, job in self._own.items() if job != self._under.get(job_id)]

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
    call: SingleCall | None = None

    principal: str | None = None
    results: tuple[str, ...] = ()
    accepted: bool = False
    pins: dict[str, str] = field(default_factory=dict)
    specs: dict[str, ToolSpec] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    issuer: Digest | None = None  # of its callbacks
    nested_items: int = 0  # of the `for_each` steps inside groups
    expression_time: float = 0
    has_sessions: bool = False
    has_heard_a_model: bool = False

    predecessors: tuple[str, ...] | None = None  # the plans that it continues, latest first, once they have settled
    began_at: float = 0  # when the first of those came, or else itself
    inherited_at: float = 0
    inheritance: tuple[str, ...] = ()  # jobs
    inherited_by: dict[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)  # a tool, and a step or a digest
    inherited_lists: dict[str, Digest] = field(default_factory=dict)
    successor: str | None = None

    escalations: dict[str, e.Escalated] = field(default_factory=dict)  # the open ones
    escalations_opened: int = 0
    undecided: tuple[str, ...] = ()  # failed jobs whose consequence waits for writes in flight
    writes_settled: int = 0  # numbers the writes and undos in their order
    signals: dict[str, Digest] = field(default_factory=dict)
    held_by: str | None = None
    stopping: e.Stopping | None = None
    held_at: float = 0
    stopped_at: float = 0  # when a person last cancelled it or rolled it back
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
        return self.jobs[job.led_by]

    def above(self, job: Job) -> Iterator[Job]:
        """Its leader, that one's, and so on."""
        while job.led_by:
            yield (job := self.jobs[job.led_by])

    def led_by(self, job: Job) -> list[Job]:
        if job.group:
            return [self.jobs[path_in(job.id, step.step_id)] for step in job.group.graph.steps]
        return self.items_of(job)

    def below(self, job: Job) -> Iterator[Job]:
        """The steps and items that it leads, each followed by those that it leads in turn."""
        for other in self.led_by(job):
            yield other
            if other.group or other.launched:
                yield from self.below(other)

    def open_below(self, job: Job) -> Iterator[Job]:
        """The same for those that have not ended, with requests to a model, at a cost that ended items do not raise."""
        for other in self.led_by(job) if job.group else [self.jobs[name] for name in job.active]:
            if not other.ending:
                yield other
                yield from self.open_below(other)

    def graph_in(self, group: str) -> Graph:
        if group == PLAN:
            return self.graph
        opened = self.jobs[group].group
        assert opened
        return opened.graph

    def step_named(self, name: str, group: str) -> Job | None:
        """The step that a reference in the group means."""
        while name not in self.graph_in(group).needs:
            if group == PLAN or not self.jobs[group].step.steps:  # a procedure sees nothing of its caller
                return None
            group = self.jobs[group].within
        return self.jobs[path_in(group, name)]

    def is_leading(self, job: Job) -> bool:
        """Whether it is a group, or a `for_each` or agent step, that waits for the jobs which it has started."""
        return type(job.phase) is Parked and (job.is_step or job.is_group) and job.id not in self.undecided

    def stopping_above(self, job: Job) -> e.Stopping | None:
        """What keeps the job from starting anything more: the plan's stop, or that of a group that it is in."""
        if self.stopping or not job.within:
            return self.stopping
        errors = (leader.group.error for leader in self.above(job) if leader.group)
        return next((e.Stopping("failed", error) for error in errors if error), None)

    def is_stopped(self, job: Job) -> bool:
        """Whether a stop keeps the job's call from being made again. It does not hold back a rollback's undos."""
        return bool(self.stopping_above(job)) and not (job.undoes and self.is_rolling_back(job))

    def inherited(self, tool: str, key: str) -> Iterator[Job]:
        """The writes that no step has taken, by a step, a digest or ANY. With no tool, by a group that they were in."""
        return (self.jobs[name] for name in self.inherited_by.get((tool, key), ()) if self.jobs.may_stand(name))

    def is_rolling_back(self, undo: Job) -> bool:
        """Whether an undo is still wanted. Only a person's stop of the plan ends a group's rollback."""
        return not (self.stopping and self.stopping.by) if undo.led_by else self.undo_order is not None

    @property
    def is_to_roll_back(self) -> bool:
        return not self.ending and self.stopping is not None and self.stopping.then == "rollback"

    @property
    def single_call(self) -> SingleCall:
        assert self.call
        return self.call

    @property
    def call_step(self) -> Job:
        return self.jobs[CALL]

    @property
    def awaits_predecessor(self) -> bool:
        return self.accepted and self.plan.continues is not None and self.predecessors is None

    @property
    def tenant(self) -> str | None:
        return self.plan.tenant

    @property
    def share(self) -> str | None:
        """A short name for its principal and tenant together. None if it has neither."""
        return digest([self.principal, self.tenant])[:12] if self.principal or self.tenant else None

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
