"""Carrying an exchange's requests to `planward serve`, with or without asyncio."""

import asyncio
import os
import ssl
import time
from typing import Any, TypeVar

import httpx2

from planward import traceparent
from planward.client.requests import Exchange, NoReply, Reply, Request
from planward.contracts.errors import PlanwardError
from planward.contracts.values import encode

T = TypeVar("T")

_CONNECTS_IN = 5.0
_ANSWERS_IN = 35.0  # beyond any wait that is asked for. The server gives Redis up within 30 s.
# Idle connections go before a server closes them, or a command that crossed the closing would be in doubt.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=1.5)
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


class _Server:
    """No message quotes a URL that is refused, since it may hold a password or a token."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            parsed = httpx2.URL(url)
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if not parsed.host or (parsed.port or 0) > 65535:
            raise PlanwardError("invalid_config", "The URL is malformed. Write it like https://planward.example.com.")
        if parsed.userinfo or "?" in url or "#" in url:
            raise PlanwardError("invalid_config", "The URL takes no login and no query. Give the token as `token`.")
        self._url, self._token = str(parsed).rstrip("/"), token or os.environ.get("PLANWARD_TOKEN") or ""
        if not self._token:
            raise PlanwardError("unauthenticated", f"{self._url} needs a token. Give `token`, or set PLANWARD_TOKEN.")
        if not (self._token.isascii() and self._token.isprintable() and self._token == self._token.strip()):
            message = "The token has a line break, a space at one end or a character that is not ASCII."
            raise PlanwardError("invalid_config", message)

    def _open(self, kind: type[T]) -> T:
        options: dict[str, Any] = {"limits": _LIMITS}
        try:
            return kind(**options)
        except (ValueError, ImportError, OSError, httpx2.InvalidURL) as error:  # its message may quote a password
            advice = "Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE."
            message = f"No request can be made ({type(error).__name__}). {advice}"
            raise PlanwardError("invalid_config", message) from None

    def _built(self, request: Request) -> httpx2.Request:
        headers = {"Authorization": f"Bearer {self._token}", "User-Agent": "planward"}
        if content := None if request.body is None else encode(request.body).encode():
            headers["Content-Type"] = "application/json"
        if trace := traceparent.current():
            headers["traceparent"] = trace
        query = {name: value for name, value in request.query.items() if value is not None}
        timeout = httpx2.Timeout(request.wait + _ANSWERS_IN, connect=_CONNECTS_IN)
        return httpx2.Request(
            request.method,
            self._url + request.path,
            params=query or None,
            headers=headers,
            content=content,
            extensions={"timeout": timeout.as_dict()},
        )

    def _advance(self, exchange: Exchange[T], outcome: httpx2.Response | httpx2.HTTPError | None) -> Request | float:
        """Give the exchange what came of its last step, and get its next."""
        try:
            if outcome is None:
                return next(exchange)
            if isinstance(outcome, httpx2.HTTPError):
                return exchange.throw(self._failure(outcome))
            return exchange.send(Reply(self._url, outcome.status_code, outcome.headers, outcome.content))
        except PlanwardError as error:
            if self._token not in error.message:
                raise
            hidden = PlanwardError(error.code, error.message.replace(self._token, "•••"), (), error.plan_id)
        raise hidden

    def _failure(self, error: httpx2.HTTPError) -> Exception:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            message = f"The certificate of {self._url} is refused: {cause.verify_message.rstrip('.')}."
            return PlanwardError("invalid_config", f"{message} SSL_CERT_FILE names other authorities to trust.")
        if isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return PlanwardError("invalid_config", f"{self._url} does not speak TLS. Is it an http:// URL?")
        reason = str(error).rstrip(".") or type(error).__name__
        return NoReply(f"{self._url} does not answer: {reason}.", was_sent=not isinstance(error, _UNSENT))


class Transport(_Server):
    def __init__(self, url: str, token: str | None) -> None:
        super().__init__(url, token)
        self._client, self._pid = self._open(httpx2.Client), os.getpid()

    def run(self, exchange: Exchange[T]) -> T:
        if self._client.is_closed or self._pid != os.getpid():  # a forked child must not share its parent's sockets
            self._client, self._pid = self._open(httpx2.Client), os.getpid()
        outcome: httpx2.Response | httpx2.HTTPError | None = None
        while True:
            try:
                step = self._advance(exchange, outcome)
            except StopIteration as end:
                result: T = end.value
                return result
            if not isinstance(step, Request):
                time.sleep(step)
                outcome = None
                continue
            try:
                outcome = self._client.send(self._built(step))
            except httpx2.HTTPError as error:
                outcome = error

    def close(self) -> None:
        self._client.close()


class AsyncTransport(_Server):
    """A connection belongs to one event loop, and a client may outlive several."""

    def __init__(self, url: str, token: str | None) -> None:
        super().__init__(url, token)
        self._clients: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = {}

    async def run(self, exchange: Exchange[T]) -> T:
        if not (client := self._clients.get(loop := asyncio.get_running_loop())):
            client = self._open(httpx2.AsyncClient)
            self._clients = {old: its for old, its in self._clients.items() if not old.is_closed()} | {loop: client}
        outcome: httpx2.Response | httpx2.HTTPError | None = None
        while True:
            try:
                step = self._advance(exchange, outcome)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                outcome = await (client.send(self._built(step)) if isinstance(step, Request) else asyncio.sleep(step))
            except httpx2.HTTPError as error:
                outcome = error

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()
