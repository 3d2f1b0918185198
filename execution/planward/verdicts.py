"""How an escalation was resolved, as people are shown it: from the journal, and masked."""

from dataclasses import dataclass

from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.masking import Mask, changed_paths, sensitive_fields, shown_args
from planward.machine.plan.review import Decision
from planward.store.reading import Reader


@dataclass(frozen=True)
class Verdict:
    """`changed` names what was amended, since a masked field looks the same in `args` as before."""

    action: str
    by: str
    at: float
    note: str | None
    args: Json = None
    answer: Json = None
    output: Json = None
    changed: tuple[str, ...] = ()
    is_stopped: bool = False  # so `resend` made no call


def verdict_on(reader: Reader, mask: Mask, escalation_id: str) -> Verdict | None:
    """`reader` is at the start of its journal."""
    args = reply = None
    news = reader.news()
    for event in news:
        if isinstance(event, e.Escalated) and event.escalation_id == escalation_id:
            args, reply = reader.state.jobs[event.job].args, reader.state.jobs[event.job].output
        elif isinstance(event, e.Resolved) and event.escalation_id == escalation_id:
            state, value, at = reader.state, reader.value, reader.at
            shown = shown_args(state, state.jobs[event.job], value) if event.args else None
            changed, output, is_stopped = event.changed, event.output, state.is_stopped(state.jobs[event.job])
            if changed is None and event.args:  # release 1 recorded neither that nor the output
                changed = tuple(changed_paths(value(args), value(event.args), sensitive_fields(state)))
            if event.action == "done" and not event.fingerprint:
                given = getattr(next(news, None), "output", None)
                output = None if given == reply else given
            note, answer, output = map(mask, (event.note, value(event.answer), value(output)))
            paths = tuple(map(mask, changed or ()))
            return Verdict(event.action, event.by, at, note, shown, answer, output, paths, is_stopped)
    return None


def was_made(reader: Reader, escalation_id: str, decision: Decision) -> bool:
    """In that escalation or one that follows it. Of release 1's decisions, only those with no data are known."""
    escalations = {escalation_id}
    for event in reader.news():
        if isinstance(event, e.Escalated) and escalation_id in event.follows:
            escalations.add(event.escalation_id)
        elif isinstance(event, e.Resolved) and event.escalation_id in escalations:
            is_plain = not (event.args or event.answer or event.action == "done")
            if decision.fingerprint == (
                Decision(event.action, event.by).fingerprint if is_plain else event.fingerprint
            ):
                return True
    return False
