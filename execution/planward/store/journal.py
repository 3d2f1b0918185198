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
from planward.contracts.values import Json, digest
from planward.envelopes import WakeUp, wake
from planward.ids import unique
from planward.machine import apply
from planward.machine import events as e
from planward.machine.plan.conclusion import conclude
from planward.machine.state import PlanState
from planward.machine.transaction import Transaction
from planward.store.codec import Entry, write_entry
from planward.store.interface import CLOCK_SLACK, WEBHOOKS, ChangeSet, JournalStore, ReadSet, Tombstone
from planward.store.reading import Lookups, Reader

T = TypeVar("T")

CACHED_PLANS = 512


class Journal:
    """`observe` is given each committed decision. With none, as in a client, a worker is asked to observe it."""

    def __init__(
        self, store: JournalStore, grace: float = 0, observe: Callable[[Transaction], None] | None = None
    ) -> None:
        self._store, self._grace, self._observe, self._format = store, grace, observe, 0
        self._shared_cache: dict[str, str | None] = {}
        # The lock only spares threads a conflict. If two readers of one plan exist, the commit still compares.
        self._cached = lru_cache(CACHED_PLANS)(lambda plan_id: (Reader(store, plan_id), threading.Lock()))

    @contextmanager
    def reading(self, plan_id: str, *, fresh: bool = True) -> Iterator[Reader]:
        """The plan's cached reader, locked. Unless it has to be `fresh`, it is as this process last saw it."""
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
        nonce: str | None = None,
    ) -> bool:
        """Store a plan. False if it is, or was, there already. `known` is its principal."""
        try:
            self._check_format()
            content = plan.content()
            submitted = e.Submitted(digest(content), nonce or secrets.token_hex(16), self._format, signer, trace)
            return self._submit(plan_id, plan, content, submitted, known or self._store.principal_of(signer))
        except PlanwardError as error:
            if error.code != "store_unavailable":
                raise
            advice = f"The plan may be stored, and run. Submit it again only with the plan_id {quoted(plan_id, 210)}."
            raise PlanwardError(error.code, f"{error.message.rstrip('.')}. {advice}", plan_id=plan_id) from error

    def _submit(
        self, plan_id: str, plan: ExecutionPlan, content: Json, submitted: e.Submitted, known: e.Identified | None
    ) -> bool:
        reader = Reader(self._store, plan_id)
        estimate = None if self._store.refusal_of_plans() else self._store.estimate_time()
        while True:
            if not estimate:  # the first try reads nothing: it assumes that the plan is new, which the commit checks
                if stored := reader.state_or_tombstone():
                    _require_same(plan_id, stored, submitted, known)
                    self._confirm(reader)
                    return False
                if full := self._store.refusal_of_plans():
                    advice = "Submit again later. planward doctor says how to make room."
                    raise PlanwardError("store_full", f"{full}, so it takes no new plan. {advice}")
            now, lookups = estimate or reader.now, Lookups(reader)
            lookups.reads.estimated_now, estimate = estimate, None
            tx = Transaction(apply.begin(plan_id, plan, submitted, now), lookups, now)
            tx.values[submitted.plan] = content
            tx.emit(submitted)
            if known:  # a hold or a cancel may come before a worker
                tx.emit(known)
            if self._commit(reader, tx, lookups.reads, wake):
                self._confirm(reader)
                return True

    def decide(
        self,
        plan_id: str,
        decision: Callable[[Transaction], T],
        wake_up: WakeUp = wake,
        is_current: Callable[[PlanState], bool] = lambda state: False,
    ) -> T:
        """Run a decision on the plan's latest state and commit it. After a conflict the decision runs again.

        If `is_current` accepts the cached state, the first try reads nothing. A stale cache only costs a conflict.
        """
        self._check_format()
        reader, lock = self._cached(plan_id)
        with lock:
            reader.read_at = time.monotonic() - CLOCK_SLACK
            if estimate := self._store.estimate_time() if reader.position and is_current(reader.state) else None:
                reader.now = estimate = max(estimate, reader.at)
            else:
                reader.catch_up()
            while True:
                lookups = Lookups(reader, self._grace, self._shared_cache)
                lookups.reads.estimated_now, estimate = estimate, None
                tx = Transaction(reader.state, lookups, reader.now)
                tx.read_at = reader.read_at
                try:
                    result = decision(tx)
                    conclude(tx)
                except Exception:
                    # Shared values are read one by one, so the error may come of a torn read. If so, try again.
                    if self._store.commit(lookups.reads, None):
                        if not self._observe:  # a refusal such as `already_resolved` vouches for an earlier commit
                            self._confirm(reader)
                        raise
                    self._shared_cache.clear()
                    reader.catch_up()
                    continue
                if self._commit(reader, tx, lookups.reads, wake_up):
                    if not self._observe:
                        self._confirm(reader)
                    return result

    def _check_format(self) -> None:
        """Until a worker has upgraded the store, a plan is written for the workers of release 1."""
        if self._format != e.FORMAT:
            self._format = self._store.format()

    def _confirm(self, reader: Reader) -> None:
        if reader.last_entry:
            self._store.confirm(reader.plan_id, reader.last_entry)

    def _commit(self, reader: Reader, tx: Transaction, reads: ReadSet, wake_up: WakeUp) -> bool:
        entry = write_entry(Entry(unique(6), tx.now, tx.events)) if tx.events else None
        changes = ChangeSet(tx, entry, reader.state.status if reader.position else None, wake_up)
        changes.needs_observer = bool(entry and reader.position and not self._observe)
        if tx.changes or tx.escalations:
            changes.webhooks = tx.shared(WEBHOOKS)
        missed = None if self._store.commit(reads, changes) else reader.fetch()
        # The commit may have gone through and lost its reply, and then conflicted with itself when repeated.
        committed = missed is None or entry in missed
        if committed and entry and self._observe:
            self._observe(tx)
        if missed is not None:
            self._shared_cache.clear()
            reader.catch_up(missed)
        elif entry:
            reader.adopt(tx, entry)
        return committed


def _require_same(plan_id: str, stored: PlanState | Tombstone, new: e.Submitted, known: e.Identified | None) -> None:
    same_sender = stored.signer == new.signer or (known and known.principal == stored.principal)  # by another token
    if differs := "another principal" if not same_sender else "other content" if stored.content != new.plan else None:
        message = f"Plan {quoted(plan_id, 210)} exists with {differs}. Give this one a new plan_id."
        raise PlanwardError("plan_conflict", message)
