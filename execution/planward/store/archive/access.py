"""A process's way to the archive. It opens the database on first use, and checks that it is the store's."""

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import ENDED, Escalation
from planward.contracts.record import PlanFilter
from planward.store.archive.copies import Copy, PendingErasure
from planward.store.archive.location import Location
from planward.store.redis import archiving
from planward.store.redis.journals import Journals

if TYPE_CHECKING:
    from planward.store.archive.plans import Key, Plans


class Archive:
    """Threads may share one."""

    def __init__(self, connection: Journals, location: Location) -> None:
        self.location, self._connection = location, connection
        self._plans: Plans | None = None
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._plans is not None

    def close(self) -> None:
        with self._lock:
            if self._plans:
                self._plans.close()
            self._plans = None

    def open(self) -> "Plans":
        """Raises unless the store has this archive, or none yet."""
        if not (plans := self._plans):
            self.location.check()
            from planward.store.archive.plans import Plans

            plans = Plans(self.location)  # outside the lock, or threads would wait out an outage one after another
            with self._lock:
                self._plans = self._plans or plans
        link = archiving.link(self._connection)
        if link and not link.id and self.location.is_embedded:  # no URL can be wrong here, so a client may say so too
            archiving.claim(self._connection, plans.id, plans.address)
        if link and link.id not in (None, plans.id):
            self.close()  # it may have been replaced since it was opened
            remedy = "Correct PLANWARD_ARCHIVE_URL, or give the old one up: planward detach-archive"
            message = f"The archive at {plans.address} is not the one that this store has, at {link.address}."
            raise PlanwardError("invalid_config", f"{message} {remedy}")
        return plans

    def apply_erasures(self) -> "Plans":
        """Those that wait in Redis. Every reader does this first, so that none shows what was erased."""
        plans = self.open()
        if waiting := archiving.erasures(self._connection):
            link = archiving.link(self._connection)
            is_the_stores = link is not None and link.id == plans.id
            if plans.erase(waiting.values()) or is_the_stores:  # whoever erased them may have died before the scrub
                plans.scrub()
            if is_the_stores:
                archiving.finish_erasures(self._connection, list(waiting))
        return plans

    def erase(self, erasure: PendingErasure) -> None:
        """In an archive that the store does not have, and so keeps no erasures for."""
        if not self._is_empty() and (plans := self.open()).erase([erasure]):
            plans.scrub()

    def find(self, plan_id: str, submitted: int | None = None) -> Copy | None:
        return None if self._is_empty() else self.apply_erasures().find(plan_id, submitted)

    def peek(self, plan_id: str, submitted: int | None) -> Copy | None:
        """Not to be shown, since its erasure may be waiting. Applying each of many would rewrite SQLite's file."""
        return None if self._is_empty() else self.open().find(plan_id, submitted)

    def search(self, wanted: PlanFilter, before: "Key | None") -> Iterator[Copy]:
        if wanted.status in (None, *ENDED) and not self._is_empty():
            yield from self.apply_erasures().search(wanted, before)

    def escalation(self, escalation_id: str) -> tuple["Key", Escalation] | None:
        found = None if self._is_empty() else self.apply_erasures().escalation(escalation_id)
        return (found[0], Escalation.model_validate_json(found[1])) if found else None

    def _is_empty(self) -> bool:
        """The embedded server's has no file at first. Commands are then spared the import of SQLAlchemy."""
        if self.is_open or not self.location.is_embedded or (self.location.file and self.location.file.exists()):
            return False
        link = archiving.link(self._connection)
        return not (link and link.id) and not archiving.has_erasures(self._connection)
