"""An agent that answers, declines, looks into a result or gets nowhere."""

import json
from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import BaseModel

import planward
from planward.tools.declaration import Tool
from planward.tools.models.tool import model_tool
from support.scripted_model import FINISH, Scripted, calling, saying
from support.turn import READ, RESULT, WRITE, Turn

ONLY_ANSWERS = {"answer": {}, "output_rules": {}}
KIND = {"answer": {"schema": {"enum": ["refund", "other"]}}, "output_rules": {}}
WRITTEN = {"output_rules": {"total": {"action": "t.write", "path": "total"}}}
DECLINE = calling(("decline", {"reason": "It has shipped.\n"}))


def answering(answer):
    return calling(("finish", {"answer": answer}))


def offered(request):
    return {tool["name"]: tool["parameters"] for tool in request.tools}


def test_an_answer_is_beside_the_evidence_and_cannot_stand_in_for_it():
    turn = Turn(calling(("finish", {"answer": "9", "total": 9})), calling(READ), answering("Seven."), answer={})
    step = turn.go()
    assert (step.output, step.model_words) == ({"total": 7, "answer": "Seven."}, ["answer"])
    assert turn.refold() == (turn.states["p"], turn.changes["p"])


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (answering("banana"), "The answer does not fit its schema. answer: "),
        (FINISH, 'Finish with your "answer".'),
        (calling(READ, ("finish", {"answer": "other"})), "before you had seen the results"),
        (calling(("finish", {"answer": "other"}), stop="cut_off"), "cut off"),
        (calling(("decline", {"reason": " "})), 'give your "reason"'),
        (saying("refund"), "no decision"),
        (saying({"finish": True, "decline": True, "answer": "other"}), "no decision"),
    ],
)
def test_a_bad_ending_is_told_to_the_model(reply, told):
    turn = Turn(reply, answering("refund"), **KIND)
    assert turn.go().output == {"answer": "refund"} and told in turn.heard()


@pytest.mark.parametrize("answer", [None, False, 0, ""])
def test_an_empty_answer_is_one_if_the_schema_takes_it(answer):
    turn = Turn(answering(answer), answer={"schema": {}}, output_rules={}, allowed_actions=[])
    assert turn.go().output == {"answer": answer} and list(offered(turn.requests[0])) == ["finish", "decline"]


def test_a_model_with_no_native_tools_is_told_the_schema_and_answers_in_text():
    turn = Turn(saying({"finish": True, "answer": "other"}), config={"model": {"native_tools": False}}, **KIND)
    assert turn.go().output == {"answer": "other"} and '["refund", "other"]' in turn.heard()


def test_a_schema_with_definitions_is_whole_inside_the_finish_tool():
    class Line(BaseModel):
        kind: Literal["a", "b"]

    class Verdict(BaseModel):
        lines: list[Line]

    replies = (answering({"lines": [{"kind": kind}]}) for kind in "ca")
    turn = Turn(*replies, answer={"schema": Verdict.model_json_schema()}, output_rules={})
    assert turn.go().output == {"answer": {"lines": [{"kind": "a"}]}} and "answer.lines[0].kind: " in turn.heard()
    finish = offered(turn.requests[0])["finish"]
    assert finish["properties"]["answer"]["properties"]["lines"]["items"] == Line.model_json_schema()


@pytest.mark.parametrize("bound", [{"mode": "leaf"}, {"max_iterations": 1}])
def test_a_turn_that_may_call_no_more_is_asked_for_its_answer(bound):
    turn = Turn(calling(READ), answering("Seven."), answer={}, **bound)
    assert turn.go().output["answer"] == "Seven." and list(offered(turn.requests[1])) == ["finish", "decline"]


def test_a_person_may_give_the_answer_that_a_model_did_not():
    turn = Turn(answering("x"), answering("y"), max_iterations=2, **KIND)
    assert turn.go().error.kind == "exhausted"
    with pytest.raises(planward.PlanwardError, match="with answer"):
        turn.resolve("done", output={})
    turn.resolve("done", output={"answer": "other"})
    assert (turn.go().output, turn.go().model_words) == ({"answer": "other"}, [])


@pytest.mark.parametrize("reply", [DECLINE, saying({"decline": True, "reason": "It has shipped."})])
def test_a_model_that_declines_fails_the_step_and_is_not_asked_again(reply):
    turn = Turn(reply, answer={}, **WRITTEN)
    error = turn.go().error
    assert (error.kind, turn.status().status, len(turn.requests)) == ("declined", "failed", 1)
    assert error.message == 'The model declined. In its own words: "It has shipped."'


def test_a_decline_after_a_write_goes_to_a_person_who_may_have_the_model_look_again():
    turn = Turn(calling(WRITE), DECLINE, answering("Done."), answer={}, **WRITTEN)
    turn.go()
    assert turn.reasons() == ["failed"]
    turn.resolve("retry")
    assert turn.go().status == "success" and turn.called == [("t.write", "w")] and "look again" in turn.heard()


def test_with_no_answer_a_model_cannot_decline_but_is_not_pressed_to_write():
    turn = Turn(DECLINE, FINISH, FINISH, calling(WRITE), **WRITTEN)
    turn.go()
    assert "not an allowed action" in turn.heard() and "If that should not be done" in turn.heard()
    assert (turn.reasons(), turn.called) == (["exhausted"], [])


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (calling(READ), planward.NotFound("No such order")),
        (calling(WRITE), planward.Rejected("It has shipped")),
        (calling(("t__read", {"rfe": "r"})), None),
        (FINISH, None),
    ],
)
def test_the_same_error_twice_ends_the_turn_and_a_retry_starts_the_count_again(reply, error):
    turn = Turn(*[reply] * 3, calling(READ), FINISH, results=[error] * 3 if error else [], max_iterations=20)
    turn.go()
    assert (turn.reasons(), len(turn.requests)) == (["exhausted"], 2)
    turn.resolve("retry")
    assert turn.go().output == {"total": 7}


@pytest.mark.parametrize("second", [[("t__read", {"ref": "other"})], [WRITE, READ]], ids=["another call", "a write"])
def test_an_error_is_not_the_same_for_another_call_or_after_a_write(second):
    gone = planward.NotFound("No such order")
    results = [gone, *[RESULT] * (len(second) - 1), gone]
    assert Turn(calling(READ), calling(*second), calling(READ), FINISH, results=results).go().status == "success"


def test_a_write_past_max_writes_is_one_warning_on_the_step():
    more = (calling(("t__write", {"ref": ref})) for ref in "xy")
    turn = Turn(calling(WRITE, WRITE), *more, FINISH, **WRITTEN)
    warning = "The model chose a call of t.write that was not made, since max_writes is 1."
    assert (turn.go().status, turn.go().warnings) == ("success", [warning])
    assert [change.warnings for change in turn.changes["p"] if change.step_id == "a"] == [[warning]]
    assert Turn(calling(WRITE, WRITE), FINISH, **WRITTEN).go().warnings == []


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("lines[0]", 'at lines[0]: <data>{"sku":"A1"}</data>'),
        ("body", 'at body: <data>{"id":9}</data>'),
        ("nope", "which has no nope: "),
    ],
)
def test_a_model_may_capture_a_part_of_a_result(path, shown):
    turn = Turn(calling(("t__read", {"ref": "r", "capture": path})), FINISH)
    assert turn.go().output == {"total": 7} and shown in turn.heard()


@pytest.mark.parametrize(
    ("path", "ref", "output"), [("id", "r", {"s": 9}), ("total", "r", {"s": 7}), ("id", RESULT["body"], None)]
)
def test_captured_json_fills_a_slot_unless_it_is_the_models_own_argument(path, ref, output):
    act = {"action": "t.read", "args": {"ref": ref}, "capture": "body", "save_as": "s"}
    assert Turn(saying(act), FINISH, output_rules={"s": {"path": path}}).go().output == output


def asked_with(tools, reply, **so_far):
    """The request for a turn that has these tools, and the reply as it is journaled."""
    requests, named = [], {tool.name: tool for tool in tools}
    model = model_tool("m", Scripted(answer=lambda request: requests.append(request) or reply), (), named.get)
    turn = {"goal": "", "inputs": {}, "skills": [], "missing": [], "exchanges": [], "last": False, "actions": [*named]}
    stored = model.call(turn | so_far, SimpleNamespace(remaining=1))
    return requests[0], stored


def test_a_tools_own_capture_is_left_to_it():
    pay = Tool("pay", None, input={"properties": {"capture": {"type": "boolean"}}}, output={})
    request, stored = asked_with([pay], FINISH)
    assert offered(request)["pay"]["properties"]["capture"] == {"type": "boolean"} and stored["capturable"] == []


@pytest.mark.parametrize(("count", "native"), [(126, 128), (127, 0)])
def test_more_tools_than_a_provider_takes_are_described_in_the_text(count, native):
    request, _ = asked_with([Tool(f"t{n}", None, input={}, output={}) for n in range(count)], FINISH, answer={})
    assert (len(request.tools), '"t125"' in request.messages[0]["content"]) == (native, not native)


def test_a_calls_further_fields_come_back_in_later_requests():
    kept = dict.fromkeys(["reasoning_items", "phase", "reasoning_details", "signed_id"], "z" * 5000)
    call = {"id": "x", "name": "t__read", "arguments": json.dumps({"ref": "r", "capture": "total"}), **kept}
    turn = Turn(planward.ModelReply(calls=[call]), answering("Seven."), answer={}, session="chat")
    assert turn.go().status == "success" and turn.requests[1].messages[2]["calls"] == [call | {"id": "call_1_1"}]


SAID = "${steps.a.output.answer}"
PROCEDURES = {"t.tell": {"steps": [{"tool": "t.write", "args": {"ref": "${inputs.ref}"}, "requires_approval": True}]}}


def approved(ref, **fields):
    return {"tool": "t.write", "args": {"ref": ref, "n": 1}, "requires_approval": True, **fields}


@pytest.mark.parametrize(
    ("then", "marked"),
    [
        ([approved(f"Dear Anna, {SAID}")], ["ref"]),
        ([approved("No. ${steps.a.output.total}")], []),
        ([{"id": "c", "compute": {"x": SAID, "y": "'y'"}}, approved("${steps.c.output.x}")], ["ref"]),
        ([{"id": "c", "compute": {"x": SAID, "y": "'y'"}}, approved("${steps.c.output.y}")], []),
        ([approved("${item}", for_each=[SAID])], ["ref"]),
        ([{"id": "g", "steps": [{"compute": {"x": SAID}}]}, approved("${steps.g.output.x}")], ["ref"]),
        ([{"tool": "t.tell", "args": {"ref": SAID}}], ["ref"]),
    ],
)
def test_a_reviewer_is_told_which_arguments_come_from_an_answer(then, marked):
    turn = Turn(calling(READ), answering("Seven."), answer={}, then=then, config={"procedures": PROCEDURES})
    turn.go()
    assert [case.model_words for case in turn.open_cases()] == [marked]


@pytest.mark.parametrize("action", ["t.write", "t.tell"])
def test_so_are_the_arguments_that_a_model_has_chosen(action):
    config, step = {"procedures": PROCEDURES}, {"requires_approval": action == "t.write"}
    turn = Turn(calling((action, {"ref": "w"})), config=config, step=step, allowed_actions=[action], **ONLY_ANSWERS)
    turn.go()
    assert [case.model_words for case in turn.open_cases()] == [["ref"]]


def test_the_answers_of_items_are_marked_in_the_steps_output_and_the_plans():
    each = {"agent": None, "steps": [{"agent": {"goal": "Say", "answer": {}}}], "for_each": [1, 2], "parallel": 1}
    outputs = {"all": "${steps.a.output}", "id": "${plan_id}"}
    turn = Turn(DECLINE, answering("Two."), step=each | {"on_failure": "continue"}, plan={"outputs": outputs})
    assert (turn.go().model_words, turn.status().model_words) == (["answer"], ["all"])


def test_a_reviewer_is_not_shown_a_sensitive_value_that_an_answer_quotes():
    config, then = {"tools": {"t.read": {"sensitive": ["pin"]}}}, [approved(SAID)]
    turn = Turn(
        calling(READ), answering("It is 8841"), results=[{"pin": "8841"}], config=config, then=then, **ONLY_ANSWERS
    )
    turn.go()
    assert turn.open_cases()[0].args["ref"] == "It is •••"


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"answer": {"schema": {"type": "text"}}}, "not a valid JSON Schema"),
        ({"answer": {"schema": {"items": {"$ref": "#"}}}}, "refers to itself"),
        ({"answer": {"schema": {"$ref": "other.json"}}}, "leads to no part of this schema"),
        ({"answer": {"type": "string"}}, "agent.answer.type"),
        ({"answer": {}, "output_keys": ["answer"], "output_rules": {}}, "for the model's words"),
        ({"answer": {}, "allowed_actions": []}, "allowed_actions: Name at least one"),
        ({"session": "${inputs.nobody}"}, "agent.session"),
        (
            {
                "answer": {"schema": {"properties": {"kind": {}}, "additionalProperties": False, "type": "object"}},
                "then": [approved("${steps.a.output.answer.knid}")],
            },
            'Did you mean "kind"?',
        ),
    ],
)
def test_the_new_fields_are_checked_before_the_plan_starts(fields, problem):
    try:
        message = Turn(**fields).status().error.message
    except planward.PlanwardError as refusal:
        message = str(refusal)
    assert problem in message
