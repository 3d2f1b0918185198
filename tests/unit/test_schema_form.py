"""Forms from schemas, laid out as HTML and read back as a browser would send them."""

import pytest

from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import encode
from planward.machine.masking import Mask
from planward.tools.schemas import schema_for
from planward.web.console.rendering import gist, templates
from planward.web.console.schema_form import ABSENT, SchemaForm
from support.forms import form_in
from support.invoice_tools import ARGS, Invoice

SCHEMA = schema_for(Invoice, "shop.invoice", is_input=True).json_schema()
PAGE = templates.from_string('{% from "schema_form.html" import field %}<form>{{ field(part, true) }}</form>')


def controls(schema, value, typed=None):
    return form_in(PAGE.render(part=SchemaForm("args", schema, value, typed or {}).part))[1]


def edited(*rounds, schema=SCHEMA, value=ARGS):
    """Each round fills in the page that the one before has led to."""
    shown, typed = value if value is ABSENT else Mask(["card"])(value), {}
    for changes in rounds:
        fields = controls(schema, shown, typed)
        assert changes.keys() - {"add"} <= fields.keys()
        typed = fields | changes
    return SchemaForm("args", schema, shown, typed, value)


def api_like(models=300, fields=60):
    """Models that all refer to each other, as in a large OpenAPI document."""

    def field(model, number):
        other = {"$ref": f"#/$defs/M{(model + number) % models}"}
        return [{"type": ["string", "null"]}, {"anyOf": [{"type": "string"}, other]}, {"items": other}][number % 3]

    made = {f"M{m}": {"properties": {f"f{n}": field(m, n) for n in range(fields)}} for m in range(models)}
    return {"$defs": made, "allOf": [{"$ref": "#/$defs/M0"}, {"required": ["f0"]}]}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (SCHEMA, ARGS),
        (SCHEMA, {"customer_id": "not a number", "lines": {}, "method": [1], "currency": "GBP", "urgent": 1}),
        ({}, ARGS | {"card": {"number": 1}, "rows": list(range(5000)), "big": 1e300, "nul": "\0\x85"}),
        (ExecutionPlan.model_json_schema(), {"steps": [{"steps": [{"tool": "a", "retry": 2, "args": {"x": ""}}]}]}),
        (api_like(), {"f1": {"f2": [{"f0": None}]}}),
    ],
)
def test_an_untouched_form_gives_back_exactly_what_it_was_given(schema, value):
    form = edited({}, {}, schema=schema, value=value)
    assert (encode(form.value), form.part.is_touched, form.problems) == (encode(value), False, [])
    assert len(controls(schema, value)) < 500


@pytest.mark.parametrize(
    ("typed", "changed"),
    [
        ({"args.customerId:text": "9007199254740995"}, {"customerId": 2**53 + 3}),
        ({"args.total:text": "0.1000000000000000000001"}, {"total": "0.1000000000000000000001"}),
        ({"args.memo:text": "a\nb"}, {"memo": "a\nb"}),
        ({"args.reference:text": "null"}, {"reference": "null"}),
        ({"args.reference:as": "string"}, {"reference": ""}),
        ({"args.coupon:text": "007"}, {"coupon": "007"}),
        ({"args.reference:as": "absent", "args.tag:as": "absent"}, {"reference": ABSENT, "tag": ABSENT}),
        ({"args.lines[0]:as": "absent"}, {"lines": ARGS["lines"][1:]}),
        ({"args.lines[1].price:text": "1"}, {"lines": [ARGS["lines"][0], ARGS["lines"][1] | {"price": "1"}]}),
        ({"args.method.card:text": "4111"}, {"method": ARGS["method"] | {"card": "4111"}}),
        ({"args.extra:more": '{"n": [1]}'}, {"extra": ARGS["extra"] | {"n": [1]}}),
    ],
)
def test_only_what_was_touched_changes(typed, changed):
    form = edited(typed, {})
    wanted = {name: value for name, value in (ARGS | changed).items() if value is not ABSENT}
    assert (encode(form.value), form.problems) == (encode(wanted), [])


def test_an_edited_text_keeps_its_kind_of_line_ends():
    assert edited({"args.body:text": "a\nc"}, schema={}, value={"body": "a\r\nb"}).value == {"body": "a\r\nc"}


def test_a_menu_has_an_enums_values_and_null():
    parts = {part.label: part for part in edited().part.parts}
    key = {(name, label): key for name, part in parts.items() for key, label in part.options.items()}
    assert list(parts["currency"].options.values()) == ["not given", "EUR", "USD"]
    chosen = {"currency": "USD", "urgent": "false", "coupon": "null"}
    form = edited({f"args.{name}:as": key[name, label] for name, label in chosen.items()})
    assert form.value == ARGS | {"currency": "USD", "urgent": False, "coupon": None}


def test_a_list_grows_and_a_union_changes_its_member():
    form = edited(
        {"add": "args.lines", "args.method:as": "object1"},
        {"args.lines[2].sku:text": "b", "args.lines[2].price:text": "2.50", "args.method.iban:text": "DE02"},
        {},
    )
    assert form.value["lines"] == [*ARGS["lines"], {"sku": "b", "price": "2.50"}]
    assert form.value["method"] == {"holder": "Zoë", "iban": "DE02", "kind": "transfer"}


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("args.customerId:text", "1,000", "args.customerId: Write a whole number"),
        ("args.customerId:text", "", "args.customerId: Write a whole number"),
        ("args.method.card:text", "•••1", "args.method.card: Leave the •••"),
        ("args.extra.a~2e~b~5b~0~5d~:text", "0.1000000000000000000001", "would be rounded"),
        ("args.extra.odd", '"a', "args.extra.odd: This is not JSON"),
        ("args.extra:more", '{"odd": 1}', "none that is given above"),
    ],
)
def test_what_cannot_be_read_is_named_and_kept(name, text, complaint):
    [problem] = edited({name: text}).problems
    assert complaint in str(problem)
    assert controls(SCHEMA, ARGS, {name: text})[name] == text


def test_long_arguments_in_a_list_keep_their_amounts_and_the_ends_of_their_ids():
    short = gist({"memo": "x" * 500, "ref": "order-" * 20 + "1042", "pay": {"cents": 9_000_000}, "rows": ["a"] * 99})
    assert short.startswith("pay.cents: 9000000, ") and '1042"' in short and len(short) < 230
