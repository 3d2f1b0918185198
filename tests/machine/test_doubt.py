"""Lookups, verification, late replies, shared records and breakers."""

from json import JSONDecodeError

import pytest

from planward import PlanwardError
from support.rig import KEY_TTL, LEASE, SETTLE, Rig, gate_with, step


def timed_out(tool):
    """A rig whose one call has outlived its timeout and still runs."""
    rig = Rig()
    rig.submit(step("a", tool))
    call = rig.next_call()
    rig.report(call, "timeout", lingers=True)
    return rig, call


@pytest.mark.parametrize(
    ("looks", "status", "reasons"),
    [
        (["success"], "success", []),
        (["error", "unavailable", "success"], "success", []),
        (["absent", "success"], "success", []),
        (["ambiguous"], "escalated", ["in_doubt"]),
        (["error"] * 3, "escalated", ["in_doubt"]),
        (["unauthorized"], "escalated", ["in_doubt"]),
        (["misfit"], "escalated", ["invalid_output"]),
    ],
)
def test_what_a_lookup_proves(looks, status, reasons):
    rig = Rig()
    rig.submit(step("a", "t.findable"))
    rig.play("error", *looks)
    assert (rig.status().status, rig.reasons()) == (status, reasons)


def test_a_lookup_waits_until_the_call_has_stopped_and_then_settles():
    rig, call = timed_out("t.findable")
    rig.now += 500
    rig.leases[call.intent.token] = rig.now + LEASE
    assert rig.wake("a") is None
    rig.report(call, "error")
    stopped = rig.now
    assert rig.next_call().intent.purpose == "lookup" and rig.now >= stopped + SETTLE


def test_an_empty_lookup_is_not_believed_if_the_call_came_back_to_life_meanwhile():
    rig, call = timed_out("t.findable")
    lookup = rig.next_call()
    rig.leases[call.intent.token] = rig.now + LEASE
    rig.report(lookup, "absent")
    assert rig.next_call().intent.purpose == "lookup"


def test_doubt_outlasts_a_later_refusal_until_the_lookup_clears_it():
    rig = Rig()
    rig.submit(step("a", "t.keyed_findable"))
    calls = rig.play("error", "rejected", "absent")
    assert calls[-1].intent.purpose == "lookup"
    assert (rig.status().status, rig.status().error.kind, rig.status().receipt.unknown) == ("failed", "rejected", [])


def test_resend_is_refused_while_the_call_lives():
    rig, _ = timed_out("t.write")
    with pytest.raises(PlanwardError, match="still running"):
        rig.resolve("resend")
    rig.now += LEASE
    rig.resolve("resend")
    assert rig.next_call().intent.attempt == 2


def test_a_late_success_forestalls_a_resend_that_has_not_left():
    rig, call = timed_out("t.write")
    rig.now += LEASE
    rig.resolve("resend")
    rig.report(call, "success")
    assert (rig.next_call(), rig.status().status, rig.reasons()) == (None, "success", [])


def test_a_late_success_after_a_resend_is_reported():
    rig, call = timed_out("t.write")
    rig.now += LEASE
    rig.resolve("resend")
    rig.play("success")
    rig.report(call, "success")
    assert rig.reasons() == ["late_effect"] and "twice" in rig.open_cases()[0].error.message


@pytest.mark.parametrize(("action", "reasons"), [("fail", ["late_effect"]), ("skip", ["late_effect"]), ("done", [])])
def test_a_late_success_corrects_the_receipt(action, reasons):
    rig, call = timed_out("t.write")
    rig.resolve(action)
    rig.report(call, "success")
    assert (rig.reasons(), rig.status().receipt.applied, rig.status().receipt.unknown) == (reasons, ["a"], [])


@pytest.mark.parametrize(("late", "status"), [("unsent", "running"), ("rejected", "escalated"), ("success", "success")])
def test_what_a_worker_may_say_after_its_lease_has_ended(late, status):
    rig = Rig()
    rig.submit(step("a"))
    call = rig.next_call()
    assert rig.next_call() is None and rig.reasons() == ["in_doubt"]
    rig.report(call, late)
    assert rig.status().status == status


def test_verification_polls_until_its_time_is_up_and_can_be_run_again():
    rig = Rig()
    rig.submit(step("a", "t.verified"))
    rig.play("success")
    replied = rig.now
    while call := rig.next_call():
        assert call.intent.purpose == "verify"
        rig.report(call, "unmet")
    assert rig.reasons() == ["unverified"] and 20 <= rig.now - replied < 21
    rig.resolve("recheck")
    rig.report(rig.next_call(), "success", output={"state": "booked"})
    assert (rig.status().steps["a"].output, rig.status().steps["a"].verified) == ({"ok": True}, {"state": "booked"})


def two_plans(tool="t.write", **second):
    rig = Rig()
    rig.submit(step("a", tool, idempotency_key="k"))
    rig.submit(step("a", tool, idempotency_key="k") | second, plan="q")
    return rig


def test_a_second_plan_waits_for_the_first_and_takes_its_output():
    rig = two_plans()
    call = rig.next_call()
    assert rig.wake("a", "q") is None and "plan p" in rig.status("q").steps["a"].waiting_on
    rig.report(call, "success")
    assert rig.next_call("q") is None
    plan = rig.status("q")
    assert (plan.steps["a"].output, plan.steps["a"].deduplicated, plan.receipt.applied) == ({"ok": True}, True, [])


@pytest.mark.parametrize("fallback", [None, {"tool": "t.keyed", "args": {"ref": "a"}}])
def test_other_arguments_under_a_used_key_conflict(fallback):
    rig = two_plans(args={"ref": "b"}, fallback=fallback)
    rig.play("success")
    assert rig.next_call("q") is None and rig.status("q").error.kind == "key_conflict"


@pytest.mark.parametrize(("order", "status"), [({"b": 2, "a": 1}, "success"), (None, "failed"), ("", "failed")])
def test_a_key_ignores_the_order_of_fields_and_cannot_be_nothing(order, status):
    rig = Rig()
    for plan, value in {"p": {"a": 1, "b": 2}, "q": order}.items():
        rig.submit(step("a", idempotency_key="${inputs.order}"), plan=plan, inputs={"order": value})
    rig.play("success")
    assert (rig.next_call("q"), rig.status("q").status) == (None, status)


@pytest.mark.parametrize("kind", ["rejected", "unauthorized"])
def test_a_step_with_no_effect_frees_its_key(kind):
    rig = two_plans("t.keyed")
    [first] = rig.play(kind)
    assert rig.next_call("q").intent.key != first.intent.key


def test_one_record_covers_a_step_and_its_fallback():
    rig = Rig()
    for plan in "pq":
        rig.submit(step("a", idempotency_key="k", fallback={"tool": "t.keyed", "args": {"ref": "b"}}), plan=plan)
    rig.play("rejected", "success")
    assert rig.next_call("q") is None and rig.status("q").steps["a"].deduplicated


def test_a_read_that_stands_in_for_a_write_leaves_its_key_free():
    rig = Rig()
    for plan in "pq":
        rig.submit(step("a", "t.named", fallback={"tool": "t.read", "args": {"ref": "a"}}), plan=plan)
    rig.play("rejected", "success")
    assert rig.next_call("q").intent.tool == "t.named@1"


def test_a_doubt_that_a_person_walked_away_from_passes_to_the_next_plan():
    rig = two_plans()
    [first] = rig.play("error")
    rig.resolve("fail")
    assert rig.next_call("q") is None
    assert [(case.reason, case.key) for case in rig.open_cases("q")] == [("in_doubt", first.intent.key)]


def test_an_inherited_doubt_brings_its_arguments_and_what_the_provider_said():
    rig = Rig()
    for plan in "pq":
        fallback = {"tool": "t.findable", "args": {"ref": "other"}}
        rig.submit(step("a", idempotency_key="k", fallback=fallback), plan=plan)
    rig.play("rejected", "invalid_output")
    rig.resolve("skip")
    assert rig.next_call("q") is None
    rig.resolve("recheck", "q")
    assert rig.play("absent", plan="q")[0].args == {"ref": "other"}
    assert (rig.next_call("q"), rig.reasons("q")) == (None, ["invalid_output"])


@pytest.mark.parametrize("late", ["success", "error"])
def test_the_heir_of_a_doubt_heeds_the_call_that_still_runs(late):
    rig = two_plans("t.findable")
    call = rig.next_call()
    rig.report(call, "timeout", lingers=True)
    rig.leases[call.intent.token] = rig.now + 9999
    assert rig.next_call() is None and rig.reasons() == ["in_doubt"]
    rig.resolve("skip")
    rig.wake("a", "q")
    rig.now += 60
    rig.report(call, late)
    stopped = rig.now
    rig.play("absent", plan="q")
    assert rig.now >= stopped + SETTLE
    assert bool(rig.next_call("q")) == (late == "error") != rig.status("q").steps["a"].deduplicated


@pytest.mark.parametrize("n", ["${steps.first.output.ok}", "${steps.first.output.missing}"])
def test_a_fallback_does_not_slip_past_the_key_of_a_call_that_was_never_sent(n):
    rig = Rig()
    rig.submit(step("a", "t.named"))
    fallback = {"tool": "t.write", "args": {"ref": "a"}}
    rig.submit(step("first", "t.read"), step("a", "t.named", args={"ref": "a", "n": n}, fallback=fallback), plan="q")
    rig.play("success")
    rig.play("success", plan="q")
    assert (rig.next_call("q"), rig.status("q").status) == (None, "failed")


def test_a_record_is_done_only_for_the_arguments_that_took_effect():
    rig = Rig()
    rig.submit(step("a", "t.named", on_failure="escalate"))
    first = rig.next_call()
    rig.next_call()
    rig.resolve("resend", args={"ref": "b"})
    rig.play("rejected")
    rig.report(first, "success")
    rig.submit(step("a", "t.named"), step("b", "t.named"), plan="q")
    assert rig.next_call("q").args == {"ref": "b"} and rig.status("q").steps["a"].deduplicated


@pytest.mark.parametrize(("tool", "wait"), [("t.write", 0), ("t.keyed", KEY_TTL)])
def test_a_late_success_during_a_resend_is_reported_and_the_plan_waits_for_the_resend(tool, wait):
    rig = Rig()
    rig.submit(step("a", tool, retry=0))
    first = rig.next_call()
    rig.next_call()
    rig.now += wait
    rig.resolve("resend")
    second = rig.next_call()
    rig.report(first, "success")
    assert (rig.status().status, rig.reasons()) == ("running", ["late_effect"])
    rig.report(second, "rejected")
    assert (rig.status().status, rig.status().receipt.applied) == ("success", ["a"])


def test_an_open_breaker_lets_one_probe_through_and_costs_no_attempts():
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 2, "cooldown": 60}}}))
    for plan in "pqr":
        rig.submit(step("a", "t.read", retry=1), plan=plan)
    rig.play("error", "unauthorized")
    opened = rig.now
    probe = rig.next_call("q")
    assert rig.now >= opened + 60 and rig.wake("a", "r") is None
    rig.report(probe, "rejected")
    assert rig.next_call("r").intent.attempt == 1 and rig.now < opened + 62


@pytest.mark.parametrize(
    ("timeout", "kind", "fields", "opens"),
    [
        ("1s", "timeout", {"latency_ms": 1000, "lingers": True}, False),
        ("1s", "unavailable", {"latency_ms": 950}, False),
        ("1s", "unavailable", {"latency_ms": 3}, True),
        ("30s", "timeout", {"latency_ms": 30_000}, True),
        (None, "timeout", {"latency_ms": 30_000}, True),
        (None, "error", {"cause": KeyError("no such currency")}, False),
        (None, "error", {"cause": ConnectionResetError()}, True),
        (None, "error", {"cause": JSONDecodeError("Expecting value", "<html>", 0)}, True),
    ],
)
def test_a_failure_of_a_plans_own_making_does_not_open_the_breaker(timeout, kind, fields, opens):
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 1}}}))
    rig.submit(step("a", "t.read", timeout=timeout))
    rig.submit(step("a", "t.read"), plan="other")
    rig.report(rig.next_call(), kind, **fields)
    assert (rig.wake("a", "other") is None) == opens


def test_others_wait_for_a_probe_no_longer_than_the_tools_own_timeout():
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 1}, "timeout": 20}}))
    rig.submit(step("a", "t.read", timeout="1h"))
    rig.submit(step("a", "t.read"), plan="other")
    rig.play("error")
    probe, began = rig.next_call(), rig.now
    rig.leases[probe.intent.token] = began + 3600
    assert rig.next_call("other") and 20 <= rig.now - began < 22


def test_a_dead_worker_does_not_count_against_the_service():
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 1, "cooldown": 600}}}))
    rig.submit(step("a", "t.read"))
    rig.next_call()
    died = rig.now
    assert rig.next_call() and rig.now < died + LEASE + 1


def test_a_step_escalates_after_max_wait():
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 1, "cooldown": "1d"}, "max_wait": "5m"}}))
    rig.submit(step("a", "t.read"))
    rig.play("error")
    assert rig.next_call() is None
    [case] = rig.open_cases()
    assert (case.reason, case.error.message) == ("exhausted", "Waited 5m for the circuit breaker of t.read.")
