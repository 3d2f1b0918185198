"""A log line for each call and each decision. An error's message may quote arguments, so a line has only its kind."""

import logging
import time
from collections.abc import Callable

from planward.contracts.errors import location_of
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine import projections
from planward.machine.escalations import OUTSIDE_PLANS
from planward.machine.job import Applied, Inheritance, is_listed
from planward.machine.ports import Call
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction
from planward.observe import logs
from planward.observe.observer import ANSWERS, Observer, WhenReturned

log = logging.getLogger(__name__)

_SCHEDULED = {
    "retry": "retry_scheduled",
    "lookup": "lookup_scheduled",
    "verification": "verification_scheduled",
    "its next poll": "poll_scheduled",
}
_ALWAYS_TROUBLE = {e.Doubted, e.ReturnedLate, e.FellBack, e.Escalated, e.GroupStopping}


class Logging(Observer):
    def __init__(self, write: Callable[[list[logs.Line]], None], redact: Callable[[Json], Json]) -> None:
        self._write, self._redact = write, redact

    def calling(self, call: Call) -> WhenReturned:
        ids = {"plan_id": call.plan_id, "step_id": call.step_id, "correlation_id": call.correlation_id}
        token = logs.call_ids.set(self._shown(ids | {"tenant": call.tenant, "tool": name_of(call.intent.tool)}))
        return lambda _: logs.call_ids.reset(token)

    def committed(self, tx: Transaction) -> None:
        if not log.isEnabledFor(logging.WARNING):
            return
        state, lines = tx.state, []
        for event in tx.events if log.isEnabledFor(logging.INFO) else filter(_is_trouble, tx.events):
            if described := _describe(tx, event):
                action, fields = described
                ids = {
                    "plan_id": state.plan_id,
                    "step_id": (state.jobs[event.job].step_id or None) if e.is_about_a_job(event) else None,
                    "correlation_id": state.plan.correlation_id,
                    "tenant": state.tenant,
                }
                level = "warning" if _is_trouble(event) else "info"
                lines.append(logs.line(tx.now, level, action, **self._shown(ids | fields)))
        if lines:
            self._write(lines)

    def noticed(self, action: str, fields: dict[str, Json]) -> None:
        level = logging.WARNING if action in (*OUTSIDE_PLANS, "tools_held") else logging.INFO
        if log.isEnabledFor(level):
            self._write([logs.line(time.time(), logging.getLevelName(level).lower(), action, **self._shown(fields))])

    def _shown(self, fields: logs.Line) -> logs.Line:
        if fields.get("note"):
            fields = fields | {"note": self._redact(fields["note"])}
        return {name: value for name, value in fields.items() if value is not None}


def _is_trouble(event: e.Event) -> bool:
    if isinstance(event, e.Returned):
        return event.outcome not in ANSWERS
    if isinstance(event, (e.Ended, e.Stopping, e.Finished)):
        return event.status == "failed"
    return type(event) in _ALWAYS_TROUBLE


def _describe(tx: Transaction, event: e.Event) -> tuple[str, logs.Line] | None:
    """The event's action and fields, unless it is bookkeeping."""
    return _of_job(tx, event) if e.is_about_a_job(event) else _of_plan(tx, event)


def _of_job(tx: Transaction, event: e.JobEvent) -> tuple[str, logs.Line] | None:
    job = tx.state.jobs[event.job]
    match event:
        case e.Prepared() | e.Intended() | e.Replied() | e.Scheduled(waiting_on=None):
            return None  # these come with most steps, and are spared the other cases
        case e.Returned():
            call = vars(projections.execution_event(tx.state, event, tx.now))
            return "called", {
                name: value for name, value in call.items() if name not in ("schema_version", "timestamp")
            }
        case e.Ended() if is_listed(job.id):
            ending = {"status": event.status, "kind": _kind(event.error), "deduplicated": event.deduplicated or None}
            return "step_ended", {"tool": job.label, **ending, "attempts": job.attempts}
        case e.Scheduled(waiting_on=str(what)) if what in _SCHEDULED:
            return _SCHEDULED[what], {"tool": job.label, "delay_s": round(max(0, (event.due or 0) - tx.now), 3)}
        case e.Scheduled() | e.Parked() if job.waiting_on:  # unless the same decision has ended the wait
            return "step_waiting", {"tool": job.label, "waiting_on": event.waiting_on}
        case e.Doubted():
            return "in_doubt", {"tool": job.label, "attempts": job.attempts}
        case e.Cleared() if not isinstance(job.kind, Inheritance):  # which is cleared when a step takes it
            return "doubt_cleared", {"tool": job.label, "by": event.by}
        case e.Confirmed() if isinstance(job.effect, Applied) and job.effect.was_doubted:
            return "effect_confirmed", {"tool": job.label}
        case e.ReturnedLate():
            return "returned_late", {"tool": job.label, "outcome": event.outcome}
        case e.FellBack():
            return "fell_back", {"tool": job.wanted.tool}
        case e.Escalated():
            about = {"escalation_id": event.escalation_id, "reason": event.reason, "kind": _kind(event.error)}
            return "escalated", {"tool": job.tool and name_of(job.tool), **about}
        case e.Resolved():
            decision = {"decision": event.action, "by": event.by, "note": event.note}
            # Only the arguments' names, since a key further in may be data.
            names = dict.fromkeys(str(part) for path in event.changed or () for part in location_of(path)[:1])
            amended = {"amended": bool(event.args and event.changed != ()) or None, "changed": ", ".join(names) or None}
            return "resolved", {"escalation_id": event.escalation_id, **decision, **amended}
        case e.GroupStopping():
            return "group_stopping", {"kind": event.error.kind}
        case e.Took():
            return "write_taken", {"tool": job.label, "source": event.source}
        case e.CallChosen():
            return "agent_acted", {"call": event.call}
        case e.ModelCorrected():
            return "agent_corrected", {}
    return None


def _of_plan(tx: Transaction, event: e.PlanEvent) -> tuple[str, logs.Line] | None:
    state = tx.state
    match event:
        case e.Accepted():
            return "plan_accepted", {"steps": len(state.plan.steps), "principal": state.principal}
        case e.Stopping(by=str()):
            action = "cancel_requested" if event.status == "cancelled" else "rollback_requested"
            return action, {"by": event.by, "note": event.note}
        case e.Stopping() if not state.accepted:
            return "plan_refused", {"kind": _kind(event.error), "principal": state.principal}
        case e.Stopping():
            return "plan_stopping", {"kind": _kind(event.error), "then": event.then}
        case e.Held() | e.Resumed():
            return "plan_held" if isinstance(event, e.Held) else "plan_resumed", {"by": event.by, "note": event.note}
        case e.Signalled():
            return "signalled", {"signal": event.name}
        case e.Continued():
            return "plan_continued", {"successor": event.by}
        case e.Inherited(plans=plans) if plans:
            return "plan_inherited", {"continues": plans[0], "writes": len(event.writes)}
        case e.Undoing(group=group) if group:
            return "group_undoing", {"step_id": group, "write": event.write}
        case e.RollingBack(group=""):
            return "rolling_back", {"writes": len(event.order)}
        case e.Finished():
            kind = _kind(state.stopping.error) if state.stopping else None
            duration = round((tx.now - state.submitted_at) * 1000)
            return "plan_ended", {"status": event.status, "kind": kind, "duration_ms": duration}
    return None


def _kind(fault: e.Fault | None) -> str | None:
    return fault.kind if fault else None
