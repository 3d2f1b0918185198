"""The service's record: finding plans, who decided what about them, and erasing them."""

import re
from collections.abc import Callable, Iterable, Iterator
from math import inf

from planward.contracts.commands import require_decider
from planward.contracts.errors import PlanwardError
from planward.contracts.record import Decision, Erasure, PlanFilter, PlanSummary
from planward.machine.decisions import decisions_in
from planward.store.archive.stored import StoredPlans, submitted_of
from planward.store.redis import erasure
from planward.store.redis.journals import Journals
from planward.store.redis.queries import Page
from planward.store.redis.search import Place

Shown = Callable[[PlanSummary], PlanSummary]

_LONGEST_SCAN = 10_000  # plans that one page looks at


class Record:
    """`forget` drops what this process keeps of a plan."""

    def __init__(self, connection: Journals, stored: StoredPlans, forget: Callable[[str], None]) -> None:
        self._connection, self._stored, self._forget = connection, stored, forget

    def plans(self, wanted: PlanFilter) -> Iterator[PlanSummary]:
        """All that match, newest first."""
        return (plan for _, plan in self._stored.scan(wanted, None) if plan)

    def page(self, wanted: PlanFilter, limit: int, after: str | None, shown: Shown | None = None) -> Page[PlanSummary]:
        """`shown` masks a plan, which must then match still. So neither a page nor its cursor confirms a guess."""
        found: list[PlanSummary] = []
        last = _place_at(after)
        for count, (place, plan) in enumerate(self._stored.scan(wanted, last)):
            if plan and shown:
                plan = shown(plan)
            is_match = plan is not None and wanted.matches(plan, wanted.principal)
            if is_match and len(found) == limit:  # not `last`, which the archive may have matched unmasked
                return Page(found, _cursor_at(Place(submitted_of(found[-1]), found[-1].plan_id.encode())))
            if last and count == _LONGEST_SCAN:
                return Page(found, _cursor_at(last))
            if plan and is_match:
                found.append(plan)
            last = place
        return Page(found, None)

    def decisions(self, plan_id: str, submitted: int | None = None) -> list[Decision]:
        """Oldest first. Of a plan that was erased, or has expired with no archive, only who decided what, and when."""
        if gone := self._stored.gone(plan_id, submitted):
            return [Decision(**fields) for fields in gone.decisions]
        reader = self._stored.reader(plan_id, submitted)
        return decisions_in(((reader.at, event) for event in reader.news()), reader.value)

    def erase(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        require_decider(by, note)
        self._erase(plan_id, by, note)
        erasure.empty_messages(self._connection, [(plan_id, 0, inf)], PlanFilter())
        self._stored.finish_erasing()

    def erase_all(
        self, plans: Iterable[PlanSummary], wanted: PlanFilter, *, by: str, note: str | None = None
    ) -> Erasure:
        """Erase those of the plans that can be, and the dead letters that match.

        Give the newest first, since a plan that is continued is erased with its successor.
        """
        require_decider(by, note)
        if self._stored.lacks_the_archive():
            why = "Nothing was erased, since the filter would miss the plans that only the archive has."
            raise PlanwardError("invalid_action", f"{why} Set PLANWARD_ARCHIVE_URL, or erase by id.")
        erased, refused, lives = [], {}, []
        for plan in plans:
            try:
                self._erase(plan.plan_id, by, note, submitted_of(plan))
            except PlanwardError as error:
                if error.code not in ("invalid_action", "not_found", "newer_format"):
                    raise
                refused[plan.plan_id] = error.message
            else:
                erased.append(plan.plan_id)
                lives.append((plan.plan_id, *self._stored.lifetime(plan.plan_id, submitted_of(plan))))
        letters = erasure.empty_dead_letters(self._connection, wanted)
        erasure.empty_messages(self._connection, lives, wanted)
        self._stored.finish_erasing()
        return Erasure(erased=erased, refused=refused, dead_letters=letters)

    def count_dead_letters(self, wanted: PlanFilter) -> int:
        return len({letter["escalation_id"] for _, letter in erasure.dead_letters(self._connection, wanted)})

    def _erase(self, plan_id: str, by: str, note: str | None, submitted: int | None = None) -> None:
        self._stored.erase(plan_id, by, note, submitted)
        self._forget(plan_id)


def _cursor_at(place: Place) -> str:
    return f"{place.submitted}-{place.plan_id.hex()}"


def _place_at(cursor: str | None) -> Place | None:
    if not cursor:
        return None
    if not (parts := re.fullmatch(r"([0-9]{1,15})-((?:[0-9a-f]{2})+)", cursor)):
        raise PlanwardError("invalid_input", "That cursor is not one that this list gave.")
    return Place(int(parts[1]), bytes.fromhex(parts[2]))
