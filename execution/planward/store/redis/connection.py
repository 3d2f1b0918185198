"""The connection to Redis: its one way to write, and how long to keep trying when Redis is away."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, TypeVar

import hiredis
import redis
import tenacity

from planward.contracts.errors import PlanwardError
from planward.store.interface import CLOCK_SLACK
from planward.store.redis import pools, refusals
from planward.store.redis.keys import NOTHING, Key
from planward.store.redis.url import Address

T = TypeVar("T")

_SCRIPTS = {
    name: (files("planward.store.redis") / "lua" / f"{name}.lua").read_bytes()
    for name in ("commit", "read", "renew", "steady")
}
_SHAS = {name: hashlib.sha1(text).hexdigest() for name, text in _SCRIPTS.items()}

# Trouble that passes: an outage, a restart, a failover (which `pools` makes a ConnectionError) or a full memory.
AWAY = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.OutOfMemoryError,
    redis.exceptions.MasterDownError,
)


def millis(seconds: float) -> int:
    return round(seconds * 1000)


@dataclass
class Batch:
    """Writes that are made together, and only if all that was expected still holds.

    An `urgent` batch is taken even by a Redis that is out of memory, so its kind must be bounded in number.
    """

    guards: list[tuple[str, tuple[object, ...]]] = field(default_factory=list)
    writes: list[tuple[object, ...]] = field(default_factory=list)
    urgent: bool = False
    estimated_now: float | None = None

    def expect(self, value: object, *command: object) -> None:
        self.guards.append(("" if value is None else str(value), command))

    def write(self, *command: object) -> None:
        self.writes.append(command)


class Connection:
    """`patience` is how many seconds to keep trying while Redis is away. A worker's is endless."""

    def __init__(self, url: str, patience: float) -> None:
        self.address = Address(url)
        self.redis = pools.client(self.address)
        self._endless = patience == float("inf")
        self.skew = 0.0  # a rehearsal's clock runs this far ahead of Redis's
        self._idle: list[Any] = []  # sockets for scripts. The pool would probe one each time that it lent it.
        self._pid = os.getpid()
        self._ahead = float("-inf")  # Redis's clock is ahead of the monotonic one by at least this
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_passes),
            wait=tenacity.wait_exponential(multiplier=0.02, max=0.2),
            stop=tenacity.stop_after_delay(patience),
            reraise=True,
        )

    def name(self, key: Key) -> str:
        """The key as Redis knows it, for the few commands that do not go through this class."""
        return self.address.prefix + key

    def persist(self, operation: Callable[[], T]) -> T:
        """Run an operation that is safe to repeat, until Redis answers or patience runs out."""
        try:
            try:
                return operation()
            except redis.RedisError as error:
                if not _passes(error):
                    raise
            return self._retrying.copy()(operation)
        except redis.RedisError as error:
            raise self._failure(error) from error

    def call(self, *command: Any) -> Any:
        return self.persist(lambda: self.redis.execute_command(*self._spelled(command)))

    def text(self, *command: Any) -> str | None:
        reply: str | None = self.call(*command)
        return reply

    def call_raw(self, *command: Any) -> Any:
        """For a queue, whose entries need not be text."""
        return self.persist(lambda: self.redis.execute_command(*self._spelled(command), NEVER_DECODE=True))

    def read(self, *commands: tuple[Any, ...]) -> list[Any]:
        """The replies to several commands, as of one moment."""
        words = [word for command in commands for word in (len(command), *self._spelled(command))]
        replies, parsers = self.script("read", [], words), self.redis.response_callbacks
        return [
            parsers[name](reply) if (name := command[0]) in parsers else reply
            for command, reply in zip(commands, replies, strict=True)
        ]

    def script(self, name: str, keys: list[Key], args: list[Any]) -> Any:
        words = ("EVALSHA", _SHAS[name], len(keys), *map(self.name, keys), *args)
        return self.persist(lambda: self._evaluate(name, words))

    def apply(self, batch: Batch) -> bool:
        """False on a conflict. If a reply was lost, the conflict may be with this very batch."""
        estimate = batch.estimated_now and millis(batch.estimated_now - self.skew)
        words: list[Any] = [estimate or 0, estimate + millis(CLOCK_SLACK) if estimate else 0, len(batch.guards)]
        for expected, command in batch.guards:
            words += (expected, len(command), *self._spelled(command))
        # Redis judges a script by its first write, and always lets a deletion through.
        for command in [("DEL", NOTHING), *batch.writes] if batch.urgent else batch.writes:
            words += (len(command), *self._spelled(command))
        if not (committed := self.script("commit", [], words) == "committed") and estimate:
            self._ahead = float("-inf")
        return bool(committed)

    def now(self) -> float:
        return self.seconds_of(self.call("TIME"))

    def seconds_of(self, reply: tuple[int, int]) -> float:
        """A reply to TIME, to the millisecond."""
        self._ahead = max(self._ahead, reply[0] + reply[1] / 1e6 - time.monotonic())
        return (reply[0] * 1000 + reply[1] // 1000 + millis(self.skew)) / 1000

    def estimate(self) -> float | None:
        """Redis's time with no round trip, for a batch to check. None if it has to be read first."""
        if (ahead := self._ahead) == float("-inf"):
            return None
        return (int((time.monotonic() + ahead) * 1000) + millis(self.skew)) / 1000

    def close(self) -> None:
        self.redis.close()

    def _evaluate(self, script: str, words: tuple[Any, ...]) -> Any:
        """Past redis-py's client, whose way of sending a command costs more than a step's decision."""
        if self._pid != os.getpid():
            self._idle, self._pid = [], os.getpid()
        try:
            socket = self._idle.pop()
        except IndexError:
            socket = self.redis.connection_pool.get_connection()
        try:
            try:
                socket.send_packed_command([hiredis.pack_command(words)])
                reply = socket.read_response()
            except redis.exceptions.NoScriptError:
                socket.send_command("EVAL", _SCRIPTS[script], *words[2:])
                reply = socket.read_response()
        except BaseException:
            self._hang_up(socket)
            raise
        self._idle.append(socket)
        return reply

    def _hang_up(self, socket: Any) -> None:
        """The idle sockets go too, since they lead to the same server, which may have been replaced."""
        with suppress(IndexError):
            while True:
                socket.disconnect()
                self.redis.connection_pool.release(socket)
                socket = self._idle.pop()

    def _failure(self, error: redis.RedisError) -> PlanwardError:
        reason = refusals.explain(error)
        if not reason and isinstance(error, redis.ConnectionError | redis.TimeoutError):
            reason = refusals.wrong_scheme(self.address) or refusals.refused_certificate(self.address)
        if not reason:
            return PlanwardError("store_unavailable", f"Redis at {self.address} is unavailable: {error}")
        # A worker's URL was right when it started. It must keep its outcomes until Redis lets it in again.
        code = "store_unavailable" if self._endless else "invalid_config"
        return PlanwardError(code, f"Redis at {self.address} cannot be used. {reason}")

    def _spelled(self, command: tuple[Any, ...]) -> tuple[Any, ...]:
        if prefix := self.address.prefix:
            return tuple(prefix + part if type(part) is Key else part for part in command)
        return command


def _passes(error: BaseException) -> bool:
    if refusals.explain(error):
        return False
    return isinstance(error, AWAY) or any(word in str(error) for word in ("MISCONF", "BUSY ", "OOM "))
