"""One server for the API and the console. Each is an application of its own, with its own errors and way to sign in."""

import errno
import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from string import punctuation
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from planward.contracts import callbacks
from planward.contracts.errors import PlanwardError
from planward.machine.masking import MASK
from planward.observe import logs
from planward.web import console
from planward.web.api import NO_TELEMETRY, create_api
from planward.web.authentication import Authenticator
from planward.web.permissions import GuardedService
from planward.web.prefix import prefix_in, without_prefix

_PROBES = {"healthz", "readyz", "metrics"}
_OF_THE_API = {"v1", "openapi.json", "callbacks", "mcp", *_PROBES}
_UNLESS_SET = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_log = logging.getLogger(__name__)
_GRACE = 15  # seconds for the requests under way, which is longer than one waits for Redis


class _ConsoleAndApi(FastAPI):
    """The console, which hands the API's paths on before any of its own middleware or handlers can see them."""

    def __init__(self, api: FastAPI, prefix: str) -> None:
        super().__init__(openapi_url=None, redirect_slashes=False, telemetry=NO_TELEMETRY)
        self.api, self._prefix = api, prefix
        # With a prefix like /tools, nothing tells whether the proxy has stripped it already. So it must have.
        self._to_strip = "" if prefix[1:] in _OF_THE_API | console.SECTIONS else prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().__call__(scope, receive, send)
        began, state = time.monotonic(), scope.setdefault("state", {})
        path = without_prefix(quote(scope["raw_path"], safe=punctuation), self._to_strip)  # `paths.Segment` decodes it
        scope["path"], scope["raw_path"], state["prefix"] = path, path.encode(), self._prefix
        section = path.removeprefix("/").partition("/")[0]

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _UNLESS_SET.items():
                    headers.setdefault(name, value)
                if headers.get("location", "").startswith("/"):
                    headers["location"] = self._prefix + headers["location"]
                if _log.isEnabledFor(logging.DEBUG if section in _PROBES else logging.INFO):
                    _log_request(scope["method"], path, message["status"], state.get("caller"), began)
            await send(message)

        return await (self.api if section in _OF_THE_API else super().__call__)(scope, receive, answer)


def _log_request(method: str, path: str, status: int, caller: str | None, began: float) -> None:
    """The query string is left out, since a sign-in link has a token in it."""
    took = round((time.monotonic() - began) * 1000, 1)
    if path.startswith(callbacks.PATH):  # one with a slip in it would give the rest away
        path = callbacks.PATH + MASK
    fields = {"method": method, "path": logs.output.redact(path), "status": status, "principal": caller}
    logs.output.write([logs.line(time.time(), "info", "request", **fields, latency_ms=took)])


def create_app(
    service: GuardedService,
    auth: Authenticator,
    *,
    flower_url: str | None = None,
    is_stopping: Callable[[], bool] = lambda: False,
) -> FastAPI:
    """Streams end once `is_stopping`, since a server waits for its responses."""
    prefix = prefix_in(service.public_url)
    app = _ConsoleAndApi(create_api(service, auth, is_stopping, prefix), prefix)
    console.mount(app, service, auth, flower_url)
    return app


def listen(address: str, port: int, option: str) -> socket.socket:
    """Bound before anything else starts, so that a port which is taken is a plain error that names the `option`."""
    try:
        listener = socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except (OSError, TypeError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        reason = f"The port is taken. Choose another with {option}" if taken else error
        raise PlanwardError("cannot_start", f"Cannot listen on {address}:{port}. {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own
    return listener


def url_of(listener: socket.socket) -> str:
    """For a browser on this machine."""
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """It runs until a signal comes, or until `keep_running`, which is polled ten times a second, returns False."""

    def __init__(
        self, service: GuardedService, auth: Authenticator, flower_url: str | None, keep_running: Callable[[], bool]
    ) -> None:
        app = create_app(service, auth, flower_url=flower_url, is_stopping=lambda: self.should_exit)
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,  # it would show the token in a sign-in link, as would its log of WebSockets
                ws="none",
                server_header=False,
                timeout_graceful_shutdown=_GRACE,
            )
        )
        self._keep_running, self._service = keep_running, service.unguarded

    async def main_loop(self) -> None:
        threading.Thread(target=self._forget_erased, name="planward-erasures", daemon=True).start()
        await super().main_loop()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stop_waiting()
        await super().shutdown(sockets)

    def _forget_erased(self) -> None:
        while not self.should_exit:
            with suppress(PlanwardError):  # Redis is away, and the next look makes up for this one
                self._service.forget_erased()
            time.sleep(1)

    async def on_tick(self, counter: int) -> bool:
        if not self._keep_running():
            self.should_exit = True
        return await super().on_tick(counter)
