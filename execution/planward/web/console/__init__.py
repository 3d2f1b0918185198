"""The pages for people. They are rendered here, load nothing from another host, and work without JavaScript."""

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from planward.contracts.errors import PlanwardError
from planward.web.authentication import Authenticator
from planward.web.console import (
    bulk,
    errors,
    escalation,
    inbox,
    plan_list,
    plans,
    schedules,
    sign_in,
    sign_in_oidc,
    tools,
)
from planward.web.console.context import Console, FormNotTaken
from planward.web.console.rendering import HEADERS
from planward.web.permissions import GuardedService

_PAGES = (sign_in, sign_in_oidc, inbox, bulk, escalation, plan_list, plans, schedules, tools)
SECTIONS = {"static", *(getattr(route, "path", "/").split("/")[1] for page in _PAGES for route in page.router.routes)}


def mount(app: FastAPI, service: GuardedService, auth: Authenticator, flower_url: str | None) -> None:
    """It also makes the app's errors into pages."""
    app.state.console = Console(service, auth, flower_url)
    for module in _PAGES:
        app.include_router(module.router)
    app.mount("/static", _Assets(packages=[(__name__, "static")]))
    for kind in (PlanwardError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, errors.as_page)
    app.add_exception_handler(FormNotTaken, errors.keep_form)


class _Assets(StaticFiles):
    """A browser keeps them, but asks each time whether they have changed, so an upgrade shows at once."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS | {"Cache-Control": "no-cache"})
        return response
