"""One server for the API and the console. Each is an application of its own, with its own errors and way to sign in."""

import logging
import time
from collections.abc import Callable
from string import punctuation
from urllib.parse import quote

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from planward.observe import logs
from planward.web import console
from planward.web.access import Doorkeeper
from planward.web.api import NO_TELEMETRY, create_api
from planward.web.permissions import GuardedService

_PROBES = {"healthz", "readyz", "metrics"}
_OF_THE_API = {"v1", "openapi.json", *_PROBES}
_UNLESS_SET = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_log = logging.getLogger(__name__)


class _Site(FastAPI):
    """The console, which hands the API's paths on before any of its own middleware or handlers can see them."""

    def __init__(self, api: FastAPI) -> None:
        super().__init__(openapi_url=None, telemetry=NO_TELEMETRY)
        self.api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().__call__(scope, receive, send)
        began, state = time.monotonic(), scope.setdefault("state", {})
        scope["path"] = path = quote(scope["raw_path"], safe=punctuation)  # `paths.Segment` decodes it
        section = path.removeprefix("/").partition("/")[0]

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _UNLESS_SET.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                if _log.isEnabledFor(logging.DEBUG if section in _PROBES else logging.INFO):
                    _log_request(scope["method"], path, message["status"], state.get("caller"), began)
            await send(message)

        return await (self.api if section in _OF_THE_API else super().__call__)(scope, receive, answer)


def _log_request(method: str, path: str, status: int, caller: str | None, began: float) -> None:
    """Never with its query, which in a sign-in link holds a token."""
    took = round((time.monotonic() - began) * 1000, 1)
    fields = {"method": method, "path": logs.output.redact(path), "status": status, "principal": caller}
    logs.output.write([logs.line(time.time(), "info", "request", **fields, latency_ms=took)])


def create_app(
    service: GuardedService,
    doorkeeper: Doorkeeper,
    *,
    flower_url: str | None = None,
    is_stopping: Callable[[], bool] = lambda: False,
) -> FastAPI:
    """Streams end once `is_stopping`, since a server waits for its responses."""
    app = _Site(create_api(service, doorkeeper, is_stopping))
    console.mount(app, service, doorkeeper, flower_url)
    return app
