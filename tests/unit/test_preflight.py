from datetime import date

import pytest
from pydantic import BaseModel

from planward import Tool
from planward.contracts.soundness import parse_plan
from planward.tools.preflight import preflight
from planward.tools.registry import Registry

SUNSET = date(2030, 6, 1)
LATER = "${steps.0.output}"


class Payment(BaseModel):
    cents: int
    tags: list[int] = []


def check(*steps, shape=Payment, today=SUNSET):
    old = {"replacement": "pay@2", "sunset": "2030-06-01"}
    tools = [Tool("pay", print, input=shape, deprecated=old), Tool("pay", print, input=shape, version="2")]
    return preflight(parse_plan({"steps": list(steps)}), Registry(tools, {}), today)


@pytest.mark.parametrize("shape", [Payment, Payment.model_json_schema()], ids=["model", "schema"])
@pytest.mark.parametrize(
    ("args", "wrong"),
    [
        ({"cents": 1}, []),
        ({"cents": "1"}, ["cents"]),
        ({"cents": LATER, "tags": LATER}, []),
        ({"cents": LATER, "tags": [LATER, "x"]}, ["tags[1]"]),
        ({"cent": LATER}, ["cent", "cents"]),
    ],
)
def test_literals_and_names_are_checked_and_references_left_open(shape, args, wrong):
    found = check({"tool": "pay", "args": args}, shape=shape)
    assert sorted(problem.path for problem in found.problems) == [f"steps[0].args.{name}" for name in wrong]


def test_tools_and_fallbacks_are_pinned_or_named():
    found = check({"tool": "pay", "args": {"cents": 1}, "fallback": {"tool": "payy"}})
    assert found.pins == {"pay": "pay@2"}
    assert [*map(str, found.problems)] == ['steps[0].fallback.tool: There is no tool "payy". Did you mean "pay"?']


def test_a_deprecated_tool_warns_once_until_its_sunset_is_past():
    step = {"tool": "pay@1", "args": {"cents": 1}}
    found = check(step, step | {"args": {"cents": 2}})
    assert found.problems == []
    assert found.warnings == ["pay@1 is deprecated, and new plans may use it until 2030-06-01. Use pay@2."]
    [problem] = check(step, today=date(2030, 6, 2)).problems
    assert str(problem) == "steps[0].tool: pay@1 was retired on 2030-06-01. Use pay@2."
