"""Reading from the store: a journal folded into a state, and what a decision looks up beside it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from time import monotonic

import msgspec
from cachetools import LRUCache

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import StateChange, StateSnapshot
from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import MAX_GATHERED_BYTES, Digest, Json, decode, digest
from planward.machine import apply, projections
from planward.machine.effects.idempotency import UPGRADE
from planward.machine.effects.rewinds import REWINDS
from planward.machine.events import Event, Submitted
from planward.machine.job import is_listed
from planward.machine.limits import breaker
from planward.machine.limits.switches import SWITCHES
from planward.machine.state import PlanState
from planward.machine.tool_spec import Listing
from planward.machine.transaction import Transaction
from planward.store import snapshots
from planward.store.cache import footprint_of
from planward.store.codec import read_entry
from planward.store.interface import WEBHOOKS, JournalStore, Mark, ReadSet, Tombstone
from planward.store.parts import PART, Joiner
from planward.store.snapshots import Label, Progress, Snapshots

_SELDOM_CHANGED = (SWITCHES, UPGRADE, REWINDS, WEBHOOKS, breaker.shared_name(""))  # prefixes that every call reads
_MOST_CACHED = 20_000  # of those, since each tenant has its own breakers
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_AT_ONCE = 1000  # shared values in one read
_VALUE_BYTES = 16_000_000  # of memory, for the values that a reader keeps
# Bytes of memory, roughly: for a reader, for each step, for each byte of the journal, and for a digest.
_PER_READER, _PER_STEP, _PER_BYTE, _PER_NAME = 10_000, 2000, 3, 200


class Reader:
    """Follows one plan's journal. `state` is the fold of its first `position` entries.

    One that `uses_snapshots` may skip entries when it catches up, and its state reads from the store as it is used.
    """

    def __init__(self, store: JournalStore, plan_id: str, *, uses_snapshots: bool = False) -> None:
        self.store, self.plan_id, self._uses_snapshots = store, plan_id, uses_snapshots
        self._snapshots = Snapshots(store, plan_id, _state_after)
        self._state: PlanState | None = None
        self.position = 0
        self.last_entry: str | None = None
        self.at = 0.0  # of the last entry
        self.now = 0.0  # the store's time at the last fetch
        self.read_at = 0.0  # on the monotonic clock, a moment no later than that
        self.stored_parts: set[str] = set()  # those that this reader's commits have written
        self._values: LRUCache[Digest, tuple[Json, int]] = LRUCache(_VALUE_BYTES, _size_when_kept)
        self._plan_footprint = 0
        self._journal_bytes = 0
        self._value_bytes = 0  # as of the last fetch
        self._bytes_sent = 0  # of values since then, some of which the store may have had already

    @property
    def state(self) -> PlanState:
        if self._state is None:
            raise self._not_found()
        return self._state

    @property
    def has_ended(self) -> bool:
        return self._state is not None and self._state.ending is not None

    @property
    def footprint(self) -> int:
        folded = self._plan_footprint + _PER_BYTE * self._journal_bytes + _PER_NAME * len(self.stored_parts)
        return _PER_READER + folded + int(self._values.currsize) if self.position else 0

    @property
    def stored_size(self) -> int:
        """The bytes of the plan's journal and values, or more if this reader has committed since a fetch.

        Snapshots do not count, since a cache must not be what stops a plan.
        """
        return self._journal_bytes + self._value_bytes + self._bytes_sent

    def has_stored(self, size: int) -> bool:
        """Whether the plan has that many bytes in the store. It only asks the store if the answer may be yes."""
        if self.stored_size >= size and self._bytes_sent:
            self._value_bytes, self._bytes_sent = self.store.tail(self.plan_id, self.position).value_bytes, 0
        return self.stored_size >= size

    def fetch(self, most: int | None = None) -> list[str]:
        """The entries past `position`. If the journal is not the one that was read so far, start again from nothing."""
        start, self.read_at = max(0, self.position - 1), monotonic()
        entries, self.now, self._value_bytes = self.store.tail(
            self.plan_id, start, most and most + self.position - start
        )
        self._bytes_sent = 0
        if not self.position:
            return entries
        if entries[:1] == [self.last_entry]:
            return entries[1:]
        self._forget()
        return self.fetch(most)

    def replay(self, entries: list[str]) -> Iterator[Event]:
        """Fold entries, and yield each event while the state is as it left it."""
        try:
            for text in entries:
                entry = read_entry(text)
                self.position, self.last_entry, self.at = self.position + 1, text, entry.at
                self._journal_bytes += len(text.encode())
                if is_tracking := self._snapshots.is_tracking:
                    self._state = self.state.overlay()
                for event in entry.events:
                    if isinstance(event, Submitted):
                        content, footprint = self._fetch_value(event.plan)
                        plan = ExecutionPlan.model_validate(content)
                        self._plan_footprint = footprint + _PER_STEP * len(plan.steps)
                        self._state = apply.begin(self.plan_id, plan, event, entry.at)
                    apply.apply(self.state, event, entry.at)
                    yield event
                if is_tracking:
                    self._flatten()
        except BaseException:
            self._forget()  # half an entry may have been folded
            raise

    def catch_up(self, entries: list[str] | None = None) -> None:
        if entries is None:
            entries = self._skip_ahead() if self._uses_snapshots else self.fetch()
        for _ in self.replay(entries):
            pass

    def keep_a_snapshot(self) -> None:
        """Take one if it is due."""
        if self._snapshots.is_void:
            self._forget()
        if self._uses_snapshots and self.last_entry and self._snapshots.is_due(self.state, self._journal_bytes):
            with suppress(PlanwardError):  # the plan does not depend on it
                self._snapshots.take(self.state, Progress(self.position, self.last_entry, self._journal_bytes))

    def _skip_ahead(self) -> list[str]:
        """Go to the newest snapshot, if that may save work. Returns the entries that are left to fold."""
        entries = self.fetch(snapshots.FAR)
        is_far = len(entries) == snapshots.FAR
        is_large = not self.position and self._value_bytes > snapshots.LARGE
        if not (is_far or (is_large and sum(map(len, entries)) >= snapshots.EVERY)):
            return entries
        read_at = monotonic()
        if not (opened := self._snapshots.open(beyond=self.position)):
            return self.fetch() if is_far else entries
        self._state, label, ([self.last_entry, *entries], self.now, self._value_bytes) = opened
        self.position, self._journal_bytes, self.read_at = label.position, label.journal_bytes, read_at
        self.at = read_entry(self.last_entry).at
        self.stored_parts.clear()  # the store may have gone backwards since the fetch
        self._plan_footprint = _PER_STEP * len(self.state.plan.steps) + _PER_BYTE * label.size
        return entries

    def state_or_tombstone(self) -> PlanState | Tombstone | None:
        self.catch_up()
        return self.state if self.position else self.store.tombstone(self.plan_id)

    def news(self) -> Iterator[Event]:
        """The events that are new since the last look, at a plan that must exist."""
        yield from self.replay(self.fetch())
        if not self.position:
            raise self._not_found()

    def up_to(self, position: int) -> "Reader":
        """Fold just the first entries of the journal."""
        entries = self.fetch()
        if entries and not 1 <= position <= len(entries):
            raise PlanwardError("not_found", f"The journal has entries 1 to {len(entries)}, and no entry {position}.")
        self.catch_up(entries[:position])
        return self

    def transaction(self, now: float | None = None) -> Transaction:
        """One that is never committed, to see what a decision would do. By default it is as of the last fetch."""
        return Transaction(self.state, Lookups(self), self.now if now is None else now)

    def redo(self, position: int) -> Transaction:
        """The decision that made an entry other than the first, as it stood when it was committed."""
        entries = self.fetch()
        if len(entries) < position:
            raise self._not_found()
        self.catch_up(entries[: position - 1])
        entry = read_entry(entries[position - 1])
        tx = self.transaction(entry.at)
        for event in entry.events:
            tx.emit(event)
        return tx

    def changes(self) -> Iterator[StateChange]:
        """The StateChanges that are new since the last look."""
        for event in self.news():
            if change := projections.state_change(self.state, event, self.at, self.value):
                yield change

    def snapshot(self) -> StateSnapshot:
        """Its data is fetched afresh, in one go, and is the caller's to change."""
        state = self.state
        data = (name for job in state.jobs for name in (job.output, job.verified))
        found = self.values([name for name in (state.output, *data) if name])
        args = self._first_values([job.args for job in state.jobs if job.args and is_listed(job.id)])
        return projections.snapshot(state, self.position, self.at, lambda name: found[name] if name else None, args)

    def value(self, name: Digest | None) -> Json:
        if name is None:
            return None
        if name not in self._values:
            self._values[name] = self._fetch_value(name)
        return self._values[name][0]

    def item(self, name: Digest, index: int) -> Json:
        """One item of a stored list. The others are not parsed, since a worker new to the plan may need no more."""
        if (key := f"items of {name}") not in self._values:
            texts = _ITEMS.decode(text := self._text(name))
            self._values[key] = texts, len(text) + _PER_NAME * len(texts)
        return decode(self._values[key][0][index])

    def values(self, names: list[Digest]) -> dict[Digest, Json]:
        names = list(set(names))
        texts = self._texts(names) if names else []
        return {name: json.loads(text or "null") for name, text in zip(names, texts, strict=True)}

    def _first_values(self, names: list[Digest]) -> dict[Digest, Json]:
        """Up to a total size. A plan stores a shared value once, but each of many calls would show it."""
        found, room, joiner = {}, MAX_GATHERED_BYTES, Joiner(partial(self.store.values, self.plan_id))
        texts = self.store.values(self.plan_id, names) if names else []
        joiner.fetch_parts(texts)
        for name, text in zip(names, map(joiner.join, texts), strict=True):
            if (room := room - len(text or "")) < 0:
                break
            found[name] = json.loads(text or "null")
        return found

    def adopt(self, tx: Transaction, entry: str, values: dict[str, str]) -> None:
        """Take a committed transaction's state, in place of folding its entry again."""
        self._state, self.position, self.last_entry, self.at = tx.state, self.position + 1, entry, tx.now
        self._flatten()
        self._journal_bytes += len(entry.encode())
        for name, text in values.items():
            self._bytes_sent += len(name) + len(text.encode())
            if name.startswith(PART):
                self.stored_parts.add(name)

    def _flatten(self) -> None:
        jobs = self.state.jobs
        if self._snapshots.is_tracking:
            self._snapshots.note(jobs.changed(), self.position)
        jobs.flatten()

    def _texts(self, names: list[Digest]) -> list[str | None]:
        return Joiner(partial(self.store.values, self.plan_id)).read(names)

    def _fetch_value(self, name: Digest) -> tuple[Json, int]:
        return decode(text := self._text(name)), footprint_of(text)

    def _text(self, name: Digest) -> str:
        [text] = self._texts([name])
        if text is None:
            raise PlanwardError("not_found", f"The data of plan {quoted(self.plan_id, 210)} is gone from Redis.")
        return text

    def _not_found(self) -> PlanwardError:
        name = quoted(self.plan_id, 210)
        if not (gone := self.store.tombstone(self.plan_id)):
            return PlanwardError("not_found", f"There is no plan {name}.")
        ended = f"Plan {name} ended as {gone.status} on {projections.moment(gone.ended_at):%Y-%m-%d}"
        hint = " The archive has it, for clients that set PLANWARD_ARCHIVE_URL." if gone.last_entry else ""
        fate = "was erased since." if gone.erased_by else f"has expired since.{hint}"
        return PlanwardError("not_found", f"{ended}, and {fate}")

    def _forget(self) -> None:
        self._state, self.position, self.last_entry = None, 0, None
        self._journal_bytes, self._snapshots = 0, Snapshots(self.store, self.plan_id, _state_after)
        self.stored_parts.clear()
        self._values.clear()


def _state_after(store: JournalStore, plan_id: str, label: Label) -> PlanState | None:
    """What a snapshot stood for, if the journal still has its entries."""
    entries = store.tail(plan_id, 0, label.position).entries
    if not entries or digest(entries[-1]) != label.entry:
        return None
    (reader := Reader(store, plan_id)).catch_up(entries)
    return reader.state


def _size_when_kept(kept: tuple[Json, int]) -> int:
    """A very large value is kept too, since each item of a `for_each` reads the whole list."""
    return min(kept[1] + _PER_NAME, _VALUE_BYTES // 4)


class Lookups:
    """The machine's `World` for one decision. It remembers each shared value that it gave, for the commit to compare.

    `grace` is how long workers get to renew their leases after an outage, before any counts as ended. `cache` has
    shared values as earlier decisions saw them. That spares a round trip, and the commit catches a stale one.
    """

    def __init__(self, reader: Reader, grace: float = 0, cache: dict[str, str | None] | None = None) -> None:
        self.mark: Mark | None = None  # where the store must be for the decision to commit to a write
        self._store, self._reader, self._grace = reader.store, reader, grace
        self._cache = {} if cache is None else cache
        self.reads = ReadSet(reader.plan_id, reader.position, reader.last_entry)

    def value(self, name: Digest) -> Json:
        return self._reader.value(name)

    def item(self, name: Digest, index: int) -> Json:
        return self._reader.item(name, index)

    def values(self, names: list[Digest]) -> dict[Digest, Json]:
        return self._reader.values(names)

    def shared(self, name: str) -> Json:
        if name not in (seen := self.reads.shared):
            if (text := self._cache.get(name, "")) == "":
                [text] = self._store.shared_values([name])
                if name.startswith(_SELDOM_CHANGED):
                    if len(self._cache) >= _MOST_CACHED:
                        self._cache.clear()
                    self._cache[name] = text
            seen[name] = text
        return (text := seen[name]) and json.loads(text)

    def prefetch(self, names: list[str]) -> None:
        unread = [name for name in names if name not in self.reads.shared]
        for start in range(0, len(unread), _AT_ONCE):
            batch = unread[start : start + _AT_ONCE]
            self.reads.shared.update(zip(batch, self._store.shared_values(batch), strict=True))

    def existing(self, names: list[str]) -> list[str]:
        texts = self._store.shared_values(names) if names else []
        return [name for name, text in zip(names, texts, strict=True) if text]

    def has_room(self) -> bool:
        return self._store.has_room_for_calls()

    def has_stored(self, size: int) -> bool:
        return self._reader.has_stored(size)

    def may_write(self) -> bool:
        self.reads.at_least = self.mark  # the commit checks that this is still so
        return self.mark is not None

    def other_plan(self, plan_id: str) -> "tuple[PlanState, Lookups] | None":
        (reader := Reader(self._store, plan_id)).catch_up()
        return (reader.state, Lookups(reader, self._grace)) if reader.position else None

    def call_left_by(self, plan_id: str) -> tuple[str, Json] | None:
        return (gone.status, gone.call) if (gone := self._store.tombstone(plan_id)) else None

    def position(self) -> int:
        return self._reader.position

    def catalog(self) -> dict[str, Listing]:
        return self._store.tools()

    def renewed_until(self, token: str) -> float:
        return self._store.lease_end_and_recovery(token)[0]

    def lease_until(self, token: str) -> float:
        until, recovered_at = self._store.lease_end_and_recovery(token)
        return max(until, (recovered_at or self._reader.now) + self._grace) if until and self._grace else until
