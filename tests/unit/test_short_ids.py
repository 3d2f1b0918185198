import pytest

from planward.cli.views import listed
from planward.ids import short_id


@pytest.mark.parametrize("limit", [20, 40, 60])
def test_long_ids_that_differ_at_the_end_stay_apart(limit):
    names = [f"refund-{'of-a-long-order-' * 8}{number}" for number in range(1000, 1100)]
    shown = {short_id(name, limit) for name in names}
    assert len(shown) == len(names)
    assert all(len(one) == limit and one.startswith("refund") for one in shown)
    assert short_id("x" * limit, limit) == "x" * limit


def test_a_terminals_list_cuts_no_id_short():
    names = [f"pay[{number}]" for number in range(120, 130)]
    assert listed(names, 27) == "pay[120], pay[121], … (10 in all)"
    assert listed(names[:2], 27) == "pay[120], pay[121]"
