"""An escalation's history, from the journal and masked: the calls that led to it, and how it was resolved."""

from dataclasses import dataclass, field
from functools import lru_cache

from planward.contracts.messages import Escalation, ExecutionEvent, Receipt
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine import projections
from planward.machine.masking import shown_args
from planward.machine.tool_spec import ToolSpec
from planward.service import Service


@dataclass(frozen=True)
class Verdict:
    action: str
    by: str
    at: float
    note: str | None
    args: Json = None
    answer: Json = None


@dataclass
class Past:
    """`calls` has each call with what it said. `earlier` has the decisions on the step's earlier escalations."""

    goal: str | None = None
    tool: ToolSpec | None = None
    calls: list[tuple[ExecutionEvent, str]] = field(default_factory=list)
    earlier: list[Verdict] = field(default_factory=list)
    verdict: Verdict | None = None


@dataclass(frozen=True)
class EscalationHistory:
    past: Past
    plan_status: str | None = None
    receipt: Receipt | None = None


def history_of(service: Service, escalation: Escalation, is_open: bool) -> EscalationHistory:
    if escalation.reason == "dead_letter" or escalation.plan_id is None:
        dismissal = service.dismissal(escalation.escalation_id)
        return EscalationHistory(Past(verdict=Verdict("dismiss", **dismissal) if dismissal else None))
    with service.reading(escalation.plan_id) as reader:
        state = reader.state
        status, receipt, nonce = state.status, projections.receipt(state), state.nonce
    return EscalationHistory(_past(service, state.plan_id, nonce, escalation.escalation_id, is_open), status, receipt)


@lru_cache(64)
def _past(service: Service, plan_id: str, nonce: str, escalation_id: str, is_open: bool) -> Past:
    """Cached, since the journal up to this point never changes. `nonce` tells apart plans that reuse an id."""
    reader, past, mask = service.reader(plan_id), Past(), service.mask(plan_id)
    before: list[tuple[e.Returned | e.Resolved, float]] = []
    for event in reader.news():
        match event:
            case e.Escalated() if event.escalation_id == escalation_id:
                state, job = reader.state, reader.state.jobs[event.job]
                past.goal, past.tool = mask(state.plan.goal), state.specs.get(job.tool or "")
                for old, at in before:
                    if old.job == job.id and isinstance(old, e.Returned):
                        past.calls.append((projections.execution_event(state, old, at), mask(old.message)))
                    elif old.job == job.id and isinstance(old, e.Resolved):
                        past.earlier.append(Verdict(old.action, old.by, at, mask(old.note)))
                if is_open:
                    break
            case e.Resolved() if event.escalation_id == escalation_id:
                job = reader.state.jobs[event.job]
                args = shown_args(reader.state, job, reader.value) if event.args else None
                answer = mask(reader.value(event.answer))
                past.verdict = Verdict(event.action, event.by, reader.at, mask(event.note), args, answer)
                break
            case e.Returned() | e.Resolved():
                before.append((event, reader.at))
    return past
