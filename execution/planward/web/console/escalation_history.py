"""An escalation's history, from the journal and masked: the calls that led to it, and how it was resolved."""

from dataclasses import dataclass, field
from functools import cache

from planward.contracts.messages import Escalation, ExecutionEvent, Receipt
from planward.machine import events as e
from planward.machine import projections
from planward.machine.escalations import OUTSIDE_PLANS
from planward.machine.tool_spec import ToolSpec
from planward.service import Service
from planward.store.cache import PlanCache
from planward.verdicts import Verdict, verdict_on

_OVERHEAD = 10  # bytes of memory for a character of an object's repr, generously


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


@dataclass
class _LastPast:
    """That of the escalation which was shown last. The journal up to an escalation never changes."""

    of: tuple[str, bool] | None = None  # the escalation, and whether it was open
    past: Past = field(default_factory=Past)
    footprint: int = 0
    has_ended: bool = False


def history_of(service: Service, escalation: Escalation, is_open: bool) -> EscalationHistory:
    if escalation.reason in OUTSIDE_PLANS or escalation.plan_id is None:
        return EscalationHistory(Past(verdict=service.verdict(escalation)))
    with service.reading(escalation.plan_id) as reader:
        state = reader.state
        status, receipt = state.status, projections.receipt(state)
    with _pasts(service).using(state.plan_id) as last:
        if last.of != (wanted := (escalation.escalation_id, is_open)):
            last.past, last.of = _past(service, state.plan_id, *wanted), wanted
            last.footprint, last.has_ended = _OVERHEAD * len(repr(last.past)), not is_open
        return EscalationHistory(last.past, status, receipt)


@cache
def _pasts(service: Service) -> PlanCache[_LastPast]:
    return service.plan_cache(lambda plan_id: _LastPast())


def _past(service: Service, plan_id: str, escalation_id: str, is_open: bool) -> Past:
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
                        changed = tuple(map(mask, old.changed or ()))
                        past.earlier.append(Verdict(old.action, old.by, at, mask(old.note), changed=changed))
                break
            case e.Returned() | e.Resolved():
                before.append((event, reader.at))
    past.verdict = None if is_open else verdict_on(service.reader(plan_id), mask, escalation_id)
    return past
