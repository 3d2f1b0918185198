"""The connection to Redis: its one way to write, and how long to keep trying when Redis is away."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
import tenacity
from redis.backoff import NoBackoff
from redis.retry import Retry

from planward.contracts.errors import PlanwardError
from planward.contracts.values import encode

T = TypeVar("T")

SOCKET_TIMEOUT = 5.0

# Trouble that passes: an outage, a restart, a failover or a full memory.
AWAY = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.OutOfMemoryError,
    redis.exceptions.MasterDownError,
)


def millis(seconds: float) -> int:
    return round(seconds * 1000)


def connect(url: str) -> redis.Redis:
    try:
        return redis.Redis.from_url(
            url,
            decode_responses=True,
            protocol=2,
            socket_timeout=SOCKET_TIMEOUT,
            socket_connect_timeout=SOCKET_TIMEOUT,
            max_connections=10_000,
            retry=Retry(NoBackoff(), 0),  # only `persist` repeats a command, and only one that is safe to repeat
        )
    except ValueError:
        raise PlanwardError(
            "invalid_config", "The Redis URL must look like redis://host:6379/0, rediss://… or unix:///path."
        ) from None


@dataclass
class Batch:
    """Writes that are made together, and only if all that was expected still holds."""

    guards: list[tuple[str, list[str]]] = field(default_factory=list)
    writes: list[list[str]] = field(default_factory=list)

    def expect(self, value: object, *command: object) -> None:
        self.guards.append(("" if value is None else str(value), [str(part) for part in command]))

    def write(self, *command: object) -> None:
        self.writes.append([str(part) for part in command])


class Connection:
    """`patience` is how many seconds to keep trying while Redis is away. A worker's is endless."""

    def __init__(self, url: str, patience: float) -> None:
        self.url, self.redis = url, connect(url)
        self.skew = 0.0  # a rehearsal's clock runs this far ahead of Redis's
        self._scripts = {
            name: self.redis.register_script((files(__package__) / "lua" / f"{name}.lua").read_text())
            for name in ("commit", "renew")
        }
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_passes),
            wait=tenacity.wait_exponential(multiplier=0.02, max=0.2),
            stop=tenacity.stop_after_delay(patience),
            reraise=True,
        )

    @property
    def address(self) -> str:
        """Where Redis is, with no password."""
        url = urlsplit(self.url)
        return url.path if url.scheme == "unix" else url.netloc.rpartition("@")[2]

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
            raise PlanwardError("store_unavailable", f"Redis at {self.address} is unavailable: {error}") from error

    def call(self, *command: Any) -> Any:
        return self.persist(lambda: self.redis.execute_command(*command))

    def call_raw(self, *command: Any) -> Any:
        """For a queue, whose entries need not be text."""
        return self.persist(lambda: self.redis.execute_command(*command, NEVER_DECODE=True))

    def read(self, *commands: tuple[Any, ...]) -> list[Any]:
        """The replies to several commands, as of one moment."""

        def run() -> list[Any]:
            with self.redis.pipeline() as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                return pipeline.execute()

        return self.persist(run)

    def script(self, name: str, keys: list[str], args: list[Any]) -> Any:
        return self.persist(lambda: self._scripts[name](keys, args))

    def commit(self, batch: Batch) -> bool:
        """False on a conflict. If a reply was lost, the conflict may be with this very batch."""
        return bool(self.script("commit", [], [encode(batch.guards), encode(batch.writes)]) == "committed")

    def now(self) -> float:
        return self.seconds_of(self.call("TIME"))

    def seconds_of(self, time: tuple[int, int]) -> float:
        """A reply to TIME, to the millisecond."""
        return (time[0] * 1000 + time[1] // 1000 + millis(self.skew)) / 1000

    def close(self) -> None:
        self.redis.close()


def _passes(error: BaseException) -> bool:
    if isinstance(error, redis.AuthenticationError):
        return False
    return isinstance(error, AWAY) or any(word in str(error) for word in ("MISCONF", "NOREPLICAS", "BUSY ", "OOM "))
