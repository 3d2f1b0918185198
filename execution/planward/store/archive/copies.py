"""What passes between Redis and the archive: a plan's copy, and an erasure."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from planward.contracts.record import Decision, PlanSummary
from planward.machine import caveats
from planward.machine import events as e
from planward.machine.decisions import decisions_in
from planward.machine.projections import moment
from planward.machine.state import PlanState

# A copy's texts are its plan's values, under the names that they have in Redis, and these:
JOURNAL = "journal"  # an entry on each line. JSON text has no line break.
CASE = "case:"  # before an escalation's id: its message


@dataclass(frozen=True)
class Copy:
    """An id and the time of its submission name one plan, since an id can be used again. Times are milliseconds."""

    summary: PlanSummary
    submitted: int
    changed: int
    principal: str | None
    predecessor: str | None
    successor: str | None
    decisions: list[Decision]  # without their data, for an erasure to keep
    erased_by: str | None = None
    length: int = 0  # of its journal
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def plan_id(self) -> str:
        return self.summary.plan_id

    def erased(self, by: str) -> "Copy":
        summary = self.summary.model_copy(update={"goal": None, "correlation_id": None, "metadata": {}})
        kept = self.submitted, self.changed, self.principal, self.predecessor, self.successor, self.decisions
        return Copy(summary, *kept, erased_by=by)


@dataclass(frozen=True)
class PendingErasure:
    """Of the plans with this id that were submitted from `first` to `last`, and of those that they continue.

    A plan that Redis still had leaves its `remains`, since it may have no copy yet, or one that is on its way.
    """

    plan_id: str
    first: int
    last: int
    by: str
    remains: Copy | None = None


def copy_of(state: PlanState, journal: Sequence[tuple[float, e.Event]]) -> Copy:
    """With no texts yet. `journal` has each event with its time."""
    plan, submitted = state.plan, round(state.submitted_at * 1000)
    summary = PlanSummary(
        plan_id=state.plan_id,
        status=state.status,
        submitted_at=moment(submitted / 1000),
        tenant=state.tenant,
        goal=plan.goal,
        correlation_id=plan.correlation_id,
        metadata=plan.metadata,
        warnings=caveats.warnings_of(state),
    )
    decisions = [one.without_data() for one in decisions_in(journal, lambda name: None)]
    predecessor = next(iter(state.predecessors or ()), None)
    changed = round(journal[-1][0] * 1000)
    return Copy(summary, submitted, changed, state.principal, predecessor, state.successor, decisions)
