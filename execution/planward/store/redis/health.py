"""What the guarantees require of the Redis server: that it keeps what it is given, and has room for it."""

import logging
import time
from typing import Any, NamedTuple

import redis

from planward.contracts.errors import PlanwardError
from planward.contracts.storage import Durability, Storage
from planward.machine.events import FORMAT
from planward.store.redis import keys, workers
from planward.store.redis.connection import Connection, millis

log = logging.getLogger(__name__)

_MEASURE_EVERY = 0.1


def info(connection: Connection, *sections: str) -> dict[str, Any]:
    return {name: fact for part in sections for name, fact in connection.execute("INFO", part).items()}


def settings(connection: Connection, pattern: str) -> dict[str, str]:
    """Those that match, of the ones that this server shows. A hosted one may show none."""
    try:
        return dict(connection.execute("CONFIG GET", pattern))
    except PlanwardError:
        return {}


def is_confined(connection: Connection) -> bool:
    """Whether the user's ACL keeps it from the settings, as it should on a shared server: passwords are among them."""
    try:
        connection.execute("CONFIG GET", "appendfsync")
    except PlanwardError as error:
        return isinstance(error.__cause__, redis.exceptions.NoPermissionError)
    return False


class Eviction(NamedTuple):
    """Redis's `maxmemory-policy` and `maxmemory`. Each is None if the server does not show it."""

    policy: str | None
    limit: int | None

    @property
    def forgets(self) -> bool:
        """A server that hides its limit is taken to have one."""
        return self.policy not in ("noeviction", None) and self.limit != 0


def eviction(connection: Connection) -> Eviction:
    facts = info(connection, "memory")
    shown = {} if {"maxmemory", "maxmemory_policy"} <= facts.keys() else settings(connection, "maxmemory*")
    limit = facts.get("maxmemory", shown.get("maxmemory"))
    return Eviction(facts.get("maxmemory_policy", shown.get("maxmemory-policy")), None if limit is None else int(limit))


def check(connection: Connection, fsync: bool) -> None:
    """Refuse a Redis on which the guarantees cannot hold."""
    found = eviction(connection)
    if found.forgets:
        raise PlanwardError(
            "invalid_config",
            f"Redis at {connection.address} evicts keys (maxmemory-policy {found.policy}), so it could forget a write. "
            "Set maxmemory-policy to noeviction.",
        )
    if found.policy is None:
        log.warning(
            "Redis at %s does not show its maxmemory-policy. If it evicts keys, it can forget a write. "
            "Make sure with your provider that the policy is noeviction.",
            connection.address,
        )
    if fsync:
        try:
            connection.execute("WAITAOF", 1, 0, 1)
        except PlanwardError as error:
            message = f"durability.fsync needs Redis 7.2 or later with appendonly yes: {error.__cause__}"
            raise PlanwardError("invalid_config", message) from None
    check_format(connection)


def check_access(connection: Connection) -> None:
    """Raises `invalid_config` if Redis refuses the URL's login or its prefix."""
    connection.execute("EXISTS", keys.FORMAT)


def check_format(connection: Connection, *, mark: bool = True) -> int:
    """The store's format. A later one is refused, and a new store is given this version's if it is to be `mark`ed."""
    if (found := connection.execute("GET", keys.FORMAT)) is None and mark:
        connection.execute("SET", keys.FORMAT, FORMAT, "NX")
    elif int(found or 0) > FORMAT:
        message = f"The store at {connection.address} has format {found}, and this Planward knows up to {FORMAT}."
        raise PlanwardError("newer_format", f"{message} Upgrade it.")
    return int(found or FORMAT)


def _is_durable(connection: Connection, wanted: Durability, command: str, key: keys.Key, *arguments: object) -> bool:
    """Wait until an earlier commit is on disk, on replicas, or both. The command finds something that it wrote."""
    replicas = connection.count_replicas() if wanted.replicas is None else wanted.replicas
    if not (wanted.fsync or replicas):
        return True
    least = (1, replicas) if wanted.fsync else (replicas,)
    wait = ("WAITAOF" if wanted.fsync else "WAIT", *least, max(1, millis(wanted.timeout.total_seconds())))
    return connection.execute_wait(wait, least, (command, key, *arguments))


def is_intent_durable(connection: Connection, wanted: Durability, token: str) -> bool:
    return _is_durable(connection, wanted, "ZSCORE", keys.TIMERS, token)


def confirm(
    connection: Connection, command: str, key: keys.Key, *arguments: object, storage: Storage | None = None
) -> None:
    """Call this before telling a sender or a person that something is stored, so that a failover cannot lose it."""
    if not _is_durable(connection, (storage or workers.storage(connection)).durability, command, key, *arguments):
        raise PlanwardError("store_unavailable", "Redis has taken this, but has not confirmed it as durable.")


class Memory(NamedTuple):
    """Bytes. A `limit` or a `watermark` of 0 is none."""

    used: int
    watermark: int
    limit: int

    @property
    def takes_plans(self) -> bool:
        return not self.watermark or self.used < self.watermark

    @property
    def takes_calls(self) -> bool:
        """Started plans get half of the room above the watermark. The rest is for the outcomes of their calls."""
        ceiling = self.limit if self.limit > self.watermark else self.watermark * 5 // 4
        return not self.watermark or self.used < (self.watermark + ceiling) // 2


def memory(connection: Connection, storage: Storage | None = None) -> Memory:
    facts = info(connection, "memory")
    used = max(0, facts.get("used_memory", 0) - facts.get("mem_not_counted_for_evict", 0))
    limit = facts.get("maxmemory", 0)
    return Memory(used, (storage or workers.storage(connection)).watermark(limit), limit)


class Gauge:
    """The store's memory and its settings, as of a moment ago."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._stale_at = connection, 0.0
        self._memory, self._storage = Memory(0, 0, 0), Storage()
        self._routed: dict[str, str] = {}
        self._has_workers = False

    def memory(self) -> Memory:
        if time.monotonic() >= self._stale_at:
            if self._stale_at:  # other threads can do with the last reading meanwhile
                self._stale_at = time.monotonic() + _MEASURE_EVERY
            self._storage, self._routed = workers.storage(self._connection), workers.routed(self._connection)
            self._has_workers = workers.any_living(self._connection)
            self._memory, self._stale_at = memory(self._connection, self._storage), time.monotonic() + _MEASURE_EVERY
        return self._memory

    def storage(self) -> Storage:
        self.memory()
        return self._storage

    def routed(self) -> dict[str, str]:
        self.memory()
        return self._routed

    def has_workers(self) -> bool:
        self.memory()
        return self._has_workers
