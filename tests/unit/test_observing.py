"""The observers, fed by the machine with no server."""

import json
import logging
import os
import pty
import queue
import subprocess
import sys
import threading

import pytest
from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import planward
from planward import traceparent
from planward.machine.effects import outcomes
from planward.machine.plan import commands
from planward.machine.ports import Outcome
from planward.observe import logs, sentry, tracing
from planward.observe.event_log import Logging
from planward.observe.listeners import Listening
from planward.observe.observer import Observers
from planward.observe.spans import Tracing
from planward.payloads import Redactor
from support.collector import Collector
from support.processes import until
from support.rig import Rig, step

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


class Observed(Rig):
    def __init__(self, observer):
        super().__init__()
        self.observer = observer

    def committed(self, tx):
        self.observer.committed(tx)

    def make(self, *kinds, plan="p"):
        """The plan's next calls, with these outcomes."""
        for kind in kinds:
            call, outcome = self.next_call(plan), Outcome(kind, {}, "private")
            when_returned = self.observer.calling(call)
            if when_returned:
                when_returned(outcome)
            self.decide(plan, lambda tx, c=call, o=outcome: outcomes.report(tx, c.job, c.intent, o))


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "planward")
    lines = []
    return Observed(Logging(lines.extend, Redactor(["private-token"]))), lines


@pytest.mark.parametrize(
    ("only_step", "kinds", "story"),
    [
        (step("a"), ["success"], "called step_ended"),
        (step("a"), ["unavailable", "success"], "called retry_scheduled called step_ended"),
        (step("a"), ["rejected"], "called step_ended plan_stopping"),
        (
            step("a", fallback={"tool": "t.read", "args": {"ref": "a"}}),
            ["rejected", "success"],
            "called fell_back called step_ended",
        ),
        (
            step("a", "t.findable"),
            ["timeout", "success"],
            "called in_doubt lookup_scheduled called effect_confirmed step_ended",
        ),
        (
            step("a", "t.findable"),
            ["error", "absent", "success"],
            "called in_doubt lookup_scheduled called doubt_cleared retry_scheduled called step_ended",
        ),
    ],
)
def test_the_log_has_a_line_for_each_call_and_decision(logged, only_step, kinds, story):
    rig, lines = logged
    rig.submit(only_step, correlation_id="c")
    rig.make(*kinds)
    assert [line["action"] for line in lines] == ["plan_accepted", *story.split(), "plan_ended"]
    assert {(line["plan_id"], line["correlation_id"]) for line in lines} == {("p", "c")}
    assert "private" not in json.dumps(lines)


def test_the_log_says_who_steered_and_what_was_refused(logged):
    rig, lines = logged
    rig.submit(step("a"))
    for order in (commands.hold, commands.resume, commands.cancel):
        rig.decide("p", lambda tx, order=order: order(tx, by="anna", note="saw private-token"))
    rig.submit(step("a", "t.nothing"), plan="q")
    steered = [(line["action"], line["note"]) for line in lines if line.get("by") == "anna"]
    assert steered == [(action, "saw [redacted]") for action in ("plan_held", "plan_resumed", "cancel_requested")]
    assert [(line["plan_id"], line["kind"]) for line in lines if line["action"] == "plan_refused"] == [
        ("q", "invalid_plan")
    ]


def test_at_warning_only_trouble_is_logged(logged, caplog):
    rig, lines = logged
    caplog.set_level(logging.WARNING, "planward")
    rig.submit(step("a"), step("b"))
    rig.make("success", "error")
    assert [(line["step_id"], line["action"]) for line in lines] == [
        ("b", "called"),
        ("b", "in_doubt"),
        ("b", "escalated"),
    ]


def test_a_terminal_gets_text_with_no_control_codes_of_anybody_elses(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    screen, terminal = pty.openpty()
    output, secret = logs.Output(), "private"
    output.direct(terminal)
    output.redact = Redactor(["a-long-token"])
    output.write([logs.line(0, "info", "plan_held", by="\x1b[2J\nforged\u202e\ud800")])
    try:
        raise ValueError(secret)
    except ValueError:
        output.handle(
            logging.makeLogRecord({"msg": "\x07 a-long-token", "levelname": "ERROR", "exc_info": sys.exc_info()})
        )
    output.handle(logging.makeLogRecord({"msg": "%d", "args": (secret,), "levelname": "ERROR"}))
    shown = ""
    while "cannot be written: TypeError" not in shown:
        shown += os.read(screen, 10_000).decode()
    os.close(screen)
    os.close(terminal)
    first, second, *_ = lines = shown.split("\r\n")
    assert all(line.isprintable() for line in lines) and secret not in shown
    assert first.startswith("1970-01-01T00:00:00.000Z [info") and r"\x1b[2J\nforged\u202e\ud800" in first
    assert "[redacted]" in second and "    ValueError" in lines


def test_a_stuck_listener_loses_events_loudly_and_a_meddling_one_changes_nothing(caplog):
    go, heard, meddled = threading.Event(), [], queue.Queue()

    def stuck(event):
        go.wait()
        heard.append(event)

    rig = Observed(Listening([stuck], None, buffer=2))
    rig.submit(*map(step, "abcd"))
    rig.make(*["success"] * 4)
    assert caplog.messages == ["The listener stuck is too slow. Events dropped so far: 1"]
    go.set()
    rig.observer.close()
    assert len(heard) in (2, 3) and caplog.messages[-1].endswith(f": {9 - len(heard)}")

    def meddle(event):
        if getattr(event, "step_id", None) and isinstance(event, planward.StateChange):
            event.output["meddled"] = True
            meddled.put(event)

    rig = Observed(Listening([meddle], None))
    rig.submit(step("a"))
    rig.make("success")
    assert meddled.get(timeout=30).output and rig.changes["p"][0].output == {}
    rig.observer.close()


@pytest.mark.parametrize("wrong", [lambda: None, lambda one, two: None, "StateChange"])
def test_a_listener_takes_one_event(wrong):
    with pytest.raises(planward.PlanwardError, match="takes one event"):
        planward.listener(wrong)


def test_a_modules_provider_samples_each_plan_whole(monkeypatch):
    provider, exported = TracerProvider(sampling.ParentBasedTraceIdRatio(0.5)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    rig = Observed(tracing.observer(None))
    for plan in map(str, range(20)):
        rig.submit(step("a"), plan=plan)
        rig.make("rejected", plan=plan)
    spans = exported.get_finished_spans()
    assert 0 < len(spans) < 40
    for call, plan in zip(spans[::2], spans[1::2], strict=True):
        assert (call.parent.trace_id, call.parent.span_id) == (plan.context.trace_id, plan.context.span_id)
        assert plan.attributes["error.type"] == "rejected" and not plan.status.is_ok
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert not isinstance(tracing.observer(None), Tracing)


def test_lines_spans_and_sentry_events_name_the_tenant(monkeypatch, logged):
    provider, exported = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    rig, lines = logged
    with Collector() as collector:
        rig.observer = Observers([rig.observer, tracing.observer(None), sentry.Reporting(collector.dsn)])
        rig.submit(step("a"), tenant="acme", priority="low")
        rig.make("error")
        rig.resolve("fail")
        rig.observer.close()
        [event] = until(lambda: collector.events)
    call, plan = (span.attributes for span in exported.get_finished_spans())
    said = {call["planward.tenant"], plan["planward.tenant"], event["tags"]["tenant"]}
    assert (said, {line["tenant"] for line in lines}, plan["planward.priority"]) == ({"acme"}, {"acme"}, "low")


def test_a_worker_that_does_not_trace_passes_the_submitters_context_on():
    def seen():
        return planward.ToolContext(plan_id="p", step_id="a", attempt=1, idempotency_key="k").traceparent

    rig = Rig()
    rig.submit(step("a"))
    when_returned = tracing.observer(None).calling(replace(rig.next_call(), trace=PARENT))
    assert seen() == PARENT
    when_returned(Outcome("success"))
    assert seen() is None


@pytest.mark.parametrize("bad", [None, 7, "", PARENT + "\n", PARENT.upper(), f"00-{'0' * 32}{PARENT[35:]}"])
def test_a_bad_traceparent_is_dropped(bad):
    assert traceparent.valid(bad) is None and traceparent.valid(PARENT) == PARENT


def test_opentelemetry_is_not_imported_unless_it_is_used():
    program = "import sys, planward.traceparent as t; print(t.current(), 'opentelemetry' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None False\n"


@pytest.mark.parametrize(
    ("variables", "hidden", "said"),
    [
        ({}, "opentelemetry.sdk.resources", r"pip install .*\[otel\]"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "", "pip install opentelemetry-exporter-otlp-proto-grpc"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http"}, "", "neither http/protobuf nor grpc"),
        ({"OTEL_TRACES_EXPORTER": "otpl"}, "", 'Did you mean "otlp"'),
    ],
)
def test_traces_that_cannot_be_sent_are_refused_with_a_remedy(monkeypatch, variables, hidden, said):
    for name, value in ({"OTEL_TRACES_EXPORTER": "otlp"} | variables).items():
        monkeypatch.setenv(name, value)
    if hidden:
        monkeypatch.setitem(sys.modules, hidden, None)
    with pytest.raises(planward.PlanwardError, match=said):
        tracing.set_up()


def test_an_error_that_maintenance_keeps_meeting_reaches_sentry_once():
    with Collector() as collector:
        reporting = sentry.Reporting(collector.dsn)
        for _ in range(3):
            try:
                {}["private"]
            except KeyError:
                logging.getLogger("planward.worker.maintenance").exception("Maintenance met an error.")
        reporting.close()
        [event] = until(lambda: collector.events)
    assert (event["tags"]["action"], event["tags"]["kind"]) == ("internal_error", "KeyError")
    assert "private" not in json.dumps(event)


@pytest.mark.parametrize(
    "dsn", ["private", "http://127.0.0.1/1", "http://private@127.0.0.1:x/1", "http://private@127.0.0.1/"]
)
def test_a_bad_dsn_is_refused_without_being_quoted(dsn):
    with pytest.raises(planward.PlanwardError, match=r"^SENTRY_DSN must look like https://KEY@HOST/PROJECT_ID\.$"):
        sentry.check(dsn)


def test_a_poll_that_fails_its_group_is_no_failure_of_the_tool(logged):
    rig, lines = logged
    rig.submit({"id": "g", "on_failure": "continue", "steps": [step("a", "t.read", poll={"until": "false"})]})
    rig.make("unmet", "refuted")
    told = [(line["action"], line["level"]) for line in lines if line["action"] not in ("step_waiting", "step_ended")]
    assert told[1:-1] == [
        ("called", "info"),
        ("poll_scheduled", "info"),
        ("called", "info"),
        ("group_stopping", "warning"),
    ]
