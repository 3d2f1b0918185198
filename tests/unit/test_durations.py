from datetime import timedelta

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from planward.contracts.durations import LONGEST, parse_duration, spell_duration

examples = settings(max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("250ms", 0.25),
        ("8s", 8),
        ("1h30m", 5400),
        ("2d", 172800),
        ("1.5h", 5400),
        (" 1 minute 5 seconds ", 65),
        ("PT1M30S", 90),
        ("P1DT1H", 90000),
        ("12", 12),
        (0.5, 0.5),
        (0, 0),
        (timedelta(minutes=2), 120),
    ],
)
def test_spellings(written, seconds):
    assert parse_duration(written) == timedelta(seconds=seconds)


@pytest.mark.parametrize("written", ["", "soon", "-1s", "1h30", "1,5s", "1M", "12:30", "5 s!", "P", "nan", True, [1]])
def test_what_would_need_a_guess_is_refused(written):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(written)


@pytest.mark.parametrize("written", [-1, float("nan"), float("inf"), 10**400, "3651d"], ids=lambda v: str(v)[:9])
def test_range(written):
    with pytest.raises(ValueError, match="between 0 and 3650 days"):
        parse_duration(written)


def test_messages_use_the_largest_unit():
    assert [spell_duration(s) for s in (0.25, 8, 90, 7200, 86400)] == ["250ms", "8s", "1.5m", "2h", "1d"]


@seed(1)
@examples
@given(*[st.integers(0, 999)] * 5)
def test_units_add_up_in_both_notations(d, h, m, s, ms):
    expected = timedelta(days=d, hours=h, minutes=m, seconds=s, milliseconds=ms)
    assert parse_duration(f"{d}d{h}h{m}m{s}s{ms}ms") == expected
    assert parse_duration(f"P{d}DT{h}H{m}M{s}.{ms:03}S") == expected


@seed(2)
@examples
@given(st.timedeltas(timedelta(0), LONGEST))
def test_the_stored_seconds_read_back_exactly(duration):
    assert parse_duration(duration.total_seconds()) == duration


@seed(3)
@examples
@given(st.text("0123456789.-e PTSDmshd٣", max_size=12) | st.floats() | st.integers())
def test_anything_is_in_range_or_refused_in_words(written):
    try:
        assert timedelta(0) <= parse_duration(written) <= LONGEST
    except ValueError as error:
        assert "duration" in str(error)
