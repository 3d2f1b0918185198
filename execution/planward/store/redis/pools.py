"""Connection pools, for the store and Celery's transport alike. Only this file extends redis-py's internals."""

import re
from collections.abc import Callable
from typing import Any

import redis
from redis import sentinel
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from planward.contracts.errors import did_you_mean, quoted
from planward.store.redis import refusals
from planward.store.redis.url import Address, spell_server

SOCKET_TIMEOUT = 5.0
_DISCOVERY_TIMEOUT = 2.0

# redis-py classifies an error by its first word. For an error in a script, Redis 6.2 puts that word mid-message, and
# no version says NOPERM.
_REPLACED = re.compile(r"^(UNBLOCKED|NOREPLICAS)|^Error running script .* -(READONLY|MASTERDOWN) ")
# What a Cluster's node says when the slot has moved, is moving or has no primary. `AskError` includes MOVED.
_REDIRECTS = (redis.exceptions.AskError, redis.exceptions.TryAgainError, redis.exceptions.ClusterDownError)
_REDIRECTED_IN_SCRIPT = re.compile(r"non local key|while the cluster is down|hash slot not served")
_FORBIDDEN = re.compile(r"^ACL failure in script|The user executing the script can't")

# A Cluster's nodes, by the ones that its URL names, which may all be down later. Celery makes new pools to reconnect.
_learned: dict[tuple[tuple[str, int], ...], list[tuple[str, int]]] = {}


def client(address: Address) -> redis.Redis:
    return redis.Redis.from_pool(pool(address, decode_responses=True))


def pool(address: Address, on_disconnect: Callable[[Any], None] | None = None, **options: Any) -> redis.ConnectionPool:
    options |= (
        _socket_options(SOCKET_TIMEOUT) | address.login | address.tls | {"db": address.db, "max_connections": 10_000}
    )
    if address.service or address.is_cluster:  # either way there is one server at a time, which others can name
        managed = sentinel.SentinelManagedSSLConnection if address.tls else sentinel.SentinelManagedConnection
        options["connection_class"] = _failover_aware(managed, on_disconnect, in_cluster=address.is_cluster)
        finder = _Nodes(address) if address.is_cluster else _Sentinels(address)
        return sentinel.SentinelConnectionPool(address.service or address.key_prefix, finder, **options)
    if address.socket:
        local = _failover_aware(redis.UnixDomainSocketConnection, on_disconnect)
        return redis.ConnectionPool(local, path=address.socket, **options)
    [(host, port)] = address.servers
    remote = _failover_aware(redis.SSLConnection if address.tls else redis.Connection, on_disconnect)
    return redis.ConnectionPool(remote, host=host, port=port, **options)


def _socket_options(timeout: float) -> dict[str, Any]:
    retry = Retry(NoBackoff(), 0)  # only `Connection.with_retry` repeats a command, and only one that is safe to repeat
    return {"protocol": 2, "socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": retry}


def _failover_aware(kind: Any, on_disconnect: Callable[[Any], None] | None, *, in_cluster: bool = False) -> Any:
    class FailoverAware(kind):  # type: ignore[misc]
        """Disconnects from a server that may have been replaced, so that Sentinel, Cluster or DNS is asked again."""

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                return super().read_response(*arguments, **options)
            except redis.ResponseError as error:
                if _FORBIDDEN.search(str(error)):
                    raise redis.exceptions.NoPermissionError(str(error)) from None
                if in_cluster and (isinstance(error, _REDIRECTS) or _REDIRECTED_IN_SCRIPT.search(str(error))):
                    # ASK is not followed: a commit needs all its keys on one node, so it waits for the migration's end.
                    self.disconnect()
                    raise redis.ConnectionError(f"The hash slot is moving or has no primary ({error}).") from None
                if not (isinstance(error, redis.ReadOnlyError) or _REPLACED.search(str(error))):
                    raise
                self.disconnect()
                raise redis.ConnectionError(str(error)) from None

        def disconnect(self, *arguments: Any, **options: Any) -> None:
            super().disconnect(*arguments, **options)
            if on_disconnect:
                on_disconnect(self)

    return FailoverAware


class _Sentinels:
    """In place of redis-py's, which reports a wrong password, a wrong name and an election in the same way."""

    def __init__(self, address: Address) -> None:
        self._servers = list(address.servers)
        self._options: dict[str, Any] = {"ssl": bool(address.tls), **address.tls, **address.sentinel_login}
        self._options |= _socket_options(_DISCOVERY_TIMEOUT)

    def discover_master(self, service: str) -> tuple[str, int]:
        refused, unavailable = [], []
        for server in self._servers:
            name = f"Sentinel {spell_server(server)}"
            try:
                with redis.Redis(*server, **self._options) as asked:
                    primaries = asked.sentinel_masters()
            except redis.RedisError as error:
                if reason := refusals.explain(error, "sentinel_username and sentinel_password"):
                    refused.append(f"{name}: {reason}")
                else:
                    unavailable.append(f"{name}: {error}")
                continue
            if not (primary := primaries.get(service)):
                known = did_you_mean(service, primaries) or f" It knows {quoted(list(primaries))}."
                refused.append(f"{name} knows no service {quoted(service)}.{known}")
            elif primary["is_sdown"] or primary["is_odown"]:
                unavailable.append(f"{name} says that the primary is down.")
            else:
                self._servers = [server, *(other for other in self._servers if other != server)]
                return primary["ip"], primary["port"]
        if len(refused) > len(unavailable):  # so that one misconfigured Sentinel does not make a failover fatal
            raise refusals.DiscoveryRefused(refused[0])
        raise sentinel.MasterNotFoundError(" ".join(unavailable + refused))


class _Nodes:
    """Finds the primary that has a key's slot in a Cluster, as the Sentinels find a service's."""

    def __init__(self, address: Address) -> None:
        self._seeds = tuple(address.servers)
        self._turn = 0
        self._options: dict[str, Any] = {"ssl": bool(address.tls), **address.tls, **address.login}
        self._options |= _socket_options(_DISCOVERY_TIMEOUT) | {"decode_responses": True}

    def discover_master(self, key: str) -> tuple[str, int]:
        slot, servers = key_slot(key.encode()), list(dict.fromkeys([*self._seeds, *_learned.get(self._seeds, ())]))
        refused, unavailable = [], []
        for _ in servers:
            server = servers[self._turn % len(servers)]
            try:
                return self._ask(server, slot)
            except redis.RedisError as error:
                self._turn += 1
                if reason := refusals.explain(error):
                    refused.append(f"Node {spell_server(server)}: {reason}")
                else:
                    unavailable.append(f"Node {spell_server(server)}: {error}")
        if len(refused) > len(unavailable):
            raise refusals.DiscoveryRefused(refused[0])
        raise sentinel.MasterNotFoundError(" ".join(unavailable + refused))

    def _ask(self, server: tuple[str, int], slot: int) -> tuple[str, int]:
        with redis.Redis(*server, **self._options) as asked:
            ranges, state = asked.execute_command("CLUSTER", "SLOTS"), asked.execute_command("CLUSTER", "INFO")
        if "cluster_state:fail" in state:  # it may be cut off from the others, and name a primary that was replaced
            raise redis.ConnectionError("It says that the Cluster is down.")
        # A node that has no name for another means the host at which it was asked itself.
        shards = [(first, last, [(node[0] or server[0], node[1]) for node in nodes]) for first, last, *nodes in ranges]
        _learned[self._seeds] = sorted({node for _, _, nodes in shards for node in nodes})
        for first, last, nodes in shards:
            if first <= slot <= last:
                return nodes[0]
        raise redis.ConnectionError(f"It knows no primary for hash slot {slot}.")
