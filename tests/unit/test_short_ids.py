import pytest

from planward.ids import short_id


@pytest.mark.parametrize("limit", [20, 40, 60])
def test_long_ids_that_differ_at_the_end_stay_apart(limit):
    names = [f"refund-{'of-a-long-order-' * 8}{number}" for number in range(1000, 1100)]
    shown = {short_id(name, limit) for name in names}
    assert len(shown) == len(names)
    assert all(len(one) == limit and one.startswith("refund") for one in shown)
    assert short_id("x" * limit, limit) == "x" * limit
