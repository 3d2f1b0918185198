"""What a person is offered for a job whose decision keeps raising. tests/system/test_breakdown.py has real workers."""

import pytest

from planward import PlanwardError
from planward.machine.job import PLAN
from planward.machine.plan import breakdown
from planward.store.journal import Journal
from support.rig import LEASE, Rig, gate_with, step, undo_with


def hand_over(rig, job="a", returned=None):
    return rig.decide("p", lambda tx: breakdown.hand_over(tx, job, "KeyError", returned))


def test_a_step_that_has_made_no_call_can_be_retried():
    rig = Rig()
    rig.submit(step("a"))
    assert hand_over(rig) and rig.next_call() is None
    [case] = rig.open_cases()
    assert (case.reason, case.error.kind, case.actions) == ("failed", "internal_error", ["retry", "skip", "fail"])
    rig.resolve("retry")
    rig.play("success")
    assert rig.status().status == "success"


@pytest.mark.parametrize("tool", ["t.write", "t.keyed", "t.idempotent", "t.findable"])
def test_a_write_in_flight_is_left_to_its_worker_and_is_then_in_doubt(tool):
    rig = Rig()
    rig.submit(step("a", tool))
    call = rig.next_call()
    assert hand_over(rig) and rig.reasons() == []
    rig.now += LEASE + 1
    assert hand_over(rig) and rig.next_call() is None
    assert (rig.reasons(), rig.status().receipt.unknown) == (["in_doubt"], ["a"])
    rig.report(call, "success")
    assert rig.status().status == "success"


def test_a_write_whose_outcome_was_not_recorded_is_not_resent_while_it_may_run():
    rig = Rig()
    rig.submit(step("a"))
    assert hand_over(rig, returned=rig.next_call().intent.token) and rig.reasons() == ["in_doubt"]
    with pytest.raises(PlanwardError, match="still running"):
        rig.resolve("resend")


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize(
    ("tool", "outcome", "reason"),
    [
        ("t.findable", "timeout", "in_doubt"),
        ("t.keyed", "timeout", "in_doubt"),
        ("t.verified", "success", "unverified"),
        ("t.read", "timeout", "failed"),
    ],
)
def test_what_is_known_of_a_write_stays_known(tool, outcome, reason, is_running):
    rig = Rig()
    rig.submit(step("a", tool))
    rig.play(outcome)
    assert hand_over(rig, returned=rig.next_call().intent.token if is_running else None)
    assert rig.reasons() == [reason] and rig.next_call() is None


def test_an_undo_can_be_retried():
    rig = Rig(gate_with({"t.write": undo_with()}))
    rig.submit(step("a"))
    rig.play("success")
    rig.steer("roll_back")
    assert hand_over(rig, "a:undo") and rig.reasons() == ["undo_failed"]
    rig.resolve("retry")
    rig.play("success")
    assert rig.status().receipt.undone == ["a"]


def test_only_a_job_that_is_under_way_can_be_handed_over():
    rig = Rig()
    rig.submit(step("a"), step("b"), step("c"))
    rig.play("success")
    assert not any(hand_over(rig, job) for job in (PLAN, "a", "c", "an errand")) and rig.reasons() == []


def test_a_stuck_plan_is_reported_once_unless_it_has_been_well_for_a_day():
    rig = Rig()
    for job, later, cases in (("a", 0, 1), ("b", 300, 1), (PLAN, 86000, 1), ("a", 86000, 1), ("a", 87000, 2)):
        rig.now += later
        Journal(rig.store).decide_shared(lambda tx, job=job: breakdown.report(tx, "p", job, "KeyError"))
        assert len(rig.cases) == cases
