"""The other broker: where PLANWARD_BROKER_URL says that it is, and a look at its queues."""

import os
import ssl
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from planward.contracts.errors import PlanwardError, quoted
from planward.environment import expand_url
from planward.store.redis.url import Address

if TYPE_CHECKING:
    from planward.messaging.amqp import Link

VARIABLE = "PLANWARD_BROKER_URL"
UNAVAILABLE = "broker_unavailable"

_PORTS = {"amqp": 5672, "pyamqp": 5672, "amqps": 5671}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_FORM = "Write one URL like amqp://user:password@host:5672/vhost or amqps://…, with the password percent-encoded."


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    virtual_host: str
    user: str
    password: str = field(repr=False)
    tls: dict[str, Any] | None
    heartbeat: int

    def __str__(self) -> str:
        """With no credentials."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        vhost = "" if self.virtual_host == "/" else quote(self.virtual_host, safe="")
        return f"{'amqps' if self.tls else 'amqp'}://{host}:{self.port}/{vhost}"

    def connect(self, *, heartbeats: bool = True) -> "Link":
        from planward.messaging.amqp import Link  # kombu is slow to import, and most clients never need it

        return Link(self, heartbeats)


def configured(store: Address | None = None) -> Broker | None:
    """None when the variable is unset or names the store, which is by default at PLANWARD_REDIS_URL."""
    if not (url := os.environ.get(VARIABLE, "").strip()):
        return None
    try:
        parts = urlsplit(url)
        if parts.scheme.startswith(("redis", "sentinel", "unix", "valkey")):
            if _is_the_store(url, store):
                return None
            raise _invalid("It names a Redis that is not the store. Give it RabbitMQ's amqp:// URL, or unset it.")
        # A raw /, ? or # in a password would make the rest of it a host or a path, which errors show.
        strays = "@" in parts.path + parts.query + parts.fragment or "://" in url.partition("://")[2]
        if parts.scheme not in _PORTS or not parts.hostname or strays:
            raise _invalid(_FORM)
        parts.hostname.encode("idna")  # as a socket will
        return _read(parts, parts.hostname)
    except ValueError:  # its message may quote the URL
        raise _invalid(_FORM) from None


def address() -> str | None:
    """That of the other broker, with no credentials."""
    return str(other) if (other := configured()) else None


def _is_the_store(url: str, store: Address | None) -> bool:
    try:
        named = Address(url)
        store = store or Address(expand_url(os.environ.get("PLANWARD_REDIS_URL", ""), "The Redis URL"))
    except PlanwardError:
        return False
    return (str(named), named.db) == (str(store), store.db)


def _read(url: SplitResult, host: str) -> Broker:
    options, secure = dict(parse_qsl(url.query)), url.scheme == "amqps"
    known = ("heartbeat", *(_TLS_FILES if secure else ()))
    for name in options.keys() - known:
        raise _invalid(f"An {url.scheme}:// URL has no option {quoted(name)}. It takes {', '.join(known)}.")
    if not (heartbeat := options.pop("heartbeat", "10")).isdecimal() or not 1 <= int(heartbeat) <= 600:
        raise _invalid("Its heartbeat is a number of seconds from 1 to 600.")
    for name in (name for name, path in options.items() if not os.access(path, os.R_OK)):
        raise _invalid(f"Its {name}, {quoted(options[name], 200)}, is not a file that can be read.")
    # Left to itself, kombu would accept any certificate.
    tls = {name.removeprefix("ssl_"): path for name, path in options.items()}
    return Broker(
        host=host,
        port=url.port or _PORTS[url.scheme],
        virtual_host=unquote(url.path[1:]) or "/",
        user=unquote(url.username or "guest"),
        password=unquote(url.password or "guest"),
        tls={**tls, "cert_reqs": ssl.CERT_REQUIRED, "server_hostname": host} if secure else None,
        heartbeat=int(heartbeat),
    )


def _invalid(advice: str) -> PlanwardError:
    return PlanwardError("invalid_config", f"{VARIABLE} cannot be used. {advice}")


class QueueFacts(NamedTuple):
    depth: int  # without the messages that a consumer has in hand
    consumers: int


class Survey(NamedTuple):
    """`problem` says why the broker cannot be reached, if it cannot. A queue that does not exist has None."""

    address: str
    problem: str | None
    queues: dict[str, QueueFacts | None]


def survey(queues: Iterable[str], store: Address | None = None) -> Survey | None:
    """None with no other broker. It declares nothing, and raises only `invalid_config`, for a bad URL."""
    if not (broker := configured(store)):
        return None
    try:
        with closing(broker.connect()) as link:
            return Survey(str(broker), None, {str(queue): link.look_at(queue) for queue in queues})
    except PlanwardError as error:
        return Survey(str(broker), error.message, {})
