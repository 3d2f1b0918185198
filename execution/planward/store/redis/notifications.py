"""How far each notification channel has got. Only ids are kept, so erasing a plan leaves nothing of it here.

The commit that opens an escalation gives it a higher number in OPENINGS, and the one that closes it takes it out. So
a channel that reads on from its `position` can skip none, and never sees one that was closed in time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from planward.contracts.messages import Escalation
from planward.store.redis import escalations, keys
from planward.store.redis.connection import Connection, millis

_PAGE = 200
_ABANDONED_AFTER = 30 * 86400  # the reminders of a channel that no worker has any more


@dataclass(frozen=True)
class Progress:
    position: int | None = None  # the last opening that is dealt with. A new channel has none.
    tried_at: float = 0
    pause: float = 0  # from then until the next notification
    failure: str | None = None
    failing_since: float | None = None


_PROGRESS = TypeAdapter(Progress)


def progress_of_all(connection: Connection) -> dict[str, Progress]:
    return {name: _PROGRESS.validate_json(text) for name, text in connection.execute("HGETALL", keys.CHANNELS).items()}


class Cursor:
    """One channel's."""

    def __init__(self, connection: Connection, channel: str) -> None:
        self._connection, self._channel, self._reminders = connection, channel, keys.reminders(channel)

    def look(self) -> tuple[float, Progress, int, bool]:
        """The time, the channel's progress, the number of the latest opening, and whether a reminder is due."""
        time, text, latest, first = self._connection.execute_many(
            ("TIME",),
            ("HGET", keys.CHANNELS, self._channel),
            ("GET", keys.OPENINGS_COUNT),
            ("ZRANGE", self._reminders, 0, 0, "WITHSCORES"),
        )
        now = self._connection.seconds_of(time)
        is_due = bool(first) and float(first[1]) <= millis(now)
        return now, _PROGRESS.validate_json(text or "{}"), int(latest or 0), is_due

    def opened(self, after: int | None, latest: int) -> list[str]:
        """A new channel gets all that are open, since those of release 1 have no number."""
        if after is not None:
            return list(self._connection.execute("ZRANGE", keys.OPENINGS, after + 1, latest, "BYSCORE"))
        every, later = self._connection.execute_many(
            ("ZRANGE", keys.OPEN_ESCALATIONS, 0, -1), ("ZRANGE", keys.OPENINGS, latest + 1, "+inf", "BYSCORE")
        )
        later = set(later)
        return [name for name in every if name not in later]

    def due(self, now: float) -> list[str]:
        return list(self._connection.execute("ZRANGE", self._reminders, 0, millis(now), "BYSCORE"))

    def still_open(self, ids: Sequence[str]) -> Iterator[Escalation]:
        for page in _pages(ids):
            are_open = escalations.open_among(self._connection, page)
            if names := [name for name in page if name in are_open]:
                yield from escalations.fetch(self._connection, names)

    def remind(self, ids: Sequence[str], seconds: float) -> None:
        due = millis(self._connection.now() + seconds)
        for page in _pages(ids):
            self._write(
                ("ZADD", self._reminders, *(word for name in page for word in (due, name))),
                ("PEXPIRE", self._reminders, millis(seconds + _ABANDONED_AFTER)),
            )

    def drop_reminders(self, ids: Sequence[str]) -> None:
        for page in _pages(ids):
            self._write(("ZREM", self._reminders, *page))

    def save(self, progress: Progress) -> None:
        self._write(("HSET", keys.CHANNELS, self._channel, _PROGRESS.dump_json(progress).decode()))

    def _write(self, *commands: tuple[object, ...]) -> None:
        """Urgent, or a full store would have a notification repeated without end."""
        self._connection.execute_urgent(*commands)


def _pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _PAGE] for start in range(0, len(ids), _PAGE))
