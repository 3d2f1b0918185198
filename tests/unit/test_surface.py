"""The Python API, commands, routes, messages, plan format, settings and journal format only ever grow."""

from typing import get_args

from planward.machine import events
from support import surface


def test_nothing_that_was_promised_is_gone_and_nothing_is_promised_by_accident():
    promised, offered = set(surface.FILE.read_text().splitlines()), set(surface.facts())

    assert sorted(promised - offered) == [], "Programs that were written against a release rely on these."
    assert sorted(offered - promised) == [], "To promise these for good, run in tests/: python -m support.surface"


def test_every_event_has_a_wire_name_of_its_own():
    assert events.WIRE_NAMES.keys() == set(get_args(events.Event))
    assert len(set(events.WIRE_NAMES.values())) == len(events.WIRE_NAMES)
