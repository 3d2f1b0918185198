"""Snapshots, so that a worker new to a long plan need not replay its journal.

Workers take one after every few kilobytes of a long plan's journal. It adds new versions of the records that have
changed since the one before, and no version is ever changed. So a reader can fetch a job long after it has opened a
snapshot, and still gets the job as it was then.

They are only a cache. Each names the entry that it follows, and is ignored unless the journal has that entry there.
"""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

from planward.contracts.errors import PlanwardError
from planward.contracts.values import Digest, digest, encode
from planward.ids import unique
from planward.machine.state import PlanState
from planward.store.interface import JournalStore, Record, Tail
from planward.store.snapshots import records
from planward.store.snapshots.packing import layout

EVERY = 8000  # bytes of journal from one snapshot to the next
LONG = 64_000  # a plan has snapshots once its journal has this many bytes, counting `_PER_STEP` more for each step
FAR = 100  # entries. A reader that is this far behind looks for a snapshot.
LARGE = 8000  # bytes of values. A new reader looks too, since the plan may have many steps and few entries yet.
_PER_STEP = 200
_LABEL = "label"  # the record that describes a snapshot
_NEWEST = 10**9 - 1  # a position past any journal's end


class Label(NamedTuple):
    position: int = 0  # the number of entries that it stands for
    entry: Digest = ""  # the last of those
    journal_bytes: int = 0
    next_at: int = 0  # the journal's bytes when another is due
    size: int = 0  # the bytes of its records, with those of the snapshots before it
    reach: int = 0  # the position of the first step from which on none has a record
    name: str = ""  # tells it from one that is taken at the same place after this one was lost


Replay = Callable[[JournalStore, str, Label], PlanState | None]  # a snapshot's state, from the journal alone


class Progress(NamedTuple):
    """How far a reader has got."""

    position: int
    last_entry: str
    journal_bytes: int


class Snapshots:
    """Those of one plan, for one reader."""

    def __init__(self, store: JournalStore, plan_id: str, replay: Replay) -> None:
        self._store, self._plan_id, self._replay = store, plan_id, replay
        self.is_void = False  # the store has lost the one that was opened, and its entries too
        self._next_at = 0  # the journal's bytes when another is due
        self._since: int | None = None  # the position after which `_changed` is complete
        self._changed: dict[str, int] = {}  # the jobs, and the position of the entry that last changed each

    @property
    def is_tracking(self) -> bool:
        return self._since is not None

    def note(self, job_ids: Iterable[str], position: int) -> None:
        """The entry at that position has changed these jobs, so the next snapshot must write them."""
        self._changed.update(dict.fromkeys(job_ids, position))

    def open(self, beyond: int) -> tuple[PlanState, Label, Tail] | None:
        """The newest, if it is past that position, and the journal from its last entry on."""
        stored, label, tail = self._newest()
        if not (stored and tail and label.position > beyond):
            return None
        source = _Source(self._store, self._plan_id, label, stored, self._replayed)
        source.fetch(["plan", records.HEAD])
        state = records.state_from(source, label.reach)
        self._track_from(label)
        return state, label, tail

    def is_due(self, state: PlanState, journal_bytes: int) -> bool:
        is_long = journal_bytes >= max(self._next_at, EVERY, LONG - _PER_STEP * len(state.plan.steps))
        return is_long and state.accepted and not state.ending

    def take(self, state: PlanState, at: Progress) -> None:
        """Unless another worker has just taken one, or the store is short of room."""
        self._next_at = at.journal_bytes + EVERY  # if this one fails
        stored, before, tail = self._newest()
        if self._since is None:
            self._since = at.position
            if tail:  # writing every job would take so long that another worker always came first
                return
        elif self._since < before.position <= at.position:
            self._since = before.position
            self._changed = {name: position for name, position in self._changed.items() if position > self._since}
        if at.journal_bytes < before.next_at:
            self._next_at = before.next_at
            return
        if at.position <= before.position or self._store.refusal_of_plans():
            return
        job_ids = list(self._changed) if tail and self._since == before.position else records.touched_jobs(state)
        texts = records.of_state(state, job_ids)
        interval = max(EVERY, *map(len, texts.values()))  # or a large record that keeps changing outgrows the journal
        if not tail:
            texts |= records.of_plan(state)
        reached = (state.graph.position(name) + 1 for name in job_ids if name in state.graph.needs)
        label = Label(
            at.position,
            digest(at.last_entry),
            at.journal_bytes,
            at.journal_bytes + interval,
            before.size + sum(len(name) + len(text.encode()) for name, text in texts.items()),
            max([before.reach, *reached]),
            unique(6),
        )
        added = [Record(layout() + name, at.position, text) for name, text in texts.items()]
        added.append(Record(layout() + _LABEL, at.position, encode(label)))
        if self._store.add_records(self._plan_id, at.last_entry, added, stored, afresh=bool(stored and not tail)):
            self._track_from(label)

    def _track_from(self, label: Label) -> None:
        self._next_at, self._since, self._changed = label.next_at, label.position, {}

    def _replayed(self, label: Label) -> PlanState:
        if state := self._replay(self._store, self._plan_id, label):
            return state
        self.is_void = True
        raise PlanwardError("store_unavailable", "Redis has lost a part of the plan while it was being read.")

    def _newest(self) -> tuple[Record | None, Label, Tail | None]:
        """With an empty label and no tail, if there is none or it does not match the journal."""
        [stored] = self._store.newest_records(self._plan_id, [layout() + _LABEL], _NEWEST)
        if stored:
            label = Label(*json.loads(stored.text))
            tail = self._store.tail(self._plan_id, label.position - 1)
            if tail.entries and digest(tail.entries[0]) == label.entry:
                return stored, label, tail
        return stored, Label(), None


class _Source:
    """One snapshot's records. If the store loses them while they are in use, the journal gives them again."""

    def __init__(
        self, store: JournalStore, plan_id: str, label: Label, stored: Record, replay: Callable[[Label], PlanState]
    ) -> None:
        self._store, self._plan_id, self._label, self._stored, self._replay = store, plan_id, label, stored, replay
        self._texts: dict[str, str | None] = {}
        self._job_ids: list[str] | None = None  # once all jobs' records are here

    def get(self, name: str) -> str | None:
        if name not in self._texts:
            is_a_job = name.startswith(records.JOB)
            if is_a_job and len(self._texts) > 100 + self._label.position // 20:  # it seems that all will be wanted
                self.job_ids()
            if not (is_a_job and self._job_ids is not None):
                self.fetch([name])
        return self._texts.get(name)

    def job_ids(self) -> list[str]:
        if self._job_ids is None:
            jobs, orders = map(self._every, (records.JOB, records.ORDER))
            if self.fetch([]):
                self._texts |= {job.name.removeprefix(layout()): job.text for job in jobs}
                self._job_ids = [name for order in orders for name in json.loads(order.text)]
        return self._job_ids or []

    def fetch(self, names: list[str]) -> bool:
        """False if the snapshot has gone, and all was taken from the journal instead.

        The label is read with the records, since a job whose record is lost would pass for one that has not begun.
        """
        asked = [layout() + name for name in (_LABEL, *names)]
        stored, *found = self._store.newest_records(self._plan_id, asked, self._label.position)
        if stored == self._stored:
            self._texts |= {name: one and one.text for name, one in zip(names, found, strict=True)}
            return True
        state = self._replay(self._label)
        self._job_ids = records.touched_jobs(state)
        self._texts |= records.of_plan(state) | records.of_state(state, self._job_ids)
        return False

    def _every(self, prefix: str) -> list[Record]:
        found = self._store.records_under(self._plan_id, layout() + prefix)
        return [record for record in found if record.position <= self._label.position]
