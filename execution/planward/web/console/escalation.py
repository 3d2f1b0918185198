"""One escalation, and a person's decision about it."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Response

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Escalation
from planward.ids import short_id
from planward.machine.plan.review import Decision
from planward.text import choices_for, labels_for, needs_a_pledge
from planward.web.console.context import SignedIn, ViewerContext
from planward.web.console.decision_form import DecisionForm, differences
from planward.web.console.errors import status_of
from planward.web.console.escalation_history import history_of
from planward.web.console.inbox import Filtered, Filters, may_choose, objection
from planward.web.paths import Segment

router = APIRouter()

_TYPED = ("action", "answer", "note")


@router.get("/cases/{escalation_id}")
def escalation_page(ctx: SignedIn, escalation_id: Segment, filters: Filtered) -> Response:
    return _show(ctx, escalation_id, filters)


@router.post("/cases/{escalation_id}")
def decide(ctx: SignedIn, escalation_id: Segment, filters: Filtered) -> Response:
    """A resend, and any change to the arguments, is shown for confirmation first."""
    escalation, is_open = ctx.service.to_resolve(ctx.viewer, escalation_id, action := ctx.field("action"))
    following = filters.next_after(ctx, escalation)
    form = DecisionForm(ctx, escalation, action)
    if form.only_reshapes:
        return _show(ctx, escalation_id, filters)
    try:
        details = form.details()
        risky = needs_a_pledge(escalation, action) or "args" in details
        if risky and is_open and may_choose(ctx.viewer, escalation, action) and not ctx.field("confirmed"):
            if "args" in details and (problems := ctx.service.amendment_problems(escalation, details["args"])):
                raise PlanwardError.listing("invalid_input", problems)
            return ctx.render("confirm.html", **_context(ctx, escalation, filters), form=form)
        label = labels_for(escalation, ctx.service.unguarded.setting(escalation) if is_open else None).get(action)
        ctx.service.resolve(ctx.viewer, escalation_id, action, **details)
    except PlanwardError as error:
        return _show(ctx, escalation_id, filters, error, form)
    done = f"You chose “{label}” for {escalation.tool or escalation.step_id or 'the escalation'}"
    done += f" in {short_id(escalation.plan_id)}" if escalation.plan_id else ""
    done += ctx.service.unguarded.aftermath(escalation, action, is_amended="args" in details)
    if following:
        return ctx.redirect(filters.url_of(following), f"{done} This is the next escalation.")
    return ctx.redirect("/", done)


def _is_repeated(ctx: ViewerContext, escalation: Escalation, sent: DecisionForm) -> bool:
    with suppress(PlanwardError):
        decision = Decision(ctx.field("action"), ctx.viewer.name, **sent.details())
        return ctx.service.unguarded.was_decided(escalation, decision)
    return False


def _show(
    ctx: ViewerContext,
    escalation_id: str,
    filters: Filters,
    error: PlanwardError | None = None,
    sent: DecisionForm | None = None,
) -> Response:
    escalation, is_open = ctx.service.escalation(ctx.viewer, escalation_id)
    history = history_of(ctx.service.unguarded, escalation, is_open)
    verdict = history.past.verdict
    # A rollback goes by the undo that the workers have now.
    listing = ctx.service.unguarded.catalog().get(f"{escalation.tool}@{escalation.version}") if is_open else None
    sent = sent or DecisionForm(ctx, escalation, ctx.field("action"))
    barred = {action: why for action in escalation.actions if (why := objection(ctx, escalation, action))}
    offered = [
        action for action in escalation.actions if ctx.viewer.may_resolve(escalation, action) and action not in barred
    ]
    return ctx.render(
        "escalation.html",
        status_of(error) if error else 200,
        **_context(ctx, escalation, filters),
        again=bool(error) and not is_open and _is_repeated(ctx, escalation, sent),
        next_approval=None if is_open else ctx.service.unguarded.next_approval(escalation),
        is_open=is_open,
        history=history,
        tool_now=listing.spec if listing else history.past.tool,
        amendments=list(differences(escalation.args, verdict.args)) if verdict and verdict.args is not None else [],
        offered=offered,
        barred=barred,
        sent=sent,
        forms={action: DecisionForm(ctx, escalation, action) for action in offered} | {ctx.field("action"): sent},
        following=filters.next_after(ctx, escalation),
        error=error and error.message,
    )


def _context(ctx: ViewerContext, escalation: Escalation, filters: Filters) -> dict[str, Any]:
    typed = {name: ctx.field(name) for name in _TYPED}
    setting = ctx.service.unguarded.setting(escalation)
    words = {"choices": choices_for(escalation, setting), "labels": labels_for(escalation, setting)}
    return {"escalation": escalation, "filters": filters, "typed": typed, "setting": setting, **words}
