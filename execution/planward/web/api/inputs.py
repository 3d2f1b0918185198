"""What routes take from a request. Bodies are read here, since FastAPI would read one before it checks the token."""

from itertools import islice
from typing import Annotated, TypeVar

from anyio.to_thread import run_sync
from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from planward.contracts.errors import PlanwardError
from planward.contracts.options import Options, problems_in
from planward.contracts.soundness import MAX_PROBLEMS
from planward.contracts.values import Json, json_problems, parse_json
from planward.web import throttle
from planward.web.authentication import Authenticator
from planward.web.permissions import GuardedService, Viewer

T = TypeVar("T", bound=Options)

_bearer = HTTPBearer(scheme_name="bearer", description="A principal's token.", auto_error=False)


async def _service(request: Request) -> GuardedService:
    service: GuardedService = request.app.state.service
    return service


async def _viewer(request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> Viewer:
    auth: Authenticator = request.app.state.auth
    if not given:
        raise PlanwardError("unauthenticated", "Send a principal's token in the header Authorization: Bearer TOKEN.")
    if not (viewer := auth.by_token(given.credentials)):
        # Only after the check, so that a bad client never stops a valid one at the same address.
        await run_sync(throttle.count_failure, request.app.state.service.unguarded, "bearer", request)
        raise PlanwardError("unauthenticated", "That token is no principal's.")
    request.state.caller = viewer.name  # for the log
    return viewer


Guarded = Annotated[GuardedService, Depends(_service)]
Caller = Annotated[Viewer, Depends(_viewer)]
Limit = Annotated[int, Query(ge=1, le=500, description="The most items to give.")]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
Offset = Annotated[int, Query(ge=0, description="The `next` of the page before.")]
PAGE = 50


async def _plan_body(request: Request, service: Guarded, viewer: Caller) -> bytes:
    viewer.require("submit")
    return await read_body(request, service.limits.plan_size, "limits.plan_size")


async def _body(request: Request, service: Guarded, viewer: Caller) -> bytes:
    return await read_body(request, 2 * service.limits.output_size, "twice limits.output_size")


PlanBody = Annotated[bytes, Depends(_plan_body)]
Body = Annotated[bytes, Depends(_body)]


async def read_body(request: Request, limit: int, setting: str) -> bytes:
    too_large = PlanwardError("too_large", f"This request's body may have up to {limit:,} bytes ({setting}).")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise PlanwardError("invalid_json", "The body was cut off.") from None
    return bytes(body)


def json_in(body: bytes) -> Json:
    try:
        return parse_json(body.decode("utf-8-sig"))
    except ValueError as error:
        raise PlanwardError("invalid_json", f"The body cannot be read as JSON: {error}.") from None


def parsed(shape: type[T], body: bytes) -> T:
    """No body is an empty object."""
    data = json_in(body or b"{}")
    if not (problems := list(islice(json_problems(data), MAX_PROBLEMS))):
        try:
            return shape.model_validate(data)
        except ValidationError as error:
            problems = problems_in(error)[:MAX_PROBLEMS]
    raise PlanwardError.listing("invalid_input", problems)
