"""Removing plans that have ended, when their time is up or a person says so. A tombstone keeps the id taken."""

import json
from dataclasses import asdict, replace

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import CallResult
from planward.contracts.storage import Storage
from planward.contracts.values import Json, digest, encode
from planward.machine import call_result
from planward.machine import events as e
from planward.machine.decisions import decisions_in
from planward.machine.effects import idempotency, repeats, rewinds
from planward.machine.limits import budgets
from planward.machine.plan.inbox import INBOX
from planward.machine.state import PlanState
from planward.machine.transaction import SharedTransaction
from planward.store.archive.copies import PendingErasure, copy_of
from planward.store.interface import Tombstone
from planward.store.reading import Lookups, Reader
from planward.store.redis import archiving, clients, closed, epochs, keys, outbox, workers
from planward.store.redis.connection import Batch, millis
from planward.store.redis.journals import Journals, guarded

_BATCH = 100
_ARCHIVE_AWAITED = 60  # seconds at most, between looks at a plan that waits for the archive


def expire(connection: Journals, storage: Storage) -> int:
    """Remove some of the plans whose `retention` is over. Returns how many were looked at."""
    horizon = millis(connection.now() - storage.retention.total_seconds())
    due = connection.execute("ZRANGE", keys.ENDED, "-inf", horizon, "BYSCORE", "LIMIT", 0, _BATCH)
    for plan_id in due:
        if archiving.is_awaited(connection, plan_id):
            again = horizon + millis(min(_ARCHIVE_AWAITED, storage.retention.total_seconds()))
            connection.execute_urgent(("ZADD", keys.ENDED, "XX", "GT", again, plan_id))
            continue
        try:
            removal = _Removal(connection, plan_id)
        except PlanwardError as error:
            if error.code not in ("not_found", "newer_format"):
                raise
            _look_again_later(connection, plan_id, error.code == "not_found")
            continue
        state = removal.state
        if not state.ending or state.escalations or _is_in_doubt(state):
            removal.batch.write("ZREM", keys.ENDED, plan_id)  # the commit that changes that puts it back
        elif removal.a_call_still_runs() or removal.successor():
            removal.batch.write("ZADD", keys.ENDED, millis(removal.reader.now), plan_id)
        elif millis(removal.reader.at) <= horizon:
            removal.remove(keys_until=removal.reader.at + storage.key_retention.total_seconds())
        removal.commit()
    return len(due) + closed.expire(connection)


def erase(connection: Journals, plan_id: str, by: str, note: str | None) -> None:
    """Remove a plan that has ended, those that it continues, and their outputs from their idempotency records."""
    storage = workers.storage(connection)
    while not ((gone := connection.tombstone(plan_id)) and gone.erased_by):
        if gone:  # it may come back from the archive meanwhile
            if _erase_expired(connection, plan_id, gone, by, note):
                break
            continue
        removal = _Removal(connection, plan_id)
        state, name = removal.state, quoted(plan_id, 210)
        if not state.ending:
            raise PlanwardError("invalid_action", f"Plan {name} is {state.status}. Let it end, or cancel it, first.")
        if state.escalations:
            raise PlanwardError("invalid_action", f"Plan {name} has an open escalation. Resolve it first.")
        if removal.a_call_still_runs():
            raise PlanwardError("invalid_action", f"A worker is still running a call of plan {name}. Wait for it.")
        if successor := removal.successor():
            raise has_its_data(successor, plan_id)
        lasts = max(storage.key_retention, storage.retention).total_seconds()
        removal.remove(keys_until=removal.reader.now + lasts, erased_by=by)
        _write_announcement(removal.batch, plan_id, removal.reader.now, by, note)
        removal.commit()
    old = gone.predecessor and Reader(connection, gone.predecessor).state_or_tombstone()
    if gone.predecessor and old and _gave_way(old, plan_id, gone):
        erase(connection, gone.predecessor, by, note)


def _gave_way(old: PlanState | Tombstone, plan_id: str, gone: Tombstone) -> bool:
    """Whether this is the plan that was continued, and not a later one with its id."""
    return (old.submitted or 0) <= millis(gone.ended_at) if isinstance(old, Tombstone) else old.successor == plan_id


def has_its_data(successor: str, plan_id: str) -> PlanwardError:
    message = f"Plan {quoted(successor, 210)} continues {quoted(plan_id, 210)} and has its data."
    return PlanwardError("invalid_action", f"{message} Erase that one, which erases both.")


def announce_erasure(connection: Journals, plan_id: str, by: str, note: str | None) -> None:
    """Of a plan that only the archive has."""
    _write_announcement(batch := Batch(urgent=True), plan_id, connection.now(), by, note)
    connection.execute_batch(batch)


def _write_announcement(batch: Batch, plan_id: str, now: float, by: str, note: str | None) -> None:
    """Have a worker log the erasure, and servers forget the plan."""
    epochs.write_erasure(batch, plan_id, now)
    outbox.write_notice(batch, "plan_erased", plan_id=plan_id, by=by, note=note)


def _erase_expired(connection: Journals, plan_id: str, gone: Tombstone, by: str, note: str | None) -> bool:
    """The journal has expired, but the plan's idempotency records may still hold its outputs."""
    batch = Batch(urgent=True)
    batch.expect(0, "EXISTS", keys.journal(plan_id))
    if gone.submitted:
        archiving.write_erasure(connection, batch, PendingErasure(plan_id, gone.submitted, gone.submitted, by))
    for name in gone.records:
        batch.expect(text := connection.execute("GET", keys.shared(name)), "GET", keys.shared(name))
        if idempotency.is_made_by(gone.nonce, record := json.loads(text or "null")):
            batch.write("SET", keys.shared(name), encode(idempotency.without_data(record)), "KEEPTTL")
    if isinstance(gone.call, dict):
        gone = replace(gone, call=call_result.without_data(CallResult(**gone.call)).model_dump(mode="json"))
    _write_erasure_of_undos(connection, batch, rewinds.GonePlan(plan_id, gone.principal, gone.tenant))
    batch.write("SET", keys.tombstone(plan_id), encode(asdict(replace(gone, erased_by=by))), "XX", "KEEPTTL")
    _write_announcement(batch, plan_id, connection.now(), by, note)
    return connection.execute_batch(batch)


def erase_undos(connection: Journals, plan: rewinds.GonePlan) -> None:
    """Those that were put back after a rewind outlast the plan's tombstone."""
    while _write_erasure_of_undos(connection, batch := Batch(urgent=True), plan):
        if connection.execute_batch(batch):
            return


def _write_erasure_of_undos(connection: Journals, batch: Batch, plan: rewinds.GonePlan) -> bool:
    """Returns whether any was put back."""
    lookups = Lookups(Reader(connection, ""))
    rewinds.erase(tx := SharedTransaction(lookups, connection.now()), plan)
    for name, text in lookups.reads.shared.items():
        batch.expect(text, "GET", keys.shared(name))
    for name, writes in tx.shared_writes.items():
        batch.write("SET", keys.shared(name), encode(writes), "XX", "KEEPTTL")
    return bool(tx.shared_writes)


def _look_again_later(connection: Journals, plan_id: str, is_gone: bool) -> None:
    batch = Batch()
    batch.expect(0, "EXISTS", keys.journal(plan_id))
    batch.write("ZREM", keys.ENDED, plan_id)
    if not (is_gone and connection.execute_batch(batch)):
        connection.execute_urgent(("ZADD", keys.ENDED, "XX", millis(connection.now()), plan_id))


def _is_in_doubt(state: PlanState) -> bool:
    return not state.successor and any(job.uncertain for job in state.jobs)  # a successor has its doubts


class _Removal:
    """One commit, which holds only if the plan and its records are still as they were read."""

    def __init__(self, connection: Journals, plan_id: str) -> None:
        self._connection, self.reader, self.batch = connection, Reader(connection, plan_id), Batch(urgent=True)
        self._journal = [(self.reader.at, event) for event in self.reader.news()]
        self._events = [event for _, event in self._journal]
        self.state, self._lookups = self.reader.state, Lookups(self.reader)

    def a_call_still_runs(self) -> bool:
        calls = (call for job in self.state.jobs for call in job.calls.unanswered)
        return any(self._lookups.lease_until(call.token) > self.reader.now for call in calls)

    def successor(self) -> str | None:
        """A plan that continues this one, or has asked to. A callback finds it through this one."""
        asked = (
            stop["by"]
            for stop in self._lookups.shared(INBOX + self.state.plan_id) or ()
            if stop["command"] == "continue"
        )
        successor = self.state.successor or next(asked, None)
        return successor if successor and self._connection.execute("EXISTS", keys.journal(successor)) else None

    def remove(self, keys_until: float, erased_by: str | None = None) -> None:
        state, batch, plan_id = self.state, self.batch, self.state.plan_id
        may_return = self._leave_to_the_archive(erased_by)
        batch.write("UNLINK", keys.journal(plan_id), keys.head(plan_id), keys.values(plan_id), keys.snapshots(plan_id))
        if may_return:  # its consumers must not be given its first StateChanges again then
            batch.write("PEXPIREAT", keys.cursors(plan_id), millis(keys_until))
        else:  # A consumer that has one of its messages in hand gets it again once it is emptied, and must know it.
            batch.write("EXPIRE", keys.cursors(plan_id), clients.CURSOR_OF_A_GONE_PLAN if erased_by else 0)
        batch.write("ZREM", keys.ENDED, plan_id)
        batch.write("ZREM", keys.UNARCHIVED, plan_id)
        batch.write("HDEL", keys.STATUSES, plan_id)
        batch.write("HDEL", keys.CAVEATS, plan_id)
        batch.write("HDEL", keys.TENANTS, plan_id)
        opened = [event.escalation_id for event in self._events if isinstance(event, e.Escalated)]
        closed.write_removal(self._connection, batch, opened)
        for name in opened:
            batch.write("DEL", keys.escalation(name))
        principals = [None, *(event.principal for event in self._events if isinstance(event, e.Identified))]
        for index in {index for principal in principals for index in keys.indexes_of(principal, state.tenant)}:
            batch.write("ZREM", index, plan_id)
        put_back = rewinds.kept_for(SharedTransaction(self._lookups, self.reader.now), state)
        may_return = may_return and not any(map(self._lookups.shared, put_back))  # or its journal lacks some calls
        for name in (*budgets.ledgers_of_one_plan(self._events), *put_back):
            batch.write("DEL", keys.shared(name))
        claimed = sorted({claim.record for job in state.jobs for claim in job.request.claims})
        made = tuple(name for name in claimed if idempotency.is_made_by(state.nonce, self._lookups.shared(name)))
        for name in made:
            if erased_by:
                batch.write("SET", keys.shared(name), encode(idempotency.without_data(self._lookups.shared(name))))
            batch.write("PEXPIREAT", keys.shared(name), millis(keys_until))
        sender = state.content, state.signer, state.principal
        decisions = decisions_in(self._journal, lambda name: None)
        tombstone = Tombstone(
            *sender,
            state.status,
            self.reader.at,
            erased_by,
            state.nonce,
            made,
            next(iter(state.predecessors or ()), None),
            self._leave_call_records(keys_until, bool(erased_by)),
            digest([state.call.called.scope, state.call.called.key]) if state.call else None,
            state.tenant,
            tuple(one.without_data().model_dump(mode="json", exclude_defaults=True) for one in decisions),
            millis(state.submitted_at),
            digest(self.reader.last_entry) if may_return else None,
        )
        batch.write("SET", keys.tombstone(plan_id), encode(asdict(tombstone)))
        if not _is_in_doubt(state):
            batch.write("PEXPIREAT", keys.tombstone(plan_id), millis(keys_until))

    def _leave_to_the_archive(self, erased_by: str | None) -> bool:
        """Returns whether the plan can come back from there."""
        if not erased_by:
            return archiving.require_archived(self._connection, self.batch, self.state.plan_id)
        remains = copy_of(self.state, self._journal).erased(erased_by)
        erasure = PendingErasure(remains.plan_id, remains.submitted, remains.submitted, erased_by, remains)
        archiving.write_erasure(self._connection, self.batch, erasure)
        return False

    def _leave_call_records(self, keys_until: float, is_erased: bool) -> dict[str, Json] | str | None:
        """Returns what a repeat of the plan's single call is to be given, if any can find it."""
        state, is_found = self.state, False
        for name in (claim.record for claim in state.call.claims) if state.call else ():
            if (record := self._lookups.shared(name)) and record["plan_id"] == state.plan_id:
                life, is_found = () if _is_in_doubt(state) else ("PXAT", millis(keys_until)), True
                left = repeats.without_its_plan(state, record)
                self.batch.write("SET", keys.shared(name), encode(left), *life)
        if state.call and state.call.joined:  # its caller may have no other id
            return state.call.joined.plan_id
        if not is_found:
            return None
        result = call_result.result_of(state, self.reader.value)
        return (call_result.without_data(result) if is_erased else result).model_dump(mode="json")

    def commit(self) -> None:
        self._connection.execute_batch(guarded(self.batch, self._lookups.reads))
