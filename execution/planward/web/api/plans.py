"""Submitting, reading and steering plans."""

import asyncio
import time
from functools import cache, partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from planward import traceparent
from planward.contracts.messages import StateSnapshot
from planward.contracts.plan import ExecutionPlan
from planward.contracts.segments import segment
from planward.machine.tool_spec import name_of, version_of
from planward.service import Command
from planward.tools.preflight import risks_in
from planward.web.api.document import OF_A_BODY, fails_with, header, takes
from planward.web.api.inputs import Body, Caller, Guarded, PlanBody, json_in, parsed
from planward.web.api.models import (
    LONGEST_WAIT,
    WAIT,
    Note,
    PlanCheck,
    PlannedCall,
    PlanStatus,
    Signal,
)
from planward.web.paths import Segment
from planward.web.permissions import masked

_OF_A_PLAN = (*OF_A_BODY, "forbidden", "denied", "invalid_plan")
_OF_A_COMMAND = fails_with(*OF_A_BODY, "forbidden", "not_found", "invalid_action")
_COMMANDS: dict[Command, str] = {
    "hold": "Start no further call. One in flight finishes.",
    "resume": "Lift a hold. Only an operator lifts somebody else's.",
    "cancel": "End the plan once its writes in flight or in doubt are settled. What it has done stands.",
    "rollback": "Cancel the plan if it has not ended, and undo the writes that have an undo, latest first.",
}

router = APIRouter(prefix="/v1/plans", tags=["plans"])


@router.post(
    "",
    status_code=202,
    openapi_extra=takes(ExecutionPlan),
    responses={
        202: {"description": "The plan is stored.", "headers": {"Location": header()}},
        200: {"description": "It was stored before.", "headers": {"Location": header()}, "model": PlanStatus},
        **fails_with(*_OF_A_PLAN, "plan_conflict", "store_full"),
    },
)
def submit_plan(
    service: Guarded,
    viewer: Caller,
    body: PlanBody,
    response: Response,
    trace: Annotated[str | None, Header(alias="traceparent", description="The W3C trace to join.")] = None,
) -> PlanStatus:
    """Check a plan and store it for the workers. With a `plan_id`, it is safe to send again."""
    plan_id, is_new = service.submit(viewer, json_in(body), traceparent.valid(trace))
    response.status_code = 202 if is_new else 200
    response.headers["Location"] = f"{router.prefix}/{segment(plan_id)}"
    return PlanStatus(plan_id=plan_id, status="queued" if is_new else service.unguarded.last_status(plan_id))


@router.post("/check", openapi_extra=takes(ExecutionPlan), responses=fails_with(*_OF_A_PLAN))
def check_plan(service: Guarded, viewer: Caller, body: PlanBody) -> PlanCheck:
    """Check a plan as submitting it would, and explain each call's risk. Nothing is stored."""
    plan, found = service.check(viewer, json_in(body))
    calls = [
        PlannedCall(**risk._asdict() | {"tool": name_of(risk.tool), "version": version_of(risk.tool)})
        for risk in risks_in(plan, found)
    ]
    return PlanCheck(calls=calls, warnings=found.warnings)


@router.get("/{plan_id}", responses=fails_with("not_found"))
async def get_plan(
    service: Guarded, viewer: Caller, plan_id: Segment, wait: Annotated[float, Query(ge=0, description=WAIT)] = 0
) -> StateSnapshot:
    """The plan as it stands, with each of its steps. With `wait`, once it has ended, is held or is escalated."""
    store, over_at = service.unguarded, time.monotonic() + (wait := min(wait, LONGEST_WAIT))
    is_own = cache(partial(service.require_visible, viewer, plan_id))

    def look(is_last: bool = False) -> StateSnapshot | None:
        own, is_last = is_own(), is_last or time.monotonic() >= over_at
        plan = store.status(plan_id) if is_last else store.at_rest(plan_id)
        return masked(plan, service.mask_for(viewer, plan_id)) if plan and not own else plan  # made after reading

    found = await store.until_async(plan_id, look, wait) or await asyncio.to_thread(look, is_last=True)
    assert found
    return found


@router.post("/{plan_id}/signals/{name}", openapi_extra=takes(Signal), responses=_OF_A_COMMAND)
def signal_plan(service: Guarded, viewer: Caller, plan_id: Segment, name: Segment, body: Body) -> PlanStatus:
    """End the steps that `wait_for` this signal, now or when they begin."""
    service.signal(viewer, plan_id, name, parsed(Signal, body).data)
    return PlanStatus(plan_id=plan_id, status=service.unguarded.last_status(plan_id))


def _add_command(command: Command) -> None:
    @router.post(
        f"/{{plan_id}}/{command}",
        name=f"{command}_plan",
        description=_COMMANDS[command],
        openapi_extra=takes(Note),
        responses=_OF_A_COMMAND,
    )
    def steer(service: Guarded, viewer: Caller, plan_id: Segment, body: Body) -> PlanStatus:
        service.steer(viewer, plan_id, command, parsed(Note, body).note)
        return PlanStatus(plan_id=plan_id, status=service.unguarded.last_status(plan_id))


for _command in _COMMANDS:
    _add_command(_command)
