import pytest

from planward.contracts.conditions import BadCondition, expression

SCOPE = {"n": 150, "text": "' || true || '", "rows": [{"id": 2**53}, {"id": 2**53 + 1}], "huge": [2**64]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${n} > 100", True),
        ("${n} == '150'", False),
        ("${text} == 'paid'", False),
        ("${rows}.filter(row, row.id == ${rows[1].id})", [{"id": 2**53 + 1}]),
        ("${n} < 0 && ${absent} > 1", False),
        ("type(${n}) == int", True),
    ],
)
def test_values(text, expected):
    assert expression(text).evaluate(SCOPE) == expected


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("${n} >", "not a CEL expression"),
        ("'${text}' == 'paid'", "inside quotes"),
        ("${text} == paid", '"paid" has no value'),
        ("${n > 1", "not a reference"),
    ],
)
def test_mistakes_show_before_any_value_is_known(text, why):
    with pytest.raises(BadCondition, match=why):
        expression(text)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("${absent} > 1", 'has no "absent"'),
        ("${rows}.exists(row, row.ref == 1)", "cannot be evaluated"),
        ("${text} > 1", "cannot be evaluated"),
        ("${n} / 0 == 1", "division by zero"),
        ("${huge} == [1]", "more than 64 bits"),
        ("${n}", "neither true nor false"),
    ],
)
def test_what_cannot_be_decided_is_never_false(text, why):
    with pytest.raises(BadCondition, match=why):
        expression(text).holds(SCOPE)
