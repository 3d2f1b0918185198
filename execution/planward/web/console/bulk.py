"""One decision for many cases. It goes by their ids, so a case that opens meanwhile is never swept up."""

from fastapi import APIRouter, Response

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import Escalation
from planward.text import LABELS, counted, meaning_in_bulk
from planward.web.console.inbox import IN_BULK, PAGE, Filtered, may_choose
from planward.web.console.visit import Visit, Visiting

router = APIRouter()


@router.post("/bulk")
def decide_many(visit: Visiting, filters: Filtered) -> Response:
    visit.viewer.require("review")
    action, ids = visit.field("action"), visit.fields("shown" if visit.field("all") else "case")
    if not ids:
        return visit.redirect(filters.url(), "Nothing was done. Tick the cases first.")
    if action not in IN_BULK:
        raise PlanwardError("invalid_action", f"{quoted(action)} is not done in bulk. Open each case to choose it.")
    if len(ids) > PAGE:
        raise PlanwardError("invalid_action", f"One decision covers up to {PAGE} cases.")
    fitting, left = _sort_out(visit, ids, action)
    if not visit.field("confirmed"):
        meanings = list(dict.fromkeys(meaning_in_bulk(case, action) for case in fitting))
        return visit.render("bulk.html", filters=filters, action=action, cases=fitting, left=left, meanings=meanings)
    resolved = 0
    for case in fitting:
        try:
            visit.service.resolve(visit.viewer, case.escalation_id, action, note=visit.field("note").strip() or None)
            resolved += 1
        except PlanwardError as error:
            left.append((case, error.message))
            if error.code == "store_unavailable":  # the rest would only wait for it in turn
                message = f"{counted(resolved, 'case')} of {len(ids)} were resolved before this. {error}"
                raise PlanwardError(error.code, message) from None
    if resolved < len(ids):
        return visit.render("bulk_outcome.html", 409, filters=filters, resolved=resolved, asked=len(ids), left=left)
    return visit.redirect(filters.url(), f"You chose “{LABELS[action]}” for {counted(resolved, 'case')}.")


def _sort_out(visit: Visit, ids: list[str], action: str) -> tuple[list[Escalation], list[tuple[Escalation, str]]]:
    """The cases that the action fits, and the others with the reason."""
    fitting, left = [], []
    for name in ids:
        try:
            case, is_open = visit.service.case(visit.viewer, name)
        except PlanwardError as error:
            if error.code != "not_found":
                raise
            continue  # its plan has been erased since
        if not is_open:
            left.append((case, "It is already resolved. Its page says how, and by whom."))
        elif action not in case.actions:
            left.append((case, f"“{LABELS[action]}” is not one of its choices."))
        elif not may_choose(visit.viewer, case, action):
            left.append((case, "You submitted its plan, so somebody else must approve it."))
        else:
            fitting.append(case)
    return fitting, left
