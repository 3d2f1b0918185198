"""`JournalStore` on Redis. A commit is one script: its read set becomes guards, and its change set becomes writes."""

import json

from pydantic import TypeAdapter

from planward import envelopes
from planward.contracts.messages import ENDED
from planward.contracts.values import encode
from planward.machine import caveats
from planward.machine import events as e
from planward.machine.job import PLAN
from planward.machine.state import PlanState
from planward.machine.tool_spec import Listing
from planward.machine.transaction import NEVER, WHEN_SWITCHED_ON, SharedTransaction, Transaction
from planward.store.interface import ChangeSet, Epoch, ReadSet, Tail, Tombstone
from planward.store.parts import SIZE
from planward.store.redis import closed, epochs, escalations, file_uses, health, keys, outbox, turns, workers
from planward.store.redis.connection import Batch, Connection, millis

_AT_ONCE = 1000  # Lua can pass a command only so many words


class Journals(Connection):
    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        self.gauge = health.Gauge(self)

    def tail(self, plan_id: str, start: int) -> Tail:
        entries, time, size = self.execute_many(
            ("LRANGE", keys.journal(plan_id), start, -1), ("TIME",), ("HGET", keys.values(plan_id), SIZE)
        )
        return Tail(entries, self.seconds_of(time), int(size or 0))

    def commit(self, reads: ReadSet, changes: ChangeSet | None) -> bool:
        batch = Batch(estimated_now=reads.estimated_now)
        if changes:
            batch.counts = 1 if changes.entry else None
            for name in {*changes.tx.shared_writes, *([_whole(reads)] if changes.entry else ())} - reads.reserved:
                batch.expect(0, "EXISTS", keys.reserved(name))
            routes = {spec.queue for spec in changes.tx.state.specs.values() if spec.queue}
            _write_share(batch, changes)
            if not reads.length:
                routes |= self._write_new_plan(batch, changes)
            if changes.needs_observer:
                outbox.write_notice(batch, outbox.COMMITTED, plan_id=reads.plan_id, position=reads.length + 1)
            if changes.entry:
                _write_entry(batch, changes.tx, changes.entry, changes.status_before)
                if changes.tx.changes or changes.tx.state.status != changes.status_before:
                    batch.write("PUBLISH", self.channel(keys.changed, reads.plan_id), "")
            _write_values(batch, changes)
            _write_timers(batch, changes, routes)
            self._write_shared(batch, changes.tx, changes.format)
            turns.write_feed(batch, routes, self.gauge.memory())
            self._write_messages(batch, changes.tx, changes.webhooks)
        return self._execute_commit(guarded(batch, reads), reads)

    def commit_shared(self, reads: ReadSet, tx: SharedTransaction, *, ends_epoch: bool) -> bool:
        batch = Batch(urgent=True, counts=1)  # a stop, or a record of a write, must get into a full store too
        for name, text in reads.shared.items():
            batch.expect(text, "GET", keys.shared(name))
        self._write_shared(batch, tx, self.format() if tx.wake_ups else e.FORMAT)
        file_uses.write_shared(batch, tx.shared_writes)
        if ends_epoch:
            batch.write("HDEL", keys.EPOCHS, "origin")
        for escalation in tx.escalations:
            escalations.write_outside_plans(batch, escalation, workers.webhooks(self))
        return self._execute_commit(batch, reads)

    def reserve(self, reads: ReadSet, shared: set[str], seconds: float) -> None:
        batch, names = Batch(urgent=True), {_whole(reads), *shared}
        for name in names:
            if name not in reads.reserved:
                batch.expect(0, "EXISTS", keys.reserved(name))
            batch.write("SET", keys.reserved(name), 1, "PX", millis(seconds))
        reads.reserved = reads.reserved | names if self.execute_batch(batch) else reads.reserved

    def postpone(self, plan_id: str, job: str, seconds: float) -> None:
        """Have a wake-up that came to nothing sent again only after that long. A timer that has moved is left alone."""
        member, due = keys.timer(plan_id, job), millis(self.now() + seconds)
        for sent in map(keys.sent, (None, *self.execute("SMEMBERS", keys.ROUTES))):
            if (sent_at := self.execute("ZSCORE", sent, member)) is not None:
                batch = Batch(writes=[("ZREM", sent, member), ("ZADD", keys.DUE, due, member)])
                batch.expect(int(sent_at), "ZSCORE", sent, member)
                self.execute_batch(batch)

    def confirm(self, plan_id: str, entry: str) -> None:
        health.confirm(self, self.gauge.storage().durability, "LPOS", keys.journal(plan_id), entry, "RANK", -1)

    def values(self, plan_id: str, names: list[str]) -> list[str | None]:
        return list(self.execute("HMGET", keys.values(plan_id), *names))

    def shared_values(self, names: list[str]) -> list[str | None]:
        return list(self.execute("MGET", *map(keys.shared, names)))

    def tombstone(self, plan_id: str) -> Tombstone | None:
        text = self.execute("GET", keys.tombstone(plan_id))
        return TypeAdapter(Tombstone).validate_json(text) if text else None

    def lease_end_and_recovery(self, token: str) -> tuple[float, float | None]:
        until, steady_since = self.execute_many(("ZSCORE", keys.LEASES, token), ("GET", keys.STEADY_SINCE))
        return float(until or 0) / 1000, int(steady_since) / 1000 if steady_since else None

    def epochs(self) -> tuple[str, dict[str, Epoch]]:
        return epochs.read(self)

    def attend(self, witness: str, until: float) -> dict[str, float]:
        return epochs.attend(self, witness, until)

    def erased_since(self, since: float) -> list[str]:
        return epochs.erased_since(self, since)

    def key_retention(self) -> float:
        return self.gauge.storage().key_retention.total_seconds()

    def installation(self) -> str:
        return self.address.prefix

    def format(self) -> int:
        return health.check_format(self)

    def refusal_of_plans(self) -> str | None:
        if (memory := self.gauge.memory()).takes_plans:
            return None
        return f"Redis uses {memory.used:,} bytes, past its watermark of {memory.watermark:,}"

    def has_room_for_calls(self) -> bool:
        return self.gauge.memory().takes_calls

    def tools(self) -> dict[str, Listing]:
        return workers.catalog(self).tools

    def principal_of(self, signer: str | None) -> e.Identified | None:
        if not (text := signer and self.execute("HGET", keys.SIGNERS, signer)):
            return None
        principal, results = json.loads(text)
        return e.Identified(principal, tuple(results))

    def _execute_commit(self, batch: Batch, reads: ReadSet) -> bool:
        batch.at_least = reads.at_least
        if batch.at_least and batch.counts is None:  # only a batch that counts has a mark to compare
            batch.counts = 0
        batch.writes += [("DEL", keys.reserved(name)) for name in reads.reserved]
        committed, reads.mark = self.execute_batch(batch), batch.mark
        return committed

    def _write_new_plan(self, batch: Batch, changes: ChangeSet) -> set[str]:
        """Returns the named queue that it waits for, if any."""
        state, plan_id, now = changes.tx.state, changes.tx.state.plan_id, changes.tx.now
        batch.expect(0, "EXISTS", keys.tombstone(plan_id))
        for index in {keys.PLANS, keys.plans_of(None, state.tenant)}:
            batch.write("ZADD", index, millis(now), plan_id)
        if state.tenant:
            batch.write("HSET", keys.TENANTS, plan_id, state.tenant)
        batch.write("DEL", keys.cursors(plan_id))  # an earlier plan may have had this id
        if changes.format == 1:
            batch.write("ZADD", keys.OLD_BACKLOG, millis(now), keys.timer(plan_id, PLAN))
            batch.write("LREM", keys.PLANS_QUEUE, 1, envelopes.DOORBELL)  # one will do for any number of plans
            batch.write("LPUSH", keys.PLANS_QUEUE, envelopes.DOORBELL)
            return set()
        if state.deadline != NEVER:  # its sender hears of that even if its turn never comes
            batch.write("ZADD", keys.DUE, millis(state.deadline) + 1, keys.timer(plan_id, PLAN))
        route = turns.first_queue(state, self.gauge.routed())
        turns.write_start(batch, plan_id, envelopes.dispatch(plan_id, PLAN, now), now, route)
        return {route} if route else set()

    def _write_shared(self, batch: Batch, tx: SharedTransaction, format: int) -> None:
        for name, value in tx.shared_writes.items():
            if value is None:
                batch.write("DEL", keys.shared(name))
            elif lasts := tx.lifetimes.get(name):
                batch.write("SET", keys.shared(name), encode(value), *(() if lasts == NEVER else ("PX", millis(lasts))))
            else:
                kept = () if name in tx.replaced else ("KEEPTTL",)
                life = ("PX", millis(self.key_retention())) if name in tx.expiring else kept
                batch.write("SET", keys.shared(name), encode(value), *life)
        for token, until in tx.leases.items():
            if until is None:
                batch.write("ZREM", keys.LEASES, token)
            else:
                batch.write("ZADD", keys.LEASES, millis(until), token)
        for plan_id, job in tx.wake_ups:
            batch.write("ZREM", keys.DUE, keys.timer(plan_id, job))
            message = envelopes.dispatch(plan_id, job, tx.now)
            if format == 1:
                turns.write_out_of_turn(batch, keys.timer(plan_id, job), message, tx.now)
            else:
                turns.write_wake_up(batch, plan_id, job, message)

    def _write_messages(self, batch: Batch, tx: Transaction, webhooks: dict[str, list[str]] | None) -> None:
        """Last, since a script that fails is not rolled back, and other programs can spoil a queue's key."""
        state, plan_id = tx.state, tx.state.plan_id
        for escalation in tx.escalations:
            escalations.write_opening(batch, escalation)
        for event in tx.events:
            if type(event) is e.Resolved:
                opened = [one for one in tx.escalations if one.escalation_id == event.escalation_id]
                for escalation in opened or escalations.fetch(self, [event.escalation_id]):
                    closing = closed.Closing(event.action, event.by, tx.now, bool(event.args))
                    escalations.write_closing(batch, escalation, closing)
            elif type(event) is e.Identified:
                for index in {keys.plans_of(event.principal), keys.plans_of(event.principal, state.tenant)}:
                    batch.write("ZADD", index, millis(state.submitted_at), plan_id)
            elif type(event) in (e.Returned, e.ReturnedLate):
                batch.urgent = True  # nothing else records that the call has had its effect
        outbox.write(batch, tx.changes, tx.escalations, state.results, webhooks)


def guarded(batch: Batch, reads: ReadSet) -> Batch:
    batch.expect(reads.length, "LLEN", journal := keys.journal(reads.plan_id))
    batch.expect(reads.last_entry, "LINDEX", journal, -1)
    for name, text in reads.shared.items():
        batch.expect(text, "GET", keys.shared(name))
    return batch


def _whole(reads: ReadSet) -> str:
    """The name under which a journal is reserved."""
    return f"plan:{reads.plan_id}"


def _write_share(batch: Batch, changes: ChangeSet) -> None:
    state, had_none = changes.tx.state, changes.status_before in (None, *ENDED)
    if state.ending and not had_none:
        batch.write("HDEL", keys.SHARES, state.plan_id)
    elif not state.ending and changes.format > 1 and (had_none or e.Identified in map(type, changes.tx.events)):
        turns.write_share(batch, state)


def _write_entry(batch: Batch, tx: Transaction, entry: str, status_before: str | None) -> None:
    state, plan_id = tx.state, tx.state.plan_id
    batch.write("RPUSH", keys.journal(plan_id), entry)
    if state.status != status_before:
        batch.write("HSET", keys.STATUSES, plan_id, state.status)
    if status_before in ENDED:
        batch.write("HDEL", keys.CAVEATS, plan_id)
    if state.ending:
        write_caveat(batch, state)
        batch.write("ZADD", keys.ENDED, millis(tx.now), plan_id)
        batch.write("ZADD", keys.UNARCHIVED, "NX", millis(tx.now), plan_id)


def write_caveat(batch: Batch, state: PlanState) -> None:
    """Beside the status of a plan that has ended, so that a list need not read its journal."""
    if (caveat := caveats.of_plan(state)) or state.ending == "rolled_back":
        batch.write("HSET", keys.CAVEATS, state.plan_id, caveat or "")


def _write_values(batch: Batch, changes: ChangeSet) -> None:
    for name, text in changes.values.items():
        batch.write("KEEP" if changes.format > 1 else "HSETNX", keys.values(changes.tx.state.plan_id), name, text)
    file_uses.write(batch, changes.tx.state.plan_id, changes.values.values())


def _write_timers(batch: Batch, changes: ChangeSet, routes: set[str]) -> None:
    tx, plan_id = changes.tx, changes.tx.state.plan_id
    members = [keys.timer(plan_id, job) for job in tx.timers]
    for start in range(0, len(members), _AT_ONCE):
        for timers in (keys.DUE, keys.SENT, keys.STOPPED, *map(keys.sent, routes)):
            batch.write("ZREM", timers, *members[start : start + _AT_ONCE])
    for backlog in (keys.BACKLOG, *([keys.OLD_BACKLOG] if tx.state.is_legacy else ())) if PLAN in tx.timers else ():
        batch.write("ZREM", backlog, keys.timer(plan_id, PLAN))
    has_a_turn = changes.wake_up is envelopes.chain  # the dispatcher makes no call, so a step gets the turn that it had
    for member, (job, due) in zip(members, tx.timers.items(), strict=True):
        if due == WHEN_SWITCHED_ON:
            batch.write("ZADD", keys.STOPPED, millis(tx.now), member)
        elif due <= tx.now:
            message = _forwarded(tx, job) if job in tx.routes else changes.wake_up(tx, job)
            if changes.format == 1 or (has_a_turn and job != PLAN):
                turns.write_out_of_turn(batch, member, message, tx.now)
                has_a_turn = False
            else:
                turns.write_wake_up(batch, plan_id, job, message, tx.routes.get(job))
        elif due != NEVER:
            batch.write("ZADD", keys.DUE, millis(due) + 1, member)


def _forwarded(tx: Transaction, job: str) -> str:
    queue = envelopes.steps_queue(tx.routes[job])
    return envelopes.step(tx.state.plan_id, job, envelopes.task_name(tx.state, job), tx.now, queue=queue)
