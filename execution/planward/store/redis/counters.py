"""What all workers have counted: since the store was made, and in each recent minute, hour and day."""

import json
import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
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
_EVER, _ANSWERED = keys.counts("ever"), keys.counts("answered")
_NUMBER_KEPT = 86400


class Failure(NamedTuple):
    """A call that went wrong, and where its plan's journal has it. It holds none of the plan's data."""

    at: float
    kind: str
    plan_id: str
    position: int
    token: str


@dataclass
class Latest:
    """By tool: its last error, and when its service last answered."""

    errors: dict[str, Failure] = field(default_factory=dict)
    answers: dict[str, float] = field(default_factory=dict)

    def update(self, later: "Latest") -> None:
        self.errors |= later.errors
        self.answers |= later.answers


class Writer:
    """Adds one process's counts, for one thread at a time. Batches are numbered, so a repeated one counts once."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._added = connection, keys.counts_added(secrets.token_hex(8))
        self._number = 0
        self._unsent: Counter[Count] = Counter()
        self._latest = Latest()
        self._unconfirmed: Batch | None = None

    def add(self, counts: Mapping[Count, int], latest: Latest | None = None) -> None:
        """If this raises, the counts are kept, and a later call adds those that Redis does not have yet."""
        self._unsent.update(counts)
        self._latest.update(latest or Latest())
        self._confirm()
        if self._unsent:
            self._unconfirmed, self._unsent, self._latest = self._batch(self._connection.now()), Counter(), Latest()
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
        for tool, at in self._latest.answers.items():
            batch.write("ZADD", _ANSWERED, "GT", at, tool)
        for tool, error in self._latest.errors.items():  # a sorted set, so that the latest of all workers' is kept
            batch.write("ZADD", key := _last_error(tool), error.at, json.dumps(error))
            batch.write("ZREMRANGEBYRANK", key, 0, -2)
            batch.write("EXPIRE", key, _GRAINS[-1].reach)
        return batch


def latest(connection: Connection, tools: list[str]) -> dict[str, tuple[Failure, float | None]]:
    """For each tool that has had an error: the last, and when it last answered, if that was later."""
    if not tools:
        return {}
    reads = (("ZRANGE", _last_error(tool), -1, -1) for tool in tools)
    answers, *errors = connection.execute_many(("ZMSCORE", _ANSWERED, *tools), *reads)
    found = {}
    for tool, answered, texts in zip(tools, answers, errors, strict=True):
        for error in (Failure(*json.loads(text)) for text in texts):
            found[tool] = error, float(answered) if float(answered or 0) > error.at else None
    return found


def _last_error(tool: str) -> keys.Key:
    return keys.counts(f"last-error:{tool}")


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
        for name, amount in period.items():
            what, which, tool = name.split(" ", 2)
            total[what, which, tool] += int(amount)
    return total
