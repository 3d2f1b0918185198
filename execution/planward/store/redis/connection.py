"""The connection to Redis: atomic batches, retries while Redis is away, and its clock.

Other packages hold a connection only to pass it to an operation. `redis` and the `execute` methods are this package's
own, which tests/unit/test_store_boundary.py checks.
"""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from itertools import chain
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

import hiredis
import redis
import tenacity

from planward.contracts.errors import PlanwardError
from planward.store.interface import CLOCK_SLACK, Mark
from planward.store.redis import pools, refusals, sockets
from planward.store.redis.keys import CONFIRMATIONS, EPOCH, EPOCHS, NOTHING, REPLICAS, Key
from planward.store.redis.url import Address

log = logging.getLogger(__name__)

T = TypeVar("T")

_SCRIPTS = {file.name.removesuffix(".lua"): file.read_bytes() for file in (files(__package__) / "lua").iterdir()}
_SCRIPTS["commit"] = b"".join(map(_SCRIPTS.pop, ("buffer", "epoch", "turns", "commit")))
_SHAS = {name: hashlib.sha1(text).hexdigest() for name, text in _SCRIPTS.items()}

# A primary cannot tell a replica that has died from one that has been promoted in its place. So one that has gone is
# waited for until Sentinel would have demoted this primary (about 11 s), or a Cluster would have stopped it.
REPLICA_MISSED_FOR = 15.0
_REPLICAS_KNOWN_FOR = 0.5  # seconds after a commit has counted them

_MOST_BYTES_SHARED, _MOST_WORDS_SHARED = 64_000, 1000  # a larger batch goes alone, and holds up no other

ANY = "*"  # in `Batch.strings`: read the key for ENTRY, and compare it with nothing
_STRINGS_CHANGED, _COMMITTED = 0, 1  # as in the script

_BLOCKING = {"BLMOVE", "BLMPOP", "BRPOP"}

# Transient errors: an outage, a restart, a full memory, or a failover or a migration (ConnectionErrors, from `pools`).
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


@dataclass(slots=True)
class Batch:
    """Writes that are made together, and only if all that was expected still holds.

    An `urgent` batch is taken even by a Redis that is out of memory, so its kind must be bounded in number.
    `counts` is what it adds to the epoch's count of commits. With 0 or 1 it learns the store's `mark`, and with 1 a
    worker notices if the store loses it. `lua/commit.lua` has the commands that are not Redis's own.

    A batch that `can_share` may go in one script with other threads' batches. It must have no `guards`, which would
    not see the writes that the script still buffers. Its first write must be one that a full Redis refuses, since
    Redis lets all the rest of a script through once it has written.
    """

    strings: dict[str, str | None] = field(default_factory=dict)  # what these keys are expected to hold, or ANY
    guards: list[tuple[str, tuple[object, ...]]] = field(default_factory=list)
    writes: list[tuple[object, ...]] = field(default_factory=list)
    urgent: bool = False
    estimated_now: float | None = None
    counts: int | None = None
    at_least: Mark | None = None
    mark: Mark | None = None
    can_share: bool = False
    taken: list[bytes] = field(default_factory=list)  # gets the message that a TAKE has found
    strings_held: bool = False  # part of the answer, as `mark` is

    def expect(self, value: object, *command: object) -> None:
        self.guards.append(("" if value is None else str(value), command))

    def write(self, *command: object) -> None:
        self.writes.append(command)


class _Verdict(NamedTuple):
    result: int | bytes | list[bytes]  # one of the script's verdicts, an error's text, or what a commit has taken
    mark: Mark | None


class Connection:
    """`timeout` is how many seconds to keep trying while Redis is away. A worker's is endless."""

    def __init__(self, url: str, timeout: float) -> None:
        self.address = Address(url)
        self._sockets = sockets.shared(url, self.address, self)
        self.redis = self._sockets.client
        self._endless = timeout == float("inf")
        self.skew = 0.0  # a rehearsal's clock runs this far ahead of Redis's
        self._ahead = float("-inf")  # Redis's clock is ahead of the monotonic one by at least this
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=tenacity.wait_exponential(multiplier=0.02, max=0.2),
            stop=tenacity.stop_after_delay(timeout),
            reraise=True,
        )

    def prefixed(self, key: Key) -> str:
        """The key as Redis knows it, for the few commands that do not go through this class."""
        return self.address.key_prefix + key

    def channel(self, family: Callable[[str], Key], plan_id: str) -> str:
        """A server's databases share their channels, so the name says which is meant."""
        return self.prefixed(family(f"{self.address.db}:{plan_id}"))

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
        return self.with_retry(lambda: self._send(command))

    def execute_text(self, *command: Any) -> str | None:
        reply: str | None = self.execute(*command)
        return reply

    def execute_raw(self, *command: Any) -> Any:
        """For a queue, whose entries need not be text."""
        return self.with_retry(lambda: self._send(command, NEVER_DECODE=True))

    def execute_many(self, *commands: tuple[Any, ...]) -> list[Any]:
        """The replies to several commands, as of one moment."""
        return self.with_retry(lambda: self._send_many(commands))

    def execute_in_order(self, *commands: tuple[Any, ...]) -> list[Any]:
        """In one round trip, but others' commands may come between them. On a Cluster the first must have a key."""

        def talk(socket: Any) -> list[Any]:
            socket.send_packed_command([b"".join(hiredis.pack_command(self._with_prefix(one)) for one in commands)])
            return [self.redis.parse_response(socket, command[0]) for command in commands]

        return self.with_retry(lambda: self._sockets.exchange(talk))

    def execute_unless_away(self, *commands: tuple[Any, ...]) -> list[Any] | None:
        """As `execute_many`, but with None for an error or an outage, which it does not wait out."""
        try:
            return _reconnecting(lambda: self._send_many(commands))
        except redis.RedisError:
            return None

    def execute_script(self, name: str, keys: list[Key], args: list[Any]) -> Any:
        talk = partial(_evaluate, name, self._script_call(name, keys, args))
        return self.with_retry(lambda: self._sockets.exchange(talk))

    def execute_wait(self, wait: tuple[Any, ...], least: tuple[int, ...], read: tuple[Any, ...]) -> bool:
        """Whether `read` finds something, and the WAIT or WAITAOF that follows it counts at `least` so many copies."""

        def talk(reads: list[tuple[Any, ...]], socket: Any) -> list[bool]:
            # WAIT covers the writes of its own socket. So this one writes, after the commit, on a server that has it.
            # The deletion gets that write past a Redis that is out of memory.
            words = self._read_call([("DEL", NOTHING), ("INCR", CONFIRMATIONS), *reads])
            socket.send_packed_command(socket.pack_commands([("EVAL", _SCRIPTS["read"], *words[2:]), wait]))
            found, copies = socket.read_response()[2:], socket.read_response()
            counts = copies if isinstance(copies, list) else [copies]
            is_enough = all(count >= needed for count, needed in zip(counts, least, strict=True))
            return [is_enough and one is not None for one in found]

        def exchange(reads: list[tuple[Any, ...]]) -> list[bool]:
            return _reconnecting(lambda: self._sockets.exchange(partial(talk, reads), "confirmations"))

        try:
            return bool(self._sockets.confirmations.ask(wait, read, exchange))
        except redis.RedisError as error:
            if not _is_transient(error):
                log.warning("Redis at %s refuses to confirm a commit, as `durability` asks: %s", self.address, error)
            return False

    def execute_batch(self, batch: Batch) -> bool:
        """False on a conflict. If a reply was lost, the conflict may be with this very batch."""
        words, verdict = self._words_of(batch), None
        # Only workers share. A client would wait longer than its timeout behind an exchange that hangs.
        if batch.can_share and self._endless and not sockets.has_reserved_socket() and _is_small(words):
            # The error may be another batch's, or a full Redis, which takes an urgent one. So each is sent again alone.
            with suppress(Exception):
                verdict = self._sockets.commits.ask(None, words, self._commit)
        result, batch.mark = verdict or self.with_retry(lambda: self._commit([words], is_urgent=batch.urgent)[0])
        if isinstance(result, bytes):
            error = pools.error_in_script(result.decode(errors="replace"))
            raise self._failure(error) from error
        if isinstance(result, list):
            batch.taken += result
            result = _COMMITTED
        batch.strings_held = result != _STRINGS_CHANGED
        if result != _COMMITTED and batch.strings_held and batch.estimated_now:
            self._ahead = float("-inf")
        return result == _COMMITTED

    def execute_urgent(self, *writes: tuple[object, ...]) -> None:
        """An `urgent` batch that expects nothing."""
        self.execute_batch(Batch(writes=list(writes), urgent=True))

    def try_batch(self, batch: Batch) -> bool:
        """For writes that can be done without. False also if Redis is full or away, which it does not wait out."""
        try:
            return self._commit([self._words_of(batch)])[0].result == _COMMITTED
        except redis.RedisError:
            return False

    def count_replicas(self) -> int:
        """Those that are online or have only just gone. Right after a commit this takes no round trip."""
        if time.monotonic() > self._sockets.replicas_at + _REPLICAS_KNOWN_FOR:
            self.execute_batch(Batch(urgent=True, counts=0))
        return self._sockets.replicas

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
            _reconnecting(lambda: self._send(("PING",)))
        except redis.RedisError as error:
            raise PlanwardError("store_unavailable", f"Redis does not answer: {error}") from None

    def close(self) -> None:
        self._sockets.leave(self)

    def _words_of(self, batch: Batch) -> list[Any]:
        """As `lua/commit.lua` takes a batch, but with no prefix yet."""
        estimate = batch.estimated_now and millis(batch.estimated_now - self.skew)
        words: list[Any] = [0, estimate or 0, estimate + millis(CLOCK_SLACK) if estimate else 0]
        words += ("" if batch.counts is None else batch.counts, *(batch.at_least or ("", 0)))
        words += (len(batch.strings), len(batch.guards))
        for key, text in batch.strings.items():
            words += (key, text or "")
        for expected, command in batch.guards:
            words += (expected, len(command), *command)
        for command in batch.writes:
            words.append(len(command))
            words += command
        words[0] = len(words)
        return words

    def _commit(self, batches: list[list[Any]], *, is_urgent: bool = False) -> list[_Verdict]:
        words, seen = tuple(chain.from_iterable(batches)), self._sockets.epochs_seen
        declared = [EPOCH, EPOCHS, REPLICAS, NOTHING, *self._keys_in([words])]

        def talk(socket: Any) -> Any:
            head = [int(is_urgent), seen.get(socket, ""), millis(REPLICA_MISSED_FOR)]
            call = self._script_call("commit", declared, head) + self._with_prefix(words)
            reply = _evaluate("commit", call, socket, is_raw=True)  # a queue's entries need not be text
            reply[0] = reply[0].decode()
            if reply[0]:
                seen[socket] = reply[0]
            return reply

        epoch, commits, replicas, results = self._sockets.exchange(talk)
        if epoch:
            self._sockets.replicas, self._sockets.replicas_at = replicas, time.monotonic()
        mark = Mark(epoch, commits) if epoch else None
        return [_Verdict(result, mark) for result in results]

    def _send(self, command: tuple[Any, ...], **options: Any) -> Any:
        # Any node of a Cluster answers a command with no key. So one with a key goes first, and fails on a wrong node.
        is_keyless = self.address.is_cluster and not self._keys_in([command])
        commands = [("EXISTS", NOTHING), command] if is_keyless else [command]

        def talk(socket: Any) -> Any:
            socket.send_packed_command(socket.pack_commands(map(self._with_prefix, commands)))
            if is_keyless:
                socket.read_response()
            return self.redis.parse_response(socket, command[0], **options)

        return self._sockets.exchange(talk, "blocking" if command[0] in _BLOCKING else "commands")

    def _send_many(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        replies = self._sockets.exchange(partial(_evaluate, "read", self._read_call(commands)))
        parsers = self.redis.response_callbacks
        return [
            parsers[name](reply) if (name := command[0]) in parsers else reply
            for command, reply in zip(commands, replies, strict=True)
        ]

    def _read_call(self, commands: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
        words = [word for command in commands for word in (len(command), *self._with_prefix(command))]
        return self._script_call("read", self._keys_in(commands), words)

    def _script_call(self, name: str, keys: list[Key], args: list[Any]) -> tuple[Any, ...]:
        if self.address.is_cluster and NOTHING not in keys:
            # A script that began while its slot migrates could fail halfway, at a key that it had deleted or that has
            # moved. Redis does not begin one that names a missing key.
            keys = [*keys, NOTHING]
        return ("EVALSHA", _SHAS[name], len(keys), *map(self.prefixed, keys), *args)

    def _keys_in(self, commands: Iterable[tuple[Any, ...]]) -> list[Key]:
        """Those that a script must declare. Only a Cluster needs that, so other servers are spared the work."""
        if not self.address.is_cluster:
            return []
        return list(dict.fromkeys(word for command in commands for word in command if type(word) is Key))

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
        if prefix := self.address.key_prefix:
            return tuple(prefix + part if type(part) is Key else part for part in command)
        return command


def _is_small(words: list[Any]) -> bool:
    return len(words) < _MOST_WORDS_SHARED and sum(map(length_hint, words)) < _MOST_BYTES_SHARED


def _reconnecting(operation: Callable[[], T]) -> T:
    """For what must not wait out an outage. A socket may have been closed while it was idle, which is none."""
    try:
        return operation()
    except redis.ConnectionError:
        return operation()


def _evaluate(script: str, words: tuple[Any, ...], socket: Any, *, is_raw: bool = False) -> Any:
    try:
        socket.send_packed_command([hiredis.pack_command(words)])
        return socket.read_response(disable_decoding=is_raw)
    except redis.exceptions.NoScriptError:
        socket.send_command("EVAL", _SCRIPTS[script], *words[2:])
        return socket.read_response(disable_decoding=is_raw)


def _is_transient(error: BaseException) -> bool:
    if refusals.explain(error):
        return False
    return isinstance(error, _AWAY) or any(word in str(error) for word in ("MISCONF", "BUSY ", "OOM "))
