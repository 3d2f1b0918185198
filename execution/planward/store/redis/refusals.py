"""Telling a configuration error, which is raised at once, from an outage, which is retried."""

import socket
import ssl
from contextlib import suppress
from typing import Any

import redis

from planward.store.redis.url import Address, spell_server

_PROBE_TIMEOUT = 1.0
_FROM_A_CLUSTER = (redis.exceptions.AskError, redis.exceptions.ClusterDownError, redis.exceptions.ClusterCrossSlotError)

_REPLIES = {
    "DB index is out of range": "It has no database with the URL's number.",
    "cluster mode": "It is part of a Cluster. Begin the URL with redis+cluster://, and name no database.",
    "cluster support disabled": "It is not part of a Cluster. Begin the URL with redis://.",
    "protected mode": "It is in protected mode. Give it a password.",
    **dict.fromkeys(
        (f"unknown command '{command}'" for command in ("GET", "EXISTS", "MULTI", "TIME", "SELECT")),
        "It is a Sentinel, it seems. Begin the URL with redis+sentinel://.",
    ),
    "unknown command 'SENTINEL'": "It is not a Sentinel. List the Sentinels, or begin the URL with redis://.",
}


class DiscoveryRefused(redis.ConnectionError):
    """Most of the Sentinels or of a Cluster's nodes refuse this client, or do not know its service."""


def explain(error: BaseException, login: str = "the user name and password in the URL") -> str | None:
    """What is wrong and what to do, or None if the error may be an outage."""
    if isinstance(error, DiscoveryRefused):
        return str(error)
    # Without a login, Redis refuses a command of more than ten words as a breach of its protocol.
    if isinstance(error, redis.AuthenticationError) or "Protocol error: unauthenticated" in str(error):
        if "without any password configured" in str(error):
            return f"It has no password. Remove {login}."
        return f"It did not accept the login. Check {login}."
    if isinstance(error, redis.exceptions.NoPermissionError):
        return f"Its ACL forbids what Planward needs ({error}). Check the user's rules and the URL's prefix."
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"Its certificate is not trusted: {cause.verify_message.rstrip('.')}. Check the host and ssl_ca_certs."
    if cause and any(word in str(cause) for word in ("ALERT_CERTIFICATE", "ALERT_BAD_CERT", "ALERT_UNKNOWN_CA")):
        return "It wants a client certificate from an authority that it trusts. Check ssl_certfile and ssl_keyfile."
    if isinstance(error, _FROM_A_CLUSTER):  # with redis+cluster://, `pools` has made an outage of a redirection
        return _REPLIES["cluster mode"]
    return next((reason for words, reason in _REPLIES.items() if words in str(error)), None)


def wrong_scheme(address: Address) -> str | None:
    """TLS on just one side looks like an outage, so try the servers with the other scheme. No secret is sent."""
    for server in address.servers:
        with suppress(OSError), socket.create_connection(server, _PROBE_TIMEOUT) as link:
            if address.tls and _answers_in_clear(link):
                return f"{spell_server(server)} does not use TLS. Name its TLS port, or begin the URL with redis."
            if not address.tls and _answers_in_tls(link):
                return f"{spell_server(server)} uses TLS. Begin the URL with rediss."
    return None


def refused_certificate(address: Address) -> str | None:
    """Why the servers refuse the client's certificate, if they do.

    TLS 1.3 sends that alert after the handshake, and a client that writes first may miss it. So this only reads.
    """
    reason = None
    for server in address.servers if address.tls else ():
        if not (reason := _alert_from(server, address.tls)):
            break  # so that one misconfigured Sentinel does not make an outage fatal
    return reason


def _alert_from(server: tuple[str, int], tls: dict[str, Any]) -> str | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # no command and no password is sent
    try:
        if tls["ssl_certfile"]:
            context.load_cert_chain(tls["ssl_certfile"], tls["ssl_keyfile"], tls["ssl_password"] or "")
        with socket.create_connection(server, _PROBE_TIMEOUT) as link, context.wrap_socket(link) as secured:
            secured.recv(1)
    except OSError as error:
        return explain(error)
    return None


def _answers_in_clear(link: socket.socket) -> bool:
    link.sendall(b"PING\r\n")
    return link.recv(16).startswith((b"+PONG", b"-NOAUTH"))


def _answers_in_tls(link: socket.socket) -> bool:
    try:
        ssl.create_default_context().wrap_socket(link, server_hostname=link.getpeername()[0]).close()
    except ssl.SSLError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True
