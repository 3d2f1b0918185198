"""The tools, and the switches that stop calls to them."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from planward.machine.limits.switches import pattern_and_tenant
from planward.service import paged
from planward.tools.offers import offers
from planward.tools.plan_schema import plan_schema, schema_for_planner
from planward.web.api.document import OF_A_BODY, fails_with, takes
from planward.web.api.inputs import PAGE, After, Body, Caller, Guarded, Limit, parsed
from planward.web.api.models import Stop, StopSwitch, StopSwitchPage, Tool, ToolPage
from planward.web.paths import Segment

router = APIRouter(prefix="/v1", tags=["tools"])


@router.get("/tools", responses=fails_with())
def list_tools(
    service: Guarded,
    viewer: Caller,
    limit: Limit = PAGE,
    after: After = None,
    to_call: Annotated[bool, Query(description="Only what the caller gets by each name that it may call.")] = False,
) -> ToolPage:
    """Each version of each tool. A submitter gets those that it may call."""
    tools = service.tools_to_call(viewer) if to_call else service.tools(viewer)
    page = paged({pin: (pin, tool) for pin, tool in tools.items()}, limit, after)
    return ToolPage(items=[Tool(**dict(tool.info(pin))) for pin, tool in page.items], next=page.next)


@router.get("/schema", responses=fails_with("forbidden"))
def get_schema(
    service: Guarded,
    viewer: Caller,
    response: Response,
    tools: Annotated[bool, Query(description="Allow only the tools that the caller may call.")] = False,
    strict: Annotated[bool, Query(description="For a model in a provider's strict mode. Implies `tools`.")] = False,
    only: Annotated[tuple[str, ...], Query(description="Only the tools that match a glob. Implies `tools`.")] = (),
) -> dict[str, Any]:
    """The JSON Schema of a plan. The header `Planward-Warning` names any provider's limit that it is over."""
    viewer.require("submit")
    if not (tools or strict or only):
        return plan_schema()
    catalog = service.unguarded.catalog() | service.tools(viewer)
    schema, excesses = schema_for_planner(offers(catalog, only, viewer.principal), strict)
    if excesses:
        response.headers["Planward-Warning"] = f"{' '.join(excesses)} Choose fewer tools with the parameter only."
    return schema


@router.get("/stop-switches", responses=fails_with("forbidden"))
def list_stop_switches(service: Guarded, viewer: Caller, limit: Limit = PAGE, after: After = None) -> StopSwitchPage:
    """The stop switches that are on."""
    stopped = {}
    for name, switch in service.stop_switches(viewer).items():
        pattern, tenant = pattern_and_tenant(name)
        stopped[name] = StopSwitch(pattern=pattern, tenant=tenant, **switch)
    page = paged(stopped, limit, after)
    return StopSwitchPage(items=page.items, next=page.next)


@router.put(
    "/stop-switches/{pattern}",
    status_code=204,
    openapi_extra=takes(Stop),
    responses=fails_with(*OF_A_BODY, "forbidden", "not_found"),
)
def hold_tools(service: Guarded, viewer: Caller, pattern: Segment, body: Body) -> None:
    """Stop the calls of every plan, or of a tenant's, to the tools that match a name or a glob, such as `*`."""
    stop = parsed(Stop, body)
    service.hold_tools(viewer, pattern, stop.note, stop.tenant)


@router.delete("/stop-switches/{pattern}", status_code=204, responses=fails_with("forbidden", "not_found"))
def resume_tools(
    service: Guarded, viewer: Caller, pattern: Segment, note: str | None = None, tenant: str | None = None
) -> None:
    """Lift a stop switch."""
    service.resume_tools(viewer, pattern, note, tenant)
