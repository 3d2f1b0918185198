"""Which commands a plan's page offers, and what each would do. The service still checks every one."""

from collections.abc import Iterator, Mapping

from planward.contracts.messages import AT_REST
from planward.contracts.values import digest
from planward.machine.plan.commands import would_hold
from planward.machine.plan.rollback import applied_writes
from planward.machine.state import PlanState
from planward.machine.tool_spec import Listing
from planward.previews import undos, writes_to_come
from planward.service import Command
from planward.text import counted
from planward.web.permissions import Viewer, is_held_by_another

TITLES: dict[Command, str] = {"hold": "Hold", "resume": "Resume", "cancel": "Cancel", "rollback": "Roll back"}
Catalog = Mapping[str, Listing]


def obstacle(state: PlanState, viewer: Viewer, command: Command, catalog: Catalog) -> str | None:
    """Why the command would do nothing to the plan as it is."""
    if command == "rollback":
        if state.successor:
            return f"Plan {state.successor} continues it, and has its writes. Roll that one back."
        if state.undo_order is not None or (not state.ending and state.stopping and state.stopping.then == "rollback"):
            return "It has been rolled back already." if state.ending else "It is being rolled back already."
        undo = undos(state, catalog)
        undoable = any(undo.get(job.prepared.tool) for job in applied_writes(state))
        return (
            None
            if undoable or state.tally.unsettled or state.awaits_predecessor
            else "It has no write that can be undone."
        )
    if state.ending:
        return "It has ended."
    if command == "cancel":
        return "It is being cancelled already." if state.stopping and state.stopping.status == "cancelled" else None
    if command == "resume":
        return None if state.held else "It is not on hold."
    return "It is on hold already." if not would_hold(state, viewer.name) else None


def offered(state: PlanState, viewer: Viewer, own: bool, catalog: Catalog) -> list[Command]:
    if is_held_by_another(state, viewer) or not (own or viewer.may("operate")):
        return []
    return [command for command in TITLES if not obstacle(state, viewer, command, catalog)]


def premise(state: PlanState, command: Command, catalog: Catalog) -> str:
    """A digest of what a preview showed. It omits a running plan's writes, which change too fast to confirm."""
    writes = state.tally.applied if state.status in AT_REST else None
    undo = undos(state, catalog) if command == "rollback" else None
    return digest([state.held_by, state.stopping and state.stopping.status, writes, undo])


def consequences(state: PlanState, command: Command, catalog: Catalog) -> Iterator[str]:
    jobs = list(state.jobs)
    in_flight = sum(job.running is not None for job in jobs)
    unstarted = sum(job.is_step and not (job.ending or job.attempts or job.launched or job.group) for job in jobs)
    if command == "hold":
        yield "No further call starts until the plan is resumed."
        if state.held:
            yield f"Your hold replaces the one by {state.held_by}, and only an operator can lift it."
    elif command == "resume":
        yield f"The hold by {state.held_by} is lifted, and the plan goes on from where it stands."
        if state.escalations:
            yield f"It still needs a person for {counted(len(state.escalations), 'open escalation')}."
    elif not state.ending:
        if state.undo_order is not None:
            yield "The rollback stops, and what is not undone yet stands."
        yield "The plan stops for good" + (f", with {counted(unstarted, 'step')} never run." if unstarted else ".")
        if closing := sum(
            one.reason != "late_effect" and not state.jobs[one.job].uncertain for one in state.escalations.values()
        ):
            yield f"That closes {counted(closing, 'open escalation')}."
        if doubtful := sum(job.uncertain and not job.ending for job in jobs):
            yield f"It first settles {counted(doubtful, 'write')} in doubt, which may take a person."
    if in_flight and command != "resume":
        yield f"{counted(in_flight, 'call')} in flight will finish."
    if command == "hold" and not state.stopping and state.plan.deadline:
        yield "Its deadline does not move."
    if command == "cancel":
        made = state.tally.applied
        yield (
            f"Nothing is undone: {counted(made, 'write')} will stand." if made else "No write is known to stand so far."
        )
        if unknown := sum(job.uncertain and bool(job.ending) and not job.undoes for job in jobs):
            yield f"{counted(unknown, 'write')} may or may not stand, and will not be looked into again."
    if command == "rollback":
        yield "Writes that have an undo are undone one at a time, latest first. An undo is a real call, and may fail."
        yield from writes_to_come(state, catalog)
