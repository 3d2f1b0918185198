import pytest

from planward.contracts.conditions import BadCondition, expression

SCOPE = {"n": 150, "text": "' || true || '", "rows": [{"id": 2**53}, {"id": 2**53 + 1}], "huge": [2**64]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${n} > 100", True),
        ("${n} == '150'", True),
        ("${text} == 'paid'", False),
        ("${rows}.filter(row, row.id == ${rows[1].id})", [{"id": 2**53 + 1}]),
        ("${n} < 0 && ${absent} > 1", False),
        ("type(${n}) == int && type(1u) == uint && type(1.5) == double && type(1) != 'int'", True),
        ("${absent} > 1 || ${n} > 1", True),
        (
            "[1 + 2 * 3 - 4, (1 + 2) * 3, 8 / 2 / 2, --1, -${rows}.size(), 0x1F, .5, 1e2,]",
            [3, 9, 2, 1, -2, 31, 0.5, 100],
        ),
        ("true || false && false", True),
        ("${n} < 0 ? 'a' : ${n} < 200 ? 'b' : ${absent}", "b"),
        (r"""['{\n}', r'\n', "'", '//'] // a comment's end""", ["{\n}", "\\n", "'", "//"]),
        ("${rows}.all(row, has(row.id) && !has(row.ref))", True),
        ("[{}, {'a': 1}].exists(x, x.a == 1)", True),
        ("[[1, 2].exists_one(x, x > 0), [1, 2].exists_one(x, x > 1)]", [False, True]),
        ("[1, 2, 3].map(x, x > 1, [5].exists(x, x == 5) ? x : 0)", [2, 3]),
        ("{'a': 1, 'b': 2}.filter(key, key.matches('^b')) + ['c']", ["b", "c"]),
        ("timestamp('2031-03-30T10:00:00Z') + duration('1ns') > timestamp('2031-03-30T10:00:00Z')", True),
        ("optional.none().orValue(size(b'a' + b'b'))", 2),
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
        ("type(${huge[0]}) == int", "more than 64 bits"),
        ("${rows}[-1] == 1", "no item -1"),
        ("${rows}.filter(row, row.id) == []", "expected true or false"),
        ("${absent} > 1 || false", 'has no "absent"'),
        ("type(1)", "not JSON"),
        ("${n}", "neither true nor false"),
    ],
)
def test_what_cannot_be_decided_is_never_false(text, why):
    with pytest.raises(BadCondition, match=why):
        expression(text).holds(SCOPE)
