"""Reading plans, and waiting for them to change."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

from planward.contracts.messages import AT_REST, ExecutionEvent, StateChange, StateSnapshot
from planward.contracts.values import Json
from planward.envelopes import RESULTS_QUEUE
from planward.machine import events as e
from planward.machine import projections
from planward.machine.masking import Mask, sensitive_fields
from planward.machine.state import PlanState
from planward.messaging import consumer
from planward.service.base import Base
from planward.store.codec import read_entry
from planward.store.interface import Tombstone
from planward.store.reading import Reader
from planward.store.redis import live, queries
from planward.store.redis.watching import Watch

T = TypeVar("T")


def sensitive_in(state: PlanState, until_accepted: Collection[str]) -> set[str]:
    """The names of a plan's sensitive fields. Until a worker has accepted it they are unknown, so give a fallback."""
    return sensitive_fields(state) if state.accepted else set(until_accepted)


class Reading(Base):
    def reader(self, plan_id: str) -> Reader:
        """A new reader, at the start of the plan's journal."""
        return self.stored.reader(plan_id)

    @contextmanager
    def reading(self, plan_id: str) -> Iterator[Reader]:
        """This process's shared reader, up to date and locked."""
        with self._journal.reading(plan_id) as reader:
            if reader.position or not self.stored.archive:
                yield reader
                return
        with self._archived.using(plan_id) as reader:  # apart from the journal's, on which decisions are made
            reader.catch_up()
            yield reader

    def listener(self, plan_id: str) -> live.Listener:
        return live.Listener(self._connection, plan_id)

    def status(self, plan_id: str, *, at: int | None = None) -> StateSnapshot:
        """The plan as it stands, or as it stood after entry number `at` of its journal."""
        if at is not None:
            return self.reader(plan_id).up_to(at).snapshot()
        with self.reading(plan_id) as reader:
            return reader.snapshot()

    def changes(self, plan_id: str) -> list[StateChange]:
        """The plan's StateChanges so far, from its journal."""
        return list(self.reader(plan_id).changes())

    def events(self, plan_id: str) -> list[ExecutionEvent]:
        """One for each call that the plan has made."""
        reader = self.reader(plan_id)
        returns: Iterator[e.Returned] = (event for event in reader.news() if isinstance(event, e.Returned))
        return [projections.execution_event(reader.state, event, reader.at) for event in returns]

    def known_status(self, plan_id: str) -> str | None:
        """From the index, without reading the journal. None if the plan is not stored."""
        return queries.status(self._connection, plan_id)

    def last_status(self, plan_id: str) -> str:
        """Also of a plan that was erased or has expired."""
        if status := self.known_status(plan_id):
            return status
        gone = self.tombstone(plan_id) or self.stored.gone(plan_id)
        return gone.status if gone else self.status(plan_id).status

    def is_from(self, plan_id: str, principal: str | None, *, or_archived: bool = True) -> bool:
        """Whether the plan is, or was, that principal's. Its acceptance settles that, so no later entry is read."""
        sender = None
        for position in count():
            if not (text := queries.journal_entry(self._connection, plan_id, position)):
                break
            for event in read_entry(text).events:
                if isinstance(event, e.Identified):
                    sender = event.principal
                elif isinstance(event, e.Accepted):
                    return sender == principal
        if position:
            return sender == principal
        gone = self.tombstone(plan_id) or (self.stored.copy(plan_id) if or_archived else None)
        return gone is not None and gone.principal == principal

    def mask(self, plan_id: str, until_accepted: Collection[str] = (), submitted: int | None = None) -> Mask:
        """`submitted` is as for `StoredPlans`."""
        if submitted and self.stored.is_superseded(plan_id, submitted):
            (earlier := self.stored.reader(plan_id, submitted)).catch_up()
            names = sensitive_in(earlier.state, until_accepted)
            return Mask.of_plan(earlier.state, names, self.stored.values(plan_id, submitted))
        with self.reading(plan_id) as reader:
            state, names = reader.state.overlay(), sensitive_in(reader.state, until_accepted)
        return Mask.of_plan(state, names, self.data(plan_id))

    def data(self, plan_id: str) -> Iterator[Json]:
        """Every value that the plan has had, since an old error may quote arguments that were amended since."""
        return self.stored.values(plan_id)

    def data_count(self, plan_id: str) -> int:
        return queries.value_count(self._connection, plan_id)

    def journal_lengths(self, plan_ids: list[str]) -> list[int]:
        return queries.journal_lengths(self._connection, plan_ids)

    def tombstone(self, plan_id: str) -> Tombstone | None:
        return self._connection.tombstone(plan_id)

    def consume_results(
        self, queue: str = RESULTS_QUEUE, *, name: str = "default", follow: bool = True
    ) -> Iterator[StateChange]:
        """A results queue, with no repeat and no gap. Each change counts as handled when the next is asked for."""
        return consumer.results(self._connection, queue, name, follow)

    def until(self, plan_id: str, look: Callable[[], T | None], timeout: float) -> T | None:
        """Run `look` at once and after each change of the plan, until it gives something or the time is over."""
        deadline = time.monotonic() + timeout
        with self.watch(plan_id) as watch, self._journal.keeping(plan_id):
            while (found := look()) is None and (left := self._time_until(deadline)):
                watch.wait(left)
        return found

    async def until_async(self, plan_id: str, look: Callable[[], T | None], timeout: float) -> T | None:
        """As `until`. It holds a thread only while `look` runs."""
        deadline = time.monotonic() + timeout
        with self.watch(plan_id) as watch, self._journal.keeping(plan_id):
            while (found := await asyncio.to_thread(look)) is None and (left := self._time_until(deadline)):
                await watch.wait_async(left)
        return found

    def at_rest(self, plan_id: str) -> StateSnapshot | None:
        """The plan's status, if it has ended, is held or is escalated. It is a `look` for `until`."""
        with self.reading(plan_id) as reader:
            return reader.snapshot() if reader.state.status in AT_REST else None

    def watch(self, plan_id: str) -> Watch:
        """For following a plan through many changes."""
        return self._watcher.watch(plan_id)

    def stop_waiting(self) -> None:
        """For a server that is stopping: every wait, now or later, ends as if its time were over."""
        self._watcher.stop()

    def _time_until(self, deadline: float) -> float:
        return 0 if self._watcher.is_stopping else max(0, deadline - time.monotonic())
