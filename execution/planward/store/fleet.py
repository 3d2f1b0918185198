"""What workers tell Redis about themselves, and what they require of it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress

import redis

from planward.contracts.errors import PlanwardError
from planward.contracts.values import encode
from planward.machine.events import Identified
from planward.store import keys
from planward.store.connection import Batch, Connection, millis

_FORGET_AFTER = 30 * 86400  # a dead worker's leases, which date the end of its calls for a lookup's `settle`


def renew(connection: Connection, tokens: Iterable[str], lease: float) -> None:
    connection.script("renew", [keys.LEASES], [millis(lease), *tokens])


def beat(connection: Connection, worker: str, lease: float) -> None:
    """Say that a worker is here. A gap of half a lease in all workers' beats counts as an outage."""
    now = connection.now()
    batch = Batch()
    batch.write("SET", keys.STEADY_SINCE, millis(now), "NX")
    batch.write("PEXPIRE", keys.STEADY_SINCE, millis(lease / 2))
    batch.write("ZADD", keys.WORKERS, millis(now + lease), worker)
    batch.write("ZREMRANGEBYSCORE", keys.WORKERS, 0, millis(now))
    batch.write("ZREMRANGEBYSCORE", keys.LEASES, 0, millis(now - _FORGET_AFTER))
    connection.commit(batch)


def introduce(connection: Connection, tools: Iterable[str], signers: Mapping[str, Identified]) -> None:
    """Tell clients, which have no configuration, what tools there are and which tokens are one principal's."""
    batch = Batch()
    for tool in tools:
        batch.write("SADD", keys.TOOLS, tool)
    batch.write("DEL", keys.SIGNERS)
    for signer, known in signers.items():
        batch.write("HSET", keys.SIGNERS, signer, encode([known.principal, known.results]))
    connection.commit(batch)


def principal_of(connection: Connection, signer: str | None) -> Identified | None:
    if not (text := signer and connection.call("HGET", keys.SIGNERS, signer)):
        return None
    principal, results = json.loads(text)
    return Identified(principal, tuple(results))


def leave(connection: Connection, worker: str) -> None:
    with suppress(redis.RedisError):  # it is forgotten after a lease anyway
        connection.redis.zrem(keys.WORKERS, worker)


def count_workers(connection: Connection) -> int:
    return int(connection.call("ZCOUNT", keys.WORKERS, millis(connection.now()), "+inf"))


def check_server(connection: Connection, fsync: bool) -> None:
    """Refuse a Redis on which the guarantees cannot hold."""
    memory = connection.persist(lambda: connection.redis.info("memory"))
    if memory.get("maxmemory") and (policy := memory.get("maxmemory_policy")) != "noeviction":
        raise PlanwardError(
            "invalid_config",
            f"Redis at {connection.address} evicts keys (maxmemory-policy {policy}), so it could forget a write. "
            "Set maxmemory-policy to noeviction.",
        )
    if fsync:
        try:
            connection.call("WAITAOF", 1, 0, 1)
        except PlanwardError as error:
            message = f"durability.fsync needs Redis 7.2 or later with appendonly yes: {error.__cause__}"
            raise PlanwardError("invalid_config", message) from None


def is_durable(connection: Connection, token: str, fsync: bool, replicas: int, timeout: float) -> bool:
    """Wait until the intent whose lease is `token` is on disk, on replicas, or both."""
    # WAIT covers the writes of its own connection. So this one writes, after the intent, on a server that has it.
    wait = ("WAITAOF", 1, replicas) if fsync else ("WAIT", replicas)
    try:
        with connection.redis.pipeline(transaction=False) as pipeline:
            pipeline.zadd(keys.LEASES, {token: 1}, xx=True, incr=True)
            pipeline.execute_command(*wait, max(1, millis(timeout)))
            leased, confirmed = pipeline.execute()
    except redis.RedisError:
        return False
    local, copies = confirmed if fsync else (1, confirmed)
    return bool(leased is not None and local >= 1 and copies >= replicas)
