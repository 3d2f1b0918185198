"""A time axis on which a call of milliseconds and a wait of days can both be seen. Places are in percent."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

from planward.web.console.timeline import Span

_SHORTEST_CUT = 0.1  # seconds
_IDLE_PER_WORK = 4
_WIDEST_CUT, _ALL_CUTS = 12, 50
_NARROWEST_BAR = 0.5


class Stretch(NamedTuple):
    x: float
    width: float
    seconds: float


class Axis:
    """Time is to scale, except in its `cuts`: long stretches with no call in them, which get a fixed width."""

    def __init__(self, spans: Iterable[Span]) -> None:
        calls: Counter[float] = Counter()  # how many more run from each time on
        for span in spans:
            calls[span.start] += span.working
            calls[span.end] -= span.working
        self._times = sorted(calls) or [0.0]
        self.start, self.seconds = self._times[0], self._times[-1] - self._times[0]
        lengths = [end - start for start, end in pairwise(self._times)]
        running = list(accumulate(calls[time] for time in self._times))
        cut = _worth_cutting(lengths, [index for index in range(len(lengths)) if not running[index]])
        to_scale = sum(length for index, length in enumerate(lengths) if index not in cut)
        # With no call to make room for, a moment in a queue must not outweigh a wait of days.
        share = min(_WIDEST_CUT * len(cut), _ALL_CUTS) if any(running) else 100 - _WIDEST_CUT * bool(to_scale)
        each = share / len(cut) if cut else 0
        rest = 100 - each * len(cut)
        widths = [each if index in cut else length / to_scale * rest for index, length in enumerate(lengths)]
        self._places = [0.0, *accumulate(widths)]
        self.cuts = [Stretch(round(self._places[index], 2), round(each, 2), lengths[index]) for index in sorted(cut)]

    def bar(self, span: Span) -> Stretch:
        """Where one of the axis's spans lies. None is too narrow to see."""
        start, end = (self._places[bisect_right(self._times, time) - 1] for time in (span.start, span.end))
        width = max(end - start, _NARROWEST_BAR)
        return Stretch(round(min(start, 100 - width), 2), round(width, 2), span.seconds)


def _worth_cutting(lengths: list[float], idle: list[int]) -> set[int]:
    """The longest idle stretches, until none outweighs all the rest and the calls have a fair share."""
    waiting = sum(lengths[index] for index in idle)
    working, cut = sum(lengths) - waiting, set()
    for index in sorted(idle, key=lengths.__getitem__, reverse=True):
        length = lengths[index]
        if length < _SHORTEST_CUT or (2 * length <= waiting + working and waiting <= _IDLE_PER_WORK * working):
            break
        cut.add(index)
        waiting -= length
    return cut
