"""The inbox of open escalations, and deciding many at once. A page's cost grows with the groups, not their sizes."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import Escalation
from planward.machine.escalations import ACTIONS, OFFERED
from planward.service import Group, Page, place_of
from planward.text import LABELS, counted, meaning_in_bulk, why_barred
from planward.web.console.context import SignedIn, ViewerContext
from planward.web.console.rendering import escalation_url, link
from planward.web.permissions import NO_TOOL, Viewer

router = APIRouter()

PAGE = 50
IN_BULK = [name for name, action in ACTIONS.items() if not action.may_repeat_an_effect and action.takes != "answer"]


@dataclass(frozen=True)
class Filters:
    """Kept in the URL as a reviewer moves from the inbox through its escalations."""

    tool: str = ""
    reason: str = ""
    tenant: str = ""

    def url(self, path: str = "/", after: str | None = None) -> str:
        return link(path, **asdict(self), after=after)

    def url_of(self, escalation: Escalation) -> str:
        return self.url(escalation_url(escalation.escalation_id))

    @property
    def whose(self) -> str | None:
        return self.tenant.strip() or None

    def groups(self, ctx: ViewerContext) -> dict[Group, int]:
        return ctx.service.groups(ctx.viewer, self.tool.strip(), self.reason, self.whose)

    def next_after(self, ctx: ViewerContext, escalation: Escalation) -> Escalation | None:
        """The next escalation that matches, by age. After the newest it wraps around."""
        among, service = list(self.groups(ctx)), ctx.service.unguarded
        pages = (service.escalations_in(among, 1, after) for after in (place_of(escalation), None))
        return next((e for page in pages for e in page.items if e.escalation_id != escalation.escalation_id), None)


Filtered = Annotated[Filters, Depends()]


@dataclass(frozen=True)
class Category:
    """The escalations of one tool and reason, across all principals."""

    filters: Filters
    count: int
    oldest: datetime


@router.get("/")
def inbox(ctx: SignedIn, filters: Filtered, after: str = "") -> Response:
    groups = filters.groups(ctx)
    page = ctx.service.unguarded.escalations_in(list(groups), PAGE, after)
    return ctx.render(
        "inbox.html",
        filters=filters,
        categories=_categories(ctx, filters.whose),
        no_tool=NO_TOOL,
        matching=sum(groups.values()),
        page=page,
        after=after,
        reasons=sorted(OFFERED),
        actions=_bulk_actions(ctx.viewer, page),
    )


def may_choose(viewer: Viewer, escalation: Escalation, action: str) -> bool:
    """Whether to offer the action. This only shapes the page: resolving checks again."""
    is_barred = why_barred(escalation, viewer.name, action)
    return viewer.may_resolve(escalation, action) and action in escalation.actions and not is_barred


def _bulk_actions(viewer: Viewer, page: Page[Escalation]) -> list[str]:
    return [action for action in IN_BULK if any(may_choose(viewer, escalation, action) for escalation in page.items)]


def _categories(ctx: ViewerContext, tenant: str | None) -> list[Category]:
    """The largest first."""
    counts, alike = ctx.service.groups(ctx.viewer, tenant=tenant), defaultdict(list)
    for group in counts:
        alike[Filters(group.tool or NO_TOOL, group.reason, tenant or "")].append(group)
    categories = [
        Category(filters, sum(counts[group] for group in groups), oldest.timestamp)
        for filters, groups in alike.items()
        for oldest in ctx.service.unguarded.escalations_in(groups, 1, None).items
    ]
    return sorted(categories, key=lambda category: (-category.count, category.oldest))


@router.post("/bulk")
def decide_many(ctx: SignedIn, filters: Filtered) -> Response:
    """It takes ids and not filters, so an escalation that opens meanwhile is never included."""
    ctx.viewer.require("review")
    action, ids = ctx.field("action"), ctx.fields("shown" if ctx.field("all") else "case")
    if not ids:
        return ctx.redirect(filters.url(), "Nothing was done. Tick the cases first.")
    if action not in IN_BULK:
        raise PlanwardError("invalid_action", f"{quoted(action)} is not done in bulk. Open each case to choose it.")
    if len(ids) > PAGE:
        raise PlanwardError("invalid_action", f"One decision covers up to {PAGE} cases.")
    fitting, left = _partition(ctx, ids, action, filters.whose)
    if not ctx.field("confirmed"):
        setting = ctx.service.unguarded.setting
        meanings = list(dict.fromkeys(meaning_in_bulk(one, action, setting(one)) for one in fitting))
        return ctx.render("bulk.html", filters=filters, action=action, chosen=fitting, left=left, meanings=meanings)
    resolved = 0
    for escalation in fitting:
        try:
            ctx.service.resolve(ctx.viewer, escalation.escalation_id, action, note=ctx.field("note").strip() or None)
            resolved += 1
        except PlanwardError as error:
            left.append((escalation, error.message))
            if error.code == "store_unavailable":  # each of the rest would only time out too
                message = f"{counted(resolved, 'case')} of {len(ids)} were resolved before this. {error}"
                raise PlanwardError(error.code, message) from None
    if resolved < len(ids):
        return ctx.render("bulk_outcome.html", 409, filters=filters, resolved=resolved, asked=len(ids), left=left)
    return ctx.redirect(filters.url(), f"You chose “{LABELS[action]}” for {counted(resolved, 'case')}.")


def _partition(
    ctx: ViewerContext, ids: list[str], action: str, tenant: str | None
) -> tuple[list[Escalation], list[tuple[Escalation, str]]]:
    """The escalations that the action fits, and the others with the reason."""
    fitting, left = [], []
    for name in ids:
        try:
            escalation, is_open = ctx.service.escalation(ctx.viewer, name)
        except PlanwardError as error:
            if error.code != "not_found":
                raise
            continue  # its plan has been erased since
        if not is_open:
            left.append((escalation, "It is already resolved. Its page says how, and by whom."))
        elif tenant not in (None, escalation.tenant):
            left.append((escalation, f"It is not a case of the tenant {tenant}."))
        elif action not in escalation.actions:
            left.append((escalation, f"“{LABELS[action]}” is not one of its choices."))
        elif why := why_barred(escalation, ctx.viewer.name, action, in_bulk=True):
            left.append((escalation, why))
        else:
            fitting.append(escalation)
    return fitting, left
