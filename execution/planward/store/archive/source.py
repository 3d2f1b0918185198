"""Where a `Reader` gets a plan that may have left Redis."""

from typing import Any, cast

from planward.store.archive.access import Archive
from planward.store.archive.copies import CASE, JOURNAL, Copy
from planward.store.interface import JournalStore, Tail, Tombstone
from planward.store.parts import SIZE
from planward.store.reading import Reader
from planward.store.redis import queries
from planward.store.redis.journals import Journals


class Source:
    """Redis, except that a plan which it lacks is read from the archive. Each reader has its own, and commits nothing.

    An id means the plan that had it last. With `submitted` it means the one of that time.
    """

    def __init__(self, connection: Journals, archive: Archive, submitted: int | None = None) -> None:
        self._connection, self._archive, self._submitted = connection, archive, submitted
        self._key: tuple[int, str] | None = None  # of the copy that the last `tail` came from

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def reader(self, plan_id: str) -> Reader:
        return Reader(cast(JournalStore, self), plan_id)

    def copy(self, plan_id: str) -> Copy | None:
        """For a plan that Redis lacks. An earlier plan with its id may be somebody else's, so it never stands in."""
        if self._submitted is not None or not (gone := self._connection.tombstone(plan_id)):
            return self._archive.find(plan_id, self._submitted)
        return None if gone.submitted is None else self._archive.find(plan_id, gone.submitted)

    def tail(self, plan_id: str, start: int, most: None = None) -> Tail:
        tail, self._key = self._connection.tail(plan_id, start), None
        if self._submitted is None and tail.entries:
            return tail
        if (current := queries.submitted(self._connection, plan_id)) and self._submitted in (None, current):
            return tail if tail.entries else self._connection.tail(plan_id, start)  # it may have just come back
        if self.is_erased(plan_id) or not (copy := self.copy(plan_id)) or copy.erased_by:
            return Tail([], tail.now, 0)
        self._key = copy.submitted, plan_id
        found = self._archive.open().texts(self._key, [JOURNAL, SIZE])
        entries = found[JOURNAL].split("\n") if JOURNAL in found else []
        return Tail(entries[start:], tail.now, int(found.get(SIZE, 0)))

    def values(self, plan_id: str, names: list[str]) -> list[str | None]:
        if not self._key:
            if None not in (texts := self._connection.values(plan_id, names)):
                return texts
            self.tail(plan_id, -1)  # it may have just expired
        if not self._key:  # or just come back, for a rollback
            return self._connection.values(plan_id, names)
        found = self._archive.open().texts(self._key, names)
        return [found.get(name) for name in names]

    def all_values(self, plan_id: str) -> dict[str, str]:
        """Of a plan that Redis lacks."""
        found = self._archive.open().texts((copy.submitted, plan_id)) if (copy := self.copy(plan_id)) else {}
        return {name: text for name, text in found.items() if name != JOURNAL and not name.startswith(CASE)}

    def is_erased(self, plan_id: str) -> bool:
        """As far as Redis can tell, which it can while the archive is down."""
        gone = self._connection.tombstone(plan_id)
        return bool(gone and gone.erased_by and self._submitted in (None, gone.submitted))

    def tombstone(self, plan_id: str) -> Tombstone | None:
        """An erased plan has one for as long as the archive knows of it."""
        gone = self._connection.tombstone(plan_id)
        if gone and self._submitted in (None, gone.submitted):
            return gone
        if not (copy := self.copy(plan_id)) or not copy.erased_by:
            return None
        ending = copy.summary.status, copy.changed / 1000, copy.erased_by
        decisions = tuple(one.model_dump(mode="json") for one in copy.decisions)
        return Tombstone("", None, copy.principal, *ending, "", (), tenant=copy.summary.tenant, decisions=decisions)
