"""What all workers have counted: since the store was made, and in each recent minute, hour and day."""

import secrets
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from planward.contracts.errors import PlanwardError
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection

# What is counted, a word that narrows it, and a tool's `name@version`. The last two may be empty.
Count: TypeAlias = tuple[str, str, str]


class _Grain(NamedTuple):
    """Periods of `length` seconds, which answer for windows of up to `reach`."""

    length: int
    reach: int

    def key(self, number: int) -> keys.Key:
        return keys.counts(f"{self.length}:{number}")


_GRAINS = (_Grain(60, 3600), _Grain(3600, 86400), _Grain(86400, 30 * 86400))
_EVER = keys.counts("ever")
_NUMBER_KEPT = 86400


class Writer:
    """Adds one process's counts, for one thread at a time. Batches are numbered, so a repeated one counts once."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._added = connection, keys.counts_added(secrets.token_hex(8))
        self._number = 0
        self._unsent: Counter[Count] = Counter()
        self._unconfirmed: Batch | None = None

    def add(self, counts: Mapping[Count, int]) -> None:
        """If this raises, the counts are kept, and a later call adds those that Redis does not have yet."""
        self._unsent.update(counts)
        self._confirm()
        if self._unsent:
            self._unconfirmed, self._unsent = self._batch(self._connection.now()), Counter()
            self._confirm()

    def _confirm(self) -> None:
        if self._unconfirmed:
            self._connection.execute_batch(self._unconfirmed)  # it conflicts only with itself, after a lost reply
            self._unconfirmed = None

    def _batch(self, now: float) -> Batch:
        self._number += 1
        batch = Batch()
        batch.expect(0, "ZCOUNT", self._added, self._number, "+inf")
        batch.write("ZADD", self._added, self._number, "added")
        batch.write("EXPIRE", self._added, _NUMBER_KEPT)
        periods = {grain: grain.key(int(now // grain.length)) for grain in _GRAINS}
        for count, amount in self._unsent.items():
            for key in (_EVER, *periods.values()):
                batch.write("HINCRBY", key, " ".join(count), amount)
        for grain, key in periods.items():
            batch.write("EXPIRE", key, grain.reach + grain.length)
        return batch


def ever(connection: Connection) -> Counter[Count]:
    return _summed(connection, [_EVER])


def recent(connection: Connection, window: float) -> tuple[Counter[Count], float]:
    """The counts of the last `window` seconds, and since when: the start of the period that the window begins in."""
    grain = next((grain for grain in _GRAINS if 0 < window <= grain.reach), None)
    if grain is None:
        raise PlanwardError(
            "invalid_input", "A window is longer than zero and at most 30d, as long as counts are kept."
        )
    now = connection.now()
    first, last = int((now - window) // grain.length), int(now // grain.length)
    return _summed(connection, [grain.key(number) for number in range(first, last + 1)]), first * grain.length


def _summed(connection: Connection, periods: list[keys.Key]) -> Counter[Count]:
    total: Counter[Count] = Counter()
    for period in connection.execute_many(*(("HGETALL", key) for key in periods)):
        for field, amount in period.items():
            what, which, tool = field.split(" ", 2)
            total[what, which, tool] += int(amount)
    return total
