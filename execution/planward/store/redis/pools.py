"""Connection pools, for the store and Celery's transport alike. Only this file extends redis-py's internals."""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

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
_ASK_EVERY = 0.5  # seconds between questions to a Sentinel, while sockets are in use
_ANSWER_AWAITED = 0.1  # by the command that asks, so that a silent Sentinel holds up nothing
_LAG_LASTS = 30.0  # Sentinels that stay behind for longer have been set up afresh, and count from 0 again

# redis-py classifies an error by its first word. For an error in a script, Redis 6.2 puts that word mid-message, and
# no version says NOPERM.
_REPLACED = re.compile(r"^(UNBLOCKED|NOREPLICAS)|^Error running script .* -(READONLY|MASTERDOWN) ")
# What a Cluster's node says when the slot has moved, is moving or has no primary. `AskError` includes MOVED.
_REDIRECTS = (redis.exceptions.AskError, redis.exceptions.TryAgainError, redis.exceptions.ClusterDownError)
_REDIRECTED_IN_SCRIPT = re.compile(r"non local key|while the cluster is down|hash slot not served")
_FORBIDDEN = re.compile(r"^(ERR )?ACL failure in script|The user executing the script can't")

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
        finder = _Nodes(address) if address.is_cluster else _sentinels_of(address)
        kind = _following(managed, finder) if isinstance(finder, _Sentinels) else managed
        options["connection_class"] = _failover_aware(kind, on_disconnect, in_cluster=address.is_cluster)
        return sentinel.SentinelConnectionPool(address.service or address.key_prefix, finder, **options)
    if address.socket:
        local = _failover_aware(redis.UnixDomainSocketConnection, on_disconnect)
        return redis.ConnectionPool(local, path=address.socket, **options)
    [(host, port)] = address.servers
    remote = _failover_aware(redis.SSLConnection if address.tls else redis.Connection, on_disconnect)
    return redis.ConnectionPool(remote, host=host, port=port, **options)


def error_in_script(text: str) -> redis.ResponseError:
    """For one that a script has caught, and returned as text."""
    return (redis.exceptions.NoPermissionError if _FORBIDDEN.search(text) else redis.ResponseError)(text)


def socket_of(connection: Any) -> Any:
    """For a selector, to wait for it and for something else at once."""
    return connection._sock  # noqa: SLF001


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


def _following(kind: Any, sentinels: "_Sentinels") -> Any:
    class Following(kind):  # type: ignore[misc]
        """Leaves a primary once the Sentinels name another. After a planned failover it gives no error for 11 s."""

        def send_packed_command(self, *arguments: Any, **options: Any) -> None:
            self._leave_if_replaced()
            super().send_packed_command(*arguments, **options)

        def can_read(self, *arguments: Any, **options: Any) -> Any:
            self._leave_if_replaced()  # a subscriber sends nothing
            return super().can_read(*arguments, **options)

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            reply = super().read_response(*arguments, **options)
            self._leave_if_replaced()  # or the process could hear from the old primary after the new one
            return reply

        def _leave_if_replaced(self) -> None:
            if self.is_connected and (self.host, self.port) != sentinels.primary():
                self.disconnect()
                raise redis.ConnectionError("The Sentinels have named another primary.")

    return Following


class _Sentinels:
    """In place of redis-py's, which reports a wrong password, a wrong name and an election in the same way.

    All of a process's pools share one, so that they move to a new primary together.
    """

    def __init__(self, address: Address) -> None:
        self._servers, self._service = list(address.servers), address.service or ""
        self._options: dict[str, Any] = {"ssl": bool(address.tls), **address.tls, **address.sentinel_login}
        self._options |= _socket_options(_DISCOVERY_TIMEOUT) | {"decode_responses": True}
        self._primary: tuple[str, int] | None = None
        self._failovers, self._named_at, self._ask_at = 0, 0.0, 0.0
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock, self._is_asking = threading.Lock(), False
        self._clients = {server: redis.Redis(*server, **self._options) for server in self._servers}

    def primary(self) -> tuple[str, int] | None:
        """The one that they named last, which is a moment ago unless they are away."""
        with self._lock:
            if self._is_asking or time.monotonic() < self._ask_at:
                return self._primary
            self._is_asking = True
        asking = threading.Thread(target=self._ask_again, name="planward-sentinels", daemon=True)
        try:
            asking.start()
            asking.join(_ANSWER_AWAITED)
        except RuntimeError:  # no thread can be started, as when Python exits
            self._is_asking = False
        return self._primary

    def discover_master(self, service: str) -> tuple[str, int]:
        refused, unavailable = [], []
        for server in self._servers:
            name = f"Sentinel {spell_server(server)}"
            try:
                primaries, named = self._ask(server)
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
            elif not self._believe(found := (named[0], int(named[1])), primary["config-epoch"]):
                unavailable.append(f"{name} has not heard of the last failover.")
            else:
                self._servers = [server, *(other for other in self._servers if other != server)]
                return found
        if len(refused) > len(unavailable):  # so that one misconfigured Sentinel does not make a failover fatal
            raise refusals.DiscoveryRefused(refused[0])
        raise sentinel.MasterNotFoundError(" ".join(unavailable + refused))

    def _ask(self, server: tuple[str, int]) -> list[Any]:
        # Until a failover has ended, its leader lists the old primary, and names the new one only if asked like this.
        both = self._clients[server].pipeline(transaction=False)
        both.execute_command("SENTINEL MASTERS")
        both.execute_command("SENTINEL GET-MASTER-ADDR-BY-NAME", self._service)
        replies: list[Any] = both.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, redis.RedisError):
                raise reply
        return replies

    def _ask_again(self) -> None:
        try:
            with suppress(redis.RedisError):  # the primary may well be up
                self.discover_master(self._service)
        finally:
            self._ask_at, self._is_asking = time.monotonic() + _ASK_EVERY, False

    def _believe(self, primary: tuple[str, int], failovers: int) -> bool:
        with self._lock:
            now = time.monotonic()
            if primary != self._primary and failovers < self._failovers and now < self._named_at + _LAG_LASTS:
                return False
            self._primary, self._failovers, self._named_at, self._ask_at = primary, failovers, now, now + _ASK_EVERY
            return True


_sentinels: WeakValueDictionary[str, _Sentinels] = WeakValueDictionary()


def _sentinels_of(address: Address) -> _Sentinels:
    name = repr((address.servers, address.service, address.sentinel_login, address.tls))
    return _sentinels.get(name) or _sentinels.setdefault(name, _Sentinels(address))


def _after_fork() -> None:
    for sentinels in list(_sentinels.values()):
        sentinels.start_afresh()


os.register_at_fork(after_in_child=_after_fork)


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
