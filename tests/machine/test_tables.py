"""The tables of docs/reference/guarantees.md and docs/reference/plans.md, row by row."""

import pytest

from planward import PlanwardError
from support.rig import KEY_TTL, Rig, gate_with, step


def after(rig):
    """What comes next: a call's purpose, an escalation's reason, or the plan's end."""
    if call := rig.next_call():
        return call.intent.purpose
    return ", ".join(rig.reasons()) or rig.status().status


@pytest.mark.parametrize("unknown", ["timeout", "error", "worker dies"])
@pytest.mark.parametrize(
    ("tool", "then"),
    [
        ("t.read", "call"),
        ("t.idempotent", "call"),
        ("t.keyed", "call"),
        ("t.findable", "lookup"),
        ("t.write", "in_doubt"),
    ],
)
def test_the_effect_class_decides_what_follows_an_unknown_outcome(tool, then, unknown):
    rig = Rig()
    rig.submit(step("a", tool, retry=5))
    call = rig.next_call()
    if unknown != "worker dies":
        rig.report(call, unknown)
    assert after(rig) == then


@pytest.mark.parametrize("tool", ["t.read", "t.keyed", "t.write"])
@pytest.mark.parametrize(
    ("kind", "then"),
    [
        ("success", "success"),
        ("unavailable", "call"),
        ("unsent", "call"),
        ("unauthorized", "unauthorized"),
        ("invalid_args", "failed"),
        ("rejected", "failed"),
        ("not_found", "failed"),
    ],
)
def test_a_known_outcome_means_the_same_for_every_effect_class(tool, kind, then):
    rig = Rig()
    rig.submit(step("a", tool))
    rig.play(kind)
    assert after(rig) == then


@pytest.mark.parametrize(("tool", "calls"), [("t.read", 3), ("t.keyed", 1), ("t.write", 1)])
def test_a_broken_reply_is_retried_only_for_a_read(tool, calls):
    rig = Rig()
    rig.submit(step("a", tool))
    rig.play(*["invalid_output"] * calls)
    assert after(rig) == "invalid_output"


@pytest.mark.parametrize(
    ("handling", "kind", "status", "reasons", "later_step"),
    [
        ({}, "rejected", "escalated", ["failed"], "pending"),
        ({}, "unavailable", "escalated", ["exhausted"], "pending"),
        ({"on_failure": "stop"}, "unavailable", "failed", [], "cancelled"),
        ({"on_failure": "escalate"}, "rejected", "escalated", ["failed"], "pending"),
        ({"on_failure": "continue"}, "unauthorized", "running", [], "queued"),
        ({"on_failure": "continue"}, "error", "escalated", ["in_doubt"], "pending"),
        ({"on_failure": "stop"}, "invalid_output", "escalated", ["invalid_output"], "pending"),
        ({"fallback": {"tool": "t.read", "args": {"ref": "x"}}}, "timeout", "escalated", ["in_doubt"], "pending"),
    ],
)
def test_a_step_that_cannot_succeed_after_a_write(handling, kind, status, reasons, later_step):
    rig = Rig()
    rig.submit(step("a"), step("b", retry=0, **handling), step("c"))
    rig.play("success", kind)
    assert (rig.status().status, rig.reasons(), rig.status().steps["c"].status) == (status, reasons, later_step)


@pytest.mark.parametrize(("first", "on_failure"), [("t.read", "escalate"), ("t.write", "stop")])
def test_a_plan_fails_without_a_person_if_no_write_stands_or_it_says_stop(first, on_failure):
    rig = Rig()
    rig.submit(step("a", first), step("b"), step("c"), on_failure=on_failure)
    rig.play("success", "rejected")
    assert [(c.step_id, c.status) for c in rig.changes["p"]][1:] == [
        ("b", "failed"),
        ("c", "cancelled"),
        (None, "failed"),
    ]
    end = rig.changes["p"][-1]
    assert (end.error.kind, end.receipt.failed, end.receipt.applied) == (
        "rejected",
        ["b"],
        ["a"] * (first == "t.write"),
    )


def test_a_fallback_has_its_own_attempts_and_gives_the_steps_output():
    rig = Rig()
    rig.submit(step("a", retry=1, fallback={"tool": "t.keyed", "args": {"ref": "other"}}))
    calls = rig.play("unavailable", "unavailable", "unavailable", "success")
    assert [(c.intent.tool, c.args["ref"]) for c in calls] == [("t.write@1", "a")] * 2 + [("t.keyed@1", "other")] * 2
    assert (rig.status().steps["a"].output, rig.status().steps["a"].attempts) == ({"ok": True}, 4)


def test_back_off_doubles_with_jitter_up_to_its_cap():
    rig = Rig(gate_with({"t.read": {"breaker": {"failures": 99}}}))
    rig.submit(step("a", "t.read", retry={"max": 5, "backoff": 1, "max_backoff": 6}))
    for longest in (1, 2, 4, 6, 6):
        rig.play("unavailable")
        assert longest / 2 <= rig.timers["p", "a"] - rig.now <= longest


def test_retry_after_outranks_the_back_off_and_an_early_wake_up_changes_nothing():
    rig = Rig()
    rig.submit(step("a"))
    rig.report(rig.next_call(), "unavailable", retry_after=90)
    rig.now += 89
    assert rig.wake("a") is None
    rig.now += 1
    assert rig.wake("a").intent.attempt == 2


def test_a_key_is_stable_across_attempts_and_differs_between_steps_and_plans():
    rig = Rig()
    for plan in "pq":
        rig.submit(step("a", "t.keyed"), step("b", "t.keyed", args={"ref": "a"}), plan=plan)
    calls = rig.play("error", "unavailable", "success", "success") + rig.play("success", plan="q")
    keys = [call.intent.key for call in calls]
    assert len(set(keys[:3])) == 1 and len(set(keys)) == 3


@pytest.mark.parametrize(("tool", "then"), [("t.keyed", "in_doubt"), ("t.keyed_findable", "lookup")])
def test_a_keyed_call_is_a_write_once_the_provider_may_have_dropped_the_key(tool, then):
    rig = Rig()
    rig.submit(step("a", tool))
    rig.play("error")
    rig.now += KEY_TTL
    assert after(rig) == then


@pytest.mark.parametrize(
    ("sent_as", "now"), [("write", "keyed"), ("write", "read"), ("keyed", "write"), ("keyed", "idempotent")]
)
def test_an_attempt_is_judged_by_the_effect_it_was_sent_with(sent_as, now):
    rig = Rig(gate_with({"t.write": {"effect": sent_as}}))
    rig.submit(step("a"))
    rig.next_call()
    rig.gate = gate_with({"t.write": {"effect": now}})
    assert after(rig) == "in_doubt"


@pytest.mark.parametrize(
    ("action", "then", "receipt"),
    [
        ("resend", "call", "unknown"),
        ("done", "success", "applied"),
        ("skip", "success", "unknown"),
        ("fail", "failed", "unknown"),
    ],
)
def test_a_person_settles_a_doubt(action, then, receipt):
    rig = Rig()
    rig.submit(step("a"))
    rig.play("error")
    rig.resolve(action)
    assert (after(rig), getattr(rig.status().receipt, receipt)) == (then, ["a"])


@pytest.mark.parametrize(
    ("kind", "action", "fields"),
    [
        ("error", "retry", {}),
        ("unauthorized", "resend", {}),
        ("error", "done", {"args": {}}),
        ("unauthorized", "retry", {"args": []}),
    ],
)
def test_an_action_that_does_not_fit_changes_nothing(kind, action, fields):
    rig = Rig()
    rig.submit(step("a"))
    rig.play(kind)
    before = list(rig.journals["p"])
    with pytest.raises(PlanwardError) as refusal:
        rig.resolve(action, **fields)
    assert (refusal.value.code, rig.journals["p"]) == ("invalid_action", before)
    assert rig.refold()[0] == rig.states["p"]


def test_amended_arguments_are_checked_again_and_get_a_new_key():
    rig = Rig()
    rig.submit(step("a", "t.keyed", on_failure="escalate"))
    [first] = rig.play("unauthorized")
    rig.resolve("retry", args={"ref": 7})
    assert rig.next_call() is None and rig.open_cases()[0].error.kind == "invalid_args"
    rig.resolve("retry", args={"ref": "b"})
    second = rig.next_call()
    assert second.args == {"ref": "b"} and second.intent.key != first.intent.key


def test_a_reference_with_no_value_shows_the_reviewer_what_to_amend():
    rig = Rig()
    rig.submit(step("a"), step("b", args={"ref": "${steps.a.output.okk}"}))
    rig.play("success")
    assert rig.next_call() is None
    [case] = rig.open_cases()
    assert case.args == {"ref": "${steps.a.output.okk}"} and 'Did you mean "ok"?' in case.error.message
