"""Hold, resume, cancel and rollback."""

import pytest

from planward import PlanwardError, previews
from planward.payloads import Redactor
from planward.tools.gate import Gate
from planward.tools.registry import Registry
from support.rig import Rig, gate_with, step, undo_with


def undoable(*steps, undo="t.undo", **fields):
    rig = Rig(gate_with(dict.fromkeys(["t.write", "t.named"], undo_with(undo))))
    rig.submit(*steps, **fields)
    return rig


def story(rig):
    return [f"{change.step_id or 'plan'} {change.status}" for change in rig.changes["p"]]


def test_a_hold_lets_the_call_in_flight_finish_and_starts_no_other():
    rig = undoable(step("a"), step("b"))
    call = rig.next_call()
    rig.steer("hold")
    rig.report(call, "success")
    assert (rig.next_call(), rig.status().status) == (None, "held")
    rig.steer("resume")
    rig.play("success")
    assert story(rig) == ["plan held", "a success", "plan running", "b success", "plan success"]


@pytest.mark.parametrize("command", ["hold", "resume", "cancel", "roll_back"])
def test_a_command_on_an_ended_plan_changes_nothing(command):
    rig = undoable(step("a", "t.read"))
    rig.play("success")
    with pytest.raises(PlanwardError) as refusal:
        rig.steer(command)
    assert (refusal.value.code, story(rig)) == ("invalid_action", ["a success", "plan success"])


def test_a_plan_can_be_cancelled_before_any_worker_has_seen_it():
    rig = undoable(step("a"), accept=False)
    rig.steer("cancel")
    assert (story(rig), rig.timers) == (["a cancelled", "plan cancelled"], {})


@pytest.mark.parametrize(
    ("kind", "status", "reasons"), [("unauthorized", "cancelled", []), ("error", "escalated", ["in_doubt"])]
)
def test_a_cancel_closes_only_escalations_with_no_effect(kind, status, reasons):
    rig = undoable(step("a"))
    rig.play(kind)
    rig.steer("cancel")
    assert (rig.status().status, rig.reasons()) == (status, reasons)


@pytest.mark.parametrize("tool", ["t.keyed", "t.keyed_findable"])
def test_a_cancelled_write_in_doubt_is_never_sent_again(tool):
    rig = undoable(step("a", tool))
    rig.play("error")
    rig.steer("cancel")
    if call := rig.next_call():
        assert call.intent.purpose == "lookup"
        rig.report(call, "absent")
    else:
        rig.resolve("resend")
    assert (rig.next_call(), rig.status().status, rig.status().receipt.unknown) == (None, "cancelled", [])


@pytest.mark.parametrize(
    ("tool", "outcome", "fate"),
    [
        ("t.write", "success", "will be undone with t.undo"),
        ("t.write", "error", "is settled first, and undone if it stands"),
        ("t.keyed", "success", "stays: its tool has no undo"),
        ("t.keyed", "error", "is settled first, and stays if it stands: its tool has no undo"),
    ],
)
def test_a_preview_promises_an_undo_only_where_there_is_one(tool, outcome, fate):
    rig = undoable(step("a", tool))
    rig.play(outcome)
    assert [write.words for write in rig.decide("p", previews.fates)] == [fate]


def test_a_rollback_waits_for_the_write_in_flight_and_undoes_it_first():
    rig = undoable(step("a"), step("b", "t.keyed"), step("c"), step("d"))
    rig.play("success", "success")
    call = rig.next_call()
    rig.steer("roll_back")
    assert rig.status().status == "rolling_back"
    rig.report(call, "success")
    assert [(undo.intent.tool, undo.args["ref"]) for undo in rig.play("success", "success")] == [
        ("t.undo@1", "c"),
        ("t.undo@1", "a"),
    ]
    assert story(rig)[2:] == ["d cancelled", "c success", "c rolled_back", "a rolled_back", "plan rolled_back"]
    assert (rig.status().receipt.undone, rig.status().receipt.applied) == (["c", "a"], ["b"])


@pytest.mark.parametrize(("first", "ending"), [("t.write", "rolled_back"), ("t.read", "failed")])
@pytest.mark.parametrize(("handling", "kind"), [(None, "rejected"), ("stop", "rejected"), (None, "unauthorized")])
def test_on_failure_rollback_applies_however_the_plan_fails(first, ending, handling, kind):
    rig = undoable(step("a", first), step("b", on_failure=handling), on_failure="rollback")
    rig.play("success", kind)
    if rig.reasons():
        rig.resolve("fail")
    rig.play(*["success"] * (ending == "rolled_back"))
    assert (rig.status().status, rig.status().error.kind) == (ending, kind)


@pytest.mark.parametrize(
    ("undo", "outcomes", "reasons", "receipt"),
    [
        ("t.undo", ["error", "not_found"], [], "undone"),
        ("t.undo", ["not_found"], ["undo_failed"], "applied"),
        ("t.undo", ["unavailable"] * 3, ["undo_failed"], "applied"),
        ("t.undo_once", ["error"], ["in_doubt"], "unknown"),
    ],
)
def test_an_undo_has_its_own_effect_class_and_escalations(undo, outcomes, reasons, receipt):
    rig = undoable(step("a", retry=0, on_failure="continue"), undo=undo)
    rig.play("success")
    rig.steer("roll_back")
    rig.play(*outcomes)
    assert (rig.reasons(), getattr(rig.status().receipt, receipt)) == (reasons, ["a"])


@pytest.mark.parametrize(("action", "status", "undone"), [("skip", "rolled_back", ["a"]), ("fail", "failed", [])])
def test_a_rollback_that_gave_up_can_be_asked_for_again(action, status, undone):
    rig = undoable(step("a"), step("b"))
    rig.play("success", "success")
    rig.steer("roll_back")
    rig.play("rejected")
    rig.resolve(action)
    rig.play(*["success"] * len(undone))
    assert (rig.status().status, rig.status().receipt.undone, rig.status().steps["b"].status) == (
        status,
        undone,
        "success",
    )
    rig.steer("roll_back")
    rig.play(*["success"] * (2 - len(undone)))
    assert (rig.status().status, rig.status().receipt.applied) == ("rolled_back", [])


def test_an_effect_that_two_plans_both_came_to_count_is_not_undone_twice_unasked():
    rig = undoable(step("a", "t.named"), undo="t.undo_once")
    rig.submit(step("a", "t.named"), plan="q")
    first = rig.next_call()
    rig.next_call()
    rig.resolve("fail")
    rig.next_call("q")
    rig.resolve("done", "q")
    rig.report(first, "success")
    rig.steer("roll_back", "q")
    rig.play("success", plan="q")
    rig.steer("roll_back")
    assert (rig.next_call(), rig.reasons()) == (None, ["late_effect", "approval"])


def test_done_for_an_effect_that_another_plan_made_relies_on_it():
    rig = undoable(step("a", "t.named"))
    rig.play("unauthorized")
    rig.submit(step("a", "t.named"), plan="q")
    rig.play("success", plan="q")
    rig.resolve("done")
    assert (rig.status().steps["a"].deduplicated, rig.status().receipt.applied) == (True, [])


def test_an_undo_whose_approval_expires_reaches_a_person():
    rig = Rig(gate_with({"t.write": undo_with(), "t.undo": {"approval_timeout": 60}}))
    rig.submit(step("a"))
    rig.play("success")
    rig.steer("roll_back")
    rig.play("needs_approval")
    assert (rig.next_call(), rig.reasons()) == (None, ["undo_failed"])


def test_not_found_proves_nothing_once_a_person_has_said_that_the_undo_did_not_happen():
    rig = undoable(step("a"), undo="t.undo_once")
    rig.play("success")
    rig.steer("roll_back")
    rig.play("error")
    rig.resolve("resend", args={"ref": "typo"})
    rig.play("not_found")
    assert rig.reasons() == ["undo_failed"]


def test_an_undo_that_no_worker_could_start_can_be_retried():
    rig = undoable(step("a"))
    rig.play("success")
    gate, rig.gate = rig.gate, Gate(Registry([], {}), Redactor())
    rig.steer("roll_back")
    assert (rig.next_call(), rig.reasons()) == (None, ["undo_failed"])
    rig.gate = gate
    rig.resolve("retry")
    assert rig.next_call().intent.tool == "t.undo@1"


def test_an_undo_that_was_configured_after_the_write_is_used():
    rig = Rig()
    rig.submit(step("a"))
    rig.play("success")
    rig.gate = gate_with({"t.write": undo_with()}, rules=[{"name": "all", "tool": "*", "then": "deny"}])
    rig.steer("roll_back")
    assert rig.next_call().intent.tool == "t.undo@1"


def test_undoing_what_another_plan_relied_on_needs_approval_and_then_frees_the_key():
    rig = undoable(step("a", "t.named"))
    [first] = rig.play("success")
    for plan in "qr":
        rig.submit(step("a", "t.named"), plan=plan)
    assert rig.next_call("q") is None
    rig.steer("roll_back")
    assert rig.next_call() is None and "Plan q" in rig.open_cases()[0].question
    rig.resolve("approve")
    undo = rig.next_call()
    assert rig.wake("a", "r") is None and rig.status("r").steps["a"].status == "waiting"
    rig.report(undo, "success")
    assert rig.next_call("r").intent.key != first.intent.key


def test_an_amended_undo_keeps_its_arguments_when_the_rollback_starts_again():
    rig = Rig(gate_with({"t.write": undo_with("t.undo_once")}))
    rig.submit(step("a"))
    rig.play("success")
    rig.steer("roll_back")
    rig.play("error")
    rig.steer("cancel")
    rig.steer("roll_back")
    rig.resolve("resend", args={"ref": "b"})
    assert rig.next_call().args == {"ref": "b"}
