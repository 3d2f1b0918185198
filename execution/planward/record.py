"""The service's record: finding plans, who decided what about them, and erasing them."""

import re
from collections.abc import Callable, Iterator

from planward.contracts.errors import PlanwardError
from planward.contracts.record import Decision, PlanFilter, PlanSummary
from planward.machine.decisions import decisions_in
from planward.store.reading import Reader
from planward.store.redis import search
from planward.store.redis.journals import Journals
from planward.store.redis.queries import Page
from planward.store.redis.search import Place

Shown = Callable[[PlanSummary], PlanSummary | None]

_LONGEST_SCAN = 10_000  # plans that one page looks at


class Record:
    def __init__(self, connection: Journals) -> None:
        self._connection = connection

    def plans(self, wanted: PlanFilter) -> Iterator[PlanSummary]:
        """All that match, newest first."""
        return (plan for _, plan in self._scan(wanted, None) if plan)

    def page(self, wanted: PlanFilter, limit: int, after: str | None, shown: Shown | None = None) -> Page[PlanSummary]:
        """`shown` masks a plan, which must then match still. So neither a page nor its cursor confirms a guess."""
        found: list[PlanSummary] = []
        last = _place_at(after)
        for count, (place, plan) in enumerate(self._scan(wanted, last)):
            if plan and shown:
                plan = shown(plan)
            is_match = plan is not None and wanted.matches(plan, wanted.principal)
            if last and (count == _LONGEST_SCAN or (is_match and len(found) == limit)):
                return Page(found, f"{last.submitted}-{last.plan_id.hex()}")
            if plan and is_match:
                found.append(plan)
            last = place
        return Page(found, None)

    def decisions(self, plan_id: str) -> list[Decision]:
        reader = Reader(self._connection, plan_id)
        return decisions_in(((reader.at, event) for event in reader.news()), reader.value)

    def _scan(self, wanted: PlanFilter, after: Place | None) -> Iterator[tuple[Place, PlanSummary | None]]:
        return search.scan(self._connection, wanted, after)


def _place_at(cursor: str | None) -> Place | None:
    if not cursor:
        return None
    if not (parts := re.fullmatch(r"([0-9]{1,15})-((?:[0-9a-f]{2})+)", cursor)):
        raise PlanwardError("invalid_input", "That cursor is not one that this list gave.")
    return Place(int(parts[1]), bytes.fromhex(parts[2]))
