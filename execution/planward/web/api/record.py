"""Finding plans, who decided what about them, and erasing them."""

from datetime import UTC
from typing import Annotated

from fastapi import APIRouter, Query, Request

from planward.contracts.record import PlanFilter, Status, erasing, metadata_in
from planward.web.api.document import OF_A_BODY, fails_with, takes
from planward.web.api.inputs import PAGE, After, Body, Caller, Guarded, Limit, Offset, parsed
from planward.web.api.models import SINCE, TEXT, UNTIL, DecisionPage, ErasurePage, ErasureRequest, PlanPage
from planward.web.paths import Segment

router = APIRouter(prefix="/v1", tags=["plans"])


@router.get("/plans", responses=fails_with())
def list_plans(
    request: Request,
    service: Guarded,
    viewer: Caller,
    status: Status | None = None,
    tenant: str | None = None,
    correlation_id: str | None = None,
    q: Annotated[str | None, Query(description=TEXT)] = None,
    since: Annotated[str | None, Query(description=SINCE)] = None,
    until: Annotated[str | None, Query(description=UNTIL)] = None,
    limit: Limit = PAGE,
    after: After = None,
) -> PlanPage:
    """The plans that the caller may see, newest first. Each `metadata.KEY=VALUE` in the query is a filter too."""
    wanted = PlanFilter.of(
        status=status,
        correlation_id=correlation_id,
        tenant=tenant,
        metadata=metadata_in(query=request.query_params.multi_items()),
        since=since,
        until=until,
        text=(q or "").strip() or None,
        zone=UTC,
    )
    page = service.plans(viewer, wanted, limit, after)
    return PlanPage(items=page.items, next=page.next)


@router.get("/plans/{plan_id}/decisions", responses=fails_with("not_found"))
def list_decisions(
    service: Guarded, viewer: Caller, plan_id: Segment, limit: Limit = PAGE, after: Offset = 0
) -> DecisionPage:
    """What people have decided about the plan, oldest first."""
    decisions = service.decisions(viewer, plan_id)[after:]
    return DecisionPage(items=decisions[:limit], next=str(after + limit) if decisions[limit:] else None)


@router.delete("/plans/{plan_id}", status_code=204, responses=fails_with("forbidden", "not_found", "invalid_action"))
def erase_plan(service: Guarded, viewer: Caller, plan_id: Segment, note: str | None = None) -> None:
    """Remove the data of a plan that has ended. Its id and its idempotency keys still keep it from repeating."""
    service.erase(viewer, plan_id, note)


@router.post("/erasures", openapi_extra=takes(ErasureRequest), responses=fails_with(*OF_A_BODY, "forbidden"))
def erase_plans(service: Guarded, viewer: Caller, body: Body) -> ErasurePage:
    """Erase the plans that `GET /v1/plans` lists for these filters, a page at a time, and dead letters that match."""
    viewer.require("operate")
    asked = parsed(ErasureRequest, body)
    wanted = erasing(None, **asked.model_dump(exclude={"q", "note", "after"}), text=asked.q, zone=UTC)
    done, cursor = service.erase_matching(viewer, wanted, asked.after, asked.note)
    return ErasurePage(**dict(done), next=cursor)
