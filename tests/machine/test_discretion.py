"""What a plan's submitter is not told: other principals' plans, and the tools outside its `allow`."""

from datetime import date

import pytest

from planward import previews
from planward.contracts.soundness import parse_plan
from planward.machine.tool_spec import open_to, to_call
from support.rig import Rig, gate_with, step, undo_with

TOKENS = {"ann": "token-of-ann-for-tests", "bob": "token-of-bob-for-tests"}
PAY = step("a", "t.named")


def gate_for(*allow, **options):
    return gate_with(principals={name: {"token": token, "allow": allow} for name, token in TOKENS.items()}, **options)


def two_plans(second):
    rig = Rig(gate_for("t.*", tools={"t.named": undo_with()}))
    rig.submit(PAY, plan="first-plan", token=TOKENS["ann"])
    call = rig.next_call("first-plan")
    rig.submit(PAY, plan="second-plan", token=TOKENS[second])
    return rig, call


def all_said_of(rig, plan):
    """Every message and page is made from the journal."""
    return repr([rig.journals[plan], rig.status(plan), [case for case in rig.cases.values() if case.plan_id == plan]])


@pytest.mark.parametrize(("second", "holder"), [("ann", "plan first-plan"), ("bob", "another plan")])
def test_the_holder_of_a_key_is_named_only_to_its_own_principal(second, holder):
    rig, _ = two_plans(second)
    rig.wake("a", "second-plan")
    assert rig.status("second-plan").steps["a"].waiting_on == f"{holder}, which holds the idempotency key"
    assert ("first-plan" in all_said_of(rig, "second-plan")) == (second == "ann")
    assert rig.decide("second-plan", previews.key_sharers) == {"a": ["first-plan"]}


@pytest.mark.parametrize("second", TOKENS)
def test_so_is_the_plan_that_left_a_doubt(second):
    rig, call = two_plans(second)
    rig.report(call, "error")
    rig.resolve("fail", "first-plan")
    assert rig.ran_out("second-plan").status == "escalated"
    assert "made this call, with an unknown outcome" in rig.open_cases("second-plan")[0].error.message
    assert ("first-plan" in all_said_of(rig, "second-plan")) == (second == "ann")


@pytest.mark.parametrize("second", TOKENS)
def test_so_is_the_plan_that_has_relied_on_an_effect(second):
    rig, call = two_plans(second)
    rig.report(call, "success")
    assert rig.ran_out("second-plan").steps["a"].deduplicated
    [fate] = rig.decide("first-plan", previews.fates)
    rig.steer("roll_back", "first-plan")
    assert rig.ran_out("first-plan").status == "escalated"
    for said in (fate.words, all_said_of(rig, "first-plan")):
        assert "has relied on this effect" in said and ("second-plan" in said) == (second == "ann")
    assert rig.decide("first-plan", previews.key_sharers) == {"a": ["second-plan"]}


def test_a_key_conflict_names_neither_the_plan_nor_its_arguments():
    rig, call = two_plans("bob")
    rig.report(call, "success")
    rig.submit(step("a", "t.named", args={"ref": "a", "n": 7}), plan="third", token=TOKENS["bob"])
    assert rig.ran_out("third").steps["a"].error.kind == "key_conflict"
    assert "first-plan" not in all_said_of(rig, "third")


def checked(gate, *steps, catalog=dict):
    found = gate.inspect(parse_plan({"steps": list(steps)}), "bob", date(2030, 1, 1), catalog)
    return [list(map(str, said)) for said in (found.denials, found.problems, found.warnings)]


def plans_naming(tool):
    """Each would draw a remark on the tool's arguments, output, effect or policy."""
    reads_it = step("b", "t.read", args={"ref": "${steps.a.verified.nothing}"})
    yield [step("a", tool, args={"reff": 1}), reads_it]
    yield [step("a", tool, poll={"until": "${output.x} == 1"}, on_failure="rollback")]
    yield [step("a", tool), step("b", tool, args={"ref": "a"})]
    yield [step("a", "t.read", fallback={"tool": tool, "args": {}})]
    yield [{"id": "g", "steps": [step("a", tool, args={})]}]
    yield [{"id": "a", "agent": {"goal": "g", "allowed_actions": [tool]}}]
    yield [step("a", f"{tool}@7")]


@pytest.mark.parametrize("elsewhere", [False, True], ids=["here", "on another worker"])
@pytest.mark.parametrize("tool", ["secret", "secrett", "t.write", "t.writ"])
def test_a_check_is_the_same_whatever_the_tools_outside_allow_are(tool, elsewhere):
    retired = {"deprecated": {"sunset": "2020-01-01", "replacement": "t.keyed"}}
    secret = {"secret": {"steps": [step("s")]}}
    plain, full = gate_for("t.read"), gate_for("t.read", tools={"t.write": retired}, procedures=secret)
    for steps in plans_naming(tool):
        said = checked(plain, *steps, catalog=full.listings) if elsewhere else checked(full, *steps)
        assert said == checked(plain, *steps) and f"bob may not call {tool}" in said[0][0]
        assert "t.write" not in str(said).replace(f"call {tool}", "")


def test_a_typo_is_answered_with_a_tool_that_may_be_called():
    gate = gate_for("t.rea*")
    assert checked(gate, step("a", "t.raed"))[0] == ['steps[0].tool: bob may not call t.raed. Did you mean "t.read"?']
    assert checked(gate, step("a", "t.rea"))[1] == ['steps[0].tool: There is no tool "t.rea". Did you mean "t.read"?']
    assert checked(gate, step("a", "x\n\x1b"))[0] == ['steps[0].tool: bob may not call "x\\n\\u001b".']


@pytest.mark.parametrize("allow", [["t.write"], ["t.write", "t.keyed"]])
def test_a_replacement_is_named_only_to_those_who_may_call_it(allow):
    gate = gate_for(*allow, tools={"t.write": {"deprecated": {"replacement": "t.keyed"}}})
    [warning] = checked(gate, step("a"))[2]
    listed = [choose(gate.listings(), "bob")["t.write@1"].deprecated for choose in (open_to, to_call)]
    assert {"t.keyed" in str(said) for said in (warning, *listed)} == {"t.keyed" in allow}


def test_a_procedure_is_still_checked_against_all_tools():
    gate = gate_for("flow", procedures={"flow": {"steps": [step("s", "t.verified")]}})
    assert checked(gate, {"tool": "flow"}) == [[], [], []]
