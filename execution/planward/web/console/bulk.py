"""Deciding many escalations at once. A decision takes ids, so one that opens after the preview is never in it."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field

from fastapi import APIRouter, Response

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import Escalation
from planward.machine.plan.needed import UNDO
from planward.text import LABELS, counted, meaning_in_bulk, waiting_for_approvers
from planward.web.console import drafts
from planward.web.console.context import SignedIn, ViewerContext
from planward.web.console.decision_form import differences
from planward.web.console.inbox import IN_BULK, Filtered, Filters, objection

router = APIRouter()

MOST = 10_000
SECONDS = 20  # of deciding in one request, which a proxy would cut off before long


@dataclass
class Selection:
    """`left` has the escalations that the action does not fit, with the reason."""

    fitting: list[Escalation] = field(default_factory=list)
    left: list[tuple[Escalation, str]] = field(default_factory=list)
    without_undo: int = 0


@router.post("/bulk")
def decide_many(ctx: SignedIn, filters: Filtered) -> Response:
    ctx.viewer.require("review")
    action, ids = _action(ctx), _ids(ctx, filters)
    if not ids:
        return ctx.redirect(filters.url(), "Nothing was done. Tick the escalations first.", "warn")
    if not ctx.field("confirmed"):
        return _to_page(ctx, ids)
    selection, deadline = _select(ctx, ids, action, filters), time.monotonic() + SECONDS
    refused, rest = {escalation.escalation_id: why for escalation, why in selection.left}, []
    resolved = waiting = 0
    for number, escalation in enumerate(selection.fitting):
        name = escalation.escalation_id
        if number and time.monotonic() > deadline:
            rest.append(name)
            continue
        try:
            ctx.service.resolve(ctx.viewer, name, action, note=ctx.field("note").strip() or None)
            resolved += 1
            waiting += ctx.service.unguarded.next_approval(escalation) is not None
        except PlanwardError as error:
            refused[name] = error.message
            if error.code == "store_unavailable":  # each of the rest would only time out too
                message = f"You chose “{LABELS[action]}” for {resolved:,} of {len(ids):,} before this. {error}"
                raise PlanwardError(error.code, message) from None
    if resolved < len(ids):
        outcome = {"resolved": resolved, "waiting": waiting, "asked": len(ids), "refused": refused}
        return _to_page(ctx, rest, outcome=json.dumps(outcome))
    done = f"You chose “{LABELS[action]}” for {counted(resolved, 'escalation')}."
    return ctx.redirect(filters.url(), f"{done} {waiting_for_approvers(waiting)}" if waiting else done)


@router.get("/bulk")
def preview(ctx: SignedIn, filters: Filtered) -> Response:
    """Of the escalations in a draft. After a decision that left some, it has the outcome too."""
    ctx.viewer.require("review")
    if not ctx.form:
        return ctx.redirect(filters.url(), "That preview has expired. Tick the escalations again.", "warn")
    if ctx.field("all") or ctx.field("matching"):  # it has come through a sign-in, and has no ids yet
        return _to_page(ctx, _ids(ctx, filters))
    action = _action(ctx)
    selection = _select(ctx, _ids(ctx, filters), action, filters)
    if outcome := None if ctx.field("unsent") else json.loads(ctx.field("outcome") or "null"):
        refused = ctx.service.unguarded.escalations_by_id(list(outcome["refused"]))
        selection.left += [(escalation, outcome["refused"][escalation.escalation_id]) for escalation in refused]
    setting = ctx.service.unguarded.setting
    return ctx.render(
        "bulk.html",
        filters=filters,
        action=action,
        selection=selection,
        outcome=outcome,
        differences=differences,
        meanings=list(dict.fromkeys(meaning_in_bulk(one, action, setting(one)) for one in selection.fitting)),
        kinds=Counter((escalation.tool, escalation.reason) for escalation in selection.fitting).most_common(),
        is_capped=len(selection.fitting) + len(selection.left) == MOST,
        draft=ctx.request.query_params["draft"],
    )


def _to_page(ctx: ViewerContext, ids: list[str], **more: str) -> Response:
    fields = {"action": ctx.field("action"), "note": ctx.field("note"), "case": " ".join(ids), **more}
    draft = drafts.keep(ctx.request, ctx.service.unguarded, fields.items(), is_signed_in=True)
    assert draft
    return draft.bound_to(ctx.redirect(draft.url("/bulk")))


def _action(ctx: ViewerContext) -> str:
    if (action := ctx.field("action")) not in IN_BULK:
        raise PlanwardError(
            "invalid_action", f"{quoted(action)} is not done in bulk. Open each escalation to choose it."
        )
    return action


def _ids(ctx: ViewerContext, filters: Filters) -> list[str]:
    if ctx.field("matching") and not ctx.field("confirmed"):
        page = ctx.service.unguarded.escalations_in(list(filters.groups(ctx)), MOST, None)
        return [escalation.escalation_id for escalation in page.items]
    ids = list(dict.fromkeys(" ".join(ctx.fields("shown" if ctx.field("all") else "case")).split()))
    if len(ids) > MOST:
        raise PlanwardError("invalid_action", f"One decision covers up to {MOST:,} escalations.")
    return ids


def _select(ctx: ViewerContext, ids: list[str], action: str, filters: Filters) -> Selection:
    """One whose plan has been erased since is in neither list."""
    service, selection = ctx.service.unguarded, Selection()
    still_open, tools = service.open_among(ids), ctx.service.tools(ctx.viewer)
    for escalation in service.escalations_by_id(ids):
        why, needs = None, []
        if escalation.escalation_id not in still_open:
            why = "It is already resolved. Its page says how, and by whom."
        elif filters.whose not in (None, escalation.tenant):
            why = f"It is not an escalation of the tenant {filters.whose}."
        elif action not in escalation.actions:
            why = f"“{LABELS[action]}” is not one of its choices."
        elif not (why := objection(ctx, escalation, action, in_bulk=True)) and action == "done":
            needs = [need for need in service.output_needs(escalation, tools) if not need.is_met_by(escalation.output)]
            if need := next((need for need in needs if need.readers != (UNDO,)), None):
                why = f"{need.name} is needed by {need.who}. Open the escalation to give it."
        if why:
            selection.left.append((escalation, why))
        else:
            selection.fitting.append(escalation)
            selection.without_undo += bool(needs)
    return selection
