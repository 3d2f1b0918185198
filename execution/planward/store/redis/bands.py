"""The states of a timer. Its score is the start of a state's band plus a time, so one ZADD moves it from any to any."""

from typing import NamedTuple

_WIDTH = 10**14  # milliseconds, or 3,000 years


class Band(NamedTuple):
    start: int

    def score(self, seconds: float) -> int:
        return self.start + min(round(seconds * 1000), _WIDTH - 1)

    def time(self, score: str | float | None) -> float:
        """In seconds. It is 0 for no score, and for one in another band."""
        since_start = float(score or 0) - self.start
        return since_start / 1000 if 0 <= since_start < _WIDTH else 0

    def first_time(self, scored: list[str]) -> float:
        """Of a reply to ZRANGE … WITHSCORES."""
        return self.time(scored[1]) if scored else 0

    def between(self, earliest: float = 0, latest: float = _WIDTH) -> tuple[int, int]:
        """A range of scores, by default the whole band."""
        return self.score(earliest), self.score(latest)

    def first(self, count: int = 1, latest: float = _WIDTH) -> tuple[object, ...]:
        """What follows the key in a ZRANGE for its oldest members and their scores."""
        return *self.between(0, latest), "BYSCORE", "LIMIT", 0, count, "WITHSCORES"


DUE = Band(0)  # by when to send a wake-up. Format 1 has only this band.
SENT = Band(_WIDTH)  # its wake-up is on its way, by when it was sent
WAITING = Band(2 * _WIDTH)  # its wake-up waits for its turn, by since when
STOPPED = Band(3 * _WIDTH)  # it waits for a stop switch, by since when
LEASED = Band(4 * _WIDTH)  # in place of timers, the tokens of calls with no outcome yet, by when the lease ends
