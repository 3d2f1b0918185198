import copy
import enum
import json
from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from planward import ExecutionPlan, PlanwardError, Tool
from planward.contracts.plan import KINDS, Procedure, all_steps
from planward.contracts.soundness import parse_plan, unsound
from planward.machine.tool_spec import Listing
from planward.tools.offers import offers
from planward.tools.plan_schema import plan_schema, schema_for_planner
from planward.tools.preflight import preflight
from planward.tools.procedures import ProcedureTool
from planward.tools.registry import Registry
from planward.tools.schemas.provider_limits import depth_of, nodes_in
from planward_adapters.http import Service
from support.planner import Planner

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Card(BaseModel):
    kind: Literal["card"]
    last4: str


class Iban(BaseModel):
    kind: Literal["iban"]
    number: str
    bic: str | None = None


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []
    twin: "Tree | None" = None


class Order(BaseModel):
    amount: Decimal
    pay_with: Annotated[Card | Iban, Field(discriminator="kind")]
    sender: str = Field(alias="from")
    colour: Colour = Colour.RED
    level: Literal[1, "high", None] = 1
    due: datetime | None = None
    code: str = Field("AB-1", pattern=r"^[A-Z]{2}-\d+$")
    ids: list[UUID | int] = []
    tree: Tree | None = None
    stock: dict[Colour, int] = {}
    extra: dict[str, Any] = {}
    anything: Any = None


class Patch(BaseModel):
    id: int
    note: str | None = Field("kept", description="Null clears it.")
    limit: int = Field(10, ge=0)
    labels: dict[str, Any] = {}


class Receipt(BaseModel):
    refund_id: str
    cents: int = Field(description="What was paid.")
    lines: list[Card] = []


COMPOSED = {
    "definitions": {"base": {"properties": {"ref": TEXT, "n": {"type": ["number", "null"]}}, "required": ["ref"]}},
    "allOf": [{"$ref": "#/definitions/base"}, {"properties": {"n": WHOLE}}],
    "properties": {
        "email": TEXT,
        "phone": TEXT,
        "_more": WHOLE,
        "name": TEXT,
        "value": {"enum": ["${HOME}", 2, {"a": 1}]},
        "never": False,
        "include[]": {"type": "array"},
        "headers": {"type": "object", "patternProperties": {"^x-": TEXT}, "additionalProperties": False},
        "grid": {"$ref": "#/$defs/grid"},
        "note": {"$ref": "#/properties/headers/patternProperties/%5Ex-"},
    },
    "$defs": {"grid": {"type": "array", "items": {"anyOf": [WHOLE, {"$ref": "#/$defs/grid"}]}}},
    "oneOf": [{"required": ["email"]}, {"required": ["phone"]}],
}
ISSUE = {
    "type": "object",
    "properties": {
        "id": WHOLE | {"readOnly": True},
        "milestone": WHOLE | {"nullable": True},
        "state": {"type": "string", "enum": ["open", "closed"]},
        "due": {"type": "string", "format": "date", "nullable": True},
        "parent": {"$ref": "#/components/schemas/Issue"},
        "meta": {"type": "object", "additionalProperties": TEXT},
    },
}
EDIT = {
    "operationId": "edit",
    "parameters": [
        {"name": "number", "in": "path", "required": True, "schema": WHOLE},
        {"name": "notify", "in": "query", "schema": {"type": "boolean", "default": True}},
    ],
    "requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Issue"}}}},
}


def listed(registry, **principals):
    return {
        entry.pin: Listing(
            registry.spec(entry.pin),
            entry.tool.description,
            entry.tool.input.json_schema(),
            entry.tool.output and entry.tool.output.json_schema(),
            principals.get(f"v{entry.tool.version}"),
            entry.policy.model_dump(mode="json")["deprecated"],
            None,
        )
        for entry in (*registry, *registry.models.values())
    }


def strict(registry, *only):
    return schema_for_planner(offers(listed(registry), only), strict=True)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    file = tmp_path_factory.mktemp("api") / "api.json"
    paths = {"/issues/{number}": {"patch": EDIT}}
    file.write_text(json.dumps({"openapi": "3.0.3", "paths": paths, "components": {"schemas": {"Issue": ISSUE}}}))
    body = Procedure.model_validate({"steps": [{"tool": "patch", "args": {"id": 1}}], "outputs": {"paid": 1}})
    model = Tool("model", print, input={})
    model.name = "model:default"
    tools = [
        Tool("order", print, input=Order, output=Receipt, description="Place an order."),
        Tool("patch", print, input=Patch, effect="idempotent"),
        Tool("tree", print, input=Tree, effect="read"),
        Tool("composed", print, input=COMPOSED),
        Tool("bare", print, input={}, effect="read"),
        ProcedureTool("invoice", body, {"properties": {"cents": WHOLE}, "required": ["cents"]}),
        *Service(base_url="http://127.0.0.1:1", openapi={"file": file}).tools("forge"),
    ]
    return Registry(tools, {}, [model])


@pytest.fixture(scope="module")
def schema(registry):
    return strict(registry)[0]


@pytest.fixture(scope="module")
def fits(schema):
    return jsonschema_rs.validator_for(schema, validate_formats=True).is_valid


def checked(written, registry):
    return parse_plan(written, unsound, lambda plan: preflight(plan, registry, date(2030, 1, 1)).problems)


def folded(*steps, more=()):
    return {"goal": "", "steps": [{"id": "a", "_more": []} | step for step in steps], "_more": list(more)}


@pytest.mark.slow
def test_whatever_is_written_under_it_is_a_valid_plan(registry, schema, fits):
    seen, ordinary = Counter(), jsonschema_rs.validator_for(plan_schema(offers(listed(registry))))
    elsewhere = Registry([], {}).with_others(listed(registry))
    for seed in range(1000):
        written = Planner(schema, seed).plan()
        assert fits(written), seed
        plan = checked(written, registry)
        assert checked(written, elsewhere) == plan, seed
        assert parse_plan(plan.content()) == plan and ordinary.is_valid(plan.content()), seed
        for _, step in all_steps(plan.steps):
            seen.update([step.tool, *step.model_fields_set, *(f"{step.tool} {name}" for name in step.args)])
            seen.update(step.agent.model_fields_set if step.agent else ())
    assert seen["answer"] and seen["session"]
    arguments = (f"{e.tool.name} {name}" for e in registry for name in e.tool.input.json_schema().get("properties", ()))
    assert {*KINDS, "poll", "fallback", "for_each", "outputs", "bare", *arguments} - seen.keys() == {"composed never"}


def test_the_sdks_converters_find_nothing_to_change(schema):
    import anthropic  # here, or each test process would spend seconds on both SDKs as it starts
    from openai.lib._pydantic import _ensure_strict_json_schema

    same = copy.deepcopy(schema)
    assert _ensure_strict_json_schema(same, path=(), root=same) == schema

    def structure(node):  # Anthropic's moves a pattern to the description, and drops the type beside an enum
        kept = node.keys() - {"description", "pattern", "type", "items", "anyOf", "properties", "$defs"}
        return {word: node[word] for word in kept}, list(node.get("properties", ()))

    assert [*map(structure, nodes_in(anthropic.transform_schema(schema)))] == [*map(structure, nodes_in(schema))]


def test_it_keeps_to_what_both_providers_document(schema):
    words = {"object": {"properties", "required", "additionalProperties"}, "array": {"items", "minItems"}}
    for node in nodes_in(schema):
        own = node.keys() - {"description", "$defs"}
        if "type" in node:
            assert own - {"type"} <= words.get(node["type"], {"enum", "const", "pattern", "format"})
            assert node.get("required") == ([*node["properties"]] if node["type"] == "object" else None)
            assert "(?" not in node.get("pattern", "") and node.get("minItems", 1) == 1
        else:
            assert node.keys() == {"$ref"} or (own == {"anyOf"} and len(node["anyOf"]) > 1)
    assert depth_of(schema, schema["$defs"], {}) == 10  # with recursion this would not return


@pytest.mark.parametrize(
    ("more", "given"),
    [
        ([], {}),
        ([{"note": None}], {"note": None}),
        ([{"note": "a"}, {"note": "a"}, {"limit": 0}], {"note": "a", "limit": 0}),
        ([{"labels": {"_more": [{"name": "_more", "value": [None]}]}}], {"labels": {"_more": [None]}}),
    ],
)
def test_a_tool_gets_a_null_only_where_the_model_wrote_one(registry, fits, more, given):
    written = folded({"tool": "patch", "args": {"id": 1, "_more": more}})
    assert fits(written)
    args = registry["patch"].tool.input.read(checked(written, registry).steps[0].args).for_tool
    assert args.model_dump(exclude_unset=True) == {"id": 1, **given}


def test_a_folded_plan_is_the_same_plan_as_its_ordinary_form(fits):
    def named(**fields):
        return {"_more": [{"name": name, "value": value} for name, value in fields.items()]}

    inner = [
        {"id": "sum", "compute": named(cents="${item.n} * 2"), "_more": []},
        {"id": "bill", "tool": "invoice", "args": {"cents": "${steps.sum.output.cents}"}, "_more": [{"retry": 0}]},
    ]
    options = [{"for_each": "${inputs.due}", "parallel": 2}, {"on_failure": "rollback"}]
    written = folded({"steps": inner, "_more": options}, more=[{"inputs": named(due=[named(n=1)])}])
    steps = [
        {"id": "sum", "compute": {"cents": "${item.n} * 2"}},
        {"id": "bill", "tool": "invoice", "args": {"cents": "${steps.sum.output.cents}"}, "retry": 0},
    ]
    group = {"id": "a", "steps": steps, "for_each": "${inputs.due}", "parallel": 2, "on_failure": "rollback"}
    meant = parse_plan({"goal": "", "inputs": {"due": [{"n": 1}]}, "steps": [group], "continues": "old"}, unsound)
    assert fits(written)
    assert parse_plan(written | {"continues": "old"}) == meant == ExecutionPlan(**written, continues="old")


def test_a_reference_in_one_part_of_a_schema_does_not_make_its_neighbours_unknown(registry):
    def problems(tool, **args):
        elsewhere = Registry([], {}).with_others(listed(registry))  # as the API and other workers know the tool
        return [problem.location for problem in elsewhere[tool].literal_problems(args)]

    assert problems("composed", ref="a", email="b", n="${inputs.n}") == []
    assert problems("composed", ref="a", email="b", n="${inputs.n}", m=1) == [("m",)]
    assert ("ref",) not in problems("composed", ref="a", email="b", n="x") != []
    assert (problems("tree", label="${inputs.n}", twin="${inputs.n}"), problems("tree", label="a", m=1)) == (
        [],
        [("m",)],
    )


def test_in_an_ordinary_plan_more_is_data():
    args = {"_more": [{"name": "a", "value": 1}]}
    assert parse_plan({"steps": [{"tool": "t", "args": args}]}).steps[0].args == args


@pytest.mark.parametrize(
    "step",
    [
        {"tool": "patch", "args": {"id": 1, "_more": [{"limit": None}]}},
        {"tool": "patch", "args": {"id": "seven", "_more": []}},
        {"tool": "patch", "args": {"id": 1, "_more": []}, "sleep": "1s"},
        {"tool": "composed", "args": {"ref": "a", "email": "a", "_more": [{"phone": "1"}]}},
        {"tool": "bare", "args": {}, "_more": [{"parallel": 2}]},
        {"tool": "bare", "args": {}, "_more": [{"on_failure": "rollback"}]},
        {"tool": "bare", "args": {}, "_more": [{"fallback": {"tool": "invoice", "args": {"cents": 1}}}]},
        {"tool": "bare", "args": {}, "_more": [{"timeout": "2h"}]},
        {"sleep": "1s", "_more": [{"retry": 1}]},
    ],
)
def test_what_the_check_would_refuse_cannot_be_written(registry, fits, step):
    assert not fits(folded(step))
    with pytest.raises(PlanwardError):
        checked(folded(step), registry)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (folded({"tool": "t", "args": {"_more": [{"n": 1}, {"n": True}]}}), 'steps[0].args gives "n" two values.'),
        (folded({"tool": "t", "_more": {"retry": 1}}), "steps[0]._more must be a list of objects."),
        (folded({"tool": "t", "_more": [{"retyr": 1}]}), 'steps[0].retyr: There is no field "retyr".'),
        (folded({"tool": "t"}, more=[{"deadline": "soon"}]), 'deadline: "soon" is not a duration.'),
        ({"_more": [{"steps": [{"id": "a"}]}]}, "steps[0]: A step has one of"),
    ],
)
def test_a_badly_folded_plan_is_refused_with_the_place(written, message):
    with pytest.raises(PlanwardError) as refused:
        parse_plan(written, unsound)
    assert refused.value.code == "invalid_plan" and message in refused.value.message


def test_each_tool_comes_with_its_effect_and_output(registry, schema):
    order = (
        "Place an order.\nEffect: write (it changes something).\n"
        'Output: {refund_id: string, cents: integer (What was paid.), lines?: [{kind: "card", last4: string}]}'
    )
    assert schema["$defs"]["order"]["description"] == order
    assert schema["$defs"]["invoice"]["description"].endswith("Output: {paid}")
    assert json.dumps(order) in json.dumps(plan_schema(offers(listed(registry))))
    assert "minimum: 0." in json.dumps(schema["$defs"]["patch_args"])


def test_it_says_which_limits_the_tools_are_over():
    def tool(name, fields):
        return Tool(name, print, input={"properties": fields, "required": [*fields]})

    tools = Registry(
        [
            tool("fits", {f"n{n}": WHOLE for n in range(15)}),
            tool("one", {"n": WHOLE}),
            tool("wide", {f"a-name-of-thirty-characters-{n}": TEXT for n in range(5000)}),
            tool("zones", {"zone": {"enum": [f"Continent/City_{n}" for n in range(1000)]}}),
        ],
        {},
    )
    assert strict(tools, "fits")[1] == []
    assert strict(tools, "fits", "one")[1] == [
        "The schema has 17 properties with a union type, and Anthropic's strict mode takes 16."
    ]
    limits = [[excess.split()[-1] for excess in strict(tools, name)[1]] for name in ("wide", "zones")]
    assert limits == [["5,000.", "120,000."], ["1,000.", "15,000."]]


def test_a_bare_name_is_offered_only_for_the_version_that_it_means():
    versions = [Tool("pay", print, input={}, version=version) for version in ("9", "10")]
    old = Tool("pay", print, input={}, version="11", deprecated={"replacement": "pay@10"})
    catalog = listed(Registry([*versions, old], {}), v9=("shop", "otto"), v10=("otto",))

    def names(*only, principal=None):
        return [tool.name for tool in offers(catalog, only, principal).tools]

    assert (names(), names("pay@9"), names(principal="shop")) == (["pay", "pay@9"], ["pay@9"], ["pay@9"])
    with pytest.raises(PlanwardError, match='No tool on offer matches "pay@10"'):
        names("pay@10", principal="shop")
