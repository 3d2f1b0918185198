"""What people have decided about a plan, read off its journal."""

from collections.abc import Iterable

from planward.contracts.record import Decision
from planward.contracts.values import Digest, Json
from planward.machine import events as e
from planward.machine.job import ASK, PLAN, UNDO
from planward.machine.masking import Values
from planward.machine.projections import moment


def decisions_in(journal: Iterable[tuple[float, e.Event]], value: Values) -> list[Decision]:
    """Oldest first. `journal` has each event with the time of its entry, and `value` fetches data by its digest."""
    found: list[Decision] = []
    outputs: dict[str, Digest] = {}  # each job's latest
    marked_done: tuple[str, float] | None = None  # the job and the time, if that is the last decision
    for at, event in journal:
        if isinstance(event, e.Replied | e.Confirmed | e.Ended) and event.output:
            # Release 1's `Resolved` has no output. A given one follows it in the same entry, and is new to the job.
            if marked_done == (event.job, at) and outputs.get(event.job) != event.output:
                found[-1] = found[-1].model_copy(update={"output": value(event.output)})
            outputs[event.job] = event.output
        elif fields := _decided_in(event, value):
            decision = Decision(timestamp=moment(at), **fields)
            if isinstance(event, e.Stopping) and found[-1:] == [decision.model_copy(update={"action": "resume"})]:
                found.pop()  # a stop lifts a hold by itself
            found.append(decision)
            marked_done = None
            if isinstance(event, e.Resolved) and event.action == "done" and event.new_key is None:
                marked_done = event.job, at
    return found


def _decided_in(event: e.Event, value: Values) -> dict[str, Json] | None:
    match event:
        case e.Resolved() if event.action != "withdraw":
            given = {"args": value(event.args), "answer": value(event.answer), "output": value(event.output)}
            given["changed"] = list(event.changed or ())
            return {"by": event.by, "action": event.action, "note": event.note, **_about(event), **given}
        case e.Held() | e.Resumed():
            return {"by": event.by, "action": "hold" if isinstance(event, e.Held) else "resume", "note": event.note}
        case e.Stopping(by=str()):
            return {
                "by": event.by,
                "action": "cancel" if event.status == "cancelled" else "rollback",
                "note": event.note,
            }
    return None


def _about(event: e.Resolved) -> dict[str, Json]:
    step_id = None if event.job == PLAN else event.job.removesuffix(UNDO).removesuffix(ASK)
    return {"step_id": step_id, "escalation_id": event.escalation_id, "undo": event.job.endswith(UNDO)}
