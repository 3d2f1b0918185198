"""Single calls: which are one call, and what their callers are told."""

from decimal import Decimal

import pytest

from planward import PlanwardError
from planward.machine.job import PLAN
from support import rig as rigs
from support.calling import Caller
from support.rig import LEASE, Rig, gate_with, step, undo_with

HOUR = 3600
LARGE = {"name": "large", "tool": "t.*", "when": "'n' in ${args} && ${args}.n > 5", "then": "require_approval"}
LARGE_ARGS = {"ref": "a", "n": 9}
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


@pytest.mark.parametrize("key", [None, "k"])
def test_a_repeat_that_is_held_while_queued_and_resumed_does_not_write_again(key):
    rig = Calling()
    assert rig.call(key=key).state == "done"
    rig.steer("hold", repeat := rig.caller.store(key=key))
    rig.steer("resume", repeat)
    result = rig.go_on(repeat)
    assert (len(rig.sent), result.repeated) == (1, True)


def test_a_held_and_resumed_repeat_opens_no_second_approval():
    rig = Calling()
    rig.call(args=LARGE_ARGS)
    rig.steer("hold", repeat := rig.caller.store(args=LARGE_ARGS))
    rig.steer("resume", repeat)
    rig.go_on(repeat)
    assert len(rig.cases) == 1


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize(("outcome", "state"), [("success", "done"), ("timeout", "unknown")])
def test_a_repeat_is_found_after_a_deploy_adds_a_required_argument(monkeypatch, key, outcome, state):
    rig = Calling()
    assert rig.call(outcome, key=key).state == state
    properties = rigs._ARGS["properties"] | {"currency": {"type": "string"}}
    monkeypatch.setattr(rigs, "_ARGS", {"properties": properties, "required": ["ref", "currency"]})
    monkeypatch.setattr(rigs, "POLICIES", {"t.write": {}})
    rig.gate = gate_with()
    again = rig.call(key=key)
    assert again.state == state, again.message


def test_a_repeat_inside_the_window_is_one_however_late_a_worker_reads_it():
    rig = Calling()
    assert rig.call(scope=None).state == "done"
    rig.now += 59 * 60
    repeat = rig.caller.store(scope=None)
    rig.now += 2 * 60  # a backlog, or the workers restart
    result = rig.go_on(repeat)
    assert (len(rig.sent), result.repeated) == (1, True)


@pytest.mark.parametrize("how", ["cancel", "reject"])
def test_a_write_that_was_put_back_is_never_reported_as_refused(how):
    rig = Calling()
    if how == "cancel":  # it came too late, and the caller was rightly told `done`
        plan = rig.caller.store()
        backup = rig.store.backup()
        call = rig.next_call(plan)
        rig.steer("cancel", plan)
        rig.report(call, "success")
        assert rig.caller.result(plan).state == "done"
        rig.restart_store(backup)
        rig.next_call(plan)
        rig.decide(plan, lambda tx: None)
    else:  # the reviewer is asked again about a procedure that they know has run
        rig = Calling(rules=[{"name": "all", "tool": "p.both", "then": "require_approval"}])
        plan = rig.call(tool="p.both").plan_id
        backup = rig.store.backup()
        rig.resolve("approve", plan)
        assert rig.go_on(plan).state == "done"
        rig.restart_store(backup)
        rig.go_on(plan)
        rig.resolve("reject", plan)
    result = rig.go_on(plan)
    assert (result.state, rig.reasons(plan)[0]) == ("unknown", "late_effect")


def test_a_procedure_whose_write_a_person_has_skipped_is_not_done():
    rig = Calling()
    plan = rig.call("success", "unauthorized", tool="p.both").plan_id
    rig.resolve("skip", plan)
    result = rig.go_on(plan)
    assert result.state == "unknown", result.message


def test_a_late_success_stops_the_call_that_was_tried_afresh():
    rig = Calling()
    slow = rig.next_call(first := rig.caller.store(tool="t.findable", args={"ref": "a"}))
    rig.now += LEASE + 1  # its worker is frozen
    rig.play("absent", "rejected", plan=first)
    assert rig.caller.result(first).state == "refused"
    second = rig.caller.store(tool="t.findable")
    rig.play("unavailable", plan=second)  # and it waits to retry
    rig.report(slow, "success")
    assert rig.caller.result(first).state == "done"
    rig.go_on(second)
    assert rig.sent == []


def test_cancelling_a_queued_repeat_does_not_say_that_nothing_was_done():
    rig = Calling()
    assert rig.call().state == "done"
    repeat = rig.caller.store()
    assert rig.caller.result(repeat).state == "pending"
    rig.steer("cancel", repeat)
    result = rig.caller.result(repeat)
    assert result.state == "done", result.message


def test_a_call_amended_into_one_that_fails_can_be_tried_again():
    rig, other = Calling(), {"ref": "a", "n": 6}
    first, second = rig.call(args=LARGE_ARGS).plan_id, rig.call(args=other).plan_id
    rig.resolve("approve", first, args=other)
    rig.go_on(first)
    rig.resolve("approve", second)
    assert "may be tried again" in rig.go_on(second, "rejected").message
    assert rig.call(args=LARGE_ARGS).state == "pending"
