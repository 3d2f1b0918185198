"""How conditions compare and compute, in the worker and in the confined process alike."""

import decimal
from functools import partial

import pytest

from planward.contracts.conditions import BadCondition, expression
from planward.contracts.values import DecimalText
from planward.tools.cel_sandbox import CelSandbox

UUID = "6f1c2a9e-0b7d-4e55-9c3a-d2f8a1b4c7e0"
SCOPE = {
    "amount": DecimalText("19.90"),
    "fee": DecimalText("5.1"),
    "zero": DecimalText("0E-8"),
    "price": 19.99,
    "third": 1 / 3,
    "huge": 2**70 + 1,
    "coarse": 2.0**53,
    "id": UUID,
    "upper": UUID.upper(),
    "stock": {"1042": 3, UUID: 4, "2031-03-30T10:00:00Z": 5, "1.10": 6},
    "found": [{"id": "1042", "z": 1.0, "a": [DecimalText("1.50"), "1.50", 2**70, None, True, -0.0]}, {"id": "n/a"}],
}
_confinement = CelSandbox()


@pytest.fixture(params=["in process", "confined"])
def evaluate(request):
    if request.param == "in process":
        return lambda text: expression(text).evaluate(SCOPE)
    confined = partial(_confinement.execute, seconds=5)
    return lambda text: expression(f"[].all(x, x) ? ({text}) : 0").evaluate(SCOPE, confined)  # a loop is confined


def typed(value):
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else (type(value), repr(value))


EQUAL = [
    ("'0.00'", "0"),
    ("'1042'", "1042.0"),
    ("'01234'", "1234"),
    ("'1e3'", "1000"),
    ("'19.990'", "${price}"),
    ("${amount}", "19.9"),
    ("${amount}", "'19.9'"),
    ("${amount}", "'19.90'"),
    ("${zero}", "'0'"),
    ("${huge}", f"'{2**70 + 1}'"),
    ("${coarse}", str(2**53)),
    ("${third}", "1.0 / 3"),
    ("${id}", "${upper}"),
    ("'2031-03-30T12:00:00+02:00'", "'2031-03-30t10:00:00.000z'"),
    ("'2031-03-30T10:00:00'", "'2031-03-30 10:00:00.0'"),
    ("timestamp('2031-03-30T12:00:00+02:00')", "'2031-03-30T10:00:00Z'"),
    ("double('19.90')", "double('19.9')"),
    ("{'1042': 1}", "{1042: '1'}"),
]
UNEQUAL = [
    ("'01234'", "'1234'"),
    ("'1e3'", "'1000'"),
    ("'19.91'", "'19.9'"),
    ("'n/a'", "0"),
    ("''", "0"),
    ("null", "0"),
    ("true", "1"),
    ("'A'", "'a'"),
    ("'1000.00000000000000001'", "1000.0"),
    ("${huge}", f"'{2**70}'"),
    ("double('12345678901234567890')", "double('12345678901234567891')"),
    ("string('19.90')", "string('19.9')"),
    ("string(${id})", "string(${upper})"),
    ("'2031-03-30T10:00:00.000000001Z'", "'2031-03-30T10:00:00Z'"),
    ("'2031-02-30T10:00:00Z'", "'2031-02-30T10:00:00+00:00'"),
    ("['19.90', 'a']", "['19.9', 'b']"),
    ("{'a': 1}", "{'b': 1}"),
    ("{true: 1}", "{1: 1}"),
]
UNDECIDED = [
    ("'19.90'", "'19.9'", r"double\(a\) == double\(b\) for numbers, or string\(a\) == string\(b\)"),
    ("'1,000.00'", "1000", "comma"),
    ("'10' + '5'", "15", r"double\(a\) \+ double\(b\)"),
    ("${coarse}", str(2**53 + 1), "lost digits"),
]


def ways_to_ask(a, b):
    for x, y in ((a, b), (b, a)):
        yield from (f"{x} == {y}", f"!({x} != {y})", f"{x} in ['other', {y}]", f"[{y}].exists(item, item == {x})")
        yield f"{{'k': [{x}]}} == {{'k': [{y}]}}"


@pytest.mark.parametrize(("a", "b"), EQUAL + UNEQUAL)
def test_equality_has_one_answer_however_it_is_asked(evaluate, a, b):
    assert {evaluate(text) for text in ways_to_ask(a, b)} == {(a, b) in EQUAL}


@pytest.mark.parametrize(("a", "b", "remedy"), UNDECIDED)
def test_what_has_two_readings_is_an_error_however_it_is_asked(evaluate, a, b, remedy):
    for text in ways_to_ask(a, b):
        with pytest.raises(BadCondition, match=remedy):
            evaluate(text)


@pytest.mark.parametrize(
    "text",
    [
        "'1000.01' > 1000 && '999.99' < 1000 && '1000.00000000000000001' > 1000.0",
        "${amount} > ${fee} && ${amount} > '5'",
        "double('999') < double('1000') && string('999') > string('1000') && '2' > '1'",
        "'2031-03-30T11:00:00+02:00' < '2031-03-30T10:00:00Z'",
        "1042 in ${stock} && ${upper} in ${stock} && !(1043 in ${stock})",
        "[${stock}[1042], ${stock}[${upper}], ${stock}['2031-03-30T12:00:00+02:00'], ${stock}[1.1]] == [3, 4, 5, 6]",
        "'1.1' in ['1.10', '1.1'] && !(string('1.1') in ${stock})",
        "double(${amount}) == 19.9 && ${amount}.startsWith('19') && size(${amount}) == 5",
        "${price} * 100 == 1999 && 0.1 + 0.2 == 0.3 && 1.0 / 3 * 3 == 1",
    ],
)
def test_these_hold(evaluate, text):
    assert evaluate(text) is True


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("'999' > '1000'", r"double\(a\) > double\(b\)"),
        ("'1.1' in ${stock}", "as numbers and as text"),
        ("{'1.0': 1, '1.00': 2}[1]", "more than one"),
        ("${amount} > 'n/a'", "cannot compare a number with text"),
        ("true + 1", "cannot be applied"),
        ("1.5 / 0", "division by zero"),
        ("'1e999999999' * 2", "too many digits"),
        (" * ".join(["${huge}"] * 60), "too many digits"),
    ],
)
def test_these_are_refused(evaluate, text, why):
    with pytest.raises(BadCondition, match=why):
        evaluate(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("99 * 1.2", 118.8),
        ("int(${price} * 100)", 1999),
        ("[${amount} * 100, ${amount} + ${fee}, ${amount} + '0.1', -${amount}, '5' + 1]", [1990, 25, 20, -19.9, 6]),
        ("[7 / 2, -7 / 2, -7 % 2, 7 / 2.0, double(7) / 2, 1.0 / 3]", [3, -3, -1, 3.5, 3.5, 1 / 3]),
        ("${huge} + 1", 2**70 + 2),
        ("${huge} + 0.25", DecimalText(f"{2**70 + 1}.25")),
        ("[${amount} + ' EUR', '10' + '5', string(${amount}) + '0']", ["19.90 EUR", "105", "19.900"]),
        ("[string(${amount} * 2), string(${huge}), string(100)]", ["39.8", str(2**70 + 1), "100"]),
        ("${amount}", DecimalText("19.90")),
        ("${found}.filter(c, c.id == 1042)", SCOPE["found"][:1]),
    ],
)
def test_a_result_is_exact_and_data_is_not_retyped(evaluate, text, expected):
    with decimal.localcontext(prec=2):  # as a tool may have left it
        assert typed(evaluate(text)) == typed(expected)
