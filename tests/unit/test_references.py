import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from planward.contracts.references import BadReference, Reference, references_in, resolve, split

SCOPE = {"inputs": {"n": 42, "none": None, "rows": [{"b c": True}], "7": "seven", "trap": "${inputs.n}"}}

examples = settings(max_examples=60, deadline=None, database=None)
tricky = st.text('${}[]."\\ a1é\n', max_size=10)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | tricky,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(tricky, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${inputs.n}", 42),
        ("${inputs.none}", None),
        ('${inputs.rows[0]["b c"]}', True),
        ("${inputs.rows.0}", {"b c": True}),
        ("${inputs.7}", "seven"),
        ("#${inputs.n} ${inputs.none} ${inputs.rows}", '#42 null [{"b c":true}]'),
        ("${inputs.n}${inputs.n}", "4242"),
        ("$${inputs.n} costs $5", "${inputs.n} costs $5"),
        ("${inputs.trap}", "${inputs.n}"),
        ({"${inputs.n}": ["${inputs.n}", 1]}, {"${inputs.n}": [42, 1]}),
    ],
)
def test_filling_in(template, expected):
    assert json.dumps(resolve(template, SCOPE)) == json.dumps(expected)


@pytest.mark.parametrize("text", ["${", "${}", "${inputs.n", "${ inputs.n }", "${inputs.}", "${a[-1]}", "${a['b']}"])
def test_malformed(text):
    with pytest.raises(BadReference, match="is not a reference"):
        split(text)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("${inputs.row}", 'inputs has no "row". Did you mean "rows"?'),
        ("${inputs.rows[1]}", "inputs.rows has no 1."),
        ("${inputs.none.x}", 'inputs.none has no "x".'),
        ("${inputs.trap[0]}", "inputs.trap has no 0."),
        pytest.param("${inputs.rows." + "9" * 5000 + "}", "inputs.rows has no", id="endless index"),
    ],
)
def test_a_missing_value_is_named(text, why):
    with pytest.raises(BadReference) as caught:
        resolve(text, SCOPE)
    assert why in str(caught.value)


@seed(1)
@examples
@given(st.lists(tricky | st.integers(0, 3), max_size=4), values)
def test_any_path_can_be_written_and_reads_its_value_untouched(path, value):
    data = value
    for part in reversed(path):
        data = [None] * part + [data] if isinstance(part, int) else {part: data}
    reference = Reference(("inputs", *path))
    assert split(str(reference)) == [reference]
    assert json.dumps(resolve(str(reference), {"inputs": data})) == json.dumps(value)


@seed(2)
@examples
@given(st.lists(tricky, max_size=3).map("${".join))
def test_any_text_can_be_escaped(text):
    escaped = text.replace("${", "$${")
    assert (resolve(escaped, {}), list(references_in(escaped))) == (text, [])
