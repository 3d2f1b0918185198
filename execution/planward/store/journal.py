"""The one write path. A decision's events, data, shared values, timers, leases and messages are committed together."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import digest
from planward.machine import apply
from planward.machine import events as e
from planward.machine.plan.conclusion import conclude
from planward.machine.state import PLAN, PlanState
from planward.machine.transaction import Transaction
from planward.store.codec import Entry, write_entry
from planward.store.ids import unique
from planward.store.reading import Lookups, Reader, Tombstone
from planward.store.redis import commit, envelopes, health, keys, notices, outbox, workers
from planward.store.redis.commit import WakeUp, wake
from planward.store.redis.connection import CLOCK_SLACK, Batch, Connection, millis

T = TypeVar("T")

CACHED_PLANS = 512


class Journal:
    """`observe` is given each committed decision. With none, a worker is asked to observe it."""

    def __init__(
        self, connection: Connection, grace: float = 0, observe: Callable[[Transaction], None] | None = None
    ) -> None:
        self.connection, self._grace, self._observe = connection, grace, observe
        self.gauge, self._format = health.Gauge(connection), 0
        self._guesses: dict[str, str | None] = {}
        # The lock only spares threads a conflict. If two readers of one plan exist, the commit still compares.
        self._cached = lru_cache(CACHED_PLANS)(lambda plan_id: (Reader(connection, plan_id), threading.Lock()))

    @contextmanager
    def reading(self, plan_id: str, *, fresh: bool = True) -> Iterator[Reader]:
        """The plan as it stands now, or if it need not be `fresh`, as this process last saw it."""
        reader, lock = self._cached(plan_id)
        with lock:
            if fresh or not reader.position:
                reader.catch_up()
            yield reader

    def submit(
        self,
        plan_id: str,
        plan: ExecutionPlan,
        signer: str | None,
        *,
        trace: str | None = None,
        known: e.Identified | None = None,
    ) -> bool:
        """Store a plan. False if it is, or was, there already. `known` is its principal."""
        try:
            return self._submit(plan_id, plan, signer, trace, known)
        except PlanwardError as error:
            if error.code != "store_unavailable":
                raise
            advice = f"The plan may be stored, and run. Submit it again only with the plan_id {quoted(plan_id, 210)}."
            raise PlanwardError(error.code, f"{error.message.rstrip('.')}. {advice}", plan_id=plan_id) from error

    def _submit(
        self, plan_id: str, plan: ExecutionPlan, signer: str | None, trace: str | None, known: e.Identified | None
    ) -> bool:
        self._check_format()
        known = known or workers.principal_of(self.connection, signer)
        content, reader = plan.content(), Reader(self.connection, plan_id)
        submitted = e.Submitted(digest(content), secrets.token_hex(16), self._format, signer, trace)
        estimate = self.connection.estimate() if self.gauge.read().takes_plans else None
        while True:
            if not estimate:  # at first it is taken to be new, which the commit checks
                reader.catch_up()
                if stored := reader.state if reader.position else Tombstone.of(self.connection, plan_id):
                    _require_same(plan_id, stored, submitted, known)
                    self._confirm(reader)
                    return False
                self._require_room()
            now, lookups = estimate or reader.now, Lookups(self.connection, reader)
            tx, batch = (
                Transaction(apply.begin(plan_id, plan, submitted, now), lookups, now),
                Batch(estimated_now=estimate),
            )
            tx.values[submitted.plan] = content
            tx.emit(submitted)
            if known:  # a hold or a cancel may come before a worker
                tx.emit(known)
            batch.expect(0, "EXISTS", keys.tombstone(plan_id))
            batch.write("ZADD", keys.PLANS, millis(now), plan_id)
            batch.write("ZADD", keys.BACKLOG, millis(now), keys.timer(plan_id, PLAN))
            batch.write("DEL", keys.cursors(plan_id))  # an earlier plan may have had this id
            batch.write("LREM", keys.PLANS_QUEUE, 1, envelopes.DOORBELL)  # one will do for any number of plans
            batch.write("LPUSH", keys.PLANS_QUEUE, envelopes.DOORBELL)
            if self._commit(reader, tx, lookups, batch, wake):
                self._confirm(reader)
                return True
            estimate = None

    def decide(
        self,
        plan_id: str,
        decision: Callable[[Transaction], T],
        wake_up: WakeUp = wake,
        is_current: Callable[[PlanState], bool] = lambda state: False,
    ) -> T:
        """Run a decision on the plan's latest state and commit it. After a conflict the decision runs again.

        If what this process last saw of the plan `is_current`, as far as the caller can tell, it is not read first.
        """
        self._check_format()
        reader, lock = self._cached(plan_id)
        with lock:
            reader.read_at = time.monotonic() - CLOCK_SLACK
            if estimate := self.connection.estimate() if reader.position and is_current(reader.state) else None:
                reader.now = estimate = max(estimate, reader.at)
            else:
                reader.catch_up()
            while True:
                lookups = Lookups(self.connection, reader, self._grace, self.gauge, self._guesses)
                tx, batch = Transaction(reader.state, lookups, reader.now), Batch(estimated_now=estimate)
                estimate, tx.read_at = None, reader.read_at
                try:
                    result = decision(tx)
                    conclude(tx)
                except Exception:
                    # Shared values are read one by one, so together they may have made no sense. That is a conflict.
                    if self.connection.commit(lookups.guard(batch)):
                        if not self._observe:  # it may be refused as a repeat of one that is not durable yet
                            self._confirm(reader)
                        raise
                    self._guesses.clear()
                    reader.catch_up()
                    continue
                if tx.events and not self._observe:
                    notices.write(batch, notices.COMMITTED, plan_id=plan_id, position=reader.position + 1)
                if self._commit(reader, tx, lookups, batch, wake_up):
                    if not self._observe:
                        self._confirm(reader)
                    return result

    def publish_again(self, plan_id: str, queue: str | None) -> int:
        """Put a plan's StateChanges on its results queues, or on another, once more. Returns how many."""
        reader, batch = Reader(self.connection, plan_id), Batch()
        changes = list(reader.changes())
        outbox.write_changes(batch, changes, (queue,) if queue else reader.state.results)
        self.connection.commit(batch)
        return len(changes)

    def _check_format(self) -> None:
        """Until a worker has upgraded the store, a plan is written for the workers of release 1."""
        if self._format != e.FORMAT:
            self._format = health.check_format(self.connection)

    def _confirm(self, reader: Reader) -> None:
        if reader.position:
            latest = ("LPOS", keys.journal(reader.plan_id), reader.last_entry, "RANK", -1)
            health.confirm(self.connection, self.gauge.durability(), *latest)

    def _require_room(self) -> None:
        if not (memory := self.gauge.read()).takes_plans:
            raise PlanwardError(
                "store_full",
                f"Redis uses {memory.used:,} bytes, past its watermark of {memory.watermark:,}, so it takes no new "
                "plan. Submit again later. planward doctor says how to make room.",
            )

    def _commit(self, reader: Reader, tx: Transaction, lookups: Lookups, batch: Batch, wake_up: WakeUp) -> bool:
        entry = write_entry(Entry(unique(6), tx.now, tx.events)) if tx.events else None
        if entry:
            commit.write_entry(batch, tx, entry, reader.state.status if reader.position else None)
        commit.write_data(batch, tx)
        commit.write_timers(batch, tx, wake_up)
        commit.write_messages(batch, tx, self.connection)
        missed = None if self.connection.commit(lookups.guard(batch)) else reader.fetch()
        # The commit may have gone through and lost its reply, and then conflicted with itself when repeated.
        committed = missed is None or entry in missed
        if committed and entry and self._observe:
            self._observe(tx)
        if missed is not None:
            self._guesses.clear()
            reader.catch_up(missed)
        elif entry:
            reader.adopt(tx, entry)
        return committed


def _require_same(plan_id: str, stored: PlanState | Tombstone, new: e.Submitted, known: e.Identified | None) -> None:
    same_sender = stored.signer == new.signer or (known and known.principal == stored.principal)  # by another token
    if differs := "another principal" if not same_sender else "other content" if stored.content != new.plan else None:
        message = f"Plan {quoted(plan_id, 210)} exists with {differs}. Give this one a new plan_id."
        raise PlanwardError("plan_conflict", message)
