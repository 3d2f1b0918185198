"""One server for the API and the console. Each is an application of its own, with its own errors and way to sign in."""

from string import punctuation
from urllib.parse import quote

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from planward.web import console
from planward.web.access import Doorkeeper
from planward.web.service import Service

_OF_THE_API = {"v1", "openapi.json", "healthz", "readyz", "metrics"}


class _Site(FastAPI):
    def __init__(self, api: FastAPI) -> None:
        super().__init__(openapi_url=None)
        self.api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["path"] = quote(scope["raw_path"], safe=punctuation)  # `paths.Segment` decodes it
            if scope["path"].removeprefix("/").partition("/")[0] in _OF_THE_API:
                return await self.api(scope, receive, send)
        return await super().__call__(scope, receive, send)


def create_app(service: Service, doorkeeper: Doorkeeper, *, flower_url: str | None = None) -> FastAPI:
    app = _Site(FastAPI(docs_url=None, redoc_url=None))
    console.mount(app, service, doorkeeper, flower_url)
    return app
