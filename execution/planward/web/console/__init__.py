"""The pages for people. They are rendered here, load nothing from another host, and work without JavaScript."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from planward.contracts.errors import PlanwardError
from planward.web.access import Doorkeeper
from planward.web.console import cases, errors, inbox, plans, signing_in, tools
from planward.web.console.visit import Console
from planward.web.service import Service


def mount(app: FastAPI, service: Service, doorkeeper: Doorkeeper, flower_url: str | None) -> None:
    """The console is an app of its own, whose errors are pages. It gets every path that is not the API's."""
    pages = FastAPI(openapi_url=None, redirect_slashes=False)
    pages.state.console = Console(service, doorkeeper, flower_url)
    for module in (signing_in, inbox, cases, plans, tools):
        pages.include_router(module.router)
    pages.mount("/static", StaticFiles(packages=[(__name__, "static")]))
    for kind in (PlanwardError, HTTPException, RequestValidationError):
        pages.add_exception_handler(kind, errors.as_page)
    not_found = app.router.default

    async def the_rest(scope: Scope, receive: Receive, send: Send) -> None:
        for_people = scope["type"] == "http" and scope["path"].split("/")[1:2] != ["v1"]
        await (pages if for_people else not_found)(scope, receive, send)

    app.router.default = the_rest
