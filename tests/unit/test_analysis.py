"""What `check` makes of references, and that it refuses no plan which could succeed."""

import logging
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, computed_field, field_serializer, model_serializer
from pydantic.json_schema import SkipJsonSchema

from planward import PlanwardError, Tool
from planward.contracts.controls import Controls
from planward.contracts.plan import Procedure
from planward.contracts.soundness import parse_plan, unsound
from planward.machine.ports import Refusal
from planward.payloads import Redactor
from planward.settings import load_config
from planward.tools.analysis.outlines import Presence, of_schema
from planward.tools.analysis.walk import MAX_WARNINGS
from planward.tools.gate import Gate
from planward.tools.hooks import Hook
from planward.tools.procedures import ProcedureTool
from planward.tools.registry import Registry

TODAY = date(2030, 1, 1)


class Line(BaseModel):
    cents: int


class Refund(BaseModel):
    refund_id: str
    cents: int
    state: Literal["pending", "settled"] = "pending"
    lines: list[Line] = []
    parent: "Refund | None" = None
    note: str | None = None
    exact: Decimal = Decimal(0)
    kind: str = Field(default="", serialization_alias="type")
    extras: dict[str, Any] = {}

    @computed_field
    def euros(self) -> float:
        return self.cents / 100


class Payment(BaseModel):
    cents: int = 0
    memo: str = ""
    ids: list[int] = []
    amount: Decimal = Decimal(0)


def refund(args) -> Refund:
    return Refund(refund_id="r", cents=1)


def closed(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


ORDER = {"properties": {"id": {"type": "string"}, "coupon": {"type": "string"}}, "required": ["id"], "type": "object"}
INNER = {"steps": [{"id": "r", "tool": "refund", "args": {"cents": "${inputs.cents}"}}]}
OUTER = {"steps": [{"id": "i", "tool": "inner", "args": {"cents": 1}}], "outputs": {"it": "${steps.i.output}"}}
TOOLS = [
    Tool("refund", refund, input=Payment, output=Refund),
    Tool("verified", refund, input=Payment, output=Refund, verify={"tool": "order"}),
    Tool("keyed", refund, input=Payment, output=Refund, idempotency_key="${args.memo}"),
    Tool("show", refund, input=Payment, output=Refund, effect="read"),
    Tool("order", print, input={"type": "object"}, output=ORDER, effect="read"),
    Tool("echo", print, input={"type": "object", "properties": {"v": {}}}, effect="read"),
    ProcedureTool("inner", Procedure.model_validate(INNER), closed(cents={"type": "integer"})),
    ProcedureTool("outer", Procedure.model_validate(OUTER)),
]


def gate_of(tools, hooks=(), **controls):
    return Gate(Registry(tools, {}), Redactor(), Controls.model_validate(controls), hooks)


GATE = gate_of(TOOLS)
CATALOG = GATE.listings()
A = {"id": "a", "tool": "refund"}
ID, WRONG = "${steps.a.output.refund_id}", "${steps.a.output.id}"
INPUTS = {"flag": True, "cents": 5, "none": [], "rows": [{"n": 1, "m": 1}, {"n": 2}], "twice": [1, 2, 1]}


def use(value, **fields):
    return {"tool": "echo", "args": {"v": value}, **fields}


def pay(**args):
    return {"tool": "show", "args": args}


def verdict(steps, gate=GATE, catalog=None, **fields):
    plan = parse_plan({"steps": steps, "inputs": INPUTS, **fields}, unsound)
    found = gate.inspect(plan, None, TODAY, lambda: catalog or {})
    return [*(f"error {one}" for one in found.problems), *(f"warning {one}" for one in found.warnings)]


# A plan, and a part of the one thing that is said of it.
ERRORS = [
    ([A, use(WRONG)], 'args.v: ${steps.a.output.id} has no value: steps.a.output has no "id". It has "refund_id"'),
    ([A, use("${steps.a.output.kind}")], 'no "kind"'),
    ([A, use("${steps.a.output.lines[0].cent}")], 'Did you mean "cents"?'),
    ([A, use("${steps.a.output.lines.cents}")], "is a list. Pick an item"),
    ([A, use("${steps.a.output.parent.parent.id}")], 'no "id"'),
    ([A, use("${steps.a.output.cents.value}")], "is an integer, which has no parts"),
    ([A, use("${steps.a.verified}")], "refund has no verify"),
    ([A | {"when": "${inputs.flag}"}, use(WRONG)], 'no "id"'),
    ([A, use(1, when=f"{WRONG} == 'x'")], "steps[1].when"),
    ([A, use(1, for_each="${steps.a.output}")], 'this is an object. Did you mean its "lines"?'),
    ([A, {"compute": {"n": f"size({WRONG})"}}], "compute.n"),
    ([A, {"sleep": WRONG}], "steps[1].sleep"),
    ([A, {"steps": [use(WRONG)]}], "steps[1].steps[0].args.v"),
    ([use("${item.m}", for_each="${inputs.rows}")], "for some items"),
    ([A, use("${item.id}", for_each=["${steps.a.output}"])], 'item has no "id"'),
    ([A | {"for_each": [1]}, use(ID)], "is a list"),
    ([{"id": "a", "compute": {"total": "1"}}, use("${steps.a.output.totl}")], 'Did you mean "total"?'),
    ([{"id": "a", "steps": [A]}, use(WRONG)], 'no "id"'),
    ([{"id": "a", "steps": [A], "outputs": {"id": ID}}, use(ID)], 'no "refund_id"'),
    ([{"id": "a", "tool": "outer"}, use("${steps.a.output.it.id}")], 'no "id"'),
    ([{"tool": "show", "poll": {"until": "${output.status} == 'done'"}}], "poll.until"),
]
WARNINGS = [
    ([A, use(WRONG, on_failure="continue")], 'no "id"'),
    ([A, use(WRONG, when="${inputs.flag}")], 'no "id"'),
    ([A, use(WRONG, fallback={"tool": "echo"})], 'no "id"'),
    ([A, use(1, fallback=use(WRONG))], "fallback.args.v"),
    ([A, {"steps": [{"steps": [use(WRONG)]}], "on_failure": "rollback"}], 'no "id"'),
    ([A | {"on_success": "end"}, use(WRONG)], 'no "id"'),
    ([A, use(1, on_failure="h"), use(WRONG, on_success="end"), use(1, id="h")], 'no "id"'),
    ([A, use(WRONG, for_each="${inputs.none}")], 'no "id"'),
    ([A, use("${item.cent}", for_each="${steps.a.output.lines}")], 'Did you mean "cents"?'),
    ([A, use(1, when=f"${{inputs.flag}} || {WRONG} == 'x'")], 'no "id"'),
    ([A, use(1, when=f"${{inputs.flag}} ? true : {WRONG}")], 'no "id"'),
    ([A, use(1, when=f"${{inputs.none}}.all(x, x == {WRONG})")], 'no "id"'),
    ([A, {"compute": {"n": f"default({WRONG}, 1)"}}], 'no "id"'),
    ([{"tool": "show", "poll": {"until": "true", "fail_when": "${output.failed}"}}], "poll.fail_when"),
    ([A | {"fallback": {"tool": "order"}}, use(WRONG)], 'does not always have "id"'),
    ([A | {"tool": "order"}, use(ID)], 'declares no "refund_id"'),
    ([A | {"tool": "order"}, use("${steps.a.output.coupon}")], 'does not always have "coupon"'),
    ([A | {"tool": "verified"}, use("${steps.a.verified.idd}")], 'Did you mean "id"?'),
    ([A, use("${steps.a.output.parent.cents}")], "parent may be null"),
    ([A | {"for_each": [1], "on_failure": "continue"}, use("${steps.a.output[0].cents}")], "may be null"),
    ([A | {"when": "${inputs.flag}"}, use(ID)], "may be skipped. Guard it with when: ${steps.a.status} == 'success'"),
    ([A | {"on_failure": "continue"}, use(ID)], "may fail"),
    ([A | {"on_failure": "h", "on_success": "end"}, use(ID, id="h")], "may fail"),
    ([A, pay(cents=ID)], "args.cents: show takes an integer, and this is text."),
    ([A, pay(cents="${steps.a.output.cents}00")], "Only a reference that stands alone"),
    ([A, pay(memo="${steps.a.output.cents}")], "string(…)"),
    ([A, pay(memo="${steps.a.output.note}")], "may be null"),
    ([A, pay(ids="${steps.a.output.lines}")], "an integer for each item, and this is an object"),
    ([pay(cents="${item}") | {"for_each": [1, "2"]}], "may be text"),
    *(([A, use(text)], "looks like a reference") for text in ("{{steps.a.output.id}}", "Hi {{ a.id }}", "{{cents}}")),
    *(([A, use(text)], "looks like a reference") for text in ("$steps.a.output.id", "{inputs.cents}")),
    *(
        ([A, use(text)], "Arithmetic")
        for text in (
            "${inputs.cents} / 2",
            "Pay ${inputs.cents}*2 now",
            "${inputs.cents} - ${steps.a.output.cents}",
            "${steps.a.output.exact} * 1.19",
        )
    ),
    ([A, use(1, when="${steps.a.output.cents} == '2500'")], "Take the quotes away"),
    ([A, use(1, when="'succeeded' == ${steps.a.status}")], 'Did you mean "success"?'),
    ([A, use(1, when="${steps.a.output.state} in ['pending', 'done']")], "can never be"),
    ([A, use(1, when="${steps.a.output.lines} > 0")], "Use size"),
    ([A, use(1), {"tool": "refund@1"}], 'steps[2]: Step "a" makes the same write'),
    ([A | {"for_each": "${inputs.twice}"}], "Items 0 and 2 are equal"),
    ([{"steps": [A], "for_each": "${inputs.twice}"}], "Items 0 and 2 are equal"),
]
SUCCEEDED = "${steps.a.status} == 'success'"
SOUND = [
    [A, use([ID, "${steps.a.output.type}", "${steps.a.output.euros}", "${steps.a.output.lines.0.cents}"])],
    [A, use("${steps.a.output.extras.any[3].thing}")],
    [A | {"tool": "echo"}, pay(cents=WRONG)],
    [{"id": "a", "wait_for": "it"}, pay(cents=WRONG)],
    [A, pay(cents="${steps.a.output.euros}", amount="${steps.a.output.cents}")],
    [A | {"when": "${inputs.flag}"}, use(ID, when="${inputs.cents} > 1 && ${inputs.flag}")],
    [A | {"on_failure": "continue"}, {"when": SUCCEEDED, "steps": [use(ID)]}],
    [A | {"on_failure": "continue"}, use(1, when=f"{SUCCEEDED} && {ID} != ''")],
    [A | {"on_failure": "continue"}, use(1, id="b", when=SUCCEEDED), use(ID, when="${steps.b.status} == 'success'")],
    [A | {"on_failure": "h"}, use(1, on_success="z"), use(1, id="h", on_success="end"), use(ID, id="z")],
    [A, pay(memo="${steps.a.output.note}") | {"when": "${steps.a.output.note} != null"}],
    [{"for_each": "${inputs.rows}", "steps": [use("${item.m}", when="has(${item}.m)")]}],
    [{"compute": {"currency": "default(${inputs.currency}, 'EUR')"}}],
    [A, use(1, when="${steps.a.output.exact} > 10")],
    [A, use(["{{first_name}}", "$${steps.a.output.id}", "${inputs.cents}-${inputs.cents}", "a/${inputs.cents}/2"])],
    [A, use([f"{ID} - 2", f"{ID} / {ID}", "Page ${inputs.cents} - 3 left", "docs/steps.a.output"])],
    [A | {"when": "${inputs.flag}"}, {"tool": "refund", "when": "!${inputs.flag}"}],
    [A | {"on_failure": "h", "on_success": "end"}, {"id": "h", "tool": "refund"}],
    [A | {"idempotency_key": "1"}, {"tool": "refund", "idempotency_key": "2"}, pay(), pay()],
]


@pytest.mark.parametrize(
    ("steps", "level", "part"), [(s, "error", p) for s, p in ERRORS] + [(s, "warning", p) for s, p in WARNINGS]
)
def test_a_slip_is_named_once_and_alike_from_another_workers_listings(steps, level, part):
    [said] = verdict(steps)
    assert said.startswith(level) and part in said
    assert verdict(steps, gate_of([]), CATALOG) == [said]
    assert [line.split()[0] for line in verdict(steps, strict=True)] == ["error"]


@pytest.mark.parametrize("steps", SOUND)
def test_a_sound_plan_passes_even_when_strict(steps):
    assert verdict(steps, strict=True) == verdict(steps, gate_of([]), CATALOG, strict=True) == []


def test_an_operators_key_makes_a_repeat_harmless():
    assert verdict([{"tool": "keyed"}, {"tool": "keyed"}]) == []


def test_outputs_may_name_a_skipped_step():
    skipped = A | {"when": "${inputs.flag}"}
    assert verdict([skipped], outputs={"id": ID}) == []
    assert verdict([skipped], outputs={"id": WRONG})[0].startswith("warning outputs.id")
    assert verdict([A], outputs={"id": WRONG})[0].startswith("error outputs.id")


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class Base(BaseModel):
    name: str


class Derived(Base):
    id: Line


class Hidden(BaseModel):
    name: str
    id: SkipJsonSchema[Line]


class Rewritten(BaseModel):
    name: str

    @model_serializer
    def _write(self):
        return {"id": {"cents": 1}}


class Expanded(BaseModel):
    id: int

    @field_serializer("id")
    def _write(self, value):
        return {"cents": value}


@pytest.mark.parametrize(
    ("model", "result"), [*((one, one) for one in (Open, Base, Hidden, Rewritten, Expanded)), (Refund, dict)]
)
def test_a_reply_that_may_have_more_than_its_model_shows_is_not_refused(model, result):
    def call(args) -> result: ...

    gate = gate_of([*TOOLS, Tool("odd", call, input=Payment, output=model)])
    said = verdict([A | {"tool": "odd"}, use("${steps.a.output.id.cents}")], gate)
    assert not [line for line in said if line.startswith("error")]


def test_a_hook_may_add_to_an_output():
    hooked = gate_of(TOOLS, [Hook("after", lambda call, output: output | {"id": 1})])
    for said in (verdict([A, use(WRONG)], hooked), verdict([A, use(WRONG)], gate_of([]), hooked.listings())):
        assert [line.split()[0] for line in said] == ["warning"]


def test_types_go_by_what_the_model_takes():
    class Lax(BaseModel):
        parsed: Annotated[int, BeforeValidator(int)] = 0
        plain: int = 0
        wait: timedelta = timedelta(0)

    gate = gate_of([*TOOLS, Tool("lax", print, input=Lax)])
    [said] = verdict([A, {"tool": "lax", "args": {"parsed": ID, "plain": ID, "wait": ID}}], gate)
    assert "args.plain" in said


LOOP = {"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/a"}]}}, "$ref": "#/$defs/a"}


@pytest.mark.parametrize(
    ("schema", "path", "presence"),
    [
        ({"allOf": [{"properties": {"x": {}}}, {"properties": {"y": {}}, "required": ["y"]}]}, "y", "THERE"),
        ({"oneOf": [closed(x={}), closed(y={})]}, "x", "OPTIONAL"),
        ({"oneOf": [closed(x={}), closed(y={})]}, "z", "ABSENT"),
        ({"definitions": {"a/b": closed(x={})}, "$ref": "#/definitions/a~1b"}, "y", "ABSENT"),
        (closed(next={"$ref": "#"}), "next." * 500 + "x", "ABSENT"),
        (closed() | {"patternProperties": {"^x": {}}}, "x1", "THERE"),
        ({"properties": {"x": {}}, "additionalProperties": closed(y={})}, "any.z", "ABSENT"),
        ({"type": "array", "prefixItems": [closed(x={})], "maxItems": 1}, "1", "ABSENT"),
        ({"type": "array", "prefixItems": [closed(x={})], "items": closed(y={})}, "1.y", "THERE"),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/d", "d": {}} | closed(), "x", "THERE"),
        ({"$ref": "#anchor"}, "x", "THERE"),
        (LOOP, "x", "THERE"),
    ],
    ids=lambda value: value[:9] if isinstance(value, str) else "",
)
def test_a_path_is_followed_through_a_schema(schema, path, presence):
    outline = of_schema(schema)
    for key in path.split("."):
        outline, found = outline.part(key)
    assert found is Presence[presence]


def test_warnings_are_bounded_and_stay_out_of_the_log(caplog):
    plan = parse_plan({"steps": [use({f"secret{n}": "{{steps.a.output}}" for n in range(100)})]})
    with caplog.at_level(logging.INFO):
        accepted, *_ = GATE.examine(plan, None, TODAY, dict)
    assert accepted.warnings[MAX_WARNINGS:] == ("There are 80 more warnings.",)
    assert "secret0" in accepted.warnings[0] and "secret" not in caplog.text


def test_a_strict_principal_is_refused_for_a_warning_or_a_deprecation():
    principals = {name: {"token": name * 16, "allow": "*", "strict": name == "s"} for name in "sl"}
    gate = gate_of([*TOOLS, Tool("old", print, input=Payment, deprecated={})], principals=principals)
    for step in (use("{{steps.a.output}}"), {"tool": "old"}):
        plan = parse_plan({"steps": [step]})
        assert len(gate.examine(plan, "l", TODAY, dict)[0].warnings) == 1
        with pytest.raises(Refusal, match=r"steps\[0\].*\(strict\)"):
            gate.examine(plan, "s", TODAY, dict)


def test_a_procedure_is_checked_against_its_input_when_the_configuration_loads(tmp_path):
    (tmp_path / "nap.yaml").write_text("steps: [{sleep: '${inputs.second}'}]")
    (tmp_path / "planward.yaml").write_text("procedures: {nap: {file: nap.yaml, input: {properties: {seconds: {}}}}}")
    with pytest.raises(PlanwardError, match=r'nap.yaml: steps\[0\].sleep: .* Did you mean "seconds"\?'):
        load_config(tmp_path / "planward.yaml", secrets=False)


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"arguments": {}}, '"args"?'),
        ({"parameters": {}}, '"args"?'),
        ({"dependsOn": []}, '"needs"?'),
        ({"if": "true"}, '"when"?'),
        ({"forEach": []}, '"for_each"?'),
        ({"retry": {"max_attempts": 3}}, '"max"?'),
        ({"on_failure": "retry"}, "write retry: 3."),
        ({"on_failure": "retry", "needs": []}, "write retry: 3."),
        ({"on_failure": "abort"}, '"stop"?'),
        ({"args": {"v": "${a.id}"}}, "${steps.a.output.id}?"),
        ({"args": {"v": "${steps.a.id}"}}, "${steps.a.output.id}?"),
        ({"args": {"v": "${steps.a.result.id}"}}, '"output"?'),
        ({"args": {"v": "${cents}"}}, "${inputs.cents}?"),
    ],
)
def test_hints_know_the_words_of_other_formats(fields, hint):
    with pytest.raises(PlanwardError) as refusal:
        verdict([A, {"tool": "echo", **fields}])
    assert str(refusal.value).endswith(hint)


def test_a_model_is_asked_only_a_few_times_about_a_long_list():
    asked = []

    class Counted(BaseModel):
        ids: Annotated[list[int], BeforeValidator(lambda ids: asked.append(len(ids)) or ids)]

    said = verdict(
        [{"tool": "many", "args": {"ids": ["${plan_id}"] * 500}}], gate_of([Tool("many", print, input=Counted)])
    )
    assert said[-1] == "warning There are 480 more warnings." and len(asked) < 20
