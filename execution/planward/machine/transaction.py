"""One decision in the making: an overlay on a plan's state, and all that its commit has to write."""

from planward.contracts.messages import Escalation, StateChange
from planward.contracts.values import Digest, Json, digest
from planward.machine import apply, projections
from planward.machine import events as e
from planward.machine.job import Job
from planward.machine.ports import SharedValues, World
from planward.machine.state import PlanState
from planward.machine.tool_spec import ToolSpec

NOW = 0.0  # as a timer: send the wake-up with this commit
NEVER = float("inf")
WHEN_SWITCHED_ON = -1.0  # as a timer: send the wake-up when a stop switch is lifted


class SharedTransaction:
    """The part that needs no plan."""

    def __init__(self, world: SharedValues, now: float) -> None:
        self._shared_values, self.now = world, now
        self.shared_writes: dict[str, Json] = {}  # None deletes
        self.expiring: set[str] = set()  # those that go after `key_retention`, since no plan may come to remove them
        self.lifetimes: dict[str, float] = {}  # seconds, for those that know when they stop mattering. May be NEVER.
        self.replaced: set[str] = set()  # those that were deleted and made anew, so that no old expiry applies
        self.wake_ups: list[tuple[str, str]] = []  # for waiting jobs of any plan, by plan id and job
        self.leases: dict[str, float | None] = {}  # None ends a lease
        self.escalations: list[Escalation] = []

    def shared(self, name: str) -> Json:
        return self.shared_writes[name] if name in self.shared_writes else self._shared_values.shared(name)

    def share(self, name: str, value: Json, *, expires: bool = False, lasts: float | None = None) -> None:
        if self.shared(name) != value:
            if self.shared_writes.get(name, value) is None and value is not None:
                self.replaced.add(name)
            self.shared_writes[name] = value
            self.expiring.update([name] if expires else ())
            self.lifetimes.update({name: lasts} if lasts else {})


class Transaction(SharedTransaction):
    def __init__(self, state: PlanState, world: World, now: float) -> None:
        super().__init__(world, now)
        self.state, self.world = state.overlay(), world
        self.read_at = 0.0  # `now` on the worker's own clock, or earlier. It is the worker's to set and to read.
        self.events: list[e.Event] = []
        self.values: dict[Digest, Json] = {}
        self.timers: dict[str, float] = {}
        self.routes: dict[str, str | None] = {}  # the queue for a job's wake-up, when this worker may not call its tool
        self.changes: list[StateChange] = []
        self.concluded = 0  # how many of the events belong to earlier decisions
        self._touched: dict[str, None] = {}

    def emit(self, event: e.Event) -> None:
        sequence = self.state.sequence
        apply.apply(self.state, event, self.now)
        self.events.append(event)
        if self.state.sequence != sequence:
            self.changes += filter(None, [projections.state_change(self.state, event, self.now, self.value)])
        if not e.is_about_a_job(event):
            return
        self._touched[event.job] = None
        if type(event) is e.Scheduled:
            self.timers[event.job] = NEVER if event.due is None else event.due
            self.routes.pop(event.job, None)
        elif type(event) is e.Escalated:
            self.escalations.append(projections.escalation(self.state, event, self.now, self.value))
            if event.reason != "late_effect":
                self.timers[event.job] = event.expires or NEVER
        elif type(event) in (e.Parked, e.Ended):
            self.timers[event.job] = NEVER

    def touched(self) -> list[Job]:
        """The jobs that this decision has changed so far."""
        return [self.state.jobs[name] for name in self._touched]

    def begin_afresh(self) -> None:
        """What follows is a new decision, which shares this one's commit."""
        self.concluded, self._touched = len(self.events), {}

    def keep(self, value: Json) -> Digest:
        name = digest(value)
        self.values[name] = value
        return name

    def value(self, name: Digest | None) -> Json:
        if name is None:
            return None
        return self.values[name] if name in self.values else self.world.value(name)

    def spec(self, job: Job) -> ToolSpec:
        """The spec of the tool that the job last prepared a call for."""
        assert job.tool
        return self.state.specs[job.tool]
