import json
from datetime import timedelta

import pytest

from planward import PlanwardError
from planward.contracts.soundness import parse_plan, unsound
from planward.contracts.values import digest

STEP = {"tool": "t"}


def problems(data):
    with pytest.raises(PlanwardError) as caught:
        parse_plan(data, unsound)
    assert caught.value.code == "invalid_plan"
    return {problem.path: problem.message for problem in caught.value.problems}


def test_ids_default_to_positions_and_numbers_become_text():
    plan = parse_plan({"plan_id": 7, "steps": [STEP, {"id": 10, **STEP}, {"step_id": "last", **STEP}, STEP]})
    assert (plan.plan_id, [step.step_id for step in plan.steps]) == ("7", ["1", "10", "last", "4"])


def test_null_is_absent_in_a_field_and_a_value_in_data():
    nulls = dict.fromkeys(["id", "retry", "timeout", "idempotency_key", "fallback", "on_failure"])
    step = {"tool": "t", "args": {"note": None}}
    plan = parse_plan({"steps": [step | nulls], "plan_id": None, "inputs": None, "on_failure": None})
    assert plan == parse_plan({"steps": [step]})
    assert plan.content()["steps"][0]["args"] == {"note": None}


def test_stored_content_parses_back_to_an_equal_plan():
    step = {
        "tool": "t@2",
        "args": {"id": 2**70, "empty": [], "text": "$${x} é"},
        "retry": {"max": 0, "backoff": "250ms", "max_backoff": 0},
        "timeout": "1h30m",
        "idempotency_key": 5,
        "fallback": {"tool": "u"},
        "on_failure": "continue",
    }
    plan = parse_plan({"steps": [step, {**STEP, "retry": {}}], "on_failure": "stop", "goal": "", "metadata": {"a": 0}})
    assert plan.steps[0].timeout == timedelta(minutes=90)
    assert parse_plan(json.loads(json.dumps(plan.content()))) == plan == parse_plan(plan)


def test_content_ignores_spelling_but_not_values():
    def name(**fields):
        return digest(parse_plan({"steps": [STEP | fields]}).content())

    assert name(retry=2, timeout="1m", args={}) == name(id=1, timeout=60, retry={"max": 2})
    assert name(retry=2) == name(retry=2.0) == name(retry="2")
    deadlines = ("2031-03-31T17:00:00Z", "2031-03-31T12:00:00-05:00")
    assert len({digest(parse_plan({"steps": [STEP], "deadline": time}).content()) for time in deadlines}) == 1
    assert name(args={"a": 1}) != name(args={"a": True})


@pytest.mark.parametrize("deadline", ["1970-01-01T00:00:00+01:00", "8999-12-31T23:00:00-05:00"])
def test_a_deadline_that_could_not_be_read_back_in_utc_is_refused(deadline):
    assert problems({"steps": [STEP], "deadline": deadline}) == {"deadline": "The year is out of range."}


def test_every_problem_is_listed_in_order_with_suggestions():
    steps = [
        {"id": "find", "tool": "t", "timout": "1s"},
        {"tool": "t", "args": {"first name": ["${steps.fnd.output}"], "ok": "${steps.find.output.id}"}},
        {"args": {}},
    ]
    assert list(problems({"steps": steps, "input": {}}).items()) == [
        ("input", 'There is no field "input". Did you mean "inputs"?'),
        ("steps[0].timout", 'There is no field "timout". Did you mean "timeout"?'),
        ('steps[1].args["first name"][0]', '${steps.fnd.output}: there is no step "fnd". Did you mean "find"?'),
        ("steps[2]", "A step has one of tool, steps, compute, sleep, wait_for and agent, and this has none."),
    ]


@pytest.mark.parametrize(
    ("fields", "path", "why"),
    [
        ({"id": "a b"}, "id", "not a step id"),
        ({"id": 1}, "step_id", 'steps[0] has the id "1" too'),
        ({"id": "a", "step_id": "b"}, "id", "Keep one"),
        ({"effect": "read"}, "effect", "no field"),
        ({"retry": True}, "retry.max", "integer"),
        ({"retry": -1}, "retry.max", "greater than or equal to 0"),
        ({"timeout": 0}, "timeout", "longer than zero"),
        ({"args": []}, "args", "an object"),
        ({"args": {"a": float("nan")}}, "args.a", "not a JSON number"),
        ({"args": {"a": "\ud800"}}, "args.a", "surrogate"),
        ({"args": {"a": b""}}, "args.a", "not JSON data"),
        ({"args": {1: 1}}, "args", "not valid text"),
        ({"args": {"a": "${steps.2.output}"}}, "args.a", "earlier step only"),
        ({"args": {"a": "${steps.1.ouput}"}}, "args.a", 'Did you mean "output"?'),
        ({"args": {"a": "${env.HOME}"}}, "args.a", "starts with inputs, steps, callbacks or plan_id"),
        ({"idempotency_key": "${inputs.a}"}, "idempotency_key", 'inputs has no "a"'),
        ({"fallback": {"tool": "u", "args": {"a": "${"}}}, "fallback.args.a", "not a reference"),
    ],
)
def test_a_bad_step(fields, path, why):
    [(found_at, message)] = problems({"steps": [STEP, STEP | fields]}).items()
    assert found_at == f"steps[1].{path}"
    assert why in message


@pytest.mark.parametrize(
    ("data", "path"),
    [
        (None, ""),
        ([], ""),
        ({}, "steps"),
        ({"steps": []}, "steps"),
        ({"steps": {"1": STEP}}, "steps"),
        ({"steps": [None]}, "steps[0]"),
        ({"steps": [STEP], "plan_id": "x" * 201}, "plan_id"),
    ],
)
def test_a_bad_outline(data, path):
    assert list(problems(data)) == [path]


def test_inputs_and_metadata_are_not_scanned():
    assert parse_plan({"steps": [STEP], "inputs": {"a": "${"}, "metadata": {"a": "${"}}, unsound).inputs == {"a": "${"}


def test_a_value_that_holds_itself_is_too_deep():
    loop = []
    loop.append(loop)
    assert list(problems({"steps": [STEP], "inputs": {"a": loop}}).values()) == ["Nested more than 100 levels deep."]


def test_blank_is_absent_unless_that_would_drop_a_safeguard():
    blanks = dict.fromkeys(["id", "args", "retry", "timeout", "fallback", "on_failure", "on_success", "parallel"], "")
    assert parse_plan({"steps": [STEP | blanks], "inputs": "", "deadline": ""}) == parse_plan({"steps": [STEP]})
    for field in ("idempotency_key", "when", "requires_approval", "needs", "for_each"):
        assert list(problems({"steps": [STEP | {field: ""}]})) == [f"steps[0].{field}"]
    assert list(problems({"steps": [STEP], "plan_id": ""})) == ["plan_id"]
