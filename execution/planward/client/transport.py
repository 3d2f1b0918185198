"""Carrying an exchange's requests to `planward serve`, with or without asyncio."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from typing import Any, TypeVar, cast
from urllib.parse import quote

import httpx2

from planward import traceparent
from planward.client.local_files import written
from planward.client.requests import DOWNLOAD, Exchange, NoReply, Reply, Request
from planward.contracts.errors import PlanwardError
from planward.contracts.values import encode

T = TypeVar("T")

_CONNECTS_IN = 5.0
_ANSWERS_IN = 35.0  # beyond any wait that is asked for. The server gives Redis up within 30 s.
# An idle connection goes before a server closes it, or a command that crossed the closing would be in doubt.
_LIMITS = httpx2.Limits(keepalive_expiry=1.5)
_MOST_IDLE = 100
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


def _is_a_file(response: httpx2.Response) -> bool:
    return response.status_code == 200 and response.headers.get("content-type") == DOWNLOAD


async def _read_in_threads(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await asyncio.to_thread(lambda: next(chunks, None))) is not None:
        yield chunk


class _Server:
    """Each exchange borrows an HTTP client, and so a connection, for itself.

    One client's pool goes through all of its connections for each request, which a thousand waits would make slow.
    """

    def __init__(self, url: str, token: str | None) -> None:
        """No message quotes a URL that is refused, since it may hold a password or a token."""
        self._tls: ssl.SSLContext | None = None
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

    def _open(self, kind: Callable[..., T]) -> T:
        try:
            self._tls = self._tls or httpx2.create_ssl_context()
            return kind(verify=self._tls, limits=_LIMITS)
        except (ValueError, ImportError, OSError, httpx2.InvalidURL) as error:  # its message may quote a password
            advice = "Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, NO_PROXY and SSL_CERT_FILE."
            message = f"No request can be made ({type(error).__name__}). {advice}"
            raise PlanwardError("invalid_config", message) from None

    def _built(self, request: Request, streamed: Callable[[Iterator[bytes]], Any] = iter) -> httpx2.Request:
        headers = {"Authorization": f"Bearer {self._token}", "User-Agent": "planward"}
        if trace := traceparent.current():
            headers["traceparent"] = trace
        query, content = {name: value for name, value in request.query.items() if value is not None}, None
        wait = {} if request.wait is None else {"wait": request.wait}
        if request.upload:
            content, headers["Content-Type"] = streamed(request.upload[0]), request.upload[1]
        elif request.body is None:
            query |= wait
        else:
            content, headers["Content-Type"] = encode(request.body | wait).encode(), "application/json"
        timeout = httpx2.Timeout((request.wait or 0) + _ANSWERS_IN, connect=_CONNECTS_IN)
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
        if outcome is None:
            return next(exchange)
        if isinstance(outcome, httpx2.HTTPError):
            return exchange.throw(self._failure(outcome))
        if "location" in outcome.headers:
            outcome.headers["location"] = self._without_token(outcome.headers["location"])
        return exchange.send(
            Reply(self._url, outcome.status_code, outcome.headers, b"" if _is_a_file(outcome) else outcome.content)
        )

    def _without_token(self, text: str) -> str:
        """For the two things that an error quotes from the other side: a redirect's target, and a garbled reply."""
        return text.replace(self._token, "***").replace(quote(self._token, safe=""), "***")

    def _failure(self, error: httpx2.HTTPError) -> Exception:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            message = f"The certificate of {self._url} is refused: {cause.verify_message.rstrip('.')}."
            return PlanwardError("invalid_config", f"{message} SSL_CERT_FILE names other authorities to trust.")
        if isinstance(cause, ssl.SSLError) and cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return PlanwardError("invalid_config", f"{self._url} does not speak TLS. Is it an http:// URL?")
        reason = self._without_token(str(error)).rstrip(".") or type(error).__name__
        return NoReply(f"{self._url} does not answer: {reason}.", was_sent=not isinstance(error, _UNSENT))


class Transport(_Server):
    def __init__(self, url: str, token: str | None) -> None:
        super().__init__(url, token)
        self._idle: list[httpx2.Client] = []
        self._pid = os.getpid()

    def run(self, exchange: Exchange[T]) -> T:
        if self._pid != os.getpid():  # a forked child must not share its parent's sockets
            self._idle, self._pid = [], os.getpid()
        try:
            client = (idle := self._idle).pop()
        except IndexError:
            client = self._open(httpx2.Client)
        outcome: httpx2.Response | httpx2.HTTPError | None = None
        try:
            while True:
                step, outcome = self._advance(exchange, outcome), None
                try:
                    if isinstance(step, Request):
                        outcome = self._send(client, step)
                    else:
                        time.sleep(step)
                except httpx2.HTTPError as error:
                    outcome = error
        except StopIteration as end:
            return cast(T, end.value)
        finally:
            if idle is self._idle and len(idle) < _MOST_IDLE:
                idle.append(client)
            else:
                client.close()

    def _send(self, client: httpx2.Client, request: Request) -> httpx2.Response:
        with closing(client.send(self._built(request), stream=True)) as response:
            if request.download_to is not None and _is_a_file(response):
                with written(request.download_to) as target:
                    target.writelines(response.iter_bytes())
            else:
                response.read()
        return response

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for client in idle:
            client.close()


class AsyncTransport(_Server):
    """A connection belongs to one event loop, and a client may outlive several."""

    def __init__(self, url: str, token: str | None) -> None:
        super().__init__(url, token)
        self._idle: dict[asyncio.AbstractEventLoop, list[httpx2.AsyncClient]] = {}

    async def run(self, exchange: Exchange[T]) -> T:
        if (idle := self._idle.get(loop := asyncio.get_running_loop())) is None:
            idle = []
            self._idle = {old: its for old, its in self._idle.copy().items() if not old.is_closed()} | {loop: idle}
        client = idle.pop() if idle else self._open(httpx2.AsyncClient)
        outcome: httpx2.Response | httpx2.HTTPError | None = None
        try:
            while True:
                step = self._advance(exchange, outcome)
                try:
                    outcome = await (self._send(client, step) if isinstance(step, Request) else asyncio.sleep(step))
                except httpx2.HTTPError as error:
                    outcome = error
        except StopIteration as end:
            return cast(T, end.value)
        finally:
            if idle is self._idle.get(loop) and len(idle) < _MOST_IDLE:
                idle.append(client)
            else:
                await client.aclose()

    async def _send(self, client: httpx2.AsyncClient, request: Request) -> httpx2.Response:
        async with aclosing(await client.send(self._built(request, _read_in_threads), stream=True)) as response:
            if request.download_to is not None and _is_a_file(response):
                with written(request.download_to) as target:
                    async for chunk in response.aiter_bytes():
                        await asyncio.to_thread(target.write, chunk)
            else:
                await response.aread()
        return response

    async def close(self) -> None:
        for client in self._idle.pop(asyncio.get_running_loop(), []):
            await client.aclose()
