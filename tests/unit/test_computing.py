"""What a plan's expression gives as a value, in the worker and in the confined process alike."""

import decimal
import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from ruamel.yaml import YAML

from planward.contracts.conditions import BadCondition, bounded_expression, expression
from planward.contracts.durations import parse_duration
from planward.contracts.values import DecimalText
from planward.tools.cel_sandbox import CelSandbox

SCOPE = {
    "lines": [
        {"name": "tea", "qty": 3, "price": "19.90", "cents": 450, "discount": None, "ship": {"city": "Tromsø"}},
        {"name": "pot", "qty": "1", "price": 0.1, "cents": 3001, "discount": "2.50", "ship": None},
        {"name": "🍰", "qty": 2.0, "price": " 5 ", "cents": 0},
    ],
    "order": {"note": None, "count": 0, "memo": "", "gift": False, "tags": [], "at": "2031-03-30T12:00:00+02:00"},
    "amount": DecimalText("19.90"),
    "rates": {"NO": 25},
}
confined = partial(CelSandbox().execute, seconds=5)


@pytest.fixture(params=["in process", "confined"])
def compute(request):
    if request.param == "in process":
        return lambda text, scope=SCOPE: bounded_expression(text).evaluate(scope)
    return lambda text, scope=SCOPE: bounded_expression(f"[].all(x, x) ? ({text}) : 0").evaluate(scope, confined)


def types(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return type(value), [types(item) for item in items]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[0.1 + 0.2, 19.90 * 3, '19.90' * 3, 8 / 2, 7 / 2.0, 10.0 / 3 * 3]", [0.3, 59.7, 59.7, 4, 3.5, 10]),
        ("[sum(['19.90', '0.10']), sum('19.90', 0.2), sum([]), [1, 2].sum()]", [20, 20.1, 0, 3]),
        ("sum(${lines}.map(l, l.cents))", 3451),
        ("sum(${lines}.map(l, l.qty * l.price - default(l.discount, 0)).map(t, round(t * 1.25, 2)))", 84.13),
        ("sum([[[1, 2], [3]], [[4]]].map(a, sum(a.map(b, sum(b.map(c, c * 2))))))", 20),
        ("sum(['12345678901234567.89', '0.02'])", "12345678901234567.91"),
        ("[${amount}, {'a': ${amount}}]", ["19.90", {"a": "19.90"}]),
        ("[round(2.5), round(-2.5), round(0.49), round(-0.4), round('19.50'), round(7)]", [3, -3, 0, 0, 20, 7]),
        ("[round(2.675, 2), round(-1.005, 2), round(10.0 / 3, 2), round(1250, -2)]", [2.68, -1.01, 3.33, 1300]),
        ("[round(7 / 2), round(3451 * 25 / 100), round(10 / 3, 2), round(19.999, 2) / 8]", [4, 863, 3.33, 2.5]),
        ("[int(7 / 2), round(int(7 / 2) * 1.5), 7 % 2, double(7) / 2]", [3, 5, 1, 3.5]),
        ("[min(3, 1.5, '2'), max(['9', '10']), max(${lines}.map(l, l.price)), min([4])]", [1.5, 10, 19.9, 4]),
        ("max(${order.at}, '2031-03-30T11:00:00Z', timestamp('2030-01-01T00:00:00Z'))", "2031-03-30T11:00:00Z"),
        ("[min('2031-10-01', '2031-09-30'), max(duration('1h'), duration('2d'))]", ["2031-09-30", "PT48H"]),
        ("join(${lines}.map(l, l.name), ', ')", "tea, pot, 🍰"),
        ("[join([], ','), join(['010', '5']), ['a', 'b'].join('-')]", ["", "0105", "a-b"]),
        ("join([1, 0.1 + 0.2, 1e-7, ${amount}, true, duration('90s')], ' ')", "1 0.3 0.0000001 19.90 true PT1M30S"),
        ("[string('10') + '5', 'No. ' + '10' + '5', ${amount} + '0.10']", ["105", "No. 105", 20]),
        ("[default(${absent}, 1), default(${order.note}, 2), default(${order.note.a}, ${absent}, 3)]", [1, 2, 3]),
        ("[default(${order.count}, 1), default(${order.memo}, 1), default(${order.gift}, 1)]", [0, "", False]),
        ("[default(1, 1 / 0), default(${absent}, null), default(${absent}.a[0], 2)]", [1, None, 2]),
        ("${lines}.map(l, default(l.ship.city, '?'))", ["Tromsø", "?", "?"]),
        ("[default(${rates}['SE'], 0), default(${lines}.filter(l, l.cents > 9000)[0].name, '-')]", [0, "-"]),
        ("[b'\\xff\\xfe', 1u]", ["//4=", 1]),
        ("${order.at} + duration('1ns')", "2031-03-30T12:00:00.000000001+02:00"),
        ("[duration('0s'), duration('-1.5s'), duration('PT1H0.000000001S')]", ["PT0S", "-PT1.5S", "PT1H0.000000001S"]),
        ("[duration('1h 30m'), duration('1h2d'), duration('4.35h')]", ["PT1H30M", "PT49H", "PT4H21M"]),
        ("[duration(1.001), string(-duration('90s')), string(false)]", ["PT1.001S", "-1m30s", "false"]),
        ("[duration(90), duration('P1DT2H'), duration('-PT1.5S')]", ["PT1M30S", "PT26H", "-PT1.5S"]),
    ],
)
def test_a_value_is_exact_and_plain_json(compute, text, expected):
    with decimal.localcontext(prec=2):  # as a tool may have left it
        value = compute(text)
    assert value == expected and types(value) == types(expected) == types(json.loads(json.dumps(value)))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("10.0 / 3", r"never end.*round\(x, 2\)"),
        ("join([10.0 / 3])", "never end"),
        ("7 / 2", r"remainder.*round\(a / b\).*int\(a / b\)"),
        ("round(1) + 7 / 2", "remainder"),
        ("'Total: ' + ('19.90' + '0.10')", r"sum\(a, b\) to add"),
        ("sum([1, null])", r"item 1 is null. Use default"),
        ("sum([1, 'n/a'])", "item 1 is text that is not one"),
        ("sum([''])", "item 0 is text"),
        ("sum([true])", "item 0 is true or false"),
        ("sum(['1,000.50'])", "comma"),
        ("sum(${order.note})", "a list or several values, and got null"),
        ("max([])", "empty list"),
        ("max('$9', '$10')", "numbers or times"),
        ("min('2031-03-30', ${order.at})", "one kind"),
        ("round(null)", "this is null"),
        ("round(1, 0.5)", "whole number"),
        ("round(1, 999999999)", "from -100 to 100"),
        ("round('1e999999999')", "too many digits"),
        ("sum(['1e-999999999', 1])", "too many digits"),
        ("max('1e999999999', 1)", "too many digits"),
        ("join(['a', null], ',')", "item 1 is null"),
        ("join([[1]], ',')", "item 0 is a list"),
        ("join(',', ['a'])", "join takes a list"),
        ("default(${order.note})", "default takes"),
        ("default(${absent}, ${gone})", 'has no "gone"'),
        ("default(sum(${lines}.map(l, l.tax)), 0)", 'has no "tax"'),
        ("default(${rates}[${order}.country], 0)", 'has no "country"'),
        ("[double('NaN')]", "not JSON"),
        ("double('inf')", "not JSON"),
        ("type(1)", "not JSON"),
        ("int", "not JSON"),
        ("optional.none()", "not JSON"),
        ("{1: 'a'}", "keys must be text"),
        ("duration('2months')", "not a duration"),
        ("duration('99999999999h')", "at most 1,000 years"),
        ("duration(1.0 / 3)", "whole number of nanoseconds"),
        ("string(10.0 / 3)", "never end"),
        ("${order.note} + 1", "null and a number. Use default"),
        ("'Order ' + 5", "string.. or join"),
    ],
)
def test_what_would_be_a_guess_is_refused(compute, text, why):
    with pytest.raises(BadCondition, match=why):
        compute(text)


@given(st.decimals(-(10**20), 10**20, places=4), st.integers(-3, 5))
def test_rounding_agrees_with_decimal(value, places):
    rounded = bounded_expression("round(${x}, ${places})").evaluate({"x": str(value), "places": places})
    assert Decimal(str(rounded)) == value.quantize(Decimal(1).scaleb(-places), decimal.ROUND_HALF_UP)


def test_a_computed_time_is_read_by_plans_and_tools(compute):
    wait, until = compute("[timestamp('2031-04-02T10:00:00.25Z') - ${order.at}, ${order.at} + duration('1d')]")
    assert parse_duration(wait) == TypeAdapter(timedelta).validate_python(wait) == timedelta(days=3, seconds=0.25)
    assert TypeAdapter(datetime).validate_python(until) == datetime(2031, 3, 31, 10, tzinfo=UTC)


@pytest.mark.parametrize("parse", [bounded_expression, expression])
def test_conditions_and_rules_have_the_functions_and_keep_their_arithmetic(parse):
    assert parse("sum(${lines}.map(l, l.cents)) == 3451 && round(7 / 2) == 4 && default(${a}, true)").holds(SCOPE)
    assert parse("7 / 2 == 3 && '10' + '5' == '105' && 10.0 / 3 > 3.3 && [1].all(x, x / 2 == 0)").holds({}, confined)


@pytest.mark.parametrize("text", ["join(${many}, ${long})", "${many}.map(x, ${long})", "${many}.map(x, {${long}: 1})"])
def test_small_data_cannot_make_a_huge_value(compute, text):
    with pytest.raises(BadCondition, match="more than 16,000,000"):
        compute(text, {"many": [0] * 20_000, "long": "x" * 50_000})


def test_chained_maps_that_run_away_end_in_the_sandbox():
    doubling = bounded_expression("[[1]]" + ".map(x, [x, x])" * 60 + ".map(x, x == x)")
    with pytest.raises(BadCondition, match="condition_time"):
        doubling.evaluate({}, partial(confined, seconds=0.1))


def test_only_a_reference_that_default_can_replace_is_not_required():
    parsed = bounded_expression("default(${a}, (${b}.x)[${c}], ${d} + 1, ${e}) + [1].map(x, default(${f}, x))[0]")
    assert list(map(str, parsed.required)) == ["${c}", "${d}", "${e}"]


def test_a_value_that_is_too_large_is_not_taken_for_missing():
    with pytest.raises(BadCondition, match="come to more than"):
        bounded_expression("size(${a}) + size(default(${a}, ''))").evaluate({"a": "x" * 9_000_000})


def test_the_manuals_examples_give_their_values():
    page = (Path(__file__).parents[2] / "docs/reference/expressions.md").read_text()
    scope = {"inputs": YAML(typ="safe").load(re.search(r"```yaml(.*?)```", page, re.DOTALL)[1])}
    examples = dict(re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|$", page, re.MULTILINE))
    assert len(examples) >= 20
    assert {text: json.dumps(bounded_expression(text).evaluate(scope)) for text in examples} == examples
