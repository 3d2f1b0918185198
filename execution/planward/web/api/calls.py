"""Single calls."""

from typing import Annotated

from fastapi import APIRouter, Header, Query

from planward import traceparent
from planward.calls import CallRequest
from planward.contracts.messages import CallResult
from planward.web.api.document import OF_A_BODY, fails_with, takes
from planward.web.api.inputs import Caller, Guarded, PlanBody, parsed
from planward.web.api.models import LONGEST_WAIT, WAIT, SingleCall
from planward.web.paths import Segment

router = APIRouter(prefix="/v1/calls", tags=["calls"])


@router.post("", openapi_extra=takes(SingleCall), responses=fails_with(*OF_A_BODY, "forbidden", "store_full"))
async def call(
    service: Guarded,
    viewer: Caller,
    body: PlanBody,
    trace: Annotated[str | None, Header(alias="traceparent", description="The W3C trace to join.")] = None,
) -> CallResult:
    """Call one tool, and wait until that has ended or needs a person. It is safe to send again."""
    asked = parsed(SingleCall, body)
    request = CallRequest(asked.tool, asked.args, asked.scope, asked.key)
    return await service.call(viewer, request, min(asked.wait, LONGEST_WAIT), traceparent.valid(trace))


@router.get("/{plan_id}", responses=fails_with("not_found"))
async def get_call(
    service: Guarded, viewer: Caller, plan_id: Segment, wait: Annotated[float, Query(ge=0, description=WAIT)] = 0
) -> CallResult:
    """The result of one of the caller's own calls. It waits on if the call is with a person already."""
    return await service.call_result(viewer, plan_id, min(wait, LONGEST_WAIT))
