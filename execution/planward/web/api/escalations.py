"""The escalations that wait for a person."""

from typing import Annotated

from fastapi import APIRouter, Query

from planward.contracts.record import Decision
from planward.machine.escalations import OFFERED
from planward.machine.projections import moment
from planward.service import groups_of, paged, place_of
from planward.text import choices_for, known
from planward.web.api.document import OF_A_BODY, fails_with, takes
from planward.web.api.inputs import PAGE, After, Body, Caller, Guarded, Limit, parsed
from planward.web.api.models import Case, CasePage, NeededField, Resolution
from planward.web.paths import Segment

router = APIRouter(prefix="/v1/escalations", tags=["escalations"])


@router.get("", responses=fails_with("not_found"))
def list_escalations(
    service: Guarded,
    viewer: Caller,
    plan_id: str | None = None,
    tool: Annotated[str | None, Query(description="A name, a glob, or (none).")] = None,
    reason: Annotated[str | None, Query(examples=list(OFFERED))] = None,
    tenant: str | None = None,
    limit: Limit = PAGE,
    after: After = None,
) -> CasePage:
    """The open escalations that the caller may see, oldest first."""
    groups = service.groups(viewer, tool, reason, tenant)
    if plan_id is None:
        page = service.unguarded.escalations_in(list(groups), limit, after)
    else:
        wanted = (one for one in service.escalations_of(viewer, plan_id) if groups_of(one) & groups.keys())
        page = paged({place_of(escalation): escalation for escalation in wanted}, limit, after)
    return CasePage(items=[Case(**dict(escalation), open=True) for escalation in page.items], next=page.next)


@router.get("/{escalation_id}", responses=fails_with("not_found"))
def get_escalation(service: Guarded, viewer: Caller, escalation_id: Segment) -> Case:
    """An escalation, open or resolved."""
    escalation, is_open = service.escalation(viewer, escalation_id)
    needs = [
        NeededField(path=need.name, needed_by=list(need.readers), required=need.is_certain)
        for need in service.unguarded.output_needs(escalation)
    ]
    case = Case(**dict(escalation), open=is_open, output_needs=needs)
    if is_open:
        meanings = choices_for(escalation, setting := service.unguarded.setting(escalation))
        choices = {action: meanings[action] for action in escalation.actions}
        return case.model_copy(update={"known": known(escalation, setting), "choices": choices})
    if verdict := service.unguarded.verdict(escalation):
        about = escalation.model_dump(include={"escalation_id", "step_id", "undo"})
        decision = Decision(**vars(verdict), **about, timestamp=moment(verdict.at))
        return case.model_copy(update={"decision": decision})
    return case


@router.post(
    "/{escalation_id}/resolve",
    status_code=204,
    openapi_extra=takes(Resolution),
    responses=fails_with(*OF_A_BODY, "forbidden", "not_found", "invalid_action", "already_resolved"),
)
def resolve_escalation(service: Guarded, viewer: Caller, escalation_id: Segment, body: Body) -> None:
    """Resolve an escalation, once. Nobody approves a plan that they submitted."""
    service.resolve(viewer, escalation_id, **dict(parsed(Resolution, body)))
