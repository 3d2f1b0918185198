"""A span for each call, under one for its plan.

No process lives as long as a plan may. So every worker derives the plan's span id from the plan's nonce, and the one
that sees the plan end records that span.
"""

import hashlib
import threading
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from planward import traceparent
from planward.machine import events as e
from planward.machine.job import UNDO
from planward.machine.ports import Call, Outcome
from planward.machine.tool_spec import name_of, version_of
from planward.machine.transaction import Transaction
from planward.observe.observer import ANSWERS, CLOSE_TIMEOUT, Observer, WhenReturned
from planward.store.reading import Reader
from planward.store.redis.journals import Journals
from planward.tools.declaration import traceparent_of_call

PLAN_SPAN = "execute_plan"

_wanted: ContextVar[trace.SpanContext | None] = ContextVar("wanted", default=None)


class Tracing(Observer):
    def __init__(self, connection: Journals) -> None:
        self._connection, self._provider = connection, trace.get_tracer_provider()
        self._tracer: Any = self._provider.get_tracer("planward", version("planward"))
        if hasattr(self._tracer, "id_generator"):  # the API has no way to choose a span's id, and the SDK has this one
            self._tracer.id_generator = _Ids(self._tracer.id_generator)

    def calling(self, call: Call) -> WhenReturned:
        intent, tool = call.intent, name_of(call.intent.tool)
        attributes = _ids(call.plan_id, call.correlation_id, call.tenant) | {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "planward.tool.version": version_of(intent.tool),
            "planward.step_id": call.step_id,
            "planward.attempt": intent.attempt,
            "planward.purpose": "undo" if call.job.endswith(UNDO) and intent.purpose == "call" else intent.purpose,
        }
        under = _inside(self._plan_span(call.nonce, call.trace))
        span = self._tracer.start_span(f"execute_tool {tool}", under, attributes=attributes)
        attached = context.attach(trace.set_span_in_context(span))
        passed_on = traceparent_of_call.set(traceparent.current())

        def returned(outcome: Outcome) -> None:
            traceparent_of_call.reset(passed_on)
            context.detach(attached)
            span.set_attribute("planward.outcome", outcome.kind)
            if outcome.kind not in ANSWERS:
                _fail(span, outcome.kind)
            span.end()

        return returned

    def committed(self, tx: Transaction) -> None:
        for event in tx.events:
            if isinstance(event, e.Finished):
                self._record_plan(tx, event.status)

    def close(self) -> None:
        if flush := getattr(self._provider, "force_flush", None):  # it overruns its timeout while a collector is away
            flushing = threading.Thread(target=flush, name="planward-spans", daemon=True)
            flushing.start()
            flushing.join(CLOSE_TIMEOUT)

    def _record_plan(self, tx: Transaction, status: str) -> None:
        state = tx.state
        own = self._plan_span(state.nonce, state.trace)
        attributes = _ids(state.plan_id, state.plan.correlation_id, state.tenant)
        attributes |= {"planward.status": status, "planward.priority": state.plan.priority}
        if state.plan.continues:
            attributes["planward.continues"] = state.plan.continues
        if reopened_at := self._reopened_at(tx):  # the plan's span has gone out with its first ending
            span = self._tracer.start_span("roll_back_plan", _inside(own), start_time=_nanos(reopened_at))
        else:
            token = _wanted.set(own)
            try:
                span = self._tracer.start_span(
                    PLAN_SPAN, _submitter(state.trace), start_time=_nanos(state.submitted_at)
                )
            finally:
                _wanted.reset(token)
        span.set_attributes(attributes)
        if state.stopping and state.stopping.error:
            _fail(span, state.stopping.error.kind)
        span.end(_nanos(tx.now))

    def _plan_span(self, nonce: str, submitted_in: str | None) -> trace.SpanContext:
        derived, outer = hashlib.sha256(f"trace {nonce}".encode()).digest(), _submitter(submitted_in)
        parent = trace.get_current_span(outer).get_span_context()
        trace_id = parent.trace_id or int.from_bytes(derived[:16])
        # The standard samplers go by the parent and the trace id, so all workers decide alike.
        sampler = getattr(self._tracer, "sampler", None)
        sampled = sampler is None or sampler.should_sample(outer, trace_id, PLAN_SPAN).decision.is_sampled()
        return trace.SpanContext(trace_id, int.from_bytes(derived[16:24]), True, trace.TraceFlags(sampled))

    def _reopened_at(self, tx: Transaction) -> float | None:
        """When a person asked to roll the plan back, if it had ended by then. Only its journal knows."""
        stopping = tx.state.stopping
        if not (stopping and stopping.by and stopping.then == "rollback"):
            return None
        reader, has_ended, asked_at = Reader(self._connection, tx.state.plan_id), False, None
        for event in reader.news():
            if isinstance(event, e.Stopping) and has_ended and reader.at <= tx.now:
                asked_at = reader.at
            has_ended |= isinstance(event, e.Finished)
        return asked_at


class _Ids:
    """The provider's own ids, except for the span that is wanted."""

    def __init__(self, usual: Any) -> None:
        self._usual = usual

    def generate_trace_id(self) -> int:
        return wanted.trace_id if (wanted := _wanted.get()) else int(self._usual.generate_trace_id())

    def generate_span_id(self) -> int:
        return wanted.span_id if (wanted := _wanted.get()) else int(self._usual.generate_span_id())

    def is_trace_id_random(self) -> bool:
        return False


def _submitter(submitted_in: str | None) -> context.Context:
    return TraceContextTextMapPropagator().extract({"traceparent": submitted_in} if submitted_in else {})


def _inside(span: trace.SpanContext) -> context.Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(span), context.Context())


def _ids(plan_id: str, correlation_id: str | None, tenant: str | None) -> dict[str, object]:
    ids = {"planward.plan_id": plan_id, "planward.correlation_id": correlation_id, "planward.tenant": tenant}
    return {name: value for name, value in ids.items() if value}


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _nanos(at: float) -> int:
    return int(at * 1e9)
