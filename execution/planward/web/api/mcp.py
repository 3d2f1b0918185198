"""MCP over streamable HTTP, behind the API's tokens."""

from functools import partial

from fastapi import APIRouter, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from planward.contracts.errors import PlanwardError
from planward.web.api.inputs import Caller, Guarded
from planward.web.origins import is_from_another_site
from planward.web.prefix import prefix_of

router = APIRouter(include_in_schema=False)


class _AnsweredBy(Response):
    def __init__(self, app: ASGIApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


@router.post("/mcp")
def mcp(service: Guarded, viewer: Caller, request: Request) -> Response:
    if is_from_another_site(request):
        raise PlanwardError("forbidden", "This request was sent from another site, so nothing was done.")
    viewer.require("submit")
    try:
        from planward.gateway.server import Gateway  # which takes a second, and many servers never need
    except ModuleNotFoundError as error:
        raise PlanwardError("not_found", f"This server lacks {error.name}. Install Planward's mcp extra.") from None
    gateway = Gateway(
        partial(service.tools_to_call, viewer),
        partial(service.call, viewer),
        lambda: service.unguarded.public_url() or str(request.base_url).removesuffix("/") + prefix_of(request),
    )
    return _AnsweredBy(partial(gateway.over_http, longest_body=service.limits.plan_size))
