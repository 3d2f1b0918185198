"""A store that goes backwards: what workers put back, and what is in doubt if one of them cannot."""

import pytest

from planward.machine.effects import rewinds
from planward.machine.effects.rewinds import REWINDS
from planward.machine.job import PLAN
from planward.store import witness
from planward.store.journal import Journal
from support.rig import KEY_TTL, LEASE, SETTLE, Rig, gate_with, step, undo_with


class Rewinding(Rig):
    """The worker `sender` makes the calls. Another looks on."""

    def __init__(self, *steps, gate=None, **fields):
        super().__init__(gate or gate_with({"t.write": undo_with()}))
        self.onlooker, self.sender = self.start_worker(), self.start_worker()
        self.empty, self.plan = self.store.backup(), (steps, fields)
        self.submit_again()
        self.back_up()

    def submit_again(self, plan="p"):
        self.submit(*self.plan[0], plan=plan, **self.plan[1])

    def back_up(self):
        self.backup = self.store.backup()
        self.now += 1

    def rewind(self, to=None, *, kill=False):
        self.look()
        if kill:
            self.kill(self.sender)
        self.restart_store(to or self.backup)

    def message(self):
        [case] = [case for case in self.cases.values() if case.reason == "store_rewound"]
        return case.error.message


def test_a_restart_that_lost_nothing_pauses_writes_for_a_lease_and_opens_no_case():
    rig = Rewinding(step("a", "t.read"), step("b"))
    rig.store.restart()
    began = rig.now
    rig.look()
    rig.play("success")
    assert rig.wake("b") is None and "check the store" in rig.status().steps["b"].waiting_on
    rig.now = began + LEASE
    rig.look()
    rig.play("success")
    assert rig.status().status == "success" and not rig.cases


def test_a_worker_that_has_not_looked_yet_cannot_commit_to_a_write():
    rig = Rewinding(step("a"))
    rig.play("success")
    rig.store.restart(rig.backup)
    assert rig.wake("a") is None


def test_a_loss_is_noticed_although_later_commits_outnumber_it():
    rig = Rewinding(step("a"))
    rig.play("success")
    rig.store.restart(rig.backup)
    for name in "qrstuv":
        rig.submit(step("a", "t.read"), plan=name)
    rig.look()
    rig.now += LEASE
    rig.look()
    assert "Writes put back: 1." in rig.message()


@pytest.mark.parametrize("is_lost", [False, True], ids=["rewound", "submitted again"])
def test_a_write_that_was_put_back_is_the_steps_own(is_lost):
    rig = Rewinding(step("a"), step("b"))
    rig.report(rig.next_call(), "success", output={"id": 7})
    rig.rewind(rig.empty if is_lost else None)
    if is_lost:
        rig.submit_again()
    assert [call.job for call in rig.play("success")] == ["b"]
    assert rig.status().steps["a"].output == {"id": 7} and "No other write is in doubt" in rig.message()
    rig.steer("roll_back")
    assert [call.job for call in rig.play("success", "success")] == ["b:undo", "a:undo"]


def test_a_lost_keyed_call_is_not_repeated_once_another_plan_has_taken_on_its_doubt():
    rig = Rewinding(step("a", "t.keyed", idempotency_key="k"))
    rig.play("timeout")
    rig.rewind(rig.empty)
    rig.submit_again("q")
    assert rig.ran_out("q").status == "escalated"
    rig.resolve("resend", "q")
    rig.play("success", plan="q")  # under a provider key of its own
    rig.submit_again()
    assert rig.ran_out().status == "escalated" and "should not have begun" not in rig.open_cases()[0].error.message
    rig.resolve("resend")
    assert rig.ran_out().steps["a"].deduplicated


def test_an_outcome_is_put_back_if_the_store_has_kept_its_intent():
    rig = Rewinding(step("a"))
    call = rig.next_call()
    rig.back_up()
    rig.report(call, "success")
    rig.rewind()
    assert rig.ran_out().status == "success"


@pytest.mark.parametrize(("outcome", "calls_again"), [("success", False), ("unavailable", True)])
def test_a_call_in_flight_is_put_back_with_its_outcome_when_that_comes(outcome, calls_again):
    rig = Rewinding(step("a"))
    call = rig.next_call()
    rig.rewind()
    rig.report(call, outcome)
    rig.look()
    assert (rig.next_call() is not None) == calls_again and not rig.open_cases()


def test_a_lost_unknown_outcome_is_still_in_doubt():
    rig = Rewinding(step("a"))
    rig.play("timeout")
    rig.rewind()
    assert rig.ran_out().status == "escalated" and rig.reasons() == ["in_doubt"]


def test_a_lost_approval_with_an_amendment_is_not_asked_for_again():
    rig = Rewinding(step("a", requires_approval=True))
    rig.next_call()
    rig.back_up()
    rig.resolve("approve", args={"ref": "a", "n": 2})
    rig.play("success")
    rig.rewind()
    assert rig.ran_out().status == "success" and rig.values["p"][rig.states["p"].jobs["a"].args]["n"] == 2


def test_items_find_their_writes_when_a_list_is_read_again_in_another_order():
    rig = Rewinding(step("a", "t.read"), items("t.write", parallel=1))
    rig.report(rig.next_call(), "success", output={"refs": ["x", "y"]})
    rig.play("success", "success")
    rig.rewind()
    rig.report(rig.next_call(), "success", output={"refs": ["y", "x", "z"]})
    assert [call.args for call in rig.play("success")] == [{"ref": "z"}] and rig.status().status == "success"


def test_another_plan_finds_a_lost_write_by_its_idempotency_key_and_its_budget_stays_spent():
    budget = {"name": "writes", "tool": "t.*", "max": 1, "per": "1d"}
    rig = Rewinding(step("a", "t.named"), gate=gate_with(budgets=[budget]))
    rig.play("success")
    rig.rewind(rig.empty)
    rig.submit_again("q")
    rig.submit(step("b"), plan="r")
    assert rig.ran_out("q").steps["a"].deduplicated and "has 0 left" in rig.ran_out("r").error.message


def test_a_write_that_was_undone_in_the_lost_time_goes_to_a_person():
    rig = Rewinding(step("a"), step("b"), on_failure="rollback")
    rig.play("success", "rejected", "success")
    rig.rewind()
    assert rig.ran_out().status == "escalated" and "may have been undone" in rig.open_cases()[0].error.message


@pytest.mark.parametrize(("command", "status"), [("hold", "held"), ("cancel", "cancelled")])
@pytest.mark.parametrize("is_lost", [False, True], ids=["rewound", "submitted again"])
def test_a_stop_is_put_back(command, status, is_lost):
    rig = Rewinding(step("a"))
    rig.steer(command)
    rig.rewind(rig.empty if is_lost else None)
    if is_lost:
        rig.submit_again()
    assert rig.ran_out().status == status


def test_a_rejection_is_put_back():
    rig = Rewinding(step("a", requires_approval=True))
    rig.next_call()
    rig.back_up()
    rig.resolve("reject")
    rig.rewind()
    assert rig.ran_out().error.message == "ida rejected the call."


def test_a_plan_that_ends_without_a_write_that_was_put_back_tells_a_person():
    rig = Rewinding(step("a"), step("b"))
    rig.play("success")
    rig.steer("cancel")
    rig.rewind()
    assert rig.ran_out().status == "cancelled" and rig.reasons() == ["late_effect"]
    assert rig.open_cases()[0].actions == ["dismiss"]


def test_a_second_rewind_loses_nothing_that_was_put_back():
    rig = Rewinding(step("a"))
    rig.play("success")
    for _ in range(2):
        rig.rewind()
        assert rig.ran_out().status == "success"


def test_a_second_rewind_that_loses_only_the_putting_back_is_mended_too():
    rig = Rewinding(step("a"), step("b"))
    rig.play("success")
    rig.steer("hold")
    rig.now += 10 * LEASE
    rig.look()
    rig.store.restart(rig.backup)
    rig.submit(step("a", "t.read"), plan="q")
    before_the_workers_looked = rig.store.backup()
    rig.pause()
    rig.rewind(before_the_workers_looked)
    assert rig.ran_out().status == "held"
    rig.steer("resume")
    assert rig.next_call().job == "b"


def items(tool, **fields):
    return {"step_id": "each", "tool": tool, "for_each": "${steps.a.output.refs}", "args": {"ref": "${item}"}} | fields


def test_items_that_have_changed_places_find_their_writes_after_a_second_rewind():
    rig = Rewinding(step("a", "t.read"), items("t.write", parallel=1))
    rig.report(rig.next_call(), "success", output={"refs": ["x"]})
    rig.play("success")
    for is_first in (True, False):
        rig.rewind()
        rig.report(rig.next_call(), "success", output={"refs": ["y", "x"]})
        if is_first:  # the lost call may have been this one, amended
            assert rig.ran_out().steps["each[0]"].status == "escalated"
            rig.resolve("resend")
            rig.play("success")
        assert rig.ran_out().status == "success" and not rig.open_cases()


def test_an_item_whose_twin_has_taken_its_write_over_does_not_use_that_key():
    rig = Rewinding(step("a", "t.read"), items("t.keyed", parallel=2))
    rig.report(rig.next_call(), "success", output={"refs": ["x", "x"]})
    rig.wake("each")
    rig.back_up()
    rig.report(first := rig.wake("each[1]"), "success")
    rig.rewind()
    assert rig.wake("each[0]") is None
    assert rig.wake("each[1]").intent.key != first.intent.key


@pytest.mark.parametrize("outcome", ["success", "timeout"])
def test_a_step_whose_twin_has_taken_its_write_over_still_meets_their_idempotency_key(outcome):
    twin = {"args": {"ref": "same"}, "needs": []}
    rig = Rewinding(step("a", "t.named", **twin), step("b", "t.named", **twin))
    rig.report(rig.wake("a"), outcome)
    rig.rewind()
    assert rig.wake("b") is rig.wake("a") is None
    assert rig.status().steps["a"].deduplicated == (outcome == "success")


def named_and_undone():
    rig = Rewinding(step("a", "t.named"), gate=gate_with({"t.named": undo_with()}))
    rig.play("success")
    rig.back_up()
    rig.steer("roll_back")
    rig.play("success")
    return rig


def test_no_plan_relies_on_a_write_whose_undo_was_lost():
    rig = named_and_undone()
    rig.rewind()
    rig.submit_again("q")
    assert rig.ran_out("q").status == "escalated"
    assert rig.ran_out().status == "rolled_back" and not rig.open_cases()


def test_a_write_that_was_made_again_after_a_lost_undo_keeps_its_idempotency_key():
    rig = named_and_undone()
    rig.submit_again("q")
    rig.play("success", plan="q")
    rig.rewind()
    assert rig.ran_out().status == "rolled_back"
    rig.submit_again("r")
    assert rig.ran_out("r").steps["a"].deduplicated


@pytest.mark.parametrize(
    ("commands", "status"),
    [(["roll_back", "hold"], "held"), (["roll_back", "cancel"], "cancelled"), (["hold", "cancel"], "cancelled")],
)
def test_stops_are_put_back_in_their_order_whichever_worker_saw_each(commands, status):
    rig = Rewinding(step("a"), step("b"))
    rig.play("success")
    rig.back_up()
    for worker, command in zip((rig.sender, rig.onlooker), commands, strict=True):
        rig.switch_to(worker)
        rig.steer(command)
        rig.now += 1
    rig.rewind()
    assert rig.ran_out().status == status


def test_a_lost_rollback_does_not_lift_a_hold_that_came_after_the_rewind():
    rig = Rewinding(step("a"), step("b"))
    rig.play("success")
    rig.back_up()
    rig.steer("roll_back")
    rig.look()
    rig.store.restart(rig.backup)
    rig.look()
    rig.now += 1
    rig.steer("hold")
    rig.pause()
    assert rig.ran_out().status == "held"
    rig.steer("resume")
    assert rig.next_call().job == "a:undo"


@pytest.mark.parametrize(("commands", "is_undone"), [(["cancel", "roll_back"], True), (["roll_back", "cancel"], False)])
def test_two_lost_stops_keep_their_order_under_a_later_hold(commands, is_undone):
    rig = Rewinding(step("a"), step("b"))
    rig.play("success")
    rig.back_up()
    for command in commands:
        rig.steer(command)
        rig.now += 1
    rig.look()
    rig.store.restart(rig.backup)
    rig.steer("hold")
    rig.pause()
    if rig.ran_out().status == "held":
        rig.steer("resume")
    assert (rig.next_call() is not None) == is_undone


def test_the_rejection_of_a_step_named_hold_does_not_replace_a_hold():
    rig = Rewinding(step("hold", requires_approval=True, on_failure="continue"), step("pay"))
    rig.next_call()
    rig.back_up()
    rig.steer("hold")
    rig.resolve("reject")
    rig.rewind()
    assert rig.ran_out().status == "held"


@pytest.mark.parametrize("how", ["fallback", "amendment"])
def test_an_item_that_has_changed_places_finds_its_write_by_what_the_plan_had_asked_for(how):
    other = {"fallback": {"tool": "t.undo_once", "args": {"ref": "${item}"}}} if how == "fallback" else {}
    rig = Rewinding(step("a", "t.read"), items("t.write", parallel=1, on_failure="escalate", **other))
    rig.report(rig.next_call(), "success", output={"refs": ["x", "y"]})
    rig.play("rejected")
    if how == "amendment":
        rig.resolve("retry", args={"ref": "x", "n": 2})
    rig.play("success", "success")
    rig.rewind()
    rig.report(rig.next_call(), "success", output={"refs": ["y", "x"]})
    assert rig.ran_out().status == "success" and not rig.open_cases()


def test_a_lost_undo_that_a_person_has_dealt_with_is_not_put_back_again():
    rig = Rewinding(step("a"), step("b", "t.read"), on_failure="rollback")
    rig.play("success", "rejected", "success")
    rig.rewind()
    rig.ran_out()
    rig.resolve("resend")
    rig.play("success")
    rig.back_up()
    rig.play("success")
    rig.rewind()
    rig.play("success")
    rig.steer("roll_back")
    assert rig.next_call().job == "a:undo" and not rig.open_cases()


def test_no_plan_relies_on_an_erased_write_that_was_undone():
    rig = named_and_undone()
    rig.store.erased_since = lambda since: ["p"]
    rig.rewind(rig.empty)
    rig.submit_again("q")
    assert rig.ran_out("q").status == "escalated" and rig.open_cases("q")[0].args == {"ref": "a"}


def test_a_groups_fallback_is_put_back_in_the_groups_place():
    rig = Rewinding({"step_id": "g", "steps": [step("a")], **FALLBACK})
    rig.play("rejected", "success")
    rig.rewind()
    assert rig.ran_out().receipt.applied == ["g"] and not rig.open_cases()


def test_a_plan_that_comes_again_finds_its_write_in_a_procedure_that_was_edited():
    charge, reserve = ({"tool": "t.write", "args": {"ref": ref}} for ref in ("charge", "reserve"))
    rig = Rewinding({"tool": "p.pay"}, gate=gate_with(procedures={"p.pay": {"steps": [charge]}}))
    rig.play("success")
    rig.rewind(rig.empty)
    rig.gate = gate_with(procedures={"p.pay": {"steps": [reserve, charge]}})
    rig.submit_again()
    rig.ran_out()
    rig.resolve("resend")
    assert rig.play("success")[0].args == {"ref": "reserve"} and rig.ran_out().status == "success"


@pytest.mark.parametrize("is_early", [False, True])
def test_no_other_plan_takes_the_place_of_a_successor_that_was_lost(is_early):
    rig = Rewinding(step("a"))
    rig.steer("cancel")
    rig.back_up()

    def go_on(plan):
        rig.submit(step("a"), plan=plan, continues="p")
        assert rig.next_call("p") is None
        return rig.next_call(plan)

    rig.report(go_on("q"), "success")
    rig.look()
    if is_early:  # before any worker has noticed
        rig.store.restart(rig.backup)
        rig.submit(step("a"), plan="r", continues="p")
        rig.wake(PLAN)
        rig.pause()
        assert rig.next_call("r") is rig.next_call("p") is None
    else:
        rig.rewind()
        assert go_on("r") is None
    assert 'plan "q" has continued it already' in rig.ran_out("r").error.message
    assert go_on("q") is None and rig.ran_out("q").receipt.applied == ["a"]


def test_a_broken_plan_does_not_keep_the_others_waiting(monkeypatch, caplog):
    rig = Rewinding(step("a"))
    rig.play("success")
    monkeypatch.setattr(rewinds, "revisit", lambda tx, job_ids: 1 / 0)
    rig.rewind()
    rig.submit_again("q")
    assert rig.next_call("q") and "could not be given to a plan" in caplog.text


def test_a_slow_worker_is_waited_for_and_a_later_one_tells_of_the_repeat():
    rig = Rewinding(step("a"))
    rig.look()
    rig.play("success")
    slow = rig.witnesses.pop(rig.sender)
    rig.switch_to(rig.onlooker)
    rig.store.restart(rig.backup)
    rig.pause()
    assert rig.wake("a") is None
    rig.now += 2 * LEASE
    rig.look()
    rig.play("success")
    rig.witnesses[rig.sender] = slow
    rig.pause()
    assert "may exist twice" in rig.open_cases()[0].error.message


# With a worker that cannot report


@pytest.mark.parametrize("has_its_intent", [False, True])
def test_an_idempotent_write_is_not_repeated_over_a_later_one(has_its_intent):
    rig = Rewinding(step("a", "t.idempotent"), step("b"))
    call = rig.next_call()
    if has_its_intent:
        rig.back_up()
    rig.report(call, "success")
    rig.switch_to(rig.onlooker)
    rig.play("success")
    rig.rewind(kill=True)
    assert rig.ran_out().status == "escalated" and "b was called after it" in rig.open_cases()[0].error.message
    rig.resolve("done")
    assert rig.ran_out().status == "success"


@pytest.mark.parametrize("amendment", [None, {"ref": "a", "n": 2}], ids=["a new key", "other arguments"])
def test_a_key_is_not_relied_on_if_a_reviewers_retry_was_lost(amendment):
    rig = Rewinding(step("a", "t.keyed", on_failure="escalate"))
    rig.play("rejected")
    rig.resolve("retry", args=amendment)
    rig.play("success")
    rig.rewind(kill=True)
    assert rig.ran_out().status == "escalated" and rig.reasons() == ["in_doubt"]


FALLBACK = {"fallback": {"tool": "t.write", "args": {"ref": "a"}}}


def test_a_repeated_read_does_not_vouch_for_its_fallback():
    rig = Rewinding(step("a", "t.read", **FALLBACK))
    rig.play("not_found", "success")
    rig.rewind(kill=True)
    rig.play("not_found")
    assert rig.ran_out().status == "escalated"


@pytest.mark.parametrize("how", ["fallback", "amendment"])
@pytest.mark.parametrize("tool", ["t.findable", "t.keyed"])
def test_a_call_that_was_in_doubt_already_may_have_been_followed_by_another(tool, how):
    rig = Rewinding(step("a", tool, on_failure="escalate", **FALLBACK if how == "fallback" else {}))
    call = rig.next_call()
    rig.back_up()
    rig.report(call, "rejected")
    if how == "amendment":
        rig.resolve("retry", args={"ref": "other"})
    rig.play("success")
    rig.rewind(kill=True)
    rig.play(*["absent"] * (tool == "t.findable"))
    assert rig.ran_out().status == "escalated" and "other arguments" in rig.open_cases()[0].error.message
    rig.resolve("resend")
    assert rig.next_call().intent.purpose == "call"


def test_a_provider_key_is_not_relied_on_if_another_plan_may_have_had_the_idempotency_key():
    rig = Rewinding(step("a", "t.keyed", idempotency_key="a"))
    rig.submit_again("q")
    rig.back_up()
    rig.play("success")
    rig.rewind(kill=True)
    assert rig.ran_out("q").status == "escalated"


def test_a_plan_whose_id_was_generated_has_its_keys_again_under_that_id():
    rig = Rewinding(step("a", "t.keyed"))
    Journal(rig.store).submit("q", rig.states["p"].plan, None, is_named=False)
    [first] = rig.play("success", plan="q")
    rig.rewind(kill=True)
    rig.submit_again("q")
    assert rig.next_call("q").intent.key == first.intent.key


def test_recover_dates_the_loss_from_before_a_further_restart():
    rig = Rewinding(step("a", "t.keyed"))
    rig.play("success")
    rig.kill(rig.sender)
    rig.kill(rig.onlooker)
    rig.now += KEY_TTL
    rig.store.restart(rig.backup)
    Journal(rig.store).submit("q", rig.states["p"].plan, None)
    rig.store.restart()
    witness.recover(rig.store, Journal(rig.store), "ida")
    rig.start_worker()
    rig.pause()
    assert rig.ran_out().status == "escalated"


def test_a_write_waits_for_replicas_for_as_long_as_for_anything():
    rig = Rewinding(step("a"))
    for _ in range(50):
        rig.report(rig.next_call(), "unsent", lost=True, retry_after=1)
    rig.play("success")
    assert rig.status().status == "success"


def test_a_key_over_the_reply_to_a_repeated_call_is_not_relied_on():
    rig = Rewinding(step("a", "t.idempotent"), step("b", "t.keyed", args={"ref": "${steps.a.output.version}"}))
    rig.report(rig.next_call(), "success", output={"version": "1"})
    rig.play("success")
    rig.rewind(kill=True)
    rig.report(rig.next_call(), "success", output={"version": "2"})
    assert rig.ran_out().steps["b"].status == "escalated"


def test_a_lookup_just_after_a_rewind_does_not_clear_a_call_that_was_lost():
    rig = Rewinding(step("a", "t.findable"))
    rig.play("timeout")
    rig.back_up()
    rig.play("absent", "success")
    rig.rewind(kill=True)
    rewound_at = rig.now - LEASE
    assert [call.intent.purpose for call in rig.play("absent", "success")] == ["lookup", "lookup"]
    assert rig.now > rewound_at + SETTLE and rig.status().status == "success"


@pytest.mark.parametrize("tool", ["t.keyed", "t.idempotent"])
@pytest.mark.parametrize("is_lost", [False, True], ids=["rewound", "submitted again"])
def test_a_call_that_is_safe_to_repeat_is_repeated_with_its_key(tool, is_lost):
    rig = Rewinding(step("a", tool))
    [first] = rig.play("success")
    if is_lost:
        rig.back_up()
        rig.submit_again("q")
        [first] = rig.play("success", plan="q")
    rig.rewind(kill=True)
    if is_lost:
        rig.submit_again("q")
    [again] = rig.play("success", plan=first.plan_id)
    assert again.intent.key == first.intent.key and "no full record from worker1" in rig.message()


def test_a_write_is_looked_up_once_and_then_made_if_it_is_absent():
    rig = Rewinding(step("a", "t.findable"), step("b", "t.read"))
    rig.play("success")
    rig.rewind(kill=True)
    calls = rig.play("absent", "unavailable", "success")
    assert [call.intent.purpose for call in calls] == ["lookup", "call", "call"]


@pytest.mark.parametrize(
    "last",
    [
        step("b"),
        step("b", "t.keyed", args={"ref": "${steps.a.output.ref}"}),
        step("b", "t.findable", args={"ref": "${steps.a.output.ref}"}),
        step("b", "t.findable", fallback={"tool": "t.write", "args": {"ref": "b"}}),
    ],
    ids=["a plain write", "a key over a new reading", "a lookup of a new reading", "a fallback"],
)
def test_a_write_that_nothing_can_find_goes_to_a_person(last):
    rig = Rewinding(step("a", "t.read"), last)
    for ref in ("first", "second"):
        rig.report(rig.next_call(), "success", output={"ref": ref})
        if ref == "first":
            rig.play("success")
            rig.rewind(kill=True)
    assert rig.ran_out().status == "escalated" and rig.reasons() == ["in_doubt"]
    rig.resolve("resend")
    rig.play("success")
    assert rig.status().status == "success"


def test_a_key_that_may_have_expired_is_not_relied_on():
    rig = Rewinding(step("a", "t.keyed"))
    rig.play("success")
    rig.now += KEY_TTL
    rig.rewind(kill=True)
    assert rig.ran_out().status == "escalated"


def test_a_new_plan_with_an_id_of_its_own_is_in_doubt_until_the_case_is_dismissed():
    rig = Rewinding(step("a"))
    rig.play("success")
    rig.rewind(kill=True)
    rig.submit_again("q")
    rig.records[REWINDS][0]["dismissed"], rig.now = rig.now, rig.now + 1
    rig.submit_again("r")
    assert rig.ran_out("q").status == "escalated" and rig.next_call("r")


def test_a_record_that_does_not_reach_back_far_enough_raises_the_doubt(monkeypatch):
    monkeypatch.setattr(witness, "REMEMBERED_BYTES", 1000)
    rig = Rewinding(step("a"), step("b"))
    rig.play("success", "success")
    rig.rewind()
    assert rig.ran_out().steps["a"].status == "escalated"


def test_a_worker_that_had_left_before_the_loss_is_not_missed():
    rig = Rewinding(step("a"))
    rig.witnesses[rig.sender].leave(rig.store)
    rig.kill(rig.sender)
    rig.back_up()
    rig.play("success")
    rig.rewind()
    assert "No other write is in doubt" in rig.message()
