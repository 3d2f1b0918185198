"""Single calls."""

import time
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from planward import traceparent
from planward.calls import CallRequest, while_connected
from planward.contracts.messages import CallResult
from planward.web.api.document import OF_A_BODY, fails_with, takes
from planward.web.api.inputs import Caller, Guarded, PlanBody, parsed
from planward.web.api.models import LONGEST_WAIT, WAIT, SingleCall
from planward.web.paths import Segment

router = APIRouter(prefix="/v1/calls", tags=["calls"])

_ITS_RESULT = {
    "description": "The result, in any state. It has `Retry-After` if the wait ran out before there was news.",
    "headers": {"Retry-After": {"schema": {"type": "string"}}},
}


@router.post(
    "",
    openapi_extra=takes(SingleCall),
    responses={200: _ITS_RESULT, **fails_with(*OF_A_BODY, "forbidden", "plan_conflict", "store_full")},
)
async def call(
    request: Request,
    response: Response,
    service: Guarded,
    viewer: Caller,
    body: PlanBody,
    trace: Annotated[str | None, Header(alias="traceparent", description="The W3C trace to join.")] = None,
) -> CallResult:
    """Call one tool, and wait until that has ended or needs a person. It is safe to send again."""
    asked, trace = parsed(SingleCall, body), traceparent.valid(trace)
    wanted = CallRequest(asked.tool, asked.args, asked.scope, asked.key, asked.plan_id, asked.tenant)
    return await _waited(request, response, asked.wait, lambda wait: service.call(viewer, wanted, wait, trace))


@router.get("/{plan_id}", responses={200: _ITS_RESULT, **fails_with("not_found")})
async def get_call(
    request: Request,
    response: Response,
    service: Guarded,
    viewer: Caller,
    plan_id: Segment,
    wait: Annotated[float, Query(ge=0, description=WAIT)] = 0,
) -> CallResult:
    """The result of one of the caller's own calls. It waits on if the call is with a person already."""
    return await _waited(request, response, wait, lambda wait: service.call_result(viewer, plan_id, wait))


async def _waited(
    request: Request, response: Response, wait: float, result_within: Callable[[float], Awaitable[CallResult]]
) -> CallResult:
    """A result does not show why its wait has ended, and a caller who means to wait longer has to know."""
    over_at = time.monotonic() + (wait := min(wait, LONGEST_WAIT))
    result = await while_connected(result_within(wait), request.receive)
    if result.state in ("pending", "unknown") and (time.monotonic() >= over_at or request.app.state.is_stopping()):
        response.headers["Retry-After"] = "0"
    return result
