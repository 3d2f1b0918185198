"""Where the store is, as its URL says. No message here repeats a part of the URL that could be a password's."""

import re
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

from planward.contracts.errors import PlanwardError, did_you_mean, quoted

_SCHEMES = ("redis", "rediss", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster", "unix")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_TLS_FILES, "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_OPTIONS = ("prefix", "db", "username", "password", "max_connections", *_TLS_OPTIONS, *_SENTINEL_OPTIONS)
_MAX_CONNECTIONS = "4"
_ESCAPE = "In a password, write / ? # @ & [ ] % as %2F %3F %23 %40 %26 %5B %5D %25."


class Address:
    """`servers` are the Sentinels if there is a `service`, some nodes if it `is_cluster`, and none for a `socket`.

    `prefix` is as the URL gives it, and `key_prefix` is what goes before each key and channel.
    `login`, `sentinel_login` and `tls` are arguments for redis-py.
    """

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            raise _invalid(f"cannot be read. {_ESCAPE}") from None
        if parts.scheme not in _SCHEMES or "://" not in url:
            raise _invalid(
                "must look like redis://host:6379/0, rediss://…, redis+sentinel://host:26379,…/SERVICE, "
                "redis+cluster://host:6379,… or unix:///path."
            )
        self.url = url  # with its password, so never to be shown
        self.scheme, by_socket, by_sentinel = parts.scheme, parts.scheme == "unix", parts.scheme.endswith("+sentinel")
        self.is_cluster = parts.scheme.endswith("+cluster")
        if "#" in url or "@" in parts.query or ("@" in parts.path and not by_socket):
            raise _invalid(f"has a # or an @ out of place. {_ESCAPE}")
        options = _options(parts.query, self.scheme)
        hosts, path = parts.netloc.rpartition("@")[2], parts.path.strip("/")

        self.socket = unquote(parts.path) if by_socket else None
        self.servers = [] if by_socket else [_server(host, 26379 if by_sentinel else 6379) for host in hosts.split(",")]
        self.service: str | None = None
        if by_socket and (hosts or not path):
            raise _invalid("needs the socket's whole path, as in unix:///run/redis.sock.")
        if by_sentinel:
            service, _, path = path.partition("/")
            if not service:
                raise _invalid("needs the name that the Sentinels know the primary by: …:26379/SERVICE.")
            self.service = unquote(service)
        elif len(self.servers) > 1 and not self.is_cluster:
            raise _invalid(
                "has several hosts. If they are Sentinels, begin it with redis+sentinel://, "
                "and if they are a Cluster's nodes, with redis+cluster://."
            )

        self.db = _database(options.get("db") or ("" if by_socket else path) or "0")
        self.prefix = _prefix(options["prefix"]) if "prefix" in options else ""
        if self.is_cluster and self.db:
            raise _invalid("names a database, but a Cluster has only 0. Use a prefix to share it: ?prefix=acme:")
        # A hash tag, so that all the installation's keys are in one slot.
        self.key_prefix = f"{{{self.prefix[:-1] or 'planward'}}}:" if self.is_cluster else self.prefix
        self.max_connections = _max_connections(options.get("max_connections", _MAX_CONNECTIONS))
        self.login = {
            name: unquote(given) if (given := getattr(parts, name)) else options.get(name)
            for name in ("username", "password")
        }
        self.sentinel_login = {name: options.get(f"sentinel_{name}") for name in self.login}
        self.tls = _tls(options) if self.scheme.startswith("rediss") else {}

    def __str__(self) -> str:
        hosts = ",".join(map(spell_server, self.servers))
        return self.socket or (f"{hosts}/{self.service}" if self.service else hosts)

    def __repr__(self) -> str:
        """The URL with only what tells one installation from another."""
        query = f"?db={self.db}" if self.socket else f"/{self.db}"
        prefix = f"{'&' if self.socket else '?'}prefix={self.prefix}" if self.prefix else ""
        return f"{self.scheme}://{self}{query}{prefix}"

    __json__ = __repr__  # kombu asks for this when a worker tells Flower about its broker


def spell_server(server: tuple[str, int]) -> str:
    host, port = server
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _invalid(fault: str) -> PlanwardError:
    return PlanwardError("invalid_config", f"The Redis URL {fault}")


def _options(query: str, scheme: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = map(unquote, pair.partition("="))  # a + stays a +
        if name not in _OPTIONS:
            known = did_you_mean(name, _OPTIONS) or f" It takes {', '.join(_OPTIONS)}."
            if any(earlier.endswith("password") for earlier in options):  # this may be the rest of it
                raise _invalid(f"has an unknown option after a password.{known} {_ESCAPE}")
            raise _invalid(f"has an unknown option, {quoted(name)}.{known}")
        if name in options:
            raise _invalid(f"has {name} twice.")
        if name in _TLS_OPTIONS and not scheme.startswith("rediss"):
            raise _invalid(f"has {name} but does not use TLS. Begin it with rediss in place of redis.")
        if name in _SENTINEL_OPTIONS and not scheme.endswith("+sentinel"):
            raise _invalid(f"has {name} but names no Sentinel. Begin it with redis+sentinel://.")
        options[name] = value
    return options


def _server(text: str, usual_port: int) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        host = parts.hostname or "localhost"
        host.encode("idna")  # as a socket will
        return host, parts.port or usual_port
    except ValueError:
        raise _invalid("has a host or a port that is not valid. A password goes before them: :PASSWORD@HOST.") from None


def _database(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise _invalid("has a database that is not a number.")
    return int(text)


def _max_connections(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,2}", text):
        raise _invalid("takes a number from 1 to 999 for max_connections.")
    return int(text)


def _prefix(text: str) -> str:
    """With its one colon at the end, no prefix begins another. `planward:` begins the keys that have none."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}:", text) or text == "planward:":
        raise _invalid(
            "has a prefix that could mix its keys with another installation's. Use up to 64 letters, digits, _ and -, "
            "other than planward, and then one colon: prefix=acme:"
        )
    return text


def _tls(options: dict[str, str]) -> dict[str, Any]:
    """The files are tried now. redis-py would report a bad one as an outage, at each attempt to connect."""
    verify = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    check_name = options.get("ssl_check_hostname", "true").lower()
    if verify not in ("required", "none") or check_name not in ("true", "false"):
        raise _invalid("takes required or none for ssl_cert_reqs, and true or false for ssl_check_hostname.")
    authorization, certificate, key = (options.get(name) or None for name in _TLS_FILES)
    if key and not certificate:
        raise _invalid("has ssl_keyfile but no ssl_certfile.")
    context, trying = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "ssl_ca_certs must be a PEM file of certificates"
    try:
        if authorization:
            context.load_verify_locations(authorization)
        trying = "ssl_certfile and ssl_keyfile must be a PEM certificate and its key, with ssl_password if it has one"
        if certificate:
            context.load_cert_chain(certificate, key, options.get("ssl_password", ""))  # None would prompt for it
    except (OSError, ValueError) as error:
        raise _invalid(f"names a file that cannot be used ({getattr(error, 'strerror', error)}): {trying}.") from None
    return {
        "ssl_ca_certs": authorization,
        "ssl_certfile": certificate,
        "ssl_keyfile": key,
        "ssl_password": options.get("ssl_password"),
        "ssl_cert_reqs": verify,
        "ssl_check_hostname": verify == "required" and check_name == "true",
    }
