"""`JournalStore` on Redis. A commit is one script: its read set becomes guards, and its change set becomes writes."""

import json
from itertools import chain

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
from planward.store.interface import ChangeSet, Epoch, ReadSet, Record, Tail, Tombstone
from planward.store.parts import SIZE
from planward.store.redis import closed, epochs, escalations, file_uses, health, keys, outbox, snapshots, turns, workers
from planward.store.redis.bands import DUE, LEASED, SENT, STOPPED, WAITING
from planward.store.redis.connection import ANY, Batch, Connection, millis

_AT_ONCE = 1000  # Lua can pass a command only so many words
_TICK = 0.001  # added to a due time, so that rounding wakes nothing early
_OUTCOMES = {e.Returned, e.ReturnedLate}

read_tombstone = TypeAdapter(Tombstone).validate_json


class Journals(Connection):
    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        self.gauge = health.Gauge(self)

    def tail(self, plan_id: str, start: int, most: int | None = None) -> Tail:
        last = start + most - 1 if most else -1
        entries, time, size = self.execute_in_order(
            ("LRANGE", keys.journal(plan_id), start, last), ("TIME",), ("HGET", keys.values(plan_id), SIZE)
        )
        return Tail(entries, self.seconds_of(time), int(size or 0))

    def newest_records(self, plan_id: str, names: list[str], position: int) -> list[Record | None]:
        return snapshots.newest(self, plan_id, names, position)

    def records_under(self, plan_id: str, prefix: str) -> list[Record]:
        return snapshots.under(self, plan_id, prefix)

    def add_records(
        self, plan_id: str, entry: str, records: list[Record], follows: Record | None, *, afresh: bool
    ) -> bool:
        return snapshots.add(self, plan_id, entry, records, follows, afresh=afresh)

    def commit(self, reads: ReadSet, changes: ChangeSet | None) -> bool:
        batch = Batch(estimated_now=reads.estimated_now)
        if changes and changes.entry:
            _expect_shared(batch, reads)
            _write_entry(batch, reads, changes)
        else:
            guarded(batch, reads)
        if changes:
            self._write_changes(batch, reads, changes)
        return self._execute_commit(batch, reads)

    def commit_shared(self, reads: ReadSet, tx: SharedTransaction, *, ends_epoch: bool) -> bool:
        batch = Batch(urgent=True, counts=1)  # a stop, or a record of a write, must get into a full store too
        _expect_shared(batch, reads)
        self._write_shared(batch, tx, self.format() if tx.wake_ups else e.FORMAT)
        file_uses.write_shared(batch, tx.shared_writes)
        if ends_epoch:
            batch.write("END_EPOCH")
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
        member, due = keys.timer(plan_id, job), DUE.score(self.now() + seconds)
        for timers in map(keys.timers, (None, *self.execute("SMEMBERS", keys.ROUTES))):
            score = self.execute("ZSCORE", timers, member)
            if SENT.time(score) or WAITING.time(score):
                batch = Batch(writes=[("ZREM", timers, member), ("ZADD", keys.TIMERS, due, member)])
                batch.expect(int(score), "ZSCORE", timers, member)
                self.execute_batch(batch)

    def confirm(self, plan_id: str, entry: str) -> None:
        health.confirm(self, "LPOS", keys.journal(plan_id), entry, "RANK", -1, storage=self.gauge.storage())

    def values(self, plan_id: str, names: list[str]) -> list[str | None]:
        return list(self.execute("HMGET", keys.values(plan_id), *names))

    def shared_values(self, names: list[str]) -> list[str | None]:
        return list(self.execute("MGET", *map(keys.shared, names)))

    def tombstone(self, plan_id: str) -> Tombstone | None:
        text = self.execute("GET", keys.tombstone(plan_id))
        return read_tombstone(text) if text else None

    def lease_end_and_recovery(self, token: str) -> tuple[float, float | None]:
        score, old, steady_since = self.execute_many(
            ("ZSCORE", keys.TIMERS, token), ("ZSCORE", keys.OLD_LEASES, token), ("GET", keys.STEADY_SINCE)
        )
        return max(LEASED.time(score), float(old or 0) / 1000), int(steady_since) / 1000 if steady_since else None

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
        committed = self.execute_batch(batch)
        reads.mark, reads.shared_held = batch.mark, batch.strings_held
        return committed

    def _write_changes(self, batch: Batch, reads: ReadSet, changes: ChangeSet) -> None:
        tx, kinds = changes.tx, set(map(type, changes.tx.events))
        for name in {*tx.shared_writes, *([_whole(reads)] if changes.entry else ())} - reads.reserved:
            batch.strings[keys.reserved(name)] = None
        has_an_outcome = not kinds.isdisjoint(_OUTCOMES)
        # Nothing else records that a call has had its effect. And moving a timer takes no room.
        batch.urgent = has_an_outcome or bool(tx.timers and not (changes.entry or changes.values))
        if changes.entry:
            _write_status(batch, tx, changes.status_before)
            if tx.changes or tx.state.status != changes.status_before:
                batch.write("TRY", "PUBLISH", self.channel(keys.changed, reads.plan_id), "")
        _write_share(batch, changes, is_identified=e.Identified in kinds)
        routes = {spec.queue for spec in tx.state.specs.values() if spec.queue}
        if not reads.length:
            routes |= self._write_new_plan(batch, changes)
        if changes.needs_observer:
            outbox.write_notice(batch, outbox.COMMITTED, plan_id=reads.plan_id, position=reads.length + 1)
        _write_values(batch, changes)
        has_woken = _write_timers(batch, changes, routes)
        self._write_shared(batch, tx, changes.format)
        # An outcome that wakes nobody needs no feed: its task's first commit has refilled the queue already.
        if has_woken or tx.wake_ups or not has_an_outcome:
            turns.write_feed(batch, routes, self.gauge.memory())
        self._write_messages(batch, tx, changes.webhooks)
        _write_fetch(batch, changes)

    def _write_new_plan(self, batch: Batch, changes: ChangeSet) -> set[str]:
        """Returns the named queue that it waits for, if any."""
        state, plan_id, now = changes.tx.state, changes.tx.state.plan_id, changes.tx.now
        batch.strings[keys.tombstone(plan_id)] = None
        for index in {keys.PLANS, keys.plans_of(None, state.tenant)}:
            batch.write("ZADD", index, millis(now), plan_id)
        if state.tenant:
            batch.write("HSET", keys.TENANTS, plan_id, state.tenant)
        batch.write("DEL", keys.cursors(plan_id))  # an earlier plan may have had this id
        if changes.format == 1 or not self.gauge.has_workers():
            batch.write("TRY", "LREM", keys.PLANS_QUEUE, 1, envelopes.DOORBELL)  # one will do for any number of plans
            batch.write("TRY", "LPUSH", keys.PLANS_QUEUE, envelopes.DOORBELL)
        if changes.format == 1:
            batch.write("ZADD", keys.OLD_BACKLOG, millis(now), keys.timer(plan_id, PLAN))
            return set()
        if state.deadline != NEVER:  # its sender hears of that even if its turn never comes
            batch.write("SCORE", keys.TIMERS, keys.deadline_timer(plan_id), DUE.score(state.deadline + _TICK))
        route = turns.first_queue(state, self.gauge.routed())
        turns.write_start(batch, plan_id, envelopes.dispatch(plan_id, PLAN, now), now, route, turns.share_of(state))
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
            batch.write("SCORE", keys.TIMERS, token, "" if until is None else LEASED.score(until))
        for plan_id, job in tx.wake_ups:
            message = envelopes.dispatch(plan_id, job, tx.now)
            if format == 1:
                turns.write_in_format_1(batch, keys.timer(plan_id, job), message, tx.now)
            else:
                turns.write_wake_up(batch, plan_id, job, message)

    def _write_messages(self, batch: Batch, tx: Transaction, webhooks: dict[str, list[str]] | None) -> None:
        state, plan_id = tx.state, tx.state.plan_id
        for escalation in tx.escalations:
            escalations.write_opening(batch, escalation)
        for event in tx.events:
            if type(event) is e.Resolved:
                opened = [one for one in tx.escalations if one.escalation_id == event.escalation_id]
                for escalation in opened or escalations.fetch(self, [event.escalation_id]):
                    is_stopped = state.is_stopped(state.jobs[event.job])
                    closing = closed.Closing(event.action, event.by, tx.now, bool(event.args), is_stopped)
                    escalations.write_closing(batch, escalation, closing)
            elif type(event) is e.Identified:
                for index in {keys.plans_of(event.principal), keys.plans_of(event.principal, state.tenant)}:
                    batch.write("ZADD", index, millis(state.submitted_at), plan_id)
        outbox.write(batch, tx.changes, tx.escalations, state.results, webhooks)


def guarded(batch: Batch, reads: ReadSet) -> Batch:
    batch.expect(reads.last_entry, "TAIL", keys.journal(reads.plan_id), reads.length)
    _expect_shared(batch, reads)
    return batch


def _expect_shared(batch: Batch, reads: ReadSet) -> None:
    for name, text in reads.shared.items():
        batch.strings[keys.shared(name)] = text


def _write_entry(batch: Batch, reads: ReadSet, changes: ChangeSet) -> None:
    """Append the entry. The batch conflicts if the journal has changed since it was read."""
    head, keeps_head = keys.head(reads.plan_id), changes.format > 1 and not changes.tx.state.ending
    batch.counts, batch.can_share, batch.strings[head] = 1, True, ANY
    journal = keys.journal(reads.plan_id)
    batch.write("ENTRY", journal, reads.length, reads.last_entry or "", changes.entry, head, int(keeps_head))


def _whole(reads: ReadSet) -> str:
    """The name under which a journal is reserved."""
    return f"plan:{reads.plan_id}"


def _write_share(batch: Batch, changes: ChangeSet, *, is_identified: bool) -> None:
    state, had_none = changes.tx.state, changes.status_before in (None, *ENDED)
    if state.ending and not had_none:
        batch.write("HDEL", keys.SHARES, state.plan_id)
    elif not state.ending and changes.format > 1 and (had_none or is_identified):
        turns.write_share(batch, state)


def _write_status(batch: Batch, tx: Transaction, status_before: str | None) -> None:
    state, plan_id = tx.state, tx.state.plan_id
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
    if not changes.values:
        return
    plan_id = changes.tx.state.plan_id
    if changes.format == 1:
        batch.writes += [("HSETNX", keys.values(plan_id), name, text) for name, text in changes.values.items()]
    else:
        words = list(chain.from_iterable(changes.values.items()))
        for start in range(0, len(words), _AT_ONCE):
            batch.write("KEEP", keys.values(plan_id), *words[start : start + _AT_ONCE])
    file_uses.write(batch, plan_id, changes.values.values())


def _write_timers(batch: Batch, changes: ChangeSet, routes: set[str]) -> bool:
    """Returns whether a wake-up is among them."""
    tx, state, plan_id = changes.tx, changes.tx.state, changes.tx.state.plan_id
    scores: list[object] = []
    ready = []
    for job, due in tx.timers.items():
        if due == WHEN_SWITCHED_ON:
            scores += keys.timer(plan_id, job), STOPPED.score(tx.now)
        elif tx.now < due < NEVER:
            scores += keys.timer(plan_id, job), DUE.score(due + _TICK)
        else:
            scores += keys.timer(plan_id, job), ""
            ready += [job] if due != NEVER else []
    if not scores:
        return False
    batch.write("SCORE", keys.TIMERS, *scores)
    elsewhere = [*map(keys.timers, routes)]
    if changes.format == 1:
        elsewhere += keys.OLD_STOPPED, *map(keys.old_sent, (None, *routes))
    for timers in elsewhere:
        batch.write("SCORE", timers, *chain.from_iterable((member, "") for member in scores[::2]))
    if PLAN in tx.timers and changes.status_before != "running":
        for backlog in (keys.BACKLOG, *([keys.OLD_BACKLOG] if state.is_legacy else ())):
            batch.write("SCORE", backlog, keys.timer(plan_id, PLAN), "")
        if state.deadline != NEVER:
            batch.write("SCORE", keys.TIMERS, keys.deadline_timer(plan_id), "")
    _write_wake_ups(batch, changes, ready)
    return bool(ready)


def _write_wake_ups(batch: Batch, changes: ChangeSet, jobs: list[str]) -> None:
    tx, plan_id = changes.tx, changes.tx.state.plan_id
    wake_up = changes.wake_up.wake_up if isinstance(changes.wake_up, envelopes.Fetching) else changes.wake_up
    has_a_turn = wake_up is envelopes.chain  # the dispatcher makes no call, so a step gets the turn that it had
    for job in jobs:
        message = _forwarded(tx, job) if job in tx.routes else wake_up(tx, job)
        if changes.format == 1:
            turns.write_in_format_1(batch, keys.timer(plan_id, job), message, tx.now)
        elif has_a_turn and job != PLAN:
            turns.write_out_of_turn(batch, keys.timer(plan_id, job), message, tx.now)
            has_a_turn = False
        else:
            turns.write_wake_up(batch, plan_id, job, message, tx.routes.get(job), turns.share_of(tx.state))


def _write_fetch(batch: Batch, changes: ChangeSet) -> None:
    """A commit that begins no call is its task's last, so it also takes the thread's next wake-up off the queue."""
    tx, asked = changes.tx, changes.wake_up
    begins_a_call = any(until and until > tx.now for until in tx.leases.values())
    if isinstance(asked, envelopes.Fetching) and changes.entry and not begins_a_call:
        batch.write("TAKE", keys.Key(asked.queue))
        batch.taken = asked.taken


def _forwarded(tx: Transaction, job: str) -> str:
    queue = envelopes.steps_queue(tx.routes[job])
    return envelopes.step(tx.state.plan_id, job, envelopes.task_name(tx.state, job), tx.now, queue=queue)
