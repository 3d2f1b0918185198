"""The open cases, grouped by tool and reason. Its cost grows with the groups, and not with the cases in them."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from planward.contracts.messages import Escalation
from planward.machine.escalations import ACTIONS, OFFERED
from planward.service import Group, Page, place_of
from planward.web.access import Viewer
from planward.web.console.rendering import case_url, link
from planward.web.console.visit import Visit, Visiting
from planward.web.permissions import NO_TOOL

router = APIRouter()

PAGE = 50
IN_BULK = [name for name, action in ACTIONS.items() if not action.may_repeat_an_effect and action.takes != "answer"]


@dataclass(frozen=True)
class Filters:
    """They stay in the URL from the inbox to a case, and on to the next case."""

    tool: str = ""
    reason: str = ""

    def url(self, path: str = "/", after: str | None = None) -> str:
        return link(path, **asdict(self), after=after)

    def url_of(self, case: Escalation) -> str:
        return self.url(case_url(case.escalation_id))

    def groups(self, visit: Visit) -> dict[Group, int]:
        return visit.service.groups(visit.viewer, self.tool.strip(), self.reason)

    def case_after(self, visit: Visit, case: Escalation) -> Escalation | None:
        """After the newest comes the oldest."""
        among = list(self.groups(visit))
        following = (
            found
            for after in (place_of(case), None)
            for found in visit.service.unguarded.escalations_in(among, 1, after).items
        )
        return next((found for found in following if found.escalation_id != case.escalation_id), None)


Filtered = Annotated[Filters, Depends()]


@dataclass(frozen=True)
class Pile:
    """The cases of one tool and reason, whoever's they are."""

    filters: Filters
    count: int
    oldest: datetime


@router.get("/")
def inbox(visit: Visiting, filters: Filtered, after: str = "") -> Response:
    groups = filters.groups(visit)
    page = visit.service.unguarded.escalations_in(list(groups), PAGE, after)
    return visit.render(
        "inbox.html",
        filters=filters,
        piles=_piles(visit),
        no_tool=NO_TOOL,
        matching=sum(groups.values()),
        page=page,
        after=after,
        reasons=sorted(OFFERED),
        actions=_bulk_actions(visit.viewer, page),
    )


def may_choose(viewer: Viewer, case: Escalation, action: str) -> bool:
    """What to offer. The service and the machine are what refuse."""
    return viewer.may("review") and action in case.actions and (action, viewer.name) != ("approve", case.principal)


def _bulk_actions(viewer: Viewer, page: Page[Escalation]) -> list[str]:
    return [action for action in IN_BULK if any(may_choose(viewer, case, action) for case in page.items)]


def _piles(visit: Visit) -> list[Pile]:
    """The largest first."""
    counts, alike = visit.service.groups(visit.viewer), defaultdict(list)
    for group in counts:
        alike[Filters(group.tool or NO_TOOL, group.reason)].append(group)
    piles = [
        Pile(filters, sum(counts[group] for group in groups), oldest.timestamp)
        for filters, groups in alike.items()
        for oldest in visit.service.unguarded.escalations_in(groups, 1, None).items
    ]
    return sorted(piles, key=lambda pile: (-pile.count, pile.oldest))
