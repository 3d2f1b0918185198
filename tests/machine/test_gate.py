"""Principals, rules, hooks, budgets, approvals and masking."""

from uuid import UUID

import pytest
from pydantic import BaseModel, SecretStr

import planward
from planward.contracts.controls import Controls
from planward.machine.masking import MASK, Mask, unmask
from planward.machine.ports import Proposal, Refusal
from planward.payloads import Redactor
from planward.tools.gate import Gate
from planward.tools.hooks import Hook
from planward.tools.registry import Registry
from support.rig import Rig, gate_with, step

OLD, NEW = "old-token-0123456789", "new-token-0123456789"


def principals(*allow, token=(OLD, NEW)):
    return gate_with(principals={"bot": {"token": list(token), "allow": list(allow)}})


def rule(then, when="${args.n} > 10", **fields):
    return {"name": then, "tool": "t.*", "when": when, "then": then, **fields}


def costing(name, n, tool="t.write", **fields):
    return step(name, tool, args={"ref": name, "n": n}, **fields)


def verdict(rig, plan="p"):
    """The call that the plan makes next, else its escalation's reason, else its error's kind."""
    if call := rig.next_call(plan):
        return call.args
    return ", ".join(rig.reasons(plan)) or rig.status(plan).error.kind


@pytest.mark.parametrize(
    ("token", "then"), [(OLD, {"ref": "a"}), (NEW, {"ref": "a"}), ("x" * 20, "denied"), (None, "denied")]
)
def test_either_token_proves_the_principal_and_no_other_does(token, then):
    rig = Rig(principals("t.*"))
    rig.submit(step("a"), token=token)
    assert verdict(rig) == then


def test_the_allow_list_covers_the_whole_plan_before_its_first_step():
    rig = Rig(principals("t.read"))
    rig.submit(step("a", "t.read", fallback={"tool": "t.keyed", "args": {"ref": "a"}}), step("b"), token=OLD)
    assert rig.status().error.message.splitlines() == [
        "steps[0].fallback.tool: bot may not call t.keyed.",
        "steps[1].tool: bot may not call t.write.",
    ]
    assert verdict(rig) == "denied"


@pytest.mark.parametrize(
    ("gate", "then"), [(principals("t.*", token=[NEW]), {"ref": "a"}), (principals("t.read"), "denied")]
)
def test_a_running_plan_outlives_its_token_but_not_its_permission(gate, then):
    rig = Rig(principals("t.*"))
    rig.submit(step("a", fallback={"tool": "t.read", "args": {"ref": "b"}}), token=OLD)
    rig.gate = gate
    assert verdict(rig) == then


@pytest.mark.parametrize(("tool", "shared"), [("t.write", False), ("t.named", True)])
def test_a_steps_key_is_its_principals_and_the_operators_is_everyones(tool, shared):
    rig = Rig(gate_with(principals={name: {"token": name, "allow": "*"} for name in (OLD, NEW)}))
    for plan, token in {"p": OLD, "q": NEW}.items():
        rig.submit(step("a", tool, idempotency_key="k"), plan=plan, token=token)
    rig.play("success")
    assert (rig.next_call("q") is None) == shared


@pytest.mark.parametrize(
    ("rules", "args", "then"),
    [
        ([rule("require_approval")], {"n": 10}, {"ref": "a", "n": 10}),
        ([rule("require_approval")], {"n": 11}, "approval"),
        ([rule("require_approval"), rule("deny")], {"n": 11}, "denied"),
        ([rule("require_approval")], {}, "denied"),
        ([rule("require_approval", "${args.n}")], {"n": 0}, "denied"),
        ([rule("deny", "has(${args}.n) && ${args.n} > 10")], {}, {"ref": "a"}),
        ([rule("deny", tool="t.keyed")], {"n": 11}, {"ref": "a", "n": 11}),
    ],
)
def test_rules(rules, args, then):
    rig = Rig(gate_with(rules=rules))
    rig.submit(step("a", args={"ref": "a", **args}))
    assert verdict(rig) == then


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"rules": [rule("deny", tool="t.wrte")]}, 'rules[0].tool: There is no tool "t.wrte". Did you mean "t.write"?'),
        (
            {"rules": [rule("deny", "${args.reff} == 1")]},
            'rules[0].when: t.* has no argument "reff". Did you mean "ref"?',
        ),
        (
            {"budgets": [{"name": "b", "tool": "t.*", "sum": "${args.m}", "max": 1, "per": "plan"}]},
            "budgets[0].sum: t.* has no",
        ),
        ({"principals": {n: {"token": OLD, "allow": "*"} for n in "ab"}}, "principals.a.token: b has the same token."),
    ],
)
def test_a_control_that_could_not_work_is_a_configuration_error(controls, message):
    with pytest.raises(planward.PlanwardError) as error:
        gate_with(**controls)
    assert str(error.value).startswith(message)


@pytest.mark.parametrize("hook", [lambda call: planward.Deny("no"), lambda call: False, lambda call: 1 / 0])
def test_a_before_hook_fails_closed_and_the_first_denial_ends_the_matter(hook):
    seen = []
    rig = Rig(gate_with(hooks=[Hook("before", seen.append), Hook("before", hook), Hook("before", seen.append)]))
    rig.submit(step("a"))
    assert (verdict(rig), [(call.tool, call.args) for call in seen]) == ("denied", [("t.write", {"ref": "a"})])


@pytest.mark.parametrize(
    ("last", "kind", "output"),
    [
        (lambda call, out: [out], "success", [{"n": 2}]),
        (lambda call, out: None, "success", {"n": 2}),
        (lambda call, out: 1 / 0, "invalid_output", None),
    ],
)
def test_after_hooks_run_in_order_on_each_others_output(last, kind, output):
    hooks = [Hook("after", lambda call, out: {"n": out["n"] + 1}), Hook("after", last)]
    rig = Rig(gate_with(serve=lambda *_: {"n": 1}, hooks=hooks))
    rig.submit(step("a"))
    outcome = rig.gate.perform(rig.next_call(), 0, None)
    assert (outcome.kind, outcome.output) == (kind, output)


def test_an_approval_covers_one_tool_with_one_set_of_arguments():
    rig = Rig(gate_with(rules=[rule("require_approval")]))
    rig.submit(costing("a", 11, fallback={"tool": "t.keyed", "args": {"ref": "a", "n": 12}}))
    rig.next_call()
    rig.resolve("approve", args={"ref": "a", "n": 12})
    assert [call.args["n"] for call in rig.play("unavailable", "rejected")] == [12, 12]
    assert verdict(rig) == "approval" and rig.open_cases()[0].tool == "t.keyed"
    rig.resolve("approve")
    rig.play("unauthorized")
    rig.resolve("retry", args={"ref": "a", "n": 13})
    assert verdict(rig) == "approval"


@pytest.mark.parametrize(("how", "then"), [("reject", "denied"), ("expire", "failed")])
def test_only_a_persons_rejection_ends_a_half_done_plan_with_no_more_asking(how, then):
    rig = Rig(gate_with({"t.write": {"approval_timeout": "1h"}}))
    rig.submit(step("a"), step("b", requires_approval=True))
    rig.play("success")
    rig.wake("b")
    if how == "reject":
        rig.resolve("reject")
    else:
        rig.now += 3600
        with pytest.raises(planward.PlanwardError, match="expired"):
            rig.resolve("approve")
    assert (verdict(rig), rig.status().steps["b"].error.kind) == (then, "denied")


def test_a_tool_asks_and_is_called_again_with_what_it_was_told():
    rig = Rig()
    rig.submit(step("a", retry=0))
    rig.report(rig.next_call(), "needs_answer", message="Which account?")
    assert rig.open_cases()[0].question == "Which account?"
    rig.resolve("answer", answer=False)
    [second] = rig.play("needs_approval")
    rig.resolve("approve")
    third = rig.next_call()
    assert [(call.answer, call.approved) for call in (second, third)] == [(False, False), (False, True)]


def budgeted(per="1h", **fields):
    return Rig(gate_with(budgets=[{"name": "b", "tool": "t.*", "sum": "${args.n}", "max": 10, "per": per, **fields}]))


@pytest.mark.parametrize(
    ("outcomes", "decision", "fits"),
    [
        (["error", "unavailable", "success"], None, 4),
        (["rejected"], None, 10),
        (["unauthorized"], None, 4),
        (["unauthorized"], "skip", 10),
        (["error", "rejected"], "fail", 4),
    ],
)
def test_a_budget_counts_an_effect_once_and_frees_only_what_had_none(outcomes, decision, fits):
    rig = budgeted()
    rig.submit(costing("a", 6, "t.keyed"))
    rig.play(*outcomes)
    if decision:
        rig.resolve(decision)
    for plan, n in {"over": fits + 1, "within": fits}.items():
        rig.submit(costing("b", n), plan=plan)
    assert (verdict(rig, "over"), verdict(rig, "within")) == ("denied", {"ref": "b", "n": fits})


def test_a_window_rolls_on():
    rig = budgeted()
    rig.submit(costing("a", 10))
    rig.play("success")
    for plan, wait, then in [("q", 3599, "denied"), ("r", 40, {"ref": "b", "n": 10})]:
        rig.now += wait
        rig.submit(costing("b", 10), plan=plan)
        assert verdict(rig, plan) == then


def test_a_plans_budget_is_its_own_and_adds_decimals_exactly():
    rig = budgeted("plan", sum="0.1", max=0.3)
    for plan in "pq":
        rig.submit(*(step(name, "t.read") for name in "abcd"), plan=plan)
        rig.play("success", "success", "success", plan=plan)
        assert verdict(rig, plan) == "denied"


def test_a_negative_amount_is_denied():
    rig = budgeted()
    rig.submit(costing("a", -1))
    assert verdict(rig) == "denied"


def test_a_sensitive_value_is_masked_wherever_it_turns_up_and_survives_an_amendment():
    rig = Rig(gate_with({"t.read": {"sensitive": ["pin"]}}))
    rig.submit(
        step("a", "t.read"), step("z", "t.find"), step("b", args={"ref": "pin ${steps.a.output.card.pin}", "n": 1})
    )
    rig.report(rig.next_call(), "success", output={"card": {"pin": "8841"}})
    rig.play("success")
    rig.report(rig.next_call(), "unauthorized", message="8841 is locked")
    [case] = rig.open_cases()
    assert "8841" not in case.error.message and case.args == {"ref": f"pin {MASK}", "n": 1}
    rig.resolve("retry", args=case.args | {"n": 2})
    assert rig.next_call().args == {"ref": "pin 8841", "n": 2}


def test_a_plan_cannot_hide_an_argument_from_its_approver():
    rig = Rig(gate_with({"t.write": {"sensitive": ["ref"]}}))
    rig.submit(step("a", args={"ref": "990000", "n": "${inputs.ref}"}, requires_approval=True), inputs={"ref": 990000})
    assert verdict(rig) == "approval" and rig.open_cases()[0].args == {"ref": MASK, "n": 990000}


def test_a_masked_value_follows_its_row_or_the_amendment_is_refused():
    original = [{"to": "ann", "card": "1111"}, {"to": "bob", "card": "2222"}]
    shown = Mask(["card"])(original)
    assert unmask(shown[::-1], shown, original) == original[::-1] and unmask(shown[1:], shown, original) == original[1:]
    with pytest.raises(planward.PlanwardError, match="Write the value out"):
        unmask([{"to": "eve", "card": MASK}], shown, original)


def test_a_row_that_is_amended_to_look_like_another_does_not_get_its_card():
    original = [{"card": "1111", "cents": 100}, {"card": "2222", "cents": 200}]
    shown = Mask(["card"])(original)
    with pytest.raises(planward.PlanwardError, match="Write the value out"):
        unmask([shown[0] | {"cents": 200}, shown[1]], shown, original)


def test_a_reviewers_typo_comes_back_to_them():
    rig = Rig()
    rig.submit(step("a", requires_approval=True))
    rig.next_call()
    rig.resolve("approve", args={"ref": 7})
    assert verdict(rig) == "failed" and rig.status().status == "escalated"


def test_a_repeat_does_not_pass_a_rule_that_is_new():
    rig = Rig()
    rig.submit(costing("a", 11, "t.keyed"))
    rig.play("error")
    rig.gate = gate_with(rules=[rule("require_approval")])
    assert verdict(rig) == "in_doubt"


def test_rules_and_keys_judge_arguments_as_the_tool_will_see_them():
    class Args(BaseModel, str_strip_whitespace=True):
        order: UUID
        card: SecretStr
        to: str

    tool = planward.Tool("pay", None, input=Args, idempotency_key="${args.order} ${args.card}")
    controls = Controls(rules=[{"name": "r", "tool": "pay", "when": "${args.to} == 'eve'", "then": "deny"}])
    gate, order = Gate(Registry([tool], {}), Redactor(), controls), str(UUID(int=0xABC))
    args = gate.read("pay", {"order": order.upper(), "card": "4242", "to": " eve "})
    assert (gate.operator_key("pay", args), gate.spec("pay@1").sensitive) == (f"{order} 4242", ("card",))
    with pytest.raises(Refusal, match="denies"):
        gate.admit(Proposal("pay@1", args.value, "p", "a", None, None))
