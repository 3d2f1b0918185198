"""Connection pools, for the store and Celery's transport alike. Only this file extends redis-py's internals."""

import re
from collections.abc import Callable
from typing import Any

import redis
from redis import sentinel
from redis.backoff import NoBackoff
from redis.retry import Retry

from planward.contracts.errors import did_you_mean, quoted
from planward.store.redis import refusals
from planward.store.redis.url import Address, spell_server

_SOCKET_TIMEOUT = 5.0
_SENTINEL_TIMEOUT = 2.0

# redis-py classifies an error by its first word. For an error in a script, Redis 6.2 puts that word mid-message, and
# no version says NOPERM.
_REPLACED = re.compile(r"^(UNBLOCKED|NOREPLICAS)|^Error running script .* -(READONLY|MASTERDOWN) ")
_FORBIDDEN = re.compile(r"^ACL failure in script|The user executing the script can't")


def client(address: Address) -> redis.Redis:
    return redis.Redis.from_pool(pool(address, decode_responses=True))


def pool(address: Address, on_disconnect: Callable[[Any], None] | None = None, **options: Any) -> redis.ConnectionPool:
    options |= (
        _socket_options(_SOCKET_TIMEOUT) | address.login | address.tls | {"db": address.db, "max_connections": 10_000}
    )
    if address.service:
        managed = sentinel.SentinelManagedSSLConnection if address.tls else sentinel.SentinelManagedConnection
        options["connection_class"] = _failover_aware(managed, on_disconnect)
        return sentinel.SentinelConnectionPool(address.service, _Sentinels(address), **options)
    if address.socket:
        local = _failover_aware(redis.UnixDomainSocketConnection, on_disconnect)
        return redis.ConnectionPool(local, path=address.socket, **options)
    [(host, port)] = address.servers
    remote = _failover_aware(redis.SSLConnection if address.tls else redis.Connection, on_disconnect)
    return redis.ConnectionPool(remote, host=host, port=port, **options)


def _socket_options(timeout: float) -> dict[str, Any]:
    retry = Retry(NoBackoff(), 0)  # only `Connection.with_retry` repeats a command, and only one that is safe to repeat
    return {"protocol": 2, "socket_timeout": timeout, "socket_connect_timeout": timeout, "retry": retry}


def _failover_aware(kind: Any, on_disconnect: Callable[[Any], None] | None) -> Any:
    class FailoverAware(kind):  # type: ignore[misc]
        """Disconnects from a server that may have been replaced, so that Sentinel or DNS is asked again."""

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                return super().read_response(*arguments, **options)
            except redis.ResponseError as error:
                if _FORBIDDEN.search(str(error)):
                    raise redis.exceptions.NoPermissionError(str(error)) from None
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
        self._options |= _socket_options(_SENTINEL_TIMEOUT)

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
            raise refusals.SentinelsRefuse(refused[0])
        raise sentinel.MasterNotFoundError(" ".join(unavailable + refused))
