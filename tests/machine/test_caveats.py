"""What a plan's status and receipt say of its writes, where a step's status alone would mislead."""

import pytest

from planward.machine.masking import MASK, Mask
from planward.machine.ports import Outcome
from planward.service import sensitive_in
from support.rig import Rig, gate_with, step, undo_with
from support.scripted_model import Scripted, calling

EACH = {"step_id": "x", "for_each": ["a", "b"], "parallel": 1, "tool": "t.write", "args": {"ref": "${item}"}}
BODY = [step("a"), step("b")]
LEADERS = {
    "for_each": (EACH, "x[0]"),
    "group": ({"step_id": "x", "steps": BODY}, "x.a"),
    "for_each of groups": ({"step_id": "x", "for_each": [1], "steps": BODY}, "x[0].a"),
    "procedure": ({"step_id": "x", "tool": "t.both", "args": {}}, "x.a"),
}


def rig_with(*steps, **fields):
    rig = Rig(gate_with({"t.write": undo_with()}, procedures={"t.both": {"steps": BODY}}))
    rig.submit(*steps, **fields)
    return rig


@pytest.mark.parametrize(("leader", "write"), LEADERS.values(), ids=LEADERS)
def test_a_step_whose_writes_stand_is_not_listed_as_having_had_no_effect(leader, write):
    rig = rig_with(leader, on_failure="stop")
    rig.play("success", "rejected")
    plan = rig.ran_out()
    assert (plan.steps["x"].status, plan.receipt.applied, len(plan.receipt.failed)) == ("failed", [write], 1)
    assert "x" not in plan.receipt.failed
    assert plan.steps["x"].warnings == ["1 write was made in it, and not undone."]

    rig = rig_with(leader, on_failure="stop")
    rig.play("rejected")
    assert "x" in rig.ran_out().receipt.failed


def test_nor_is_an_agent_step():
    rig = Rig(gate_with(serve=lambda *_: {}, driver=Scripted(answer=lambda _: calling(("t__write", {"ref": "a"})))))
    agent = {"goal": "Pay", "allowed_actions": ["t.write"], "max_iterations": 1, "max_writes": 2, "mode": "explore"}
    rules = {"ref": {"action": "t.write", "path": "nothing"}}
    rig.submit({"step_id": "x", "agent": agent | {"output_rules": rules}, "on_failure": "stop"})
    plan = rig.run()
    assert (plan.steps["x"].status, plan.receipt.applied, plan.receipt.failed) == ("failed", ["x[0]"], [])


def test_failed_items_leave_the_status_of_release_1_and_are_told_beside_it():
    rig = rig_with(EACH | {"on_failure": "continue"})
    rig.play("rejected", "rejected")
    each = rig.ran_out().steps["x"]
    assert (each.status, each.warnings) == ("success", ["Of its 2 items: 2 failed."])


def test_a_rollback_that_leaves_writes_says_so():
    rig = rig_with(step("shared", "t.named"), plan="other")
    rig.play("success", plan="other")
    rig.submit(step("shared", "t.named"), step("kept", "t.keyed"), step("lost"), step("undone"))
    rig.play("success", "error")
    assert rig.ran_out().status == "escalated"
    rig.resolve("skip")
    rig.play("success")
    assert rig.ran_out().warnings == ["It has ended, but 1 write may or may not stand."]
    rig.steer("roll_back")
    rig.play("success")
    plan = rig.ran_out()
    left = "1 write was not undone; 1 write may or may not stand; 1 write was made by another plan, and left to it"
    assert (plan.status, plan.warnings) == ("rolled_back", [f"The rollback is not complete: {left}."])
    assert (rig.changes["p"][-1].status, rig.changes["p"][-1].warnings) == ("rolled_back", plan.warnings)
    assert [one.warnings for one in plan.steps.values()] == [
        [],
        ["Its write was not undone."],
        ["Its write may or may not stand."],
        [],
    ]


def test_a_write_that_two_of_its_steps_share_is_undone_for_both():
    rig = Rig(gate_with({"t.named": undo_with()}))
    rig.submit(step("a", "t.named"), step("again", "t.named", args={"ref": "a"}))
    rig.play("success")
    assert rig.ran_out().steps["again"].deduplicated
    rig.steer("roll_back")
    rig.play("success")
    assert (rig.ran_out().status, rig.status().warnings) == ("rolled_back", [])


def test_a_continued_plan_does_not_vouch_for_the_writes_that_it_has_handed_over():
    rig = rig_with(step("a"), step("b"), on_failure="stop")
    rig.play("success", "rejected")
    rig.submit(step("c"), plan="next", continues="p")
    rig.wake("")
    assert rig.ran_out().warnings == ["Plan next takes over its 1 write, and tells what stands now."]


def test_a_complete_rollback_has_no_warning():
    rig = rig_with(EACH, step("last"), on_failure="rollback")
    rig.play("success", "success", "rejected", "success", "success")
    plan = rig.ran_out()
    assert (plan.status, plan.warnings, plan.steps["x"].warnings) == ("rolled_back", [], [])


def test_a_write_that_lands_after_its_step_was_failed_is_told_with_the_step():
    rig = rig_with(step("a"))
    rig.report(call := rig.next_call(), Outcome("timeout", lingers=True))
    rig.ran_out()
    rig.resolve("fail")
    rig.report(call, "success")
    late = rig.status().steps["a"]
    assert (late.status, late.warnings) == ("failed", ["Its write was made all the same."])


def test_a_held_plans_steps_wait_for_its_resume():
    rig = rig_with(step("a"))
    rig.steer("hold")
    assert (rig.status().steps["a"].status, rig.status().steps["a"].waiting_on) == ("queued", "the plan to be resumed")
    rig.steer("resume")
    assert rig.status().steps["a"].waiting_on is None


def pay(reference, **fields):
    return {"tool": "t.write", "args": {"ref": reference}, **fields}


INPUTS = {"n": "123", "rows": [{"cvc": "12", "cents": 5}], "cents": 123}
N, CVC = INPUTS | {"n": MASK}, INPUTS | {"rows": [{"cvc": MASK, "cents": 5}]}


@pytest.mark.parametrize(
    ("steps", "shown"),
    [
        ([pay("${inputs.n}")], N),
        ([pay("Bearer ${inputs.n}", when="false")], N),
        ([step("a", fallback=pay("${inputs.rows[0].cvc}"))], CVC),
        ([pay("${item.cvc}", for_each="${inputs.rows}")], CVC),
        ([pay("${item.c}", for_each=[{"c": "${inputs.n}", "d": "${inputs.cents}"}])], N),
        ([{"for_each": "${inputs.rows}", "steps": [pay("${item.cvc}")]}], CVC),
        ([{"tool": "t.pay", "args": {"number": "${inputs.n}"}}], N),
        ([{"id": "c", "compute": {"a": "${inputs.n} + '4'", "b": "${inputs.cents}"}}, pay("${steps.c.output.a}")], N),
        ([{"id": "g", "steps": [step("a")], "outputs": {"a": "${inputs.n}"}}, pay("${steps.g.output.a}")], N),
        ([step("a", args={"ref": "a", "n": "${inputs.cents}"})], INPUTS),
    ],
)
def test_an_input_that_feeds_a_sensitive_argument_is_masked_before_any_step_has_run(steps, shown):
    rig = Rig(
        gate_with({"t.write": {"sensitive": ["ref"]}}, procedures={"t.pay": {"steps": [pay("${inputs.number}")]}})
    )
    rig.submit(*steps, inputs=INPUTS, accept=False)

    def masked():
        state = rig.states["p"]
        return Mask.of_plan(state, sensitive_in(state, ()), []).inputs(rig.status().inputs)

    assert masked() == dict.fromkeys(INPUTS, MASK)
    rig.wake("")
    assert rig.states["p"].accepted, rig.status().error
    assert (masked(), rig.status().inputs) == (shown, INPUTS)
