"""A plan that continues another."""

import pytest

from planward import PlanwardError
from support.rig import LEASE, Rig, gate_with, step, undo_with


class Continuing(Rig):
    """The plan p has made its `steps`, and has failed on one more."""

    def __init__(self, *steps, **config):
        super().__init__(gate_with(dict.fromkeys(["t.write", "t.named", "t.idempotent"], undo_with()), **config))
        if steps:
            self.submit(*steps, step("wrong", "t.verified"))
            while call := self.next_call():
                self.report(call, "rejected" if call.job == "wrong" else "success", output={"id": call.job})

    def go_on(self, *steps, old="p", plan="q", **fields):
        self.submit(*steps, plan=plan, continues=old, **fields)
        assert self.next_call(old) is None

    def refs(self, plan="q"):
        """Of the calls that it makes from here on."""
        made = []
        while call := self.next_call(plan):
            self.report(call, "success")
            made.append(call.args["ref"] + "!" * call.job.endswith(":undo"))
        return made


def test_equal_calls_are_taken_once_each_and_a_rollback_undoes_all_in_their_order():
    rig = Continuing(step("a"), step("b"), step("c"), step("d", args={"ref": "d", "n": 100}))
    rig.go_on(step("x", args={"ref": "d", "n": 100.0}), step("a"), step("again", args={"ref": "a"}), step("new"))
    assert rig.refs() == ["a", "new"] and (rig.status().status, rig.open_cases()) == ("cancelled", [])
    plan = rig.status("q")
    assert (plan.steps["x"].output, plan.steps["x"].deduplicated) == ({"id": "d"}, True)
    assert plan.receipt.applied == ["earlier1:b", "earlier1:c", "x", "a", "again", "new"]
    with pytest.raises(PlanwardError, match="Roll that one back"):
        rig.steer("roll_back")
    rig.steer("roll_back", "q")
    assert rig.refs() == ["new!", "a!", "d!", "c!", "b!", "a!"]


def test_a_third_plan_inherits_from_both():
    rig = Continuing(step("a"), step("b"))
    rig.go_on(step("a"), step("c"), {"wait_for": "never"})
    assert rig.refs() == ["c"]
    rig.go_on(step("b"), step("c"), step("a"), old="q", plan="r")
    assert rig.refs("r") == [] and rig.status("r").receipt.applied == ["b", "c", "a"]


def test_a_changed_write_needs_an_approval_and_a_moved_one_does_not():
    rig = Continuing(step("a"), step("b"))
    rig.go_on(step("a", args={"ref": "b"}), step("b", args={"ref": "other"}))
    assert rig.refs() == ["other"]
    rig = Continuing(step("a"))
    rig.go_on(step("a", args={"ref": "a", "n": 2}))
    assert rig.refs() == [] and "earlier1:a" in rig.open_cases("q")[0].question
    rig.resolve("approve", "q")
    assert rig.refs() == ["a"]


@pytest.mark.parametrize("how", ["amendment", "fallback"])
def test_a_write_is_found_by_what_the_old_plan_had_asked_for(how):
    rig, fallback = Continuing(), {"tool": "t.keyed", "args": {"ref": "instead"}}
    rig.submit(
        step("a", on_failure="escalate", fallback=fallback if how == "fallback" else None), {"wait_for": "never"}
    )
    rig.play("rejected")
    if how == "amendment":
        rig.resolve("retry", args={"ref": "instead"})
    rig.play("success")
    rig.go_on(step("renamed", args={"ref": "a"}), {"wait_for": "never"})
    assert rig.refs() == [] and rig.status("q").steps["renamed"].args == {"ref": "instead"}
    rig.go_on(step("a"), old="q", plan="r")
    assert rig.refs("r") == []


def test_it_waits_for_a_write_in_flight_and_the_old_plan_only_looks():
    rig = Continuing()
    rig.submit(step("a", "t.keyed_findable"), step("b"))
    call = rig.next_call()
    rig.submit(step("a", "t.keyed_findable"), step("b"), plan="q", continues="p")
    rig.wake("")
    assert rig.refs() == [] and rig.status("q").steps["a"].waiting_on == "plan p to settle"
    rig.report(call, "timeout")
    assert rig.play("success")[0].intent.purpose == "lookup"
    assert rig.refs() == ["b"]


@pytest.mark.parametrize("action", ["skip", "fail"])
def test_a_doubt_that_a_person_left_is_inherited_once_its_call_has_stopped(action):
    rig = Continuing()
    rig.submit(step("a"), {"wait_for": "never"})
    rig.report(rig.next_call(), "timeout", lingers=True)
    began = rig.now
    rig.resolve(action)
    rig.go_on(step("b"), step("a"))
    assert rig.refs() == ["b"] and rig.reasons("q") == ["in_doubt"] and rig.now >= began + LEASE


def test_an_idempotent_write_is_made_again_and_undone_once():
    rig = Continuing(step("a", "t.idempotent"))
    rig.go_on(step("a", "t.idempotent"))
    assert rig.refs() == ["a"]
    rig.steer("roll_back", "q")
    assert rig.refs() == ["a!"]


def test_an_items_rollback_undoes_what_it_has_taken_and_frees_its_key():
    rig = Continuing(step("a", "t.named"))
    rig.go_on({"steps": [step("a", "t.named"), step("b")], "on_failure": "rollback"})
    rig.play("rejected", plan="q")
    assert rig.refs() == ["a!"]
    rig.submit(step("a", "t.named"), plan="other")
    assert rig.refs("other") == ["a"]


def test_signals_and_callbacks_are_inherited():
    steps = step("a", args={"ref": "${callbacks.ready}"}), {"wait_for": "go"}, {"wait_for": "ready"}
    rig = Continuing(public_url="https://example.com")
    rig.submit(*steps)
    rig.play("success")
    rig.signal("go", 1)
    rig.go_on(*steps)
    rig.signal("ready", 2, "q")
    assert rig.refs() == [] and rig.status("q").status == "success"


def test_a_plan_that_is_cancelled_while_it_waits_still_inherits():
    rig = Continuing()
    rig.submit(step("a"))
    rig.play("timeout")
    rig.go_on(step("a"))
    rig.steer("cancel", "q")
    rig.resolve("done")
    assert rig.refs() == [] and rig.status("q").status == "cancelled"
    rig.go_on(step("a"), old="q", plan="r")
    assert rig.refs("r") == [] and rig.status("r").status == "success"


@pytest.mark.parametrize("is_raced", [False, True], ids=["before", "while it is asked"])
@pytest.mark.parametrize(("command", "why"), [("hold", "ida has held it"), ("roll_back", "it is rolling back")])
def test_a_plan_that_a_person_has_in_hand_is_not_continued(command, why, is_raced):
    rig = Continuing(step("a"))
    rig.post(command.replace("_", "")) if is_raced else rig.steer(command)
    rig.submit(step("b"), plan="q", continues="p")
    rig.wake("")
    assert rig.refs() == [] and why in rig.status("q").error.message and not rig.states["p"].successor
    rig.submit(step("a"), plan="r", continues="q")
    assert 'has not taken over from "p"' in rig.status("r").error.message


def test_only_one_of_two_plans_continues_it():
    rig = Continuing(step("a"))
    for name in "qr":
        rig.submit(step("b"), plan=name, continues="p")
    rig.next_call()
    assert (rig.refs(), rig.refs("r")) == (["b"], []) and "has continued it already" in rig.status("r").error.message


def test_a_plan_that_has_succeeded_or_is_anothers_or_is_gone_is_not_continued():
    tokens = {name: name * 16 for name in "ab"}
    rig = Continuing(principals={name: {"token": token, "allow": "*"} for name, token in tokens.items()})
    rig.submit(step("a"), token=tokens["a"])
    rig.play("success")
    for plan, (old, sender, why) in enumerate([("p", "a", "succeeded"), ("p", "b", "no such"), ("x", "a", "no such")]):
        rig.submit(step("a"), plan=str(plan), continues=old, token=tokens[sender])
        assert why in rig.status(str(plan)).error.message


def test_an_invalid_plan_leaves_the_old_one_alone():
    rig = Continuing(step("a"))
    rig.go_on(step("a", "t.unknown"))
    assert (rig.status("q").status, rig.status().status) == ("failed", "escalated")


@pytest.mark.parametrize(("is_killed", "status"), [(False, "success"), (True, "escalated")])
def test_a_write_that_the_store_has_lost_from_the_old_plan_is_not_repeated(is_killed, status):
    rig = Continuing()
    _, sender = rig.start_worker(), rig.start_worker()
    rig.submit(step("a", "t.keyed"))
    backup = rig.store.backup()
    rig.now += 1
    rig.play("success")
    rig.look()
    if is_killed:
        rig.kill(sender)
    rig.restart_store(backup)
    rig.steer("cancel")
    rig.go_on(step("a", "t.keyed"))
    assert rig.refs() == [] and rig.status("q").status == status
