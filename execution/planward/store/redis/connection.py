"""The connection to Redis: atomic batches, retries while Redis is away, and its clock.

Other packages hold a connection only to pass it to an operation. `redis` and the `execute` methods are this package's
own, which tests/unit/test_store_boundary.py checks.
"""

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
from planward.store.interface import CLOCK_SLACK, Mark
from planward.store.redis import pools, refusals
from planward.store.redis.keys import EPOCHS, NOTHING, REPLICAS, Key
from planward.store.redis.url import Address

T = TypeVar("T")

_SCRIPTS = {file.name.removesuffix(".lua"): file.read_bytes() for file in (files(__package__) / "lua").iterdir()}
_SHAS = {name: hashlib.sha1(text).hexdigest() for name, text in _SCRIPTS.items()}

# A primary cannot tell a replica that has died from one that has been promoted in its place. So one that has gone is
# waited for until Sentinel would have demoted this primary (about 11 s), or a Cluster would have stopped it.
REPLICA_MISSED_FOR = 15.0
_REPLICAS_KNOWN_FOR = 0.5  # seconds after a commit has counted them

# Transient errors: an outage, a restart, a failover (which `pools` makes a ConnectionError) or a full memory.
_AWAY = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.OutOfMemoryError,
    redis.exceptions.MasterDownError,
)


def millis(seconds: float) -> int:
    return round(seconds * 1000)


def first_time(scored: list[str]) -> float:
    """The first score of a reply to ZRANGE … WITHSCORES, in seconds, or 0 if it is empty."""
    return float(scored[1]) / 1000 if scored else 0


@dataclass
class Batch:
    """Writes that are made together, and only if all that was expected still holds.

    An `urgent` batch is taken even by a Redis that is out of memory, so its kind must be bounded in number.
    One that `counts`, as 1 or 0, learns the store's `mark`. With 1, a worker notices if the store loses it.
    """

    guards: list[tuple[str, tuple[object, ...]]] = field(default_factory=list)
    writes: list[tuple[object, ...]] = field(default_factory=list)
    urgent: bool = False
    estimated_now: float | None = None
    counts: int | None = None
    at_least: Mark | None = None
    mark: Mark | None = None

    def expect(self, value: object, *command: object) -> None:
        self.guards.append(("" if value is None else str(value), command))

    def write(self, *command: object) -> None:
        self.writes.append(command)


class Connection:
    """`timeout` is how many seconds to keep trying while Redis is away. A worker's is endless."""

    def __init__(self, url: str, timeout: float) -> None:
        self.address = Address(url)
        self.redis = pools.client(self.address)
        self._endless = timeout == float("inf")
        self.skew = 0.0  # a rehearsal's clock runs this far ahead of Redis's
        self._idle: list[Any] = []  # sockets for scripts. The pool would probe one each time that it lent it.
        self._pid = os.getpid()
        self._ahead = float("-inf")  # Redis's clock is ahead of the monotonic one by at least this
        self._replicas, self._replicas_at = 0, float("-inf")
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_exponential(multiplier=0.02, max=0.2),
            stop=tenacity.stop_after_delay(timeout),
            reraise=True,
        )

    def prefixed(self, key: Key) -> str:
        """The key as Redis knows it, for the few commands that do not go through this class."""
        return self.address.prefix + key

    def with_retry(self, operation: Callable[[], T]) -> T:
        """Run an operation that is safe to repeat, until Redis answers or the timeout is over."""
        try:
            try:
                return operation()
            except redis.RedisError as error:
                if not _is_transient(error):
                    raise
            return self._retrying.copy()(operation)
        except redis.RedisError as error:
            raise self._failure(error) from error

    def execute(self, *command: Any) -> Any:
        return self.with_retry(lambda: self.redis.execute_command(*self._with_prefix(command)))

    def execute_text(self, *command: Any) -> str | None:
        reply: str | None = self.execute(*command)
        return reply

    def execute_raw(self, *command: Any) -> Any:
        """For a queue, whose entries need not be text."""
        return self.with_retry(lambda: self.redis.execute_command(*self._with_prefix(command), NEVER_DECODE=True))

    def execute_many(self, *commands: tuple[Any, ...]) -> list[Any]:
        """The replies to several commands, as of one moment."""
        words = [word for command in commands for word in (len(command), *self._with_prefix(command))]
        replies, parsers = self.execute_script("read", [], words), self.redis.response_callbacks
        return [
            parsers[name](reply) if (name := command[0]) in parsers else reply
            for command, reply in zip(commands, replies, strict=True)
        ]

    def execute_script(self, name: str, keys: list[Key], args: list[Any]) -> Any:
        words = ("EVALSHA", _SHAS[name], len(keys), *map(self.prefixed, keys), *args)
        return self.with_retry(lambda: self._evaluate(name, words))

    def execute_batch(self, batch: Batch) -> bool:
        """False on a conflict. If a reply was lost, the conflict may be with this very batch."""
        estimate = batch.estimated_now and millis(batch.estimated_now - self.skew)
        words: list[Any] = [estimate or 0, estimate + millis(CLOCK_SLACK) if estimate else 0, int(batch.urgent)]
        words += ("" if batch.counts is None else batch.counts, *(batch.at_least or ("", 0)))
        words += (millis(REPLICA_MISSED_FOR), len(batch.guards))
        for expected, command in batch.guards:
            words += (expected, len(command), *self._with_prefix(command))
        for command in batch.writes:
            words += (len(command), *self._with_prefix(command))
        committed, epoch, commits, replicas = self.execute_script("commit", [EPOCHS, NOTHING, REPLICAS], words)
        batch.mark = Mark(epoch, commits) if epoch else None
        if epoch:
            self._replicas, self._replicas_at = replicas, time.monotonic()
        if not committed and estimate:
            self._ahead = float("-inf")
        return bool(committed)

    def count_replicas(self) -> int:
        """Those that are online or have only just gone. Right after a commit this takes no round trip."""
        if time.monotonic() > self._replicas_at + _REPLICAS_KNOWN_FOR:
            self.execute_batch(Batch(urgent=True, counts=0))
        return self._replicas

    def now(self) -> float:
        return self.seconds_of(self.execute("TIME"))

    def seconds_of(self, reply: tuple[int, int]) -> float:
        """A reply to TIME, to the millisecond."""
        self._ahead = max(self._ahead, reply[0] + reply[1] / 1e6 - time.monotonic())
        return (reply[0] * 1000 + reply[1] // 1000 + millis(self.skew)) / 1000

    def estimate_time(self) -> float | None:
        """Redis's time with no round trip, for a batch to check. None if it has to be read first."""
        if (ahead := self._ahead) == float("-inf"):
            return None
        return (int((time.monotonic() + ahead) * 1000) + millis(self.skew)) / 1000

    def ping(self) -> None:
        """Tries only once, so that a readiness probe or a scrape gets its answer in time."""
        try:
            self.redis.ping()
        except redis.RedisError as error:
            raise PlanwardError("store_unavailable", f"Redis does not answer: {error}") from None

    def close(self) -> None:
        self.redis.close()

    def _evaluate(self, script: str, words: tuple[Any, ...]) -> Any:
        """Bypasses redis-py's client, which takes longer to send a command than a step takes to decide."""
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
            self._disconnect(socket)
            raise
        self._idle.append(socket)
        return reply

    def _disconnect(self, socket: Any) -> None:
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

    def _with_prefix(self, command: tuple[Any, ...]) -> tuple[Any, ...]:
        if prefix := self.address.prefix:
            return tuple(prefix + part if type(part) is Key else part for part in command)
        return command


def _is_transient(error: BaseException) -> bool:
    if refusals.explain(error):
        return False
    return isinstance(error, _AWAY) or any(word in str(error) for word in ("MISCONF", "BUSY ", "OOM "))
