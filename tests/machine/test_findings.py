"""A lookup or a person has found no effect, and then the call turns out to have been running."""

import pytest

from planward import PlanwardError
from support.rig import LEASE, SETTLE, Rig, gate_with, step, undo_with

FALLBACK = {"tool": "t.write", "args": {"ref": "b"}}


def one_step(tool="t.write", tools=None, **fields):
    rig = Rig(gate_with(tools))
    rig.submit(step("a", tool, **fields))
    return rig


def lost(rig):
    """The next call, once its lease has run out and a person is asked."""
    call = rig.next_call()
    assert (rig.next_call(), rig.reasons()) == (None, ["in_doubt"])
    return call


def found_absent(rig):
    """The next call, once its lease has run out and its lookup or a person has found nothing."""
    call = rig.next_call()
    if lookup := rig.next_call():
        rig.report(lookup, "absent")
    else:
        rig.resolve("resend")
    return call


def renew(rig, call):
    rig.leases[call.intent.token] = rig.now + LEASE


def renew_and_die(rig, call):
    renew(rig, call)
    rig.now += 2 * LEASE


def report_unknown(rig, call):
    rig.now += 1
    rig.report(call, "error")


signs_of_life = pytest.mark.parametrize("show_life", [renew, renew_and_die, report_unknown])


def may_write(rig, plan):
    """Whether a new plan with the key k sends its call."""
    rig.submit(step("a", idempotency_key="k"), plan=plan)
    return rig.wake("a", plan) is not None


@signs_of_life
@pytest.mark.parametrize("between", [[], ["unsent"], ["unavailable"]])
def test_a_resend_is_void_and_can_be_chosen_again(show_life, between):
    rig = one_step()
    call = found_absent(rig)
    rig.play(*between)
    show_life(rig, call)
    assert (rig.next_call(), rig.reasons(), rig.status().receipt.unknown) == (None, ["in_doubt"], ["a"])
    assert "Attempt 1 was still running" in rig.open_cases()[0].error.message
    rig.now += LEASE
    rig.resolve("resend")
    rig.play("success")
    assert (rig.status().status, rig.reasons()) == ("success", [])


@signs_of_life
@pytest.mark.parametrize("fields", [{}, {"retry": 0, "fallback": FALLBACK}])
def test_an_empty_lookup_is_made_again_once_the_call_has_settled(show_life, fields):
    rig = one_step("t.findable", **fields)
    call = found_absent(rig)
    show_life(rig, call)
    [lookup] = rig.play("success")
    assert (lookup.intent.purpose, lookup.args) == ("lookup", {"ref": "a"})
    assert rig.now >= rig.leases[call.intent.token] + SETTLE
    assert (rig.status().status, rig.status().steps["a"].attempts) == ("success", 1)


def test_a_lookup_for_other_arguments_does_not_clear_the_call_that_ran_on():
    rig = one_step("t.findable", retry=0)
    call = found_absent(rig)
    rig.resolve("retry", args={"ref": "b"})
    second = rig.next_call()
    report_unknown(rig, call)
    rig.report(second, "unavailable")
    rig.play("absent")
    assert (rig.next_call(), rig.reasons()) == (None, ["in_doubt"])
    assert "Attempt 1, another call to t.findable" in rig.open_cases()[0].error.message


@signs_of_life
@pytest.mark.parametrize("order", [1, -1])
def test_one_empty_lookup_does_not_clear_two_different_calls(show_life, order):
    rig = one_step("t.findable", retry=0)
    first = found_absent(rig)
    rig.resolve("retry", args={"ref": "b"})
    second = found_absent(rig)
    rig.resolve("retry")
    for call in [first, second][::order]:
        show_life(rig, call)
        rig.wake("a")
    rig.play("absent")
    assert (rig.next_call(), rig.reasons()) == (None, ["in_doubt"])


def test_a_retry_with_its_amendment_follows_a_second_empty_lookup():
    rig = one_step("t.findable", retry=0, fallback={"tool": "t.findable", "args": {"ref": "b", "n": 1000}})
    rig.play("rejected")
    call = found_absent(rig)
    rig.resolve("retry")
    rig.play("unauthorized")
    rig.resolve("retry", args={"ref": "b", "n": 10})
    report_unknown(rig, call)
    rig.play("absent")
    assert rig.next_call().args == {"ref": "b", "n": 10}


def test_one_record_still_covers_a_fallback_that_has_its_steps_tool():
    fallback = {"tool": "t.named", "args": {"ref": "b"}}
    rig = one_step("t.named", fallback=fallback)
    rig.play("rejected")
    report_unknown(rig, found_absent(rig))
    rig.resolve("resend")
    assert rig.play("success")[0].args == {"ref": "b"}
    rig.submit(step("a", "t.named", fallback=fallback), plan="q")
    assert rig.next_call("q") is None and rig.status("q").steps["a"].deduplicated


@pytest.mark.parametrize("unsent_first", [False, True])
def test_word_that_one_attempt_never_left_says_nothing_of_another(unsent_first):
    rig = one_step()
    first, second = found_absent(rig), found_absent(rig)
    for call, kind in [(first, "error"), (second, "unsent")][:: -1 if unsent_first else 1]:
        rig.report(call, kind)
    assert (rig.next_call(), rig.reasons()) == (None, ["in_doubt"])


def test_a_call_that_thaws_and_never_left_costs_no_decision():
    rig = one_step()
    call = found_absent(rig)
    renew(rig, call)
    assert rig.next_call() is None
    rig.report(call, "unsent")
    assert rig.next_call().intent.attempt == 2 and rig.reasons() == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_success_that_is_being_verified_does_not_become_a_doubt(order):
    rig = one_step("t.verified")
    succeeds, fails = [found_absent(rig), found_absent(rig)][::order]
    rig.report(succeeds, "success")
    report_unknown(rig, fails)
    assert rig.play("success")[0].intent.purpose == "verify" and rig.status().receipt.applied == ["a"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_write_that_stands_does_not_become_a_doubt(order):
    rig = one_step()
    succeeds, fails = [found_absent(rig), found_absent(rig)][::order]
    rig.steer("cancel")
    rig.report(succeeds, "success")
    report_unknown(rig, fails)
    assert (rig.status().receipt.applied, rig.status().receipt.unknown) == (["a"], [])


@signs_of_life
@pytest.mark.parametrize("command", ["cancel", "roll_back"])
def test_stopping_the_plan_keeps_the_doubt_in_its_receipt_and_its_key(show_life, command):
    rig = one_step(idempotency_key="k")
    show_life(rig, found_absent(rig))
    rig.steer(command)
    assert rig.status().receipt.unknown == ["a"] and rig.reasons() and not may_write(rig, "q")


def test_a_resend_goes_to_the_tool_that_its_case_shows():
    rig = one_step("t.findable", retry=0, fallback=FALLBACK)
    renew(rig, found_absent(rig))
    rig.play("ambiguous")
    assert rig.open_cases()[0].tool == "t.findable"
    rig.resolve("resend", args={"ref": "c"})
    call = rig.next_call()
    assert (call.intent.tool, call.args) == ("t.findable@1", {"ref": "c"})


def test_a_resend_has_the_arguments_that_its_case_shows():
    rig = one_step()
    call = lost(rig)
    rig.resolve("resend", args={"ref": "b"})
    report_unknown(rig, call)
    assert rig.open_cases()[0].args == {"ref": "a"}
    rig.resolve("resend")
    assert rig.next_call().args == {"ref": "a"}


@pytest.mark.parametrize(("tool", "retry", "then"), [("t.findable", 0, []), ("t.keyed_findable", 2, ["rejected"])])
def test_the_fallback_follows_a_second_empty_lookup(tool, retry, then):
    rig = one_step(tool, retry=retry, fallback=FALLBACK)
    call = rig.next_call()
    rig.play(*then, "absent")
    renew(rig, call)
    rig.play("absent")
    assert rig.next_call().intent.tool == "t.write@1"


@signs_of_life
def test_a_second_rollback_does_not_repeat_an_undo_that_ran_on(show_life):
    rig = one_step(tools={"t.write": undo_with("t.undo_once")})
    rig.play("success")
    rig.steer("roll_back")
    undo = found_absent(rig)
    rig.steer("cancel")
    show_life(rig, undo)
    if show_life is report_unknown:
        with pytest.raises(PlanwardError, match="no write to undo"):
            rig.steer("roll_back")
    else:
        rig.steer("roll_back")
    assert (rig.next_call(), rig.status().receipt.unknown) == (None, ["a"])


def test_the_resend_of_an_earlier_rollbacks_undo_has_the_arguments_that_its_case_shows():
    rig = one_step(tools={"t.write": undo_with("t.undo_once")})
    rig.play("success")
    rig.steer("roll_back")
    undo = lost(rig)
    rig.resolve("resend", args={"ref": "b"})
    rig.play("rejected")
    rig.resolve("skip")
    rig.steer("roll_back")
    report_unknown(rig, undo)
    [case] = rig.open_cases()
    rig.resolve("resend")
    assert rig.next_call().args == case.args == {"ref": "b"}


def resent_by_an_heir():
    rig = one_step(idempotency_key="k")
    call = lost(rig)
    rig.resolve("skip")
    assert not may_write(rig, "q")
    rig.resolve("resend", "q")
    rig.now += 1
    return rig, call


@pytest.mark.parametrize(
    ("late", "sends", "status"),
    [
        ("success", False, "success"),
        ("error", False, "escalated"),
        ("unsent", True, "running"),
        ("rejected", True, "running"),
    ],
)
def test_the_resend_of_an_inherited_doubt_heeds_a_late_outcome(late, sends, status):
    rig, call = resent_by_an_heir()
    rig.report(call, late)
    assert (bool(rig.next_call("q")), rig.status("q").status) == (sends, status)
    assert not may_write(rig, "r")


def test_an_heir_that_is_cancelled_passes_the_doubt_on():
    rig, call = resent_by_an_heir()
    rig.report(call, "error")
    rig.steer("cancel", "q")
    assert not may_write(rig, "r") and rig.reasons("r") == ["in_doubt"]


@signs_of_life
def test_an_heir_asks_about_an_earlier_call_whose_arguments_it_does_not_have(show_life):
    rig = one_step("t.findable", retry=0, idempotency_key="k", fallback=FALLBACK)
    call = found_absent(rig)
    rig.play("error")
    rig.resolve("skip")
    rig.submit(step("a", "t.findable", idempotency_key="k", fallback=FALLBACK), plan="q")
    rig.next_call("q")
    rig.resolve("resend", "q")
    show_life(rig, call)
    assert (rig.next_call("q"), rig.reasons("q")) == (None, ["in_doubt"])


def cleared_while_frozen(**fields):
    """A rig whose call, in a frozen worker's hands, was looked up in vain and has used its step's only attempt."""
    rig = one_step("t.findable", retry=0, **fields)
    frozen = found_absent(rig)
    assert rig.reasons() == ["exhausted"]
    return rig, frozen


@pytest.mark.parametrize("late", ["success", "error"])
def test_a_late_outcome_is_reported_if_another_plan_has_made_the_effect_since(late):
    rig, frozen = cleared_while_frozen(idempotency_key="k")
    if late == "error":
        rig.resolve("skip")
    rig.submit(step("a", "t.findable", idempotency_key="k"), plan="q")
    rig.play("success", plan="q")
    rig.report(frozen, late)
    assert rig.reasons() == ["late_effect"]


def test_a_late_unknown_outcome_of_a_step_that_has_ended_reaches_a_person():
    rig, frozen = cleared_while_frozen()
    rig.resolve("skip")
    rig.report(frozen, "error")
    assert (rig.reasons(), rig.status().receipt.unknown) == (["late_effect"], ["a"])


@pytest.mark.parametrize("amend", [False, True])
def test_a_late_unknown_outcome_reopens_the_doubt_and_keeps_an_amendment(amend):
    rig, frozen = cleared_while_frozen()
    if amend:
        rig.resolve("retry", args={"ref": "b"})
    rig.report(frozen, "error")
    assert (rig.reasons(), rig.status().receipt.unknown) == ([], ["a"])
    assert rig.play("absent")[0].args == {"ref": "a"}
    assert rig.next_call().args == {"ref": "b"} if amend else rig.reasons() == ["exhausted"]
