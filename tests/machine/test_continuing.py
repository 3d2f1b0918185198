"""A plan that continues another."""

from contextlib import contextmanager

import pytest

from planward import PlanwardError
from planward.machine.steps import wait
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
    assert plan.receipt.applied == ["b@earlier1", "c@earlier1", "x", "a", "again", "new"]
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
    assert rig.refs() == [] and "a@earlier1" in rig.open_cases("q")[0].question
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


def test_an_idempotent_write_is_made_again_and_undone_once_by_its_first_reply():
    rig = Continuing(step("a", "t.idempotent", args={"ref": "a", "n": 100}))
    rig.gate = gate_with({"t.idempotent": {"undo": {"tool": "t.undo", "args": {"ref": "${output.id}"}}}})
    rig.go_on(
        {"steps": [step("x", "t.idempotent", args={"ref": "a", "n": 100.0}), step("b")], "on_failure": "rollback"}
    )
    rig.play("success", "rejected", plan="q")
    assert rig.refs() == ["a!"] and rig.status("q").receipt.applied == []


def test_a_step_named_ask_is_inherited_as_any_other():
    rig = Continuing(step("ask"))
    rig.go_on(step("b", "t.read"))
    rig.refs()
    rig.steer("roll_back", "q")
    assert rig.refs() == ["ask!"] and "ask@earlier1" in [change.step_id for change in rig.changes["q"]]


PAY = {"p.pay": {"steps": [step("card", args={"ref": "${inputs.ref}"})]}}


@pytest.mark.parametrize("body", [{"steps": [step("card")]}, {"tool": "p.pay", "args": {"ref": "card"}}])
def test_a_groups_fallback_is_taken_in_the_groups_place(body):
    rig, pay = Continuing(procedures=PAY), body | {"fallback": {"tool": "t.keyed", "args": {"ref": "invoice"}}}
    rig.submit(pay, {"wait_for": "never"})
    rig.play("rejected", "success")
    rig.go_on(pay | {"step_id": "renamed"})
    assert rig.refs() == [] and rig.status("q").receipt.applied == ["renamed"]


def test_a_write_is_found_although_a_reviewer_had_amended_its_procedures_call():
    rig = Continuing(procedures=PAY)
    rig.submit(step("a", "p.pay", requires_approval=True), {"wait_for": "never"})
    rig.next_call()
    rig.resolve("approve", args={"ref": "less"})
    rig.play("success")
    rig.go_on(step("renamed", "p.pay", args={"ref": "a"}))
    assert rig.refs() == [] and rig.status("q").status == "success"


def test_an_item_that_has_not_reached_its_inherited_write_does_not_count_as_rolled_back():
    rig = Continuing({"step_id": "g", "steps": [step("b")]})
    rig.go_on({"step_id": "g", "steps": [step("a"), step("b")], "on_failure": "rollback"})
    rig.play("rejected", plan="q")
    assert rig.refs() == [] and "had not reached g.b@earlier1" in rig.open_cases("q")[0].error.message


def test_it_waits_for_an_undo_that_a_person_has_given_up_on():
    rig = Continuing(step("a"))
    rig.gate = gate_with({"t.write": undo_with("t.undo_once")})
    rig.steer("roll_back")
    rig.report(rig.next_call(), "timeout", lingers=True)
    began = rig.now
    rig.resolve("skip")
    rig.go_on(step("a"))
    assert rig.refs() == [] and rig.reasons("q") == ["in_doubt"] and rig.now >= began + LEASE


@pytest.mark.parametrize(("items", "status"), [(["x", "y", "z"], "running"), (["y"], "escalated")])
def test_an_items_signal_never_goes_to_another_item(items, status):
    each = {"step_id": "g", "steps": [{"wait_for": "paid"}, step("ship", args={"ref": "${item}"})]}
    rig = Continuing()
    rig.submit(each | {"for_each": ["x", "y"]})
    rig.signal("g[0].paid")
    rig.play("success")
    rig.go_on(each | {"for_each": items})
    assert rig.refs() == [] and rig.status("q").status == status


def test_a_callback_that_comes_after_the_failure_is_kept():
    steps = step("a", args={"ref": "${callbacks.ready}"}), step("b", "t.read"), {"wait_for": "ready"}
    rig = Continuing(public_url="https://example.com")
    rig.submit(*steps, on_failure="stop")
    rig.play("success", "rejected")
    rig.decide("p", lambda tx: wait.call_back(tx, "ready", 1))
    rig.go_on(*steps)
    assert rig.refs() == ["b"] and rig.status("q").status == "success"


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


class Rewound(Continuing):
    def __init__(self, *steps, **config):
        super().__init__(*steps, **config)
        _, self.sender = self.start_worker(), self.start_worker()

    @contextmanager
    def losing(self, *, kill=False):
        backup, self.now = self.store.backup(), self.now + 1
        yield
        self.look()
        if kill:
            self.kill(self.sender)
        self.restart_store(backup)


@pytest.mark.parametrize(("kill", "status"), [(False, "success"), (True, "escalated")])
def test_a_write_that_the_store_has_lost_from_the_old_plan_is_not_repeated(kill, status):
    rig = Rewound()
    rig.submit(step("a", "t.findable", args={"ref": "a", "n": 100}), step("b"))
    with rig.losing(kill=kill):
        rig.play("success", "success")
    rig.steer("cancel")
    rig.go_on(step("renamed", "t.findable", args={"ref": "a", "n": 100.0}))
    assert rig.refs() == [] and rig.status("q").status == status
    rig.steer("roll_back", "q")
    assert rig.refs() == ([] if kill else ["b!"])


def test_a_write_whose_undo_the_store_has_lost_is_inherited_as_a_doubt():
    rig, group = Rewound(), {"steps": [step("a"), step("b", "t.read")], "on_failure": "rollback"}
    rig.submit(group)
    rig.play("success")
    with rig.losing():
        rig.play("rejected", "success")
    rig.submit(step("a"), plan="q", continues="p")
    assert rig.refs("p") == rig.refs() == [] and rig.reasons("q") == ["in_doubt"]


def test_a_lost_chain_of_plans_can_be_submitted_again_at_once():
    rig = Rewound(step("a"))
    chain = {"q": ("p", step("b"), {"wait_for": "never"}), "r": ("q", step("a"), step("b"), step("c"))}
    with rig.losing():
        for plan, (old, *steps) in chain.items():
            rig.go_on(*steps, old=old, plan=plan)
            rig.refs(plan)
    for plan, (old, *steps) in chain.items():
        rig.submit(*steps, plan=plan, continues=old, accept=False)
    for plan in "rqpqrq":
        rig.wake("", plan)
    assert rig.refs("r") == [] and rig.status("r").receipt.applied == ["a", "b", "c"]


def test_a_lost_write_that_a_reviewer_had_amended_is_inherited():
    rig = Rewound()
    rig.submit(step("a", requires_approval=True), {"wait_for": "never"})
    with rig.losing():
        rig.next_call()
        rig.resolve("approve", args={"ref": "less"})
        rig.play("success")
    rig.go_on(step("renamed", args={"ref": "a"}))
    assert rig.refs() == [] and rig.status("q").status == "success"


@pytest.mark.parametrize("stop", ["cancel", "continue", None])
def test_a_lost_plan_that_is_stopped_before_its_acceptance_keeps_its_writes(stop):
    rig = Rewound(principals={"shop": {"token": "s" * 32, "allow": ["*"]}})
    steps, sent = (step("a"), {"wait_for": "never"}), {"token": "s" * 32}
    with rig.losing():
        rig.submit(*steps, **sent)
        rig.refs("p")
        if stop == "cancel":
            rig.steer("cancel")
        elif stop:
            rig.go_on(*steps, **sent)
    rig.submit(*steps, accept=stop is not None, **sent)
    rig.go_on(step("a"), step("b"), **sent)
    assert rig.refs() == ["b"] and rig.status("q").receipt.applied == ["a", "b"]


@pytest.mark.parametrize("command", ["hold", "roll_back"])
def test_a_lost_successor_keeps_its_place_whatever_the_old_plan_is_back_at(command):
    rig = Rewound(step("a"))
    rig.steer(command)
    with rig.losing():
        if command == "hold":
            rig.steer("resume")
        rig.refs("p")
        rig.go_on(step("b"))
        assert rig.refs() == ["b"]
    assert rig.refs("p") == [] and rig.status().status == ("cancelled" if command == "hold" else "rolled_back")
    rig.go_on(step("b"), plan="r")
    assert '"q" has continued it already' in rig.ran_out("r").error.message
    rig.go_on(step("b"))
    assert rig.refs() == [] and rig.status("q").status == "success"


def test_a_lost_successor_that_was_cancelled_can_be_continued():
    rig, steps = Rewound(step("a")), (step("b"), {"wait_for": "never"})
    with rig.losing():
        rig.go_on(*steps)
        rig.refs()
        rig.steer("cancel", "q")
    rig.go_on(*steps)
    assert rig.refs() == [] and rig.status("q").status == "cancelled"
    rig.go_on(step("a"), step("b"), step("c"), old="q", plan="r")
    assert rig.refs("r") == ["c"]


def test_a_worker_that_has_left_is_missed_if_it_saw_a_lost_stop():
    rig = Rewound()
    rig.submit(step("a"))
    with rig.losing(kill=True):
        rig.steer("cancel")
        rig.witnesses[rig.sender].leave(rig.store)
    assert rig.ran_out().status == "escalated"


def test_the_items_of_a_signal_are_remembered_past_a_plan_with_fewer():
    each = {"step_id": "g", "steps": [{"wait_for": "paid"}, step("ship", args={"ref": "${item}"})]}
    rig = Continuing()
    rig.submit(each | {"for_each": ["x", "y"], "parallel": 2})
    rig.signal("g[1].paid")
    rig.play("success")
    rig.go_on(each | {"for_each": ["x"]})
    rig.refs()
    rig.go_on(each | {"for_each": ["x", "z"], "parallel": 2}, old="q", plan="r")
    assert rig.refs("r") == [] and "not those of the plan" in rig.open_cases("r")[0].error.message


def test_a_step_does_not_fall_back_over_the_idempotent_write_that_it_has_inherited():
    rig = Continuing(again := step("a", "t.idempotent", fallback={"tool": "t.keyed", "args": {"ref": "instead"}}))
    rig.go_on(again)
    rig.play("rejected", plan="q")
    assert rig.refs() == [] and rig.reasons("q") == ["failed"]


def test_a_lost_plan_that_is_refused_again_lets_its_successor_go_on():
    rig, wrong = Rewound(), step("a", "t.nonesuch")
    with rig.losing():
        rig.submit(wrong)
        rig.go_on(step("a"))
        assert rig.refs() == ["a"]
    rig.submit(wrong, accept=False)
    rig.go_on(step("a"))
    assert rig.ran_out("q").status == "success"


def test_a_lost_successor_waits_for_its_lost_predecessor():
    rig, old, new = Rewound(), (step("a"), {"wait_for": "never"}), (step("a"), step("b"))
    with rig.losing():
        rig.submit(*old)
        rig.refs("p")
        rig.go_on(*new)
        assert rig.refs() == ["b"]
    rig.submit(*new, plan="q", continues="p")
    assert rig.status("q").status == "queued"
    rig.submit(*old)
    rig.now += 10
    rig.wake("", "q")
    assert rig.refs("p") == rig.refs() == [] and rig.status("q").receipt.applied == ["a", "b"]
