"""A page of the list of plans, and the search in it."""

from contextlib import suppress
from typing import NamedTuple, get_args

from planward.contracts.errors import PlanwardError
from planward.service import ListedPlan, Page
from planward.web.console.paging import SIZE
from planward.web.console.plan_view import story_of
from planward.web.console.steps import does
from planward.web.console.visit import Visit
from planward.web.permissions import Status

STATUSES = get_args(Status)

_CUT_SHORT = ("cancelled", "failed")
_AT_ONCE, _ROUNDS = 2000, 10
_LONGEST_READ = 300  # journal entries; a longer plan would hold the whole list up


class Gist(NamedTuple):
    about: str
    principal: str | None
    ended: int
    steps: int


def matching(visit: Visit, text: str, status: str | None, after: str | None) -> Page[ListedPlan]:
    """The plans whose id holds the text, in any case."""
    if not text:
        return visit.service.plans(visit.viewer, SIZE, after, status)
    found: list[ListedPlan] = []
    for _ in range(_ROUNDS):
        page = visit.service.plans(visit.viewer, _AT_ONCE, after, status)
        for passed, plan in enumerate(page.items):
            if text.casefold() in plan.plan_id.casefold():
                if len(found) == SIZE:
                    return Page(
                        found, visit.service.plans(visit.viewer, passed, after, status).next if passed else after
                    )
                found.append(plan)
        after = page.next
        if not after or len(page.items) < _AT_ONCE:
            break
    return Page(found, after)


def status_by_id(visit: Visit, plan_id: str) -> str | None:
    """It finds a plan however old it is, and one that is no longer kept."""
    try:
        visit.service.admit(visit.viewer, plan_id)
    except PlanwardError as error:
        if error.code != "not_found":
            raise
        return None
    gone = visit.service.unguarded.tombstone(plan_id)
    return ("erased" if gone.erased_by else "expired") if gone else visit.service.unguarded.known_status(plan_id)


def gists(visit: Visit, plans: list[ListedPlan]) -> dict[str, Gist]:
    found = {}
    lengths = visit.service.unguarded.journal_lengths([plan.plan_id for plan in plans])
    for plan in (plan for plan, length in zip(plans, lengths, strict=True) if length <= _LONGEST_READ):
        # One that has just been erased, or is of a newer format, is listed by its id alone.
        with suppress(PlanwardError), story_of(visit.service, plan.plan_id) as story:
            state = story.state
            steps = [job for job in state.jobs if job.is_step]
            about = story.mask(state.plan.goal or ", ".join(dict.fromkeys(map(does, steps))))
            # A failure counts as done if the plan went on after it.
            ended = sum(bool(job.ending and not (state.stopping and job.ending in _CUT_SHORT)) for job in steps)
            found[plan.plan_id] = Gist(about, state.principal, ended, len(steps))
    return found
