"""Groups with a fallback, and calls with a callback, when a plan is continued or its store goes backwards."""

import pytest

from support.rig import Rig, gate_with, step

NEVER = {"wait_for": "never"}
INVOICE = {"tool": "t.keyed", "args": {"ref": "invoice"}}
CARD = [step("card", args={"ref": "${item}"})]
PROCEDURES = {"p.pay": {"steps": [step("card", args={"ref": "${inputs.ref}"})]}}
LIST = {"step_id": "list", "tool": "t.read", "args": {"ref": "list"}}
BODIES = {"group": {"steps": CARD}, "procedure": {"tool": "p.pay", "args": {"ref": "${item}"}}}


class Again(Rig):
    """Runs a plan, and then another in its place: one that continues it, or itself after a rewind."""

    def __init__(self, how):
        super().__init__(gate_with(procedures=PROCEDURES, public_url="https://example.com"))
        self.how, self.plan = how, "p"
        self.start_worker()
        self.empty = self.store.backup()
        self.now += 1

    def first(self, *steps, **replies):
        self.submit(LIST, *steps, NEVER)
        return self.calls(**replies)

    def again(self, *steps, **replies):
        self.replace(*steps)
        return self.calls(**replies)

    def replace(self, *steps):
        if self.how == "continued":
            self.plan = "q"
            self.submit(LIST, *steps, plan="q", continues="p")
            assert self.next_call("p") is None
        else:
            self.restart_store(self.empty)
            self.submit(LIST, *steps, NEVER)

    def calls(self, items="", declined=()):
        """The writes that go through. A list is of the letters in `items`."""
        made = []
        while call := self.next_call(self.plan):
            outcome = "rejected" if call.args["ref"] in declined else "success"
            self.report(call, outcome, output={"items": list(items)})
            made += [call.args["ref"]] * (outcome == "success" and call.intent.effect != "read")
        return made

    def question(self):
        [case] = self.open_cases(self.plan)
        return case.question


@pytest.fixture(params=["continued", "rewound"])
def rig(request):
    return Again(request.param)


def each(body, **fields):
    return {"step_id": "g", "for_each": "${steps.list.output.items}", "parallel": 1, **body, **fields}


@pytest.mark.parametrize("items", ["AB", "BA", "BAC", "ABC"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_each_item_takes_its_own_fallback_although_all_are_alike(rig, body, items):
    group = each(body, fallback=INVOICE)
    assert rig.first(group, items="AB", declined=["B"]) == ["A", "invoice"]
    assert rig.again(group, items=items) == ["C"] * ("C" in items)
    assert rig.status(rig.plan).steps[f"g[{items.index('B')}]"].args == {"ref": "invoice"}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_new_item_does_not_pass_for_one_that_fell_back(rig, body):
    group = each(body, fallback=INVOICE)
    rig.first(group, items="B", declined=["B"])
    assert rig.again(group | {"step_id": "h"}, items="CB") == [] and "as the fallback of h[0]" in rig.question()
    rig.resolve("approve", rig.plan)
    assert rig.calls() == ["C"]


def test_a_group_that_was_mended_after_it_fell_back_needs_an_approval(rig):
    rig.first({"step_id": "g", "steps": [step("typo")], "fallback": INVOICE}, declined=["typo"])
    assert rig.again({"step_id": "h", "steps": [step("card"), step("mail")], "fallback": INVOICE}) == []
    rig.resolve("approve", rig.plan)
    assert rig.calls() == ["card", "mail"]


def test_a_renamed_group_does_not_fall_back_over_its_own_write(rig):
    group = {"steps": [step("check", "t.read"), step("card")], "fallback": INVOICE}
    rig.first(group | {"step_id": "g"})
    assert rig.again(group | {"step_id": "h"}, declined=["check"]) == []
    assert "has called t.write before, perhaps for this group" in rig.question()


def test_a_group_falls_back_freely_if_no_earlier_write_can_be_its_own(rig):
    rig.first(step("other", "t.findable"))
    assert rig.again({"steps": [step("card")], "fallback": INVOICE}, declined=["card"]) == ["invoice"]


ORDER = [step("order", args={"ref": "order, then ${callbacks.ready}"}), {"wait_for": "ready"}]


def test_a_write_with_a_callback_is_not_repeated_under_another_name(rig):
    assert len(rig.first({"step_id": "g", "steps": ORDER})) == 1
    assert rig.again({"step_id": "h", "steps": ORDER}) == [] and "another callback's URL" in rig.question()


def test_a_plan_that_comes_again_has_the_callbacks_that_it_had(rig):
    [sent] = rig.first({"step_id": "g", "steps": ORDER})
    issued = rig.values["p"][rig.states["p"].issuer]
    assert rig.again({"step_id": "g", "steps": ORDER}) == [] and not rig.open_cases(rig.plan)
    assert rig.status(rig.plan).steps["g.order"].args == {"ref": sent}
    assert rig.values[rig.plan][rig.states[rig.plan].issuer] == issued


def test_no_two_plans_and_no_two_stores_share_a_callbacks_secret():
    rigs = Again("continued"), Again("continued")
    for rig in rigs:
        rig.submit(*ORDER)
        rig.submit(*ORDER, plan="other")
    assert len({rig.values[plan][state.issuer]["secret"] for rig in rigs for plan, state in rig.states.items()}) == 4


@pytest.mark.parametrize("ref", ["remind ${item}", "remind"])
def test_an_item_whose_steps_read_nothing_takes_no_other_items_fallback(rig, ref):
    group = each({"steps": [{"wait_for": "paid", "timeout": "1h"}]}, fallback={"tool": "t.write", "args": {"ref": ref}})
    group |= {"on_failure": "continue"}
    rig.submit(LIST, group, NEVER)
    rig.signal("g[0].paid")
    assert len(rig.calls(items="AB")) == 1
    rig.replace(group)
    rig.signal("g[0].paid", plan=rig.plan)
    assert rig.calls(items="AB") == [] and rig.status(rig.plan).receipt.applied == ["g[1]"]


@pytest.mark.parametrize("fallback", [None, INVOICE | {"tool": "t.findable"}])
def test_a_group_whose_fallback_was_mended_away_needs_an_approval(rig, fallback):
    rig.first({"step_id": "g", "steps": [step("card")], "fallback": INVOICE}, declined=["card"])
    assert rig.again({"step_id": "g", "steps": [step("card"), step("mail")], "fallback": fallback}) == []
    assert "as the fallback of g" in rig.question()


def test_another_items_write_in_its_place_does_not_vouch_for_a_mended_item(rig):
    invoice = {"tool": "t.keyed", "args": {"ref": "invoice ${item}"}}
    rig.first(each({"steps": CARD}, fallback=invoice), items="AB", declined=["B"])
    mended = each({"steps": [step("card", "t.findable", args={"ref": "${item}"})]}, fallback=invoice)
    assert rig.again(mended, items="B") == [] and "as the fallback of g[0]" in rig.question()


def test_a_call_with_a_callback_is_not_made_over_its_fallback_under_another_name(rig):
    steps = [ORDER[0] | {"fallback": INVOICE}, ORDER[1]]
    rig.submit({"step_id": "g", "steps": steps})
    rig.play("rejected", "success")
    assert rig.again({"step_id": "h", "steps": steps}) == [] and "another callback's URL" in rig.question()


@pytest.mark.parametrize("body", [{"steps": [step("card")]}, {"tool": "p.pay", "args": {"ref": "card"}}])
def test_a_group_that_is_open_again_after_a_rewind_takes_its_fallback_over(body):
    rig = Again("rewound")
    rig.gate = gate_with(procedures=PROCEDURES, rules=[{"name": "ask", "tool": "t.write", "then": "require_approval"}])
    rig.submit({"step_id": "g", **body, "fallback": INVOICE})
    rig.next_call()
    rig.resolve("approve")
    backup, rig.now = rig.store.backup(), rig.now + 1
    assert rig.calls(declined=["card"]) == ["invoice"]
    rig.restart_store(backup)
    assert rig.calls() == [] and rig.status().receipt.applied == ["g"] and not rig.open_cases()
