"""Single calls: which are one call, and what their callers are told."""

from decimal import Decimal

import pytest

from planward import PlanwardError
from planward.machine.job import PLAN
from support.calling import Caller
from support.rig import Rig, gate_with, step, undo_with

HOUR = 3600
LARGE = {"name": "large", "tool": "t.*", "when": "'n' in ${args} && ${args}.n > 5", "then": "require_approval"}
TWO_WRITES = {
    "steps": [step("one", args={"ref": "${inputs.ref}"}), step("two", "t.keyed")],
    "outputs": {"id": "${steps.one.output.id}"},
}


class Calling(Rig):
    def __init__(self, tools=None, **config):
        tools = {"t.write": undo_with()} | (tools or {})
        super().__init__(gate_with(tools, procedures={"p.both": TWO_WRITES}, **{"rules": [LARGE]} | config))
        self.onlooker, self.sender = self.start_worker(), self.start_worker()
        self.caller, self.sent = Caller(self), []

    def call(self, *outcomes, caller=None, **request):
        """Its tool gives those outcomes, and then succeeds."""
        plan = (caller or self.caller).store(**request)
        return self.go_on(plan, *outcomes)

    def go_on(self, plan, *outcomes):
        outcomes = list(outcomes)
        while call := self.next_call(plan):
            self.sent.append(call.args)
            self.report(call, outcomes.pop(0) if outcomes else "success", output={"id": len(self.sent)}, message="No")
        return self.caller.result(plan)


def test_equal_calls_in_a_scope_are_one():
    rig = Calling({"t.write": {"same_if": ["ref"]}})
    first, again = rig.call(args={"ref": "a", "n": 1}), rig.call(args={"n": 2, "ref": "a"})
    assert (first.state, first.output, first.repeated) == ("done", {"id": 1}, False)
    assert again == first.model_copy(update={"repeated": True, "message": again.message})
    assert "nothing new was done" in again.message and len(rig.sent) == 1
    [repeat] = [rig.status(plan) for plan in rig.states if plan != first.plan_id]
    assert (repeat.status, repeat.error.kind, repeat.receipt.applied) == ("cancelled", "repeated", [])


@pytest.mark.parametrize(
    "other", [{"scope": "other"}, {"scope": None}, {"key": "again"}, {"args": {"ref": "b"}}, {"tool": "t.keyed"}]
)
def test_any_other_call_is_made(other):
    rig = Calling()
    assert [rig.call(**request).repeated for request in ({}, other, other, {})] == [False, False, True, True]


def test_each_principal_has_its_own_scopes():
    rig = Calling(principals={name: {"token": name * 16, "allow": ["t.*"]} for name in "ab"})
    assert [rig.call(caller=Caller(rig, name * 16)).repeated for name in "aba"] == [False, False, True]


def test_a_key_with_other_arguments_is_a_conflict_only_while_its_call_stands():
    rig = Calling()
    assert rig.call("rejected", key="k").state == "refused"
    assert rig.call(key="k", args={"ref": "b"}).state == "done"
    assert rig.call(key="k").error.kind == "key_conflict" and rig.call(key="k", args={"ref": "b"}).repeated


def test_with_no_scope_the_window_begins_when_a_caller_has_the_result():
    rig = Calling()
    plan = rig.caller.store(scope=None)
    rig.play("success", plan=plan)  # and its caller has crashed
    for hours, is_a_repeat in [(5, True), (0.9, True), (0.2, False), (0.9, True)]:
        rig.now += hours * HOUR
        assert rig.call(scope=None).repeated == is_a_repeat


@pytest.mark.parametrize("tool", ["t.read", "t.idempotent"])
def test_a_call_that_is_safe_to_repeat_joins_only_one_that_is_awaited(tool):
    rig, large = Calling(), {"ref": "a", "n": 9}
    assert [rig.call(tool=tool).output for _ in range(2)] == [{"id": 1}, {"id": 2}]
    assert not [name for name in rig.records if name.startswith("call:")]
    first, second = (rig.call(tool=tool, args=large) for _ in range(2))
    assert (second.state, second.escalation_id) == ("pending", first.escalation_id)
    rig.resolve("approve", first.plan_id)
    rig.play("success", plan=first.plan_id)
    assert [rig.call(tool=tool, args=large).state for _ in range(2)] == ["done", "pending"]


def test_a_refusal_reaches_whoever_was_told_to_ask_again_and_may_then_be_tried_again():
    rig = Calling()
    call = rig.next_call(plan := rig.caller.store())
    assert rig.caller.result(plan).state == "pending"
    rig.report(call, "rejected", message="The card has expired")
    refused = rig.call()
    assert (refused.state, refused.repeated, refused.error.kind) == ("refused", True, "rejected")
    assert "Nothing was done. The card has expired. It may be tried again" in refused.message
    assert rig.call().state == "done"


def test_repeats_share_an_approval_and_match_its_amendment_too():
    rig, asked, sent = Calling(), {"ref": "a", "n": 9}, {"ref": "a", "n": 6}
    first, second = rig.call(args=asked), rig.call(args=asked)
    assert (first.state, second.state, len(rig.cases)) == ("pending", "pending", 1)
    assert "waits for a person's approval" in second.message
    rig.resolve("approve", first.plan_id, args=sent, note="Postage is kept")
    rig.go_on(first.plan_id)
    for result in (rig.call(args=asked), rig.call(args=sent)):
        assert (result.state, result.repeated, result.args) == ("done", True, sent)
        assert 'ida noted: Postage is kept. The arguments are now {"ref":"a","n":6}.' in result.message
    assert rig.sent == [sent]


def test_calls_that_are_amended_into_each_other_make_one_write():
    rig, versions = Calling(), [{"ref": "a", "n": 8}, {"ref": "a", "n": 9}]
    plans = [rig.call(args=args).plan_id for args in versions]
    for plan, args in zip(plans, reversed(versions), strict=True):
        rig.resolve("approve", plan, args=args)
        rig.go_on(plan)
    assert [rig.call(args=args).output for args in versions] == [{"id": 1}] * 2 and len(rig.sent) == 1


@pytest.mark.parametrize(
    ("args", "outcomes", "act", "words"),
    [
        ({"ref": "a", "n": 9}, [], lambda rig, plan: rig.resolve("reject", plan, note="No"), "ida rejected the call"),
        (None, ["unauthorized"], lambda rig, plan: rig.resolve("fail", plan), "Nothing was done."),
        (None, ["unauthorized"], lambda rig, plan: rig.resolve("skip", plan), "Nothing was done."),
        ({"ref": "a", "n": 9}, [], lambda rig, plan: rig.steer("cancel", plan), "ida cancelled the call."),
        (None, [], lambda rig, plan: rig.steer("roll_back", plan), "The call was undone. ida rolled the call back."),
    ],
)
def test_a_persons_no_stands(args, outcomes, act, words):
    rig = Calling()
    act(rig, plan := rig.call(*outcomes, args=args).plan_id)
    rig.go_on(plan)
    rig.sent.clear()
    for result in (rig.call(args=args), rig.call(args=args)):
        assert (result.state, result.repeated, result.output, rig.sent) == ("refused", True, None, [])
        assert words in result.message and "do not try again" in result.message


@pytest.mark.parametrize(("command", "state"), [("hold", "pending"), ("cancel", "refused")])
def test_a_stop_stands_although_no_worker_had_read_the_call(command, state):
    rig = Calling()
    rig.steer(command, rig.caller.store())
    assert rig.call().state == state and not rig.sent


@pytest.mark.parametrize("action", ["skip", "fail"])
def test_a_doubt_stays_unknown_past_any_window(action):
    rig = Calling()
    first = rig.call("timeout", scope=None)
    assert (first.state, rig.call(scope=None).escalation_id) == ("unknown", first.escalation_id)
    rig.resolve(action, first.plan_id)
    for _ in range(2):
        assert rig.call(scope=None).state == "unknown" and len(rig.sent) == 1
        rig.now += 2 * HOUR


def test_a_procedure_is_one_call_and_unknown_if_it_stops_half_way():
    rig = Calling()
    assert [rig.call(tool="p.both").output for _ in range(2)] == [{"id": 1}] * 2
    half = rig.call("success", "rejected", tool="p.both", scope="other")
    assert half.state == "unknown" and "only in part" in half.message
    rig.resolve("fail", half.plan_id)
    assert rig.call(tool="p.both", scope="other").state == "unknown" and len(rig.sent) == 4


@pytest.mark.parametrize("text", ["${plan_id}", "$${x} $$${y} ${", "${callbacks.x}", "{{inputs.a}} ${a} * 2"])
def test_arguments_are_data_even_for_a_strict_principal(text):
    rig = Calling(principals={"a": {"token": "a" * 16, "allow": ["t.*"], "strict": True}})
    result = rig.call(args={"ref": text}, caller=Caller(rig, "a" * 16))
    assert (result.state, result.args, rig.sent) == ("done", {"ref": text}, [{"ref": text}])


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"tool": "t.wirte"}, 'Did you mean "t.write"?'),
        ({"args": {"rfe": "a"}}, "args.rfe"),
        ({"args": {"ref": "${x}", "n": "${y}"}}, "args.n"),
    ],
)
def test_a_mistake_is_a_result(request_, words):
    result = Calling().call(**request_)
    assert result.state == "refused" and words in result.message and "steps[" not in result.message
    assert result.message.endswith("You may correct the call and try again.")


@pytest.mark.parametrize("args", ["text", {"ref": Decimal(1)}, {"ref": "\ud800"}, {"ref": "x" * 20_000_000}])
def test_what_cannot_be_stored_is_refused_too(args):
    result = Calling().caller.store(args=args)
    assert (result.state, result.plan_id) == ("refused", None)


@pytest.mark.parametrize("scope", ["", 7, "x" * 501])
def test_a_scope_that_names_nothing_is_the_programs_mistake(scope):
    with pytest.raises(PlanwardError, match="A scope is text"):
        Calling().caller.store(scope=scope)


def test_a_plan_is_no_call_and_a_call_cannot_be_continued():
    rig = Calling()
    rig.submit(step("a"), continues=rig.call("rejected").plan_id)
    assert "it is a single call" in rig.ran_out().error.message
    with pytest.raises(PlanwardError, match="not a single call"):
        rig.caller.result("p")


@pytest.mark.parametrize(("tool", "writes"), [("t.write", 1), ("p.both", 2)])
def test_a_repeat_finds_a_call_that_the_store_has_lost(tool, writes):
    rig = Calling({"t.write": {"same_if": ["ref"]}})
    empty = rig.store.backup()
    first = rig.call(tool=tool)
    rig.restart_store(empty)
    reworded = {"ref": "a", "n": 2} if tool == "t.write" else None
    assert rig.call(tool=tool, args=reworded).plan_id == first.plan_id
    again = rig.go_on(first.plan_id)
    assert (again.state, again.output, len(rig.sent)) == ("done", first.output, writes)


def test_a_call_is_in_doubt_after_a_loss_that_no_worker_can_put_back():
    rig = Calling()
    empty = rig.store.backup()
    rig.now += 1
    rig.call()
    rig.look()
    rig.kill(rig.sender)
    rig.restart_store(empty)
    assert rig.call().state == "unknown" and len(rig.sent) == 1


def test_a_call_is_not_recognised_before_the_store_has_been_checked():
    rig = Calling()
    empty = rig.store.backup()
    first = rig.call()
    rig.look()
    rig.store.restart(empty)
    rig.wake(PLAN, plan := rig.caller.store())
    assert rig.wake("call", plan) is None
    rig.pause()
    assert rig.go_on(plan).plan_id == first.plan_id and len(rig.sent) == 1
