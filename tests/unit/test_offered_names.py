import re

from hypothesis import given
from hypothesis import strategies as st

from planward.contracts.agent import offered_names


def test_a_name_that_fits_has_only_its_dots_changed():
    tools = ["bank.pay", "my-shop.get-order", "git.log__all", "a" * 64]
    assert list(offered_names(tools).values()) == ["bank__pay", "my-shop__get-order", "git__log__all", "a" * 64]


def test_no_tool_keeps_a_name_that_two_would_share():
    names = offered_names(["a.b", "a__b"])
    assert "a__b" not in names.values()
    assert len(set(offered_names([*names, names["a.b"]]).values())) == 3


@given(st.lists(st.from_regex(r"[a_](x{60})?[a_.-]{0,4}", fullmatch=True), unique=True))
def test_names_are_unique_and_fit_whatever_the_order(tools):
    names = offered_names(tools)
    assert len(set(names.values())) == len(tools)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names.values())
    assert offered_names(reversed(tools)) == names
