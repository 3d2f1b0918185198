"""The quick ways to write and read a value give just what the general ones do, since keys are made of them."""

import json
from typing import Any

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel

from planward.contracts.equality import Fields, Spelling, Unordered
from planward.contracts.values import DecimalText, encode
from planward.tools.schemas import instances

TEXT = st.text(st.characters(codec=None, exclude_categories=()), max_size=8)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=10)


def result_of(write):
    try:
        return write()
    except (TypeError, ValueError) as error:
        return type(error)


@given(VALUES, st.booleans())
@example([1e16, 1e-7, 1e-5, -0.0, 2**64, -(10**40), "\ud800\x7f\u2028"], False)
@example(
    Fields({"b": Unordered([DecimalText("1.0")]), "a": Spelling.of("x", "y"), "\U0001f600": (), "\uffff": 1}), True
)
@example({1: 2, None: 3}, False)
@example({"a": {1, 2}}, False)
@example([float("nan")], True)
def test_a_value_is_written_as_the_json_module_writes_it(value, sort_keys):
    options = {"ensure_ascii": False, "allow_nan": False, "separators": (",", ":"), "sort_keys": sort_keys}
    assert result_of(lambda: encode(value, sort_keys=sort_keys)) == result_of(lambda: json.dumps(value, **options))


class Flat(BaseModel):
    required: Any
    zero: float = 0
    large: Any = 10**23
    flag: Any = True
    text: str | None = ""


ANYTHING = st.sampled_from([0, 0.0, 1, 1.0, True, False, None, "", "a", 1e23, 10**23])
OPTIONAL = {
    "zero": st.sampled_from([0, -0.0, 2.5]),
    "large": ANYTHING,
    "flag": ANYTHING,
    "text": st.none() | st.just(""),
}


@given(st.fixed_dictionaries({"required": ANYTHING}, optional=OPTIONAL))
def test_a_flat_model_is_read_as_any_other(args):
    model, place = Flat.model_validate(args), instances.Place("base64", runs_own_code=False)
    quick = instances._of_flat_model(model, args, place)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(instances, "_of_flat_model", lambda *_: None)
        general = instances.value_of(model, args, place)
    assert (encode(quick), encode(quick.counted), vars(quick)) == (
        encode(general),
        encode(general.counted),
        vars(general),
    )
