"""A client's plans, wherever they are: in Redis, or else in the archive."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from heapq import merge
from itertools import groupby
from math import inf
from operator import itemgetter

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import Escalation
from planward.contracts.record import PlanFilter, PlanSummary
from planward.contracts.values import Json, digest
from planward.machine.effects.rewinds import GonePlan
from planward.machine.projections import moment
from planward.machine.transaction import Transaction
from planward.store import parts
from planward.store.archive.access import Archive
from planward.store.archive.copies import JOURNAL, Copy, PendingErasure
from planward.store.archive.location import Location
from planward.store.archive.source import Source
from planward.store.interface import Tombstone
from planward.store.reading import Reader
from planward.store.redis import archiving, queries, retention, search
from planward.store.redis.connection import millis
from planward.store.redis.journals import Journals
from planward.store.redis.search import Place

log = logging.getLogger(__name__)


def submitted_of(plan: PlanSummary) -> int:
    return millis(plan.submitted_at.timestamp())


class StoredPlans:
    """An id means the plan that had it last. With `submitted`, in milliseconds, it means the one of that time."""

    def __init__(self, connection: Journals, location: Location | None) -> None:
        self._connection = connection
        self.archive = Archive(connection, location) if location else None
        self._has_warned = False

    def close(self) -> None:
        if self.archive:
            self.archive.close()

    def lacks_the_archive(self) -> bool:
        """The store has one, and this client was not given its URL."""
        return not self.archive and archiving.link(self._connection) is not None

    def reader(self, plan_id: str, submitted: int | None = None) -> Reader:
        if not self.archive:
            return Reader(self._connection, plan_id)
        return Source(self._connection, self.archive, submitted).reader(plan_id)

    def copy(self, plan_id: str, submitted: int | None = None) -> Copy | None:
        """The archive's copy of a plan that Redis lacks, without its texts."""
        if not self.archive or self._is_in_redis(plan_id, submitted):
            return None
        return Source(self._connection, self.archive, submitted).copy(plan_id)

    def gone(self, plan_id: str, submitted: int | None = None) -> Tombstone | None:
        """What is left of a plan that can be read nowhere."""
        if not self.archive:
            return self._connection.tombstone(plan_id)
        if self._is_in_redis(plan_id, submitted):
            return None
        source = Source(self._connection, self.archive, submitted)
        copy = None if source.is_erased(plan_id) else source.copy(plan_id)
        return None if copy and not copy.erased_by else source.tombstone(plan_id)

    def is_superseded(self, plan_id: str, submitted: int) -> bool:
        """Whether the id has been used again since, and so means another plan."""
        if not self.archive or self._is_in_redis(plan_id, submitted):
            return False
        return not (latest := self.copy(plan_id)) or latest.submitted != submitted

    def values(self, plan_id: str, submitted: int | None = None) -> Iterator[Json]:
        """Every value that the plan has had."""
        if not self.archive or self._is_in_redis(plan_id, submitted):
            yield from queries.values(self._connection, plan_id)
        if self.archive and not self._is_in_redis(plan_id, submitted):  # it may have expired while they were read
            texts = Source(self._connection, self.archive, submitted).all_values(plan_id)
            yield from parts.whole_values(texts, parts.Joiner(lambda names: list(map(texts.get, names))))

    def escalation(self, escalation_id: str) -> Escalation | None:
        """Of a plan that Redis lacks. Its page is made from the plan with that id, so that must still be this one."""
        if not (self.archive and (found := self.archive.escalation(escalation_id))):
            return None
        (submitted, plan_id), escalation = found
        return escalation if (copy := self.copy(plan_id)) and copy.submitted == submitted else None

    def scan(self, wanted: PlanFilter, after: Place | None) -> Iterator[tuple[Place, PlanSummary | None]]:
        """As `search.scan`. Of a plan that both have, Redis has the later state."""
        in_redis = search.scan(self._connection, wanted, after)
        if not self.archive:
            if not self._has_warned and self.lacks_the_archive():
                self._has_warned = True
                log.warning("Plans that only the archive has are left out. Set PLANWARD_ARCHIVE_URL to include them.")
            yield from in_redis
            return
        copies = self.archive.search(wanted, after and (after.submitted, after.plan_id.decode(errors="replace")))
        archived = ((Place(copy.submitted, copy.plan_id.encode()), copy.summary) for copy in copies)
        for place, same in groupby(merge(in_redis, archived, key=itemgetter(0), reverse=True), itemgetter(0)):
            plan, *others = (plan for _, plan in same)
            has_expired = others and not plan and not self._is_in_redis(place.plan_id.decode(), place.submitted)
            yield place, others[0] if has_expired else plan

    def erase(self, plan_id: str, by: str, note: str | None, submitted: int | None = None) -> None:
        """By default every plan that has had the id."""
        connection, first, last = self._connection, submitted or 0, submitted or millis(self._connection.now())
        erasure = PendingErasure(plan_id, first, last, by)
        if successor := self._archived_successor(plan_id, submitted):
            raise retention.has_its_data(successor, plan_id)
        if archiving.has_a_trace(connection, plan_id, submitted):
            retention.erase(connection, plan_id, by, note)
        elif not (copy := self.archive and self._copy_to_erase(plan_id, submitted, erasure)):
            advice = " If it is in the archive, set PLANWARD_ARCHIVE_URL."
            hint = advice if self.lacks_the_archive() else ""
            raise PlanwardError("not_found", f"There is no plan {quoted(plan_id, 210)}.{hint}")
        else:
            if not self._is_in_redis(plan_id):  # or what is put back under the id goes with the later plan
                retention.erase_undos(connection, GonePlan(plan_id, copy.principal, copy.summary.tenant))
            retention.announce_erasure(connection, plan_id, by, note)
        if not archiving.queue_erasure(connection, erasure) and self.archive:
            self.archive.erase(erasure)

    def lifetime(self, plan_id: str, submitted: int) -> tuple[float, float]:
        """In seconds. It has no end while Redis has a trace of the plan, since no later one can have the id then."""
        copy = None
        if self.archive and not archiving.has_a_trace(self._connection, plan_id, submitted):
            copy = self.archive.peek(plan_id, submitted)
        return submitted / 1000, copy.changed / 1000 if copy else inf

    def finish_erasing(self) -> None:
        """Now, if the archive is up. Otherwise a worker does it later."""
        with suppress(PlanwardError):
            if self.archive and archiving.has_erasures(self._connection):
                self.archive.apply_erasures()

    def restore(self, plan_id: str, decision: Callable[[Transaction], None]) -> None:
        """Put an archived plan back into Redis, unless `decision` refuses it. Somebody else may have been first."""
        if not (self.archive and (copy := self.copy(plan_id))) or copy.erased_by:
            return
        gone, name = self._connection.tombstone(plan_id), quoted(plan_id, 210)
        texts = self.archive.open().texts((copy.submitted, plan_id))
        if not texts or self._is_in_redis(plan_id):
            return
        reader, entries = self.reader(plan_id, copy.submitted), texts[JOURNAL].split("\n")
        reader.catch_up(entries)
        decision(reader.transaction(self._connection.now()))
        if not gone:
            ended = f"Plan {name} ended on {moment(reader.at):%Y-%m-%d}, and Redis has its keys no more"
            why = "Planward can no longer tell whether another plan relies on its writes, so undo them by hand."
            raise PlanwardError("invalid_action", f"{ended} (key_retention). {why}")
        if gone.last_entry != digest(entries[-1]):
            if gone != self._connection.tombstone(plan_id):  # it has been back in Redis meanwhile
                return
            differs = f"The archive's copy of plan {name} may lack calls, or have some that the store has lost"
            raise PlanwardError("invalid_action", f"{differs}. Look at what stands, and undo it by hand.")
        if full := self._connection.refusal_of_plans():
            raise PlanwardError("store_full", f"{full}, so it takes no plan back from the archive.")
        archiving.restore(self._connection, gone, reader, texts)

    def _is_in_redis(self, plan_id: str, submitted: int | None = None) -> bool:
        current = queries.submitted(self._connection, plan_id)
        return current is not None and submitted in (None, current)

    def _archived_successor(self, plan_id: str, submitted: int | None) -> str | None:
        """One that has the plan's data still. An erasure does not wait for an archive that is down."""
        with suppress(PlanwardError):
            if self.archive and (old := self.archive.peek(plan_id, submitted)) and old.successor:
                new = self.archive.find(old.successor)
                if new and new.predecessor == plan_id and not new.erased_by:
                    return new.plan_id
        return None

    def _copy_to_erase(self, plan_id: str, submitted: int | None, erasure: PendingErasure) -> Copy | None:
        assert self.archive
        try:
            return self.archive.peek(plan_id, submitted)
        except PlanwardError as error:
            if error.code == "store_unavailable" and archiving.queue_erasure(self._connection, erasure):
                later = f"If it has a plan {quoted(plan_id, 210)}, that will be erased when it is back."
                raise PlanwardError(error.code, f"{error.message.rstrip('.')}. {later}") from None
            raise
