"""What a plan may do, to show to people: the ways through its steps, and what a rollback would undo."""

from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.plan import END
from planward.machine.effects import idempotency
from planward.machine.job import EARLIER, Inheritance, Job
from planward.machine.plan.graph import Graph
from planward.machine.plan.rollback import applied_writes
from planward.machine.state import PlanState
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

_STUCK_STEPS = 10


class Edge(NamedTuple):
    """A way from a step to a later one, or with no `target` to the plan's end."""

    source: str
    target: str | None
    kind: Literal["next", "jump", "otherwise", "fails"]


def edges(graph: Graph) -> Iterator[Edge]:
    """Every way that the plan can go."""
    for step in graph.steps:
        followers = graph.followers[step.step_id]
        if step.on_success:
            yield Edge(step.step_id, None if step.on_success == END else step.on_success, "jump")
            # A step that is skipped or continued takes no jump, unless it would fall into a handler.
            if not (step.when or step.on_failure == "continue" or graph.rolls_back(step)) or graph.jumped_over(
                step, "skipped"
            ):
                followers = []
        for follower in followers:
            yield Edge(step.step_id, follower, "otherwise" if step.on_success else "next")
        if handler := graph.handler_of(step):
            yield Edge(step.step_id, handler, "fails")


class Fate(NamedTuple):
    """What a rollback would do about one write."""

    step_id: str
    tool: str
    is_undone: bool
    words: str


def fates(tx: Transaction) -> list[Fate]:
    """Each write's fate, by the tools as the plan last saw them."""
    if successor := tx.state.successor:
        message = f"Plan {quoted(successor, 210)} has taken this one's writes over, so only it can be rolled back."
        raise PlanwardError("invalid_action", message)

    def fate(job: Job) -> tuple[bool, str]:
        if job.deduplicated and not job.is_applied:
            return False, "is left alone: another step made it"
        if not job.is_applied and job.ending:
            return False, "is left alone: its effect is unknown"
        if not (undo := tx.spec(job).undo):
            stays = "stays" if job.is_applied else "is settled first, and stays if it stands"
            return False, f"{stays}: its tool has no undo"
        if not job.is_applied:
            return False, "is settled first, and undone if it stands"
        objection = idempotency.objection_to_undoing(tx, job)
        return True, f"will be undone with {name_of(undo)}" + (f", if approved. {objection}" if objection else "")

    others = [job for job in tx.state.jobs if not job.undoes and (job.uncertain or job.writing or job.deduplicated)]
    found = []
    for job in (*applied_writes(tx.state), *(job for job in others if not job.is_applied)):
        is_undone, words = fate(job)
        source = f"was made by plan {maker_of(tx.state, job)}, and " if isinstance(job.kind, Inheritance) else ""
        found.append(Fate(job.id, job.label, is_undone, source + words))
    return found


def key_sharers(tx: Transaction) -> dict[str, list[str]]:
    """By step, the plans that its idempotency key ties it to. Only the first few that wait for one or for a person."""
    stuck = (job for job in tx.state.jobs if job.escalation_id or idempotency.HOLDS_THE_KEY in (job.waiting_on or ""))
    return {job.step_id: plans for job in islice(stuck, _STUCK_STEPS) if (plans := idempotency.sharers(tx, job))}


def maker_of(state: PlanState, inherited: Job) -> str:
    assert state.predecessors
    return state.predecessors[-int(inherited.id.rpartition(EARLIER)[2].partition("-")[0])]
