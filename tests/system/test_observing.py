"""What real workers tell their log, listeners, a trace collector and Sentry."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from planward.store.redis import keys
from support.bank import TOKEN, Mishap
from support.collector import Collector
from support.deployment import balance, send
from support.processes import BIN, PLANWARD, until

pytestmark = pytest.mark.slow

MODULES = [str(Path(__file__).parents[1] / "support/observed_tools.py")]
UNDO = {"bank.send": {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}}
CELERY = [BIN / "celery", "-A", "planward.worker", "worker", "-l", "info", "--without-mingle"]


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.mark.parametrize(
    "command", [[PLANWARD, "worker"], [*CELERY, "--pool", "prefork", "-c", "2"]], ids=["threads", "celery-prefork"]
)
def test_a_worker_tells_everything_but_the_data(site, bank, collector, command):
    client = site.start(workers=0, modules=MODULES, tools=UNDO)
    watched = {"SENTRY_DSN": collector.dsn, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    worker = site.spawn(*command, env=watched)  # spans go out every 5 s, so the last ones depend on a clean stop
    until(lambda: "is ready" in worker.output() or worker.poll())
    assert worker.poll() is None

    with TracerProvider().get_tracer("shop").start_as_current_span("checkout") as checkout:
        noisy = {"step_id": "n", "tool": "seen.noisy", "args": {"text": "private-text"}}
        assert site.run(send("a"), noisy, plan_id="fine", correlation_id="c-1").status == "success"
    client.rollback("fine", by="anna")
    bank.plan("send", "b", Mishap(applied=True, status=500, body={"error": f"private-reply {TOKEN}"}))
    site.run(send("b"), plan_id="doubt")
    client.resolve(site.case("doubt").escalation_id, "done", by="ben", output={"id": 2, "card": "private-output"})
    site.run({"tool": "seen.broken", "args": {"text": "private-argument"}, "retry": 1}, plan_id="broken")
    site.run(balance("x", requires_approval=True), plan_id="asks")
    assert site.run(balance("bug"), plan_id="bug").status == "success"
    site.redis.client.lpush(keys.PLANS_QUEUE, "private-garbage")
    until(lambda: all(word in worker.output() for word in ('"dead_letter"', '"resolved"', '"rollback_requested"')))
    assert site.ended("fine").status == "rolled_back"
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0

    for said in (worker.output().encode(), *collector.bodies):
        assert b"private" not in said and TOKEN.encode() not in said
    _check_log([json.loads(line) for line in worker.output().splitlines()])
    _check_listener(site)
    _check_traces(collector, bank, checkout.get_span_context())
    _check_sentry(collector)


def _check_log(lines):
    def of(action, **fields):
        return [line for line in lines if line["action"] == action and fields.items() <= line.items()]

    assert "is ready" in of("worker_ready")[0]["message"] and of("worker_stopping")
    assert len(of("called", plan_id="fine", correlation_id="c-1", outcome="success")) == 3
    assert len(of("resolved", plan_id="doubt", step_id="b", by="ben", decision="done")) == 1
    from_the_tool = of("log", plan_id="fine", step_id="n", correlation_id="c-1")
    assert [line["logger"] for line in from_the_tool] == ["printed", "py.warnings", "mine", "mine"]
    assert from_the_tool[-1]["rows"] == 3
    [bug] = of("internal_error", plan_id="bug", step_id="bug")
    assert bug["exception"].endswith("in _bug\nZeroDivisionError")
    assert "leave" in of("listener_failed")[0]["message"] and "hang" in of("listener_dropped")[0]["message"]


def _check_listener(site):
    heard = [json.loads(line) for line in (site.folder / "heard").read_text().splitlines()]

    def of(kind, plan_id):
        return [event for name, event in heard if (name, event["plan_id"]) == (kind, plan_id)]

    for plan_id in ("fine", "doubt", "broken"):
        changes = sorted(of("StateChange", plan_id), key=lambda change: change["sequence"])
        assert changes == [change.model_dump(mode="json") for change in site.client.changes(plan_id)]
        assert len(of("ExecutionEvent", plan_id)) == len(site.client.events(plan_id))
    reasons = {event["reason"] for name, event in heard if name == "Escalation"}
    assert reasons == {"in_doubt", "exhausted", "approval", "dead_letter"}


def _check_traces(collector, bank, submitter):
    spans = {span.name: span for span in collector.spans_of("fine")}
    assert len(spans) == len(collector.spans_of("fine")) == 5 and "roll_back_plan" in spans
    assert {span.trace for span in spans.values()} == {f"{submitter.trace_id:032x}"}
    plan, sent = spans.pop("execute_plan"), spans["execute_tool bank.send"]
    assert plan.parent == f"{submitter.span_id:016x}" and {span.parent for span in spans.values()} == {plan.id}
    assert (sent.attributes["gen_ai.tool.name"], sent.resource["service.name"]) == ("bank.send", "planward")
    assert spans["execute_tool bank.reverse"].attributes["planward.purpose"] == "undo"
    assert bank.asked("send", "a")[0].headers["traceparent"] == f"00-{sent.trace}-{sent.id}-01"
    assert [span.parent for span in collector.spans if span.name == "inner"] == [spans["execute_tool seen.noisy"].id]

    # Nobody traced this one's submission, and a client ended it.
    plan, call = sorted(collector.spans_of("doubt"), key=lambda span: span.name)
    assert (plan.parent, call.parent, call.trace, call.attributes["error.type"]) == ("", plan.id, plan.trace, "error")
    assert plan.trace != sent.trace


def _check_sentry(collector):
    assert sorted(event["fingerprint"] for event in collector.events_of("broken")) == [
        ["escalated", "seen.broken", "error"],
        *[["tool_error", "seen.broken", "error"]] * 2,
    ]
    raised = next(event for event in collector.events_of("broken") if "exception" in event)
    assert [one["type"] for one in raised["exception"]["values"]] == ["ValueError", "LookupError"]
    assert raised["exception"]["values"][-1]["stacktrace"]["frames"][-1]["function"] == "broken"
    assert raised["tags"]["step_id"] == "1"
    assert [event["tags"]["kind"] for event in collector.events_of("bug")] == ["ZeroDivisionError"]
    assert collector.events_of("fine") == collector.events_of("asks") == []
    reasons = [event["tags"]["reason"] for event in collector.events if event["tags"]["action"] == "escalated"]
    assert sorted(reasons) == ["dead_letter", "exhausted", "in_doubt"]


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_worker_whose_output_nobody_reads_runs_plans_and_stops(site, pool):
    site.start(workers=0, modules=MODULES)
    os.mkfifo(pipe := site.folder / "output")
    command, options = [PLANWARD, "worker", "--pool", pool, "--concurrency", "2"], {"cwd": site.folder, "env": site.env}
    with os.fdopen(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as filler, pipe.open("wb") as output:
        while filler.write(b"\n" * 512):
            pass
        worker = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options)
        try:
            noisy = {"tool": "seen.noisy", "args": {"text": "text"}}
            assert [site.run(send(f"t{n}"), noisy).status for n in range(5)] == ["success"] * 5
            worker.send_signal(signal.SIGTERM)
            assert worker.wait(30) == 0
        finally:
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
