"""One case, and a person's decision about it."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response

from planward.contracts.errors import Location, PlanwardError, spell
from planward.contracts.messages import Escalation
from planward.contracts.values import Json, encode, json_problems, parse_json
from planward.machine.escalations import action_named
from planward.text import LABELS, choices_for
from planward.web.console.errors import status_of
from planward.web.console.escalation_history import dossier
from planward.web.console.inbox import Filtered, Filters, may_choose
from planward.web.console.visit import Visit, Visiting
from planward.web.paths import Segment

router = APIRouter()

_TYPED = ("action", "args", "output", "answer", "note")
_ABSENT = object()


@router.get("/cases/{escalation_id}")
def case_page(visit: Visiting, escalation_id: Segment, filters: Filtered) -> Response:
    return _show(visit, escalation_id, filters)


@router.post("/cases/{escalation_id}")
def decide(visit: Visiting, escalation_id: Segment, filters: Filtered) -> Response:
    """A resend, and any change to the arguments, is shown for confirmation first."""
    visit.viewer.require("review")
    case, is_open = visit.service.case(visit.viewer, escalation_id)
    action, following = visit.field("action"), filters.case_after(visit, case)
    if visit.field("back"):
        return _show(visit, escalation_id, filters)
    try:
        details = _details(visit, case)
        risky = action_named(action).may_repeat_an_effect or "args" in details
        if risky and is_open and may_choose(visit.viewer, case, action) and not visit.field("confirmed"):
            if "args" in details and (problems := visit.service.amendment_problems(case, details["args"])):
                raise PlanwardError.listing("invalid_input", problems)
            changes = list(differences(case.args, details.get("args", case.args)))
            return visit.render("confirm.html", **_context(visit, case, filters), changes=changes, details=details)
        visit.service.resolve(visit.viewer, escalation_id, action, **details)
    except PlanwardError as error:
        return _show(visit, escalation_id, filters, error)
    done = f"You chose “{LABELS[action]}” for {case.tool or case.step_id or 'the case'}"
    done += f" in {case.plan_id}." if case.plan_id else "."
    if following:
        return visit.redirect(filters.url_of(following), f"{done} This is the next case.")
    return visit.redirect("/", done)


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


def _details(visit: Visit, case: Escalation) -> dict[str, Json]:
    """What was typed, less what was left empty or as it was."""
    details: dict[str, Json] = {name: text for name in _TYPED[1:] if (text := visit.field(name).strip())}
    for name in details.keys() & {"args", "output"}:
        try:
            details[name] = parse_json(details[name])
        except ValueError as error:
            raise PlanwardError("invalid_input", f"{name}: This is not JSON. {error}.") from None
    if problems := list(json_problems(details)):
        raise PlanwardError.listing("invalid_input", problems)
    if not isinstance(details.get("args", {}), dict):
        raise PlanwardError("invalid_input", "args: Write an object, with all of the call's arguments.")
    if "args" in details and not any(differences(case.args, details["args"])):
        del details["args"]
    return details


def _show(visit: Visit, escalation_id: str, filters: Filters, error: PlanwardError | None = None) -> Response:
    case, is_open = visit.service.case(visit.viewer, escalation_id)
    known = dossier(visit.service.unguarded, case, is_open)
    verdict = known.past.verdict
    return visit.render(
        "case.html",
        status_of(error) if error else 200,
        **_context(visit, case, filters),
        is_open=is_open,
        dossier=known,
        amendments=list(differences(case.args, verdict.args)) if verdict and verdict.args is not None else [],
        offered=[action for action in case.actions if may_choose(visit.viewer, case, action)],
        following=filters.case_after(visit, case),
        error=error and error.message,
    )


def _context(visit: Visit, case: Escalation, filters: Filters) -> dict[str, Any]:
    typed = {name: visit.field(name) for name in _TYPED}
    return {"case": case, "filters": filters, "choices": choices_for(case), "typed": typed}
