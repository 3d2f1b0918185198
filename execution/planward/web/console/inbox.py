"""The lists of open and of closed escalations. A page's cost grows with the groups, not their sizes."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from planward.contracts.messages import Escalation
from planward.contracts.segments import escalation_url
from planward.machine.escalations import ACTIONS, NO_TOOL, OFFERED
from planward.service import Group, Page, place_of
from planward.text import why_barred
from planward.web.console.context import SignedIn, ViewerContext
from planward.web.console.rendering import link
from planward.web.permissions import Viewer

router = APIRouter()

PAGE = 50
IN_BULK = [name for name, action in ACTIONS.items() if not action.may_repeat_an_effect and action.takes != "answer"]


@dataclass(frozen=True)
class Filters:
    """Kept in the URL as a reviewer moves from the inbox through its escalations."""

    tool: str = ""
    reason: str = ""
    tenant: str = ""

    def url(self, path: str = "/", after: str | None = None, draft: str | None = None) -> str:
        return link(path, **asdict(self), after=after, draft=draft)

    def url_of(self, escalation: Escalation) -> str:
        return self.url(escalation_url(escalation.escalation_id))

    @property
    def whose(self) -> str | None:
        return self.tenant.strip() or None

    def groups(self, ctx: ViewerContext, *, closed: bool = False) -> dict[Group, int]:
        return ctx.service.groups(ctx.viewer, self.tool.strip(), self.reason, self.whose, closed=closed)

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
        ticked=set(ctx.field("case").split()),
        ticked_for=ctx.field("action"),
    )


@router.get("/closed")
def closed_escalations(ctx: SignedIn, filters: Filtered, after: str = "") -> Response:
    groups = filters.groups(ctx, closed=True)
    page = ctx.service.unguarded.closed_in(list(groups), PAGE, after)
    return ctx.render(
        "closed.html", filters=filters, matching=sum(groups.values()), page=page, after=after, reasons=sorted(OFFERED)
    )


def objection(ctx: ViewerContext, escalation: Escalation, action: str, *, in_bulk: bool = False) -> str | None:
    """Why the viewer may not choose this, though their role allows it."""
    if why := why_barred(escalation, ctx.viewer.name, action, in_bulk=in_bulk):
        return why
    if escalation.reviewers or escalation.approved_by:
        return ctx.service.unguarded.objection(escalation, action, ctx.viewer.name)
    return None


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
