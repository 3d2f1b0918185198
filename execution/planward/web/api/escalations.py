"""The cases that wait for a person."""

from typing import Annotated

from fastapi import APIRouter, Query

from planward.machine.escalations import OFFERED
from planward.service import group_of, paged, place_of
from planward.web.api.document import OF_A_BODY, fails_with, takes
from planward.web.api.reading import PAGE, After, Body, Limit, Runner, Served, parsed
from planward.web.api.shapes import Case, CasePage, Resolution
from planward.web.paths import Segment

router = APIRouter(prefix="/v1/escalations", tags=["escalations"])


@router.get("", responses=fails_with("not_found"))
def list_escalations(
    service: Served,
    viewer: Runner,
    plan_id: str | None = None,
    tool: Annotated[str | None, Query(description="A name, a glob, or (none).")] = None,
    reason: Annotated[str | None, Query(examples=list(OFFERED))] = None,
    limit: Limit = PAGE,
    after: After = None,
) -> CasePage:
    """The open cases that the caller may see, oldest first."""
    groups = service.groups(viewer, tool, reason)
    if plan_id is None:
        page = service.unguarded.escalations_in(list(groups), limit, after)
    else:
        wanted = (case for case in service.cases_of(viewer, plan_id) if group_of(case) in groups)
        page = paged({place_of(case): case for case in wanted}, limit, after)
    return CasePage(items=[Case(**dict(case), open=True) for case in page.items], next=page.next)


@router.get("/{escalation_id}", responses=fails_with("not_found"))
def get_escalation(service: Served, viewer: Runner, escalation_id: Segment) -> Case:
    """A case, open or resolved."""
    case, is_open = service.case(viewer, escalation_id)
    return Case(**dict(case), open=is_open)


@router.post(
    "/{escalation_id}/resolve",
    status_code=204,
    openapi_extra=takes(Resolution),
    responses=fails_with(*OF_A_BODY, "forbidden", "not_found", "invalid_action", "already_resolved"),
)
def resolve_escalation(service: Served, viewer: Runner, escalation_id: Segment, body: Body) -> None:
    """Answer a case, once. Nobody approves a plan that they submitted."""
    service.resolve(viewer, escalation_id, **dict(parsed(Resolution, body)))
