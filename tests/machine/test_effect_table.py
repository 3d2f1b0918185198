"""The table in effects/transitions.py as a whole. The other files here test what its rows do."""

from planward.machine.effects.transitions import TABLE
from support import effect_diagram


def test_the_manual_shows_the_table_as_it_is():
    page = effect_diagram.PAGE.read_text()
    assert "InDoubt --> NotMade" in page
    assert page == effect_diagram.current_page(), "Run `python -m support.effect_diagram` in tests/."


def test_no_row_is_hidden_by_an_earlier_one_with_no_condition():
    decided = set()
    for row in TABLE:
        cases = {(effect, row.saw) for effect in row.effects}
        assert cases - decided, row
        decided |= set() if row.condition else cases
