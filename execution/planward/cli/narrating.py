"""A journal's events in plain words."""

from planward.contracts.durations import spell_duration
from planward.machine import events as e


def narrate(event: e.Event, at: float) -> str | None:
    """None for an event that is only bookkeeping."""
    match event:
        case e.Submitted():
            return "submitted"
        case e.Accepted():
            return f"accepted, with {', '.join(sorted(set(event.pins.values()))) or 'no tools'}"
        case e.Scheduled(waiting_on=str(), due=due):
            return (
                f"waits {spell_duration(due - at)} for {event.waiting_on}"
                if due and due > at
                else f"waits for {event.waiting_on}"
            )
        case e.Expanded():
            return f"has {event.count} items, to call {event.parallel} at a time"
        case e.Heard():
            return f"the model replies, for {event.tokens:,} tokens"
        case e.Told():
            return f"the model is told: {event.text}"
        case e.Signalled():
            return f"the signal {event.name} came"
        case e.Intended(intent=intent):
            verb = {"lookup": "looks up with", "verify": "verifies with"}.get(intent.purpose, "calls")
            return f"{verb} {intent.tool}, attempt {intent.attempt}"
        case e.Returned():
            return f"{event.outcome} after {event.latency_ms:.0f} ms" + (f": {event.message}" if event.message else "")
        case e.ReturnedLate():
            return f"an earlier call reports late: {event.outcome}"
        case e.Doubted():
            return "its effect is in doubt"
        case e.Cleared():
            return f"it had no effect, says the {event.by}"
        case e.FellBack():
            return "turns to its fallback"
        case e.Escalated():
            return f"escalated as {event.reason} ({event.escalation_id})"
        case e.Resolved():
            amended = ", with amended arguments" if event.args else ""
            return f"{event.by} chose {event.action}{amended}{_why(event.note)}"
        case e.Ended():
            return f"ended: {event.status}" + (f" ({event.error.kind})" if event.error else "")
        case e.Identified():
            return f"it is {event.principal}'s"
        case e.Held() | e.Resumed():
            return f"{event.by} chose {'hold' if isinstance(event, e.Held) else 'resume'}{_why(event.note)}"
        case e.Stopping(by=str()):
            return f"{event.by} chose {'cancel' if event.status == 'cancelled' else 'rollback'}{_why(event.note)}"
        case e.Announced() | e.Finished():
            return f"the plan is now {event.status}"
        case _:
            return None


def _why(note: str | None) -> str:
    return f": {note}" if note else ""
