"""What a plan may do, to show to people: the ways through its steps, and what a rollback would undo."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Literal, NamedTuple

from planward.contracts.errors import PlanwardError, location_of, quoted
from planward.contracts.messages import AT_REST
from planward.contracts.plan import END
from planward.machine import approvals
from planward.machine.caveats import is_made_elsewhere
from planward.machine.effects import idempotency
from planward.machine.job import EARLIER, Inheritance, Job, undo_of
from planward.machine.plan.graph import Graph
from planward.machine.plan.needed import Need
from planward.machine.plan.rollback import applied_writes
from planward.machine.state import PlanState
from planward.machine.tool_spec import Listing, name_of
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


def undos(state: PlanState, catalog: Mapping[str, Listing]) -> dict[str, str | None]:
    """The undo of each tool that the plan writes with. A rollback goes by the workers' tools, and not the journal's."""
    tools = {*state.pins.values(), *(state.jobs[name].prepared.tool for name in state.inheritance)}
    specs = {tool: catalog[tool].spec if tool in catalog else state.specs.get(tool) for tool in sorted(tools)}
    return {tool: spec.undo for tool, spec in specs.items() if spec and spec.effect != "read" and not spec.procedure}


def fates(tx: Transaction) -> list[Fate]:
    """Each write's fate, if the plan were rolled back now."""
    state, catalog = tx.state, tx.world.catalog()
    if successor := state.successor:
        message = f"Plan {quoted(successor, 210)} has taken this one's writes over, so only it can be rolled back."
        raise PlanwardError("invalid_action", message)
    ahead = None if state.undo_order is None else set(state.undo_order[state.undos_begun :])

    def fate(job: Job) -> tuple[bool, str]:
        tool = job.prepared.tool
        is_undoing = undo_of(job.id) in state.jobs and not state.jobs[undo_of(job.id)].ending
        if job.deduplicated and not job.may_stand:
            return False, "is left alone: another step made it"
        if not job.is_applied and job.ending:
            return False, "is left alone: its effect is unknown"
        if is_undoing and (undo := state.jobs[undo_of(job.id)]).tool and (undo.escalation_id or undo.uncertain):
            return False, f"is undone only if its undo with {undo.label}, which is held up, goes through"
        if ahead is not None and job.id not in ahead and not is_undoing:
            return False, "stays: the rollback that is under way has passed it over"
        if catalog and tool not in catalog:
            return False, f"holds the rollback up: no worker has {tool} any more"
        if not (undone_with := (catalog[tool].spec if catalog else tx.spec(job)).undo):
            stays = "stays" if job.is_applied else "is settled first, and stays if it stands"
            return False, f"{stays}: its tool has no undo"
        if not job.is_applied:
            return False, "is settled first, and undone if it stands"
        if job.request.is_marked_done and not is_undoing:
            reads = (Need(location_of(path), (), False) for path in (catalog[tool].undo_reads if catalog else ()))
            if lacking := next((need for need in reads if not need.is_met_by(tx.value(job.first_output))), None):
                return False, f"holds the rollback up: its undo needs {lacking.name}, which it lacks"
            if approvals.binding(state, job):
                why = "only if that is approved, since it was marked as done"
                return False, f"is undone with {name_of(undone_with)} {why}"
        if not is_undoing and (objection := idempotency.objection_to_undoing(tx, job)):
            return False, f"is undone with {name_of(undone_with)} only if a person approves. {objection}"
        return True, f"will be undone with {name_of(undone_with)}"

    others = [
        job
        for job in state.jobs
        if not (job.undoes or job.is_applied) and (job.uncertain or job.writing or is_made_elsewhere(state, job))
    ]
    found = []
    for job in (*applied_writes(state), *others):
        is_undone, words = fate(job)
        source = f"was made by plan {maker_of(state, job)}, and " if isinstance(job.kind, Inheritance) else ""
        found.append(Fate(job.id, job.label, is_undone, source + words))
    return found


def writes_to_come(state: PlanState, catalog: Mapping[str, Listing]) -> Iterator[str]:
    """What a preview cannot list, in sentences."""
    if state.awaits_predecessor:
        yield f"It first inherits the writes of plan {state.plan.continues}. Only those that have an undo are undone."
    if state.status not in AT_REST and not state.stopping:
        lasting = dict.fromkeys(name_of(tool) for tool, undo in undos(state, catalog).items() if not undo)
        yield "The plan is still moving, and may make more writes before it is stopped. " + (
            f"Those of {', '.join(lasting)} have no undo, and would stay. Hold it first to see them all."
            if lasting
            else "Those are undone too."
            if state.accepted
            else "Only those that have an undo are undone."
        )


def key_sharers(tx: Transaction) -> dict[str, list[str]]:
    """By step, the plans that its idempotency key ties it to. Only the first few that wait for one or for a person."""
    stuck = (job for job in tx.state.jobs if job.escalation_id or idempotency.HOLDS_THE_KEY in (job.waiting_on or ""))
    return {job.step_id: plans for job in islice(stuck, _STUCK_STEPS) if (plans := idempotency.sharers(tx, job))}


def maker_of(state: PlanState, inherited: Job) -> str:
    assert state.predecessors
    return state.predecessors[-int(inherited.id.rpartition(EARLIER)[2].partition("-")[0])]
