"""The agent's turn, with the real prompt and gate."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planward
from planward.machine.steps.agent.decisions import Act, Finish, Malformed, decisions_in
from planward.tools.hooks import Hook
from support.rig import gate_with, undo_with
from support.scripted_model import FINISH, Scripted, calling, saying
from support.turn import READ, RESULT, WRITE, Turn


@pytest.mark.parametrize(
    ("text", "decision"),
    [
        (
            'Sure.\n```json\n{"action": "t.read", "args": {"a": {"finish": true}}, "save_as": "s"}```',
            Act("t.read", {"a": {"finish": True}}, "s"),
        ),
        ('I saw {"total": 3}, so {"finish": true}', Finish()),
        ('{"action": "finish"}', Finish()),
        ('{"action": "t.write", "args": {"n": 12', Malformed),
        ('{"plan": {"action": "t.write", "args": {}}, oops', Malformed),
        ('{"action": "t.write", "args": {"n": 1, "n": 2}}', Malformed),
        ('{"action": "t.write", "args": {"n": 1e999}}', Malformed),
        ('{"action": "t.write", "args": []}', Malformed),
        ('{"action": "t.write", "finish": true}', Malformed),
        ('{"action": "t.read"} or {"action": "t.write"}', Malformed),
        ('{"action": "t.write", "arguments": {"ref": "w"}}', Malformed),
        ('{"finish": false}', Malformed),
    ],
)
def test_decisions_in_text(text, decision):
    [found] = decisions_in({"text": text, "calls": [], "stop": "done"})
    assert found == decision or type(found) is decision


@settings(derandomize=True, database=None, deadline=None)
@given(st.dictionaries(st.text(), st.integers() | st.text(), min_size=1), st.data())
def test_no_cut_off_decision_is_ever_a_call(args, data):
    whole = json.dumps({"action": "t.write", "args": args})
    part = whole[: data.draw(st.integers(0, len(whole) - 1))]
    for reply in ({"text": part, "calls": []}, {"text": "", "calls": [{"name": "t", "arguments": part or "{"}]}):
        assert isinstance(decisions_in(reply | {"stop": "done"})[0], Malformed)


@pytest.mark.parametrize(
    ("reply", "results", "told"),
    [
        (calling(("finish", {"total": 999})), [], "total: t.read has not succeeded yet."),
        (calling(("t__keyed", {"ref": "k"})), [], "not an allowed action"),
        (calling(WRITE, stop="cut_off"), [], "cut off"),
        (calling(WRITE, stop="blocked"), [], "blocked"),
        (calling(("t__write", '{"ref": "w"')), [], "not valid JSON"),
        (calling(("t__write", {"rfe": "w"})), [], 'Did you mean "ref"?'),
        (calling(("t__write", {"ref": "w", "n": 99})), [], "The rule small denies"),
        (calling(WRITE), [planward.Rejected("Out of stock")], "rejected: Out of stock"),
    ],
)
def test_a_bad_decision_costs_an_iteration_and_is_told_to_the_model(reply, results, told):
    rules = [{"name": "small", "tool": "t.write", "when": "has(${args}.n)", "then": "deny"}]
    turn = Turn(reply, calling(READ), FINISH, results=results, config={"rules": rules})
    step = turn.go()
    assert (step.output, step.usage.iterations, step.usage.tokens) == ({"total": 7}, 3, 300)
    assert told in turn.heard(1) and not any(ids for _, ids in turn.status().receipt)


def test_calls_of_one_reply_run_in_order_and_writes_are_capped_and_not_repeated():
    turn = Turn(calling(WRITE, WRITE, READ, ("t__write", {"ref": "other"}), READ), FINISH)
    step = turn.go()
    assert turn.called == [("t.write", "w"), ("t.read", "r")]
    assert (step.status, step.usage.tool_calls, turn.status().receipt.applied) == ("success", 2, ["a[0]"])


def test_the_models_arguments_are_data():
    turn = Turn(calling(("t__read", {"ref": "${inputs.long}"})), FINISH)
    assert turn.go().status == "success" and turn.called == [("t.read", "${inputs.long}")]


@pytest.mark.parametrize(
    ("fields", "output"),
    [
        ({"output_keys": ["s"], "output_rules": {}}, RESULT),
        ({"output_rules": {"s": {"path": "lines[0].sku"}}}, "A1"),
        ({"output_rules": {"s": {"action": "t.read", "candidates": ["nope", "none", "total"]}}}, 7),
        (
            {"output_rules": {"s": {"action": "t.read", "template": "${output.total} of ${slots.s.lines[0].sku}"}}},
            "7 of A1",
        ),
        (
            {
                "output_rules": {"s": {"slot": "c", "path": "id"}},
                "capture": {"c": {"action": "t.read", "path": "body"}},
            },
            9,
        ),
        ({"output_rules": {"s": {"candidates": ["nope", "none"]}}}, None),
        ({"output_rules": {"s": {"slot": "s", "action": "t.write"}}}, None),
        ({"output_rules": {"s": {"slot": "c"}}, "capture": {"c": {"action": "t.read", "path": "note"}}}, None),
    ],
)
def test_where_outputs_come_from(fields, output):
    step = Turn(calling(("t__read", {"ref": "r", "save_as": "s"})), FINISH, **fields).go()
    assert (step.output, step.status) == (({"s": output}, "success") if output else (None, "escalated"))


@pytest.mark.parametrize(
    ("pointer", "output"),
    [
        ({"call": 2, "path": "lines[0].sku"}, "A1"),
        ({"call": 1, "path": "total"}, None),
        ({"call": 2, "path": "]["}, None),
        (42, None),
    ],
)
def test_the_last_request_can_only_point_to_the_required_actions_result(pointer, output):
    last = calling(("finish", {"sources": {"x": pointer}}), ("t__read", {"ref": "late"}))
    turn = Turn(
        calling(WRITE, READ), last, max_iterations=1, output_rules={"x": {"action": "t.read", "slot": "unsaved"}}
    )
    assert turn.go().output == (output and {"x": output})
    assert (len(turn.called), [tool["name"] for tool in turn.requests[-1].tools]) == (2, ["finish"])


@pytest.mark.parametrize(
    ("fields", "requests"),
    [
        ({"max_iterations": 6}, 6),
        ({"max_tokens": 150}, 2),
        (
            {
                "config": {
                    "hooks": [Hook("request", lambda call: planward.Deny("No") if call.args["iterations"] else None)]
                }
            },
            1,
        ),
    ],
)
def test_a_turn_that_runs_out_escalates_and_a_retry_resumes_it(fields, requests):
    turn = Turn(**fields)
    step = turn.go()
    assert (turn.reasons(), len(turn.requests), step.error.message.count("no decision")) == (
        ["exhausted"],
        requests,
        min(requests, 4),
    )
    turn.gate = gate_with(serve=turn._serve, driver=Scripted(answer=turn._answer))
    turn.replies = [calling(READ), FINISH]
    turn.resolve("retry")
    assert turn.go().output == {"total": 7} and turn.heard().count("Hm.") == requests


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"output_rules": {"x": {"action": "t.read", "path": "id"}}}, "total"),
        ({"output_rules": {"x": {}}, "capture": {"x": {"action": "t.write"}}}, "total"),
        ({"output_rules": {"x": {}}}, "lines[0].sku"),
    ],
    ids=["past the rule's path", "in place of a capture", "to its own argument"],
)
def test_the_model_cannot_point(fields, path):
    pointing = calling(("finish", {"sources": {"x": {"call": 1, "path": path}}}))
    assert Turn(calling(("t__read", {"ref": "A1"})), pointing, max_iterations=1, **fields).go().status == "escalated"


def test_nothing_more_of_a_reply_runs_after_a_rejection_and_nobody_is_asked_twice():
    turn = Turn(calling(WRITE, READ), calling(WRITE), step={"requires_approval": True}, max_iterations=2)
    turn.go()
    turn.resolve("reject")
    turn.go()
    assert (turn.reasons(), turn.called, "This was not run." in turn.heard()) == (["exhausted"], [], True)
    with pytest.raises(planward.PlanwardError, match="with total"):
        turn.resolve("done")


@pytest.mark.parametrize("late", ["before the retry", "after the retry", None])
def test_a_retried_call_is_the_same_call(late):
    replies = [calling(("t__findable", {"ref": "w"})), calling(READ), FINISH]
    turn = Turn(*replies, allowed_actions=["t.read", "t.findable"], step={"retry": 0})
    ask = turn.next_call()
    turn.report(ask, turn.gate.perform(ask, float("inf"), None))
    frozen = turn.next_call()
    turn.play("absent")
    [case] = turn.open_cases()
    if late == "before the retry":
        turn.report(frozen, "success")
    turn.resolve("retry", case=case)
    if late == "after the retry":
        turn.report(frozen, "success")
    elif not late:
        assert turn.play("success")[0].intent.key == frozen.intent.key
    assert (turn.go().status, turn.called, turn.status().receipt.applied) == ("success", [("t.read", "r")], ["a[0]"])


def test_a_reviewer_is_not_shown_what_the_model_copied_from_a_sensitive_field():
    config = {
        "tools": {"t.read": {"sensitive": ["pin"]}},
        "rules": [{"name": "r", "tool": "t.write", "then": "require_approval"}],
    }
    turn = Turn(calling(READ, ("t__write", {"ref": "pin 8841"})), results=[{"pin": "8841"}], config=config)
    turn.go()
    assert turn.open_cases()[0].args == {"ref": "pin •••"}


def test_a_leaf_ends_with_its_one_call():
    turn = Turn(saying("Hm."), calling(READ, WRITE), mode="leaf")
    assert (turn.go().output, turn.called, len(turn.requests)) == ({"total": 7}, [("t.read", "r")], 2)


@pytest.mark.parametrize(("handling", "status"), [(None, "escalated"), ("continue", "success")])
def test_an_error_that_no_choice_can_mend_stops_the_turn(handling, status):
    turn = Turn(calling(READ), FINISH, results=[planward.Unauthorized("Expired")], step={"on_failure": handling})
    assert (turn.go().error.kind, turn.status().status, len(turn.requests)) == ("unauthorized", status, 1)
    if not handling:
        turn.resolve("retry")
        assert (turn.go().output, len(turn.called), len(turn.requests)) == ({"total": 7}, 2, 2)


def test_a_models_errors_are_retried_as_a_reads_and_cost_no_iteration():
    turn = Turn(planward.Unavailable("Busy", retry_after=60), ConnectionError(), calling(READ), FINISH)
    began = turn.now
    assert turn.go().usage.iterations == 2 and turn.now - began >= 60
    assert Turn(*[ConnectionError()] * 3).go().error.kind == "error"


def test_a_doubt_goes_to_a_person_and_a_skipped_one_bars_the_tool():
    again = ("t__write", {"ref": "w", "n": 2})
    turn = Turn(calling(WRITE), calling(again), calling(READ), FINISH, results=[ConnectionError()], max_writes=5)
    turn.go()
    assert ([(case.step_id, case.reason) for case in turn.open_cases()], len(turn.requests)) == (
        [("a[0]", "in_doubt")],
        1,
    )
    turn.resolve("skip")
    assert turn.go().status == "success" and turn.called == [("t.write", "w"), ("t.read", "r")]


def test_a_hold_stops_the_turn_between_actions_and_a_rollback_undoes_its_writes():
    turn = Turn(calling(WRITE, READ), config={"tools": {"t.write": undo_with()}})
    for _ in range(2):
        call = turn.next_call()
        turn.report(call, turn.gate.perform(call, float("inf"), None))
    turn.steer("hold")
    assert turn.next_call() is None
    turn.steer("roll_back")
    assert turn.go().status == "rolled_back" and turn.called == [("t.write", "w"), ("t.undo", "w")]
    assert turn.status().receipt.undone == ["a[0]"] and turn.refold() == (turn.states["p"], turn.changes["p"])


def test_context_is_cut_with_a_mark_and_data_cannot_leave_its_fence():
    config = {"model": {"skill_chars": 100, "native_tools": False}}
    turn = Turn(
        saying({"action": "t.read", "args": {"ref": "r"}}),
        FINISH,
        config=config,
        inputs={"i": "${inputs.long}"},
        skills=["s" * 130],
    )
    turn.go()
    heard = turn.heard()
    assert "x" * 1200 + "[cut: 800 more characters]</data>" in heard and "s" * 100 + "[cut: 30 more" in heard
    result = turn.requests[-1].messages[-2]["content"]
    assert result.count("</data>") == 1 and "[cut:" in result
    assert turn.requests[0].tools == [] and '"name": "t__read"' in heard


@pytest.mark.parametrize(
    ("agent", "problem"),
    [
        ({"allowed_actions": ["t.read", "t.raed"]}, 'steps[0].agent.allowed_actions[1]: There is no tool "t.raed"'),
        ({"allowed_actions": ["t.read", "model:default"]}, "steps[0].agent.allowed_actions[1]: There is no tool"),
        ({"model": "defualt"}, 'steps[0].agent.model: There is no model "defualt". Did you mean "default"?'),
        ({"max_iterations": 51}, "steps[0].agent.max_iterations: The limit is 50 ("),
        (
            {"allowed_actions": ["t.write"]},
            "steps[0].agent.output_rules.total.action: It is not among allowed_actions.",
        ),
        ({"output_rules": {}}, "steps[0].agent.output_keys: Name at least one."),
        ({"goal": "${steps.later.output}"}, "steps[0].agent.goal: "),
        ({"output_rules": {"x": {"path": "a} ${b"}}}, "steps[0].agent.output_rules.x.path: "),
    ],
)
def test_an_agent_is_checked_before_the_plan_starts(agent, problem):
    try:
        message = Turn(**agent).status().error.message
    except planward.PlanwardError as refusal:
        message = str(refusal)
    assert message.startswith(problem)


@pytest.mark.parametrize("action", ["retry", "fail"])
@pytest.mark.parametrize("requests", [0, 1], ids=["at its request", "at its call"])
def test_a_turn_that_meets_the_cap_on_what_a_plan_stores_waits_for_a_person(requests, action):
    turn = Turn(calling(READ), FINISH)
    for call in (turn.next_call() for _ in range(requests)):
        turn.report(call, turn.gate.perform(call, float("inf"), None))
    roomy, turn.gate = turn.gate, gate_with(limits={"stored_size": "1kB"})
    assert turn.next_call() is None and [case.actions for case in turn.open_cases()] == [["retry", "fail"]]
    turn.gate = roomy
    turn.resolve(action)
    assert turn.run().status == ("success" if action == "retry" else "failed")
