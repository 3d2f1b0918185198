"""One conversation with a mail server. A server takes a mail only at its last line, so until then nothing happened."""

import re
import smtplib
import ssl
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import planward
from planward_adapters.streams import Unreadable

_LONGEST = 86400  # a socket takes no endless timeout
# A filter or a proxy gives these when the server behind it has gone quiet, perhaps with the mail in its queue.
_INCONCLUSIVE = (421, 451)


class DeliveryError(Exception):
    """The server may or may not have taken the mail."""


class _Plain(smtplib.SMTP):
    """Has one deadline for the whole conversation, where smtplib gives each exchange a timeout."""

    def __init__(self, host: str, port: int, seconds: float, **options: Any) -> None:
        self.deadline = time.monotonic() + seconds
        super().__init__(host, port, timeout=max(seconds, 0.001), **options)

    def send(self, s: Any) -> None:
        self._keep_time()
        super().send(s)

    def getreply(self) -> tuple[int, bytes]:
        self._keep_time()
        return super().getreply()

    def close(self) -> None:
        with suppress(OSError):  # it must not replace what is known about the mail
            super().close()

    def _keep_time(self) -> None:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            self.close()
            raise TimeoutError("The time ran out.")
        if self.sock:
            self.sock.settimeout(seconds)


class _Encrypted(_Plain, smtplib.SMTP_SSL):
    pass


@dataclass(frozen=True)
class Relay:
    host: str
    port: int
    context: ssl.SSLContext | None
    implicit_tls: bool
    login: tuple[str, str] | None = field(repr=False)

    def deliver(self, sender: str, recipients: list[str], message: Iterable[bytes], seconds: float) -> None:
        """Each piece of the message starts a line."""
        # It stops a little early: past the timeout, the worker would no longer hear that nothing was sent.
        seconds = min(max(seconds * 0.9, seconds - 0.5), _LONGEST)
        try:
            with closing(self._connect(sender.partition("@")[2], seconds)) as server:
                self._introduce(server)
                _require(server.docmd("MAIL", f"FROM:<{sender}>"), "the sender", 250)
                for recipient in recipients:
                    _require(server.docmd("RCPT", f"TO:<{recipient}>"), recipient, 250, 251)
                _require(server.docmd("DATA"), "the mail", 354)
                last = b""
                for piece in message:
                    if last:
                        server.send(last)
                    last = re.sub(rb"(?m)^\.", b"..", piece)
                _hand_over(server, last)
        except (OSError, Unreadable) as error:  # smtplib's and ssl's errors are among them
            raise planward.Unavailable(f"Nothing was sent to {self.host}:{self.port}: {error}") from None

    def _connect(self, own_name: str, seconds: float) -> _Plain:
        # Given no name of its own, smtplib would ask DNS for one, with no timeout.
        if self.implicit_tls:
            return _Encrypted(self.host, self.port, seconds, local_hostname=own_name, context=self.context)
        return _Plain(self.host, self.port, seconds, local_hostname=own_name)

    def _introduce(self, server: _Plain) -> None:
        if self.context and not self.implicit_tls:
            server.starttls(context=self.context)
        server.ehlo_or_helo_if_needed()
        if self.login:
            try:
                server.login(*self.login)
            except smtplib.SMTPAuthenticationError as error:  # its text may echo the credentials
                kind = planward.Unauthorized if error.smtp_code >= 500 else planward.Unavailable
                raise kind(f"The server refused the login with {error.smtp_code}.") from None
            except ValueError:  # from base64, and the only error of a login that is no OSError
                raise planward.Unavailable("The server's challenge to the login is malformed.") from None


def _hand_over(server: _Plain, last: bytes) -> None:
    """No OSError leaves this, since the caller would take it to mean that nothing was sent."""
    try:
        server.send(last.removesuffix(b"\r\n") + b"\r\n.\r\n")
        code, text = server.getreply()
    except OSError as error:
        raise DeliveryError(f"The mail went out, and the server did not answer: {error}") from None
    if code in _INCONCLUSIVE or not (code == 250 or 400 <= code < 600):
        raise DeliveryError(f"The mail went out, and the server answered {code} {text.decode(errors='replace')}")
    _require((code, text), "the mail", 250)
    with suppress(OSError):  # the mail is taken, so the answer is not worth a wait
        server.putcmd("QUIT")


def _require(reply: tuple[int, bytes], what: str, *accepted: int) -> None:
    code, text = reply
    if code not in accepted:
        kind = planward.Unauthorized if code == 530 else planward.Rejected if code >= 500 else planward.Unavailable
        raise kind(f"The server refused {what}, so nothing was sent: {code} {text.decode(errors='replace')}")
