"""A rehearsal runs a plan with stubs in place of its tools, and skips every wait."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from planward.testing import Rehearsal

HERE = Path(__file__).parent


@pytest.fixture
def rehearsal() -> Iterator[Rehearsal]:
    with Rehearsal(HERE / "planward.yaml") as rehearsal:
        yield rehearsal


def test_a_full_shelf_needs_no_order(rehearsal: Rehearsal) -> None:
    rehearsal.stub("shelf.count", {"units": 10, "missing": 0})

    plan = rehearsal.run(HERE / "plan.yaml")

    assert plan.status == "success"
    assert rehearsal.calls("supplier.order") == []


def test_an_order_whose_reply_is_lost_is_sent_again(rehearsal: Rehearsal) -> None:
    rehearsal.stub("shelf.count", {"units": 7, "missing": 3})
    rehearsal.fault("supplier.order", "lost_reply")

    plan = rehearsal.run(HERE / "plan.yaml")

    assert plan.status == "success"
    assert rehearsal.calls("supplier.order") == [{"item": "lamp", "units": 3}] * 2
