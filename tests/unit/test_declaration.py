import sys
from datetime import date

import pytest
from pydantic import BaseModel, ConfigDict, Field

import planward
from planward.machine.ports import Refusal
from planward.payloads import Redactor
from planward.settings import load_config
from planward.tools.declaration import declared_in
from planward.tools.gate import Gate
from planward.tools.registry import Registry


class Line(BaseModel):
    model_config = ConfigDict(extra="allow")
    count: int


class Order(BaseModel):
    model_config = ConfigDict(extra="ignore")
    lines: list[Line] = []
    day: date | None = None
    sender: str = Field("", alias="from")


@planward.tool("plain", version="2", effect="read")
def plain(args: Order) -> Line:
    """Gives the day of the month."""
    return Line(count=args.day.day)


@planward.tool("awaited", description="Gives the attempt.")
async def awaited(args: Order, ctx: planward.ToolContext) -> Line:
    return Line(count=ctx.attempt, seen=[ctx.plan_id, ctx.step_id, ctx.idempotency_key, ctx.effect, ctx.remaining > 0])


@planward.tool("by_keyword")
def by_keyword(args: Order, *, ctx: planward.ToolContext) -> None:
    raise planward.Rejected(ctx.step_id)


SCHEMA = {"properties": {"count": {"type": "integer"}, "0": {"type": "string"}}, "required": ["count"]}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.fixture(scope="module")
def gate():
    schemas = {"schema": SCHEMA, "composed": {"allOf": [SCHEMA]}, "open": {"additionalProperties": True}}
    tools = [planward.Tool(name, print, input=schema) for name, schema in schemas.items()]
    return Gate(Registry([*declared_in(sys.modules[__name__]), *tools], {}), Redactor())


def test_a_tool_stays_a_function_and_is_a_write_unless_it_says_otherwise(gate):
    assert plain(Order(day=date(2026, 1, 5))) == Line(count=5)
    entries = [gate.registry[name] for name in ("plain", "awaited")]
    assert [(entry.pin, entry.policy.effect, entry.tool.description) for entry in entries] == [
        ("plain@2", "read", "Gives the day of the month."),
        ("awaited@1", "write", "Gives the attempt."),
    ]


def test_sync_and_async_calls(gate, perform):
    assert perform(gate, "plain", {"day": "2026-01-05"}).output == {"count": 5}
    assert perform(gate, "awaited").output == {"count": 2, "seen": ["plan", "step", "key-1", "write", True]}
    assert perform(gate, "by_keyword").message == "step"


@pytest.mark.parametrize(
    ("tool", "args", "message"),
    [
        ("plain", {"lines": [{"count": "42"}]}, "args.lines[0].count: Input should be a valid integer."),
        ("plain", {"lines": [{"count": True}]}, "args.lines[0].count: Input should be a valid integer."),
        ("plain", {"lines": [{}]}, "args.lines[0].count: This field is required."),
        ("plain", {"lines": [{"count": 1, "x": 1}]}, 'args.lines[0].x: plain has no argument "x".'),
        ("plain", {"form": ""}, 'args.form: plain has no argument "form". Did you mean "from"?'),
        ("schema", {"count": "42"}, 'args.count: The value is not of type "integer".'),
        ("schema", {"count": 1, "0": 1}, 'args.0: The value is not of type "string".'),
        ("schema", {}, "args.count: This field is required."),
        ("schema", {"count": 1, "cont": 1}, 'args.cont: schema has no argument "cont". Did you mean "count"?'),
        ("composed", {"count": 1, "x": 1}, 'args.x: composed has no argument "x".'),
        ("open", {"x": float("inf")}, "args.x: inf is not a JSON number."),
    ],
)
def test_input_is_strict(gate, tool, args, message):
    with pytest.raises(Refusal) as caught:
        gate.read(tool, args)
    assert (caught.value.fault.kind, caught.value.fault.message) == ("invalid_args", message)


@pytest.mark.parametrize(
    ("declare", "why"),
    [
        (lambda: planward.tool("t@1")(plain), "cannot name a tool"),
        (lambda: planward.tool("t", efect="read")(plain), 'Did you mean "effect"'),
        (lambda: planward.Tool("t", print, input=dict), "a pydantic model or a JSON Schema"),
        (lambda: planward.Tool("t", print, input={"$ref": "#/gone"}), "not a valid JSON Schema"),
        (lambda: planward.Tool("t", print, input=DRAFT_7 | {"allOf": [SCHEMA]}), "cannot refuse unknown arguments"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(declare, why):
    with pytest.raises(planward.PlanwardError, match=why):
        declare()


def test_tool_objects_at_the_top_of_a_module_are_declared(tmp_path):
    (tmp_path / "planward.yaml").write_text("modules: [objects.py]")
    (tmp_path / "objects.py").write_text(
        """
from planward import Tool
def make(name): return Tool(name, print, input={})
Tool("bare", print, input={})
named, made, listed = Tool("named", print, input={}), make("made"), [make(name) for name in "ab"]
make("dropped")
"""
    )
    registry = load_config(tmp_path / "planward.yaml").gate.registry
    assert {entry.tool.name for entry in registry} == {"bare", "named", "made", "a", "b"}
