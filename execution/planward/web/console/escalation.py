"""One escalation, and a person's decision about it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Response

from planward.contracts.errors import Location, PlanwardError, spell
from planward.contracts.messages import Escalation
from planward.contracts.values import Json, encode, json_problems, parse_json
from planward.machine.masking import MASK, Mask, changed_paths
from planward.machine.plan.review import Decision
from planward.text import choices_for, labels_for, needs_a_pledge
from planward.web.console.context import SignedIn, ViewerContext
from planward.web.console.errors import status_of
from planward.web.console.escalation_history import history_of
from planward.web.console.inbox import Filtered, Filters, may_choose
from planward.web.paths import Segment

router = APIRouter()

_TYPED = ("action", "args", "output", "answer", "note")
_ABSENT = object()


@router.get("/cases/{escalation_id}")
def escalation_page(ctx: SignedIn, escalation_id: Segment, filters: Filtered) -> Response:
    return _show(ctx, escalation_id, filters)


@router.post("/cases/{escalation_id}")
def decide(ctx: SignedIn, escalation_id: Segment, filters: Filtered) -> Response:
    """A resend, and any change to the arguments, is shown for confirmation first."""
    escalation, is_open = ctx.service.to_resolve(ctx.viewer, escalation_id, action := ctx.field("action"))
    following = filters.next_after(ctx, escalation)
    if ctx.field("back"):
        return _show(ctx, escalation_id, filters)
    try:
        details = _details(ctx, escalation)
        risky = needs_a_pledge(escalation, action) or "args" in details
        if risky and is_open and may_choose(ctx.viewer, escalation, action) and not ctx.field("confirmed"):
            if "args" in details and (problems := ctx.service.amendment_problems(escalation, details["args"])):
                raise PlanwardError.listing("invalid_input", problems)
            args = details.get("args", escalation.args)
            shown, changes = _masked_changes(escalation.args, args, ctx.service.sensitive())
            context = _context(ctx, escalation, filters)
            return ctx.render("confirm.html", **context, changes=changes, details=details, shown=shown)
        label = labels_for(escalation, ctx.service.unguarded.setting(escalation) if is_open else None).get(action)
        ctx.service.resolve(ctx.viewer, escalation_id, action, **details)
    except PlanwardError as error:
        return _show(ctx, escalation_id, filters, error)
    done = f"You chose “{label}” for {escalation.tool or escalation.step_id or 'the case'}"
    done += f" in {escalation.plan_id}" if escalation.plan_id else ""
    done += ctx.service.unguarded.aftermath(escalation, action, is_amended="args" in details)
    if following:
        return ctx.redirect(filters.url_of(following), f"{done} This is the next case.")
    return ctx.redirect("/", done)


def differences(old: Json, new: Json, location: Location = ()) -> Iterator[tuple[str, str | None, str | None]]:
    """Each path whose value differs, with the JSON before and after. None is no value."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*location, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, after, (*location, index))
    else:  # as text, since to Python `true` is 1
        before, after = (None if value is _ABSENT else encode(value, sort_keys=True) for value in (old, new))
        if before != after:
            yield spell(location), before, after


def _masked_changes(old: Json, new: Json, sensitive: set[str]) -> tuple[Json, list[tuple[str, str | None, str | None]]]:
    """The new arguments and their differences, with what was typed into a sensitive field hidden again."""
    shown = Mask(sensitive)(new)
    changes = list(differences(Mask(sensitive)(old), shown))
    told = {path for path, _, _ in changes}
    hidden = (path for path in changed_paths(old, new, sensitive) if path not in told)
    return shown, changes + [(path, MASK, f"{MASK} (changed)") for path in hidden]


def _is_repeated(ctx: ViewerContext, escalation: Escalation) -> bool:
    with suppress(PlanwardError):
        sent = Decision(ctx.field("action"), ctx.viewer.name, **_details(ctx, escalation))
        return ctx.service.unguarded.was_decided(escalation, sent)
    return False


def _details(ctx: ViewerContext, escalation: Escalation) -> dict[str, Json]:
    """The form's fields, without those that are empty and without unchanged arguments."""
    details: dict[str, Json] = {name: text for name in _TYPED[1:] if (text := ctx.field(name).strip())}
    for name in details.keys() & {"args", "output"}:
        try:
            details[name] = parse_json(details[name])
        except ValueError as error:
            raise PlanwardError("invalid_input", f"{name}: This is not JSON. {error}.") from None
    if problems := list(json_problems(details)):
        raise PlanwardError.listing("invalid_input", problems)
    if not isinstance(details.get("args", {}), dict):
        raise PlanwardError("invalid_input", "args: Write an object, with all of the call's arguments.")
    if "args" in details and not any(differences(escalation.args, details["args"])):
        del details["args"]
    return details


def _show(ctx: ViewerContext, escalation_id: str, filters: Filters, error: PlanwardError | None = None) -> Response:
    escalation, is_open = ctx.service.escalation(ctx.viewer, escalation_id)
    history = history_of(ctx.service.unguarded, escalation, is_open)
    verdict = history.past.verdict
    return ctx.render(
        "escalation.html",
        status_of(error) if error else 200,
        **_context(ctx, escalation, filters),
        again=bool(error) and not is_open and _is_repeated(ctx, escalation),
        next_approval=None if is_open else ctx.service.unguarded.next_approval(escalation),
        is_open=is_open,
        history=history,
        amendments=list(differences(escalation.args, verdict.args)) if verdict and verdict.args is not None else [],
        offered=[action for action in escalation.actions if may_choose(ctx.viewer, escalation, action)],
        following=filters.next_after(ctx, escalation),
        error=error and error.message,
    )


def _context(ctx: ViewerContext, escalation: Escalation, filters: Filters) -> dict[str, Any]:
    typed = {name: ctx.field(name) for name in _TYPED}
    setting = ctx.service.unguarded.setting(escalation)
    words = {"choices": choices_for(escalation, setting), "labels": labels_for(escalation, setting)}
    return {"escalation": escalation, "filters": filters, "typed": typed, "setting": setting, **words}
