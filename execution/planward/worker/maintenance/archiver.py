"""Feeding the archive: copies of the plans that have ended, erasures, and its own retention."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from planward.contracts.errors import PlanwardError, quoted
from planward.store.archive.access import Archive
from planward.store.archive.copies import Copy
from planward.store.archive.location import Location
from planward.store.redis import archiving, workers
from planward.store.redis.connection import millis
from planward.store.redis.journals import Journals

if TYPE_CHECKING:
    from planward.store.archive.plans import Plans

log = logging.getLogger(__name__)

_PLANS, _BYTES = 100, 16_000_000  # in one transaction
_WHILE_BUSY = 0.02
_EMBEDDED_WAITS = 30  # seconds before its archive is first opened, which a short run should not pay for


class Archiver:
    def __init__(self, connection: Journals, location: Location, worker: str, lease: float) -> None:
        self._connection, self._worker, self._lease = connection, worker, lease
        self._archive = Archive(connection, location)
        self._problem: str | None = None

    def feed(self) -> float:
        connection, rest = self._connection, min(self._lease / 2, 2)
        if not (link := archiving.link(connection)):  # the store was flushed, or its archive was given up
            archiving.declare(connection)
            return _WHILE_BUSY
        if self._can_wait():
            return rest
        try:
            plans = self._archive.open()
            if not link.id:
                archiving.claim(connection, plans.id, plans.address)
                return _WHILE_BUSY
            # Only now, so that a worker which cannot reach the archive leaves the lead to one that can.
            if workers.lead(connection, "archive", self._worker, self._lease):
                is_busy = self._copy(plans)
                self._archive.apply_erasures()
                rest = _WHILE_BUSY if self._expire(plans) or is_busy else rest
            self._problem = None
        except PlanwardError as error:
            self._archive.close()
            self._complain(str(error), 2 * self._lease)
        return rest

    def _can_wait(self) -> bool:
        if self._archive.is_open or not self._archive.location.is_embedded:
            return False
        backlog, storage = archiving.backlog(self._connection), workers.storage(self._connection)
        waited = self._connection.now() - backlog.since if backlog.plans else 0
        is_due = waited >= min(_EMBEDDED_WAITS, storage.retention.total_seconds() / 2)
        return not (is_due or backlog.erasures or storage.archive_retention)

    def _copy(self, plans: "Plans") -> bool:
        """Returns whether more may wait."""
        read: dict[str, tuple[str | None, Copy | None]] = {}
        waiting, size = archiving.unarchived(self._connection, _PLANS), 0
        for plan_id in waiting:
            try:
                read[plan_id] = _, copy = archiving.read(self._connection, plan_id)
            except Exception as error:
                self._put_off(plan_id, error)
                continue
            if (size := size + (sum(map(len, copy.texts.values())) if copy else 0)) > _BYTES:
                break
        for plan_id in self._keep(plans, [copy for _, copy in read.values() if copy]):
            del read[plan_id]
        for plan_id, (last_entry, _) in read.items():
            archiving.finish(self._connection, plans.id, plan_id, last_entry)
        return len(waiting) == _PLANS or size > _BYTES

    def _keep(self, plans: "Plans", copies: list[Copy]) -> list[str]:
        """Returns the plans that the database refuses."""
        with suppress(Exception):
            if copies:
                plans.keep(copies)
            return []
        refused = []
        for copy in copies:
            try:
                plans.keep([copy])
            except Exception as error:
                plans.keep([])  # this raises if the archive is down, and the plan not to blame
                self._put_off(copy.plan_id, error)
                refused.append(copy.plan_id)
        return refused

    def _expire(self, plans: "Plans") -> bool:
        kept = workers.storage(self._connection).archive_retention
        return bool(kept and plans.expire(millis(self._connection.now() - kept.total_seconds())))

    def _put_off(self, plan_id: str, error: Exception) -> None:
        archiving.put_off(self._connection, plan_id)
        reason = error if isinstance(error, PlanwardError) else type(error).__name__  # its text may quote the plan
        self._complain(f"Plan {quoted(plan_id, 210)} cannot be archived: {reason}", archiving.RETRY_AFTER + self._lease)

    def _complain(self, problem: str, lasts: float) -> None:
        archiving.report(self._connection, problem, lasts)
        if problem != self._problem:
            log.error("%s", problem)
        self._problem = problem
