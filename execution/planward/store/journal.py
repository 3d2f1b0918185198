"""The one write path. A decision's events, data, shared values, timers, leases and messages are committed together."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import Digest, Json, digest, encode, rough_size
from planward.envelopes import WakeUp, wake
from planward.ids import unique
from planward.machine import apply
from planward.machine import events as e
from planward.machine.effects import rewinds
from planward.machine.plan import commands, inbox
from planward.machine.plan.conclusion import conclude
from planward.machine.ports import Outcome
from planward.machine.state import PlanState
from planward.machine.transaction import SharedTransaction, Transaction
from planward.store import parts
from planward.store.cache import PlanCache
from planward.store.codec import Entry, write_entry
from planward.store.interface import CLOCK_SLACK, WEBHOOKS, ChangeSet, JournalStore, Mark, ReadSet, Tombstone
from planward.store.reading import Lookups, Reader

if TYPE_CHECKING:
    from planward.store.witness import Witness

T = TypeVar("T")

# A decision that has lost this often, for this many seconds, reserves what it changes. Others wait that out.
_LOSSES, _LOSING_FOR = 3, 0.25
_LONGEST_RESERVATION = 5
_SLOW_TO_SEND = 200_000  # bytes. An estimate of the time would be stale on arrival, and the plan sent twice.


class Journal:
    """`observe` is given each committed decision. With none, as in a client, a worker is asked to observe it.

    Only a journal with a `witness` can commit to a write, and uses snapshots.
    """

    def __init__(
        self,
        store: JournalStore,
        grace: float = 0,
        observe: Callable[[Transaction], None] | None = None,
        witness: "Witness | None" = None,
    ) -> None:
        self._store, self._grace, self._observe, self._witness, self._format = store, grace, observe, witness, 0
        self._shared_cache: dict[str, str | None] = {}
        # Its lock only spares threads a conflict. If two readers of one plan exist, the commit still compares.
        self._readers = PlanCache(partial(Reader, store, uses_snapshots=witness is not None))

    @contextmanager
    def reading(self, plan_id: str, *, fresh: bool = True) -> Iterator[Reader]:
        """The plan's cached reader, locked. Unless it has to be `fresh`, it is as this process last saw it."""
        with self._readers.using(plan_id) as reader:
            if fresh or not reader.position:
                reader.catch_up()
            yield reader

    def forget(self, plan_id: str) -> None:
        """Keep nothing of a plan, as when it was erased."""
        self._readers.forget(plan_id)

    @contextmanager
    def keeping(self, plan_id: str) -> Iterator[object]:
        """Keep the plan's reader meanwhile. More plans may be waited for than the cache holds."""
        pin = self._readers.pin(plan_id)
        yield pin

    def has_call(self, plan_id: str, plan: ExecutionPlan, signer: str | None, called: e.Called) -> bool:
        """Whether this process has read just this call, and it is stored still. That is cheaper than a `submit`."""
        with self._readers.using(plan_id) as reader:
            if reader.position:
                reader.catch_up()
            if not reader.position or not (state := reader.state).call:
                return False
            self._confirm(reader)
            return (state.content, state.signer, state.call.called) == (digest(plan.content()), signer, called)

    def cached_as_unfinished(self) -> list[str]:
        return self._readers.unfinished()

    def submit(
        self,
        plan_id: str,
        plan: ExecutionPlan,
        signer: str | None,
        *,
        trace: str | None = None,
        known: e.Identified | None = None,
        is_named: bool = True,
        called: e.Called | None = None,
    ) -> bool:
        """Store a plan. False if it is, or was, there already. `known` is its principal."""
        try:
            self._check_format()
            content = plan.content()
            name = digest(content)
            nonce = self._nonce(plan_id, name)
            submitted = e.Submitted(name, nonce, self._format, signer, trace, is_named)
            return self._submit(plan_id, plan, content, submitted, known or self._store.principal_of(signer), called)
        except PlanwardError as error:
            if error.code != "store_unavailable":
                raise
            advice = f"The plan may be stored, and run. Submit it again only with the plan_id {quoted(plan_id, 210)}."
            raise PlanwardError(error.code, f"{error.message.rstrip('.')}. {advice}", plan_id=plan_id) from error

    def _nonce(self, plan_id: str, content: Digest) -> str:
        """The same if the store loses the plan and it comes again, so that its provider keys are too.

        A plan that comes again after its tombstone has expired is in a later period, and gets other keys.
        """
        period = (self._store.estimate_time() or self._store.now()) // self._store.key_retention()
        return digest([plan_id, content, self._store.installation(), period])

    def _submit(
        self,
        plan_id: str,
        plan: ExecutionPlan,
        content: Json,
        submitted: e.Submitted,
        known: e.Identified | None,
        called: e.Called | None,
    ) -> bool:
        reader = Reader(self._store, plan_id)
        is_slow = rough_size(content) > _SLOW_TO_SEND
        estimate = None if is_slow or self._store.refusal_of_plans() else self._store.estimate_time()
        while True:
            if not estimate:  # the first try reads nothing: it assumes that the plan is new, which the commit checks
                if stored := reader.state_or_tombstone():
                    _require_same(plan_id, stored, submitted, known, plan.tenant)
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
            if called:
                tx.emit(called)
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
        with self._readers.using(plan_id) as reader:
            reader.keep_a_snapshot()  # not after a commit, which may have begun a call that must be sent in time
            reader.read_at = time.monotonic() - CLOCK_SLACK
            if estimate := self._store.estimate_time() if reader.position and is_current(reader.state) else None:
                reader.now = estimate = max(estimate, reader.at)
            else:
                reader.catch_up()
            stops, reserved, losses, began = inbox.INBOX + plan_id, set[str](), 0, time.monotonic()
            while True:
                tried_at, lookups = time.monotonic(), Lookups(reader, self._grace, self._shared_cache)
                reads, lookups.mark = lookups.reads, self._witness.mark if self._witness else None
                reads.estimated_now, reads.reserved, estimate = estimate, reserved, None
                if not losses:  # the inbox is nearly always empty, and the commit checks that
                    reads.shared[stops] = None
                tx = Transaction(reader.state, lookups, reader.now)
                tx.read_at, has_stops = reader.read_at, commands.has_stops(tx)
                try:
                    if has_stops:
                        commands.obey(tx)
                    else:
                        result = decision(tx)
                        conclude(tx)
                        if commands.has_stops(tx):  # it has accepted or refused the plan, which they have waited for
                            commands.obey(tx)
                except Exception:
                    # Shared values are read one by one, so the error may come of a torn read. If so, try again.
                    if self._store.commit(reads, None):
                        if not self._observe:  # a refusal such as `already_resolved` vouches for an earlier commit
                            self._confirm(reader)
                        raise
                    self._shared_cache.clear()
                    reader.catch_up()
                else:
                    if self._commit(reader, tx, reads, wake if has_stops else wake_up, lookups.mark):
                        if has_stops:
                            reserved = set()
                            continue
                        if not self._observe:
                            self._confirm(reader)
                        return result
                if (losses := losses + 1) >= _LOSSES and time.monotonic() - began > _LOSING_FOR:
                    reserved = self._reserve(reader, reads, tx, time.monotonic() - tried_at)

    def decide_shared(
        self, decision: Callable[[SharedTransaction], T], *, in_epoch: str | None = None, ends_it: bool = False
    ) -> T:
        """A decision that is about no plan. One that is meant for an epoch is dropped if that has ended."""
        while True:
            lookups = Lookups(Reader(self._store, ""))
            lookups.reads.at_least = Mark(in_epoch, 0) if in_epoch else None
            result = decision(tx := SharedTransaction(lookups, self._store.estimate_time() or self._store.now()))
            if not (tx.shared_writes or tx.leases or ends_it):
                return result
            if self._store.commit_shared(lookups.reads, tx, ends_epoch=ends_it):
                return result
            if in_epoch and lookups.reads.mark and lookups.reads.mark.epoch != in_epoch:
                return result

    def _reserve(self, reader: Reader, reads: ReadSet, tx: Transaction, took: float) -> set[str]:
        """Keep others from what a decision is to change, for about as long as its next try will take."""
        held = reads.reserved
        self._store.reserve(reads, set(tx.shared_writes), min(0.05 + 4 * took, _LONGEST_RESERVATION))
        if reads.reserved is held:  # somebody else has a reservation, and is about to commit
            time.sleep(0.01)
        reader.catch_up()
        return reads.reserved

    def _check_format(self) -> None:
        """Until a worker has upgraded the store, a plan is written for the workers of release 1."""
        if self._format != e.FORMAT:
            self._format = self._store.format()

    def _confirm(self, reader: Reader) -> None:
        if reader.last_entry:
            self._store.confirm(reader.plan_id, reader.last_entry)

    def _texts_of(self, tx: Transaction, reader: Reader) -> dict[str, str]:
        if self._format == 1:  # release 1 knows no parts
            return {name: encode(value) for name, value in tx.values.items()}
        # A store that has lost a part has lost the entry that came with it, and so refuses this commit.
        return {name: text for name, text in parts.split(tx.values).items() if name not in reader.stored_parts}

    def _commit(
        self, reader: Reader, tx: Transaction, reads: ReadSet, wake_up: WakeUp, mark: Mark | None = None
    ) -> bool:
        entry = write_entry(Entry(unique(6), tx.now, tx.events)) if tx.events else None
        status, values = reader.state.status if reader.position else None, self._texts_of(tx, reader)
        changes = ChangeSet(tx, entry, status, wake_up, values, self._format)
        changes.needs_observer = bool(entry and reader.position and not self._observe)
        if tx.changes or tx.escalations:
            changes.webhooks = tx.shared(WEBHOOKS)
        witness, writes = self._witness, list(rewinds.sent_in(tx)) if mark else []
        for write in writes:
            assert witness
            witness.sending(write)
            reads.at_least = mark
        if witness:
            witness.addressing(tx)
        missed = None if self._store.commit(reads, changes) else reader.fetch()
        # The commit may have gone through and lost its reply, and then conflicted with itself when repeated.
        committed = missed is None or entry in missed
        if witness and reads.mark:
            witness.heard(reads.mark, reads.at_least)
            for write in () if committed else writes:
                witness.returned(write.intent.token, Outcome("unsent"))
        if committed and entry and self._observe:
            self._observe(tx)
        if missed is not None:
            if not reads.shared_held:
                self._shared_cache.clear()
            reader.catch_up(missed)
        elif entry:
            reader.adopt(tx, entry, values)
        return committed


def _require_same(
    plan_id: str, stored: PlanState | Tombstone, new: e.Submitted, known: e.Identified | None, tenant: str | None
) -> None:
    same_sender = stored.signer == new.signer or (known and known.principal == stored.principal)  # by another token
    if same_sender and stored.content == new.plan:
        return
    stranger = None if same_sender else "another principal"
    if same_sender and stored.tenant != tenant:
        stranger = "another tenant" if stored.tenant else "no tenant"
    message = f"Plan {quoted(plan_id, 210)} exists with {stranger or 'other content'}. Give this one a new plan_id."
    if not stranger:
        message += f" To keep the writes that it has made, also give it continues: {quoted(plan_id, 210)}."
    raise PlanwardError("plan_conflict", message)
