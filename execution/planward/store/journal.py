"""The one write path. A decision's events, data, shared values, timers, leases and messages are committed together."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import digest, encode
from planward.machine import events as e
from planward.machine import fold
from planward.machine.conclusion import conclude
from planward.machine.draft import NEVER, WHEN_SWITCHED_ON, Draft
from planward.machine.state import PLAN, PlanState
from planward.store import envelopes, escalations, fleet, keys, notices, outbox, server
from planward.store.connection import Batch, Connection, millis
from planward.store.entries import Entry, write_entry
from planward.store.reading import Lookups, Reader, Tombstone

T = TypeVar("T")

# Gives the wake-up for a job that a decision has made ready, or None if the caller will send it.
WakeUp = Callable[[Draft, str], str | None]

CACHED_PLANS = 512


def wake(draft: Draft, job: str) -> str:
    """The dispatcher makes a chain of a run of steps. A job that leads to no other needs none."""
    state = draft.state
    if job == PLAN or len(state.graph.run_from(job, 2)) > 1:
        return envelopes.dispatch(state.plan_id, job, draft.now)
    return envelopes.step(state.plan_id, job, state.jobs[job].label, draft.now)


class Journal:
    """`observe` is given each committed decision. With none, a worker is asked to observe it."""

    def __init__(
        self, connection: Connection, grace: float = 0, observe: Callable[[Draft], None] | None = None
    ) -> None:
        self.connection, self._grace, self._observe = connection, grace, observe
        self.gauge, self._knows_the_format = server.Gauge(connection), False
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
        ring: bool,
        trace: str | None = None,
        known: e.Identified | None = None,
    ) -> bool:
        """Store a plan and `ring` for a worker. False if it is, or was, there already. `known` is its principal."""
        self._check_format()
        known = known or fleet.principal_of(self.connection, signer)
        content = plan.content()
        submitted = e.Submitted(digest(content), secrets.token_hex(16), e.FORMAT, signer, trace)
        while True:
            with self.reading(plan_id) as reader:
                if stored := reader.state if reader.position else Tombstone.of(self.connection, plan_id):
                    _require_same(plan_id, stored, submitted, known)
                    self._confirm(reader)
                    return False
                self._require_room()
                lookups = Lookups(self.connection, reader)
                draft = Draft(fold.begin(plan_id, plan, submitted, reader.now), lookups, reader.now)
                draft.keep(content)
                draft.emit(submitted)
                if known:  # a hold or a cancel may come before a worker
                    draft.emit(known)
                batch = Batch()
                batch.expect(0, "EXISTS", keys.tombstone(plan_id))
                batch.write("ZADD", keys.PLANS, millis(draft.now), plan_id)
                batch.write("ZADD", keys.BACKLOG, millis(draft.now), keys.timer(plan_id, PLAN))
                batch.write("DEL", keys.cursors(plan_id))  # of an earlier plan with this id
                if ring:
                    doorbell = envelopes.dispatch(plan_id, PLAN, draft.now, keys.PLANS_QUEUE)
                    batch.write("LPUSH", keys.PLANS_QUEUE, doorbell)
                if self._commit(reader, draft, lookups, batch, wake):
                    self._confirm(reader)
                    return True

    def decide(self, plan_id: str, decision: Callable[[Draft], T], wake_up: WakeUp = wake) -> T:
        """Run a decision on the plan's latest state and commit it. After a conflict the decision runs again."""
        self._check_format()
        with self.reading(plan_id) as reader:
            while True:
                lookups, batch = Lookups(self.connection, reader, self._grace, self.gauge), Batch()
                draft = Draft(reader.state, lookups, reader.now)
                try:
                    result = decision(draft)
                    conclude(draft)
                except Exception:
                    # Shared values are read one by one, so together they may have made no sense. That is a conflict.
                    if self.connection.commit(lookups.guard(batch)):
                        raise
                    reader.catch_up()
                    continue
                if draft.events and not self._observe:
                    notices.write(batch, notices.COMMITTED, plan_id=plan_id, position=reader.position + 1)
                if self._commit(reader, draft, lookups, batch, wake_up):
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
        if not self._knows_the_format:
            server.check_format(self.connection)
            self._knows_the_format = True

    def _confirm(self, reader: Reader) -> None:
        """What a sender or a person is told has been stored must outlive a failover."""
        latest = ("LPOS", keys.journal(reader.plan_id), reader.last_entry, "RANK", -1)
        if reader.position and not server.is_durable(self.connection, self.gauge.durability(), *latest):
            message = "Redis has taken this, but has not confirmed it as durable, so it may be lost. Send it again."
            raise PlanwardError("store_unavailable", message)

    def _require_room(self) -> None:
        if not (memory := self.gauge.read()).takes_plans:
            raise PlanwardError(
                "store_full",
                f"Redis uses {memory.used:,} bytes, past its watermark of {memory.watermark:,}, so it takes no new "
                "plan. Submit again later. planward doctor says how to make room.",
            )

    def _commit(self, reader: Reader, draft: Draft, lookups: Lookups, batch: Batch, wake_up: WakeUp) -> bool:
        plan_id = reader.plan_id
        entry = write_entry(Entry(secrets.token_hex(6), draft.now, draft.events)) if draft.events else None
        if entry:
            batch.write("RPUSH", keys.journal(plan_id), entry)
            batch.write("HSET", keys.STATUSES, plan_id, draft.state.status)
            if draft.state.ending:
                batch.write("ZADD", keys.ENDED, millis(draft.now), plan_id)
        batch.urgent = any(isinstance(event, e.Returned | e.ReturnedLate) for event in draft.events)
        _write_data(batch, draft)
        _write_timers(batch, draft, wake_up)
        _write_messages(batch, draft, self.connection)
        missed = None if self.connection.commit(lookups.guard(batch)) else reader.fetch()
        # The commit may have gone through and lost its reply, and then conflicted with itself when repeated.
        committed = missed is None or entry in missed
        if committed and entry and self._observe:
            self._observe(draft)
        if missed is not None:
            reader.catch_up(missed)
        elif entry:
            reader.adopt(draft.state, entry)
        return committed


def _require_same(plan_id: str, stored: PlanState | Tombstone, new: e.Submitted, known: e.Identified | None) -> None:
    same_sender = stored.signer == new.signer or (known and known.principal == stored.principal)  # by another token
    if differs := "another principal" if not same_sender else "other content" if stored.content != new.plan else None:
        message = f"Plan {quoted(plan_id, 210)} exists with {differs}. Give this one a new plan_id."
        raise PlanwardError("plan_conflict", message)


def _write_data(batch: Batch, draft: Draft) -> None:
    for name, value in draft.values.items():
        batch.write("HSETNX", keys.values(draft.state.plan_id), name, encode(value))
    for name, value in draft.shared_writes.items():
        if value is None:
            batch.write("DEL", keys.shared(name))
        else:
            batch.write("SET", keys.shared(name), encode(value), "KEEPTTL")
    for token, until in draft.leases.items():
        if until is None:
            batch.write("ZREM", keys.LEASES, token)
        else:
            batch.write("ZADD", keys.LEASES, millis(until), token)


def _write_timers(batch: Batch, draft: Draft, wake_up: WakeUp) -> None:
    routes = {None, *(facts.queue for facts in draft.state.facts.values())}
    for job, due in draft.timers.items():
        member = keys.timer(draft.state.plan_id, job)
        for timers in (keys.DUE, *map(keys.sent, routes), keys.BACKLOG if job == PLAN else keys.STOPPED):
            batch.write("ZREM", timers, member)
        if due == WHEN_SWITCHED_ON:
            batch.write("ZADD", keys.STOPPED, millis(draft.now), member)
        elif due <= draft.now and job in draft.routes:
            _write_forwarded(batch, draft, job, draft.routes[job])
        elif due <= draft.now:
            batch.write("ZADD", keys.SENT, millis(draft.now), member)
            if message := wake_up(draft, job):
                batch.write("LPUSH", keys.STEPS_QUEUE, message)
        elif due != NEVER:
            batch.write("ZADD", keys.DUE, millis(due) + 1, member)
    for plan_id, job in draft.wake_ups:
        batch.write("ZREM", keys.DUE, keys.timer(plan_id, job))
        batch.write("ZADD", keys.SENT, millis(draft.now), keys.timer(plan_id, job))
        batch.write("LPUSH", keys.STEPS_QUEUE, envelopes.dispatch(plan_id, job, draft.now))


def _write_forwarded(batch: Batch, draft: Draft, job: str, route: str | None) -> None:
    plan_id, queue = draft.state.plan_id, keys.steps_queue(route)
    batch.write("ZADD", keys.sent(route), millis(draft.now), keys.timer(plan_id, job))
    batch.write("LPUSH", queue, envelopes.step(plan_id, job, draft.state.jobs[job].label, draft.now, queue))
    if route:
        batch.write("SADD", keys.ROUTES, route)


def _write_messages(batch: Batch, draft: Draft, connection: Connection) -> None:
    for escalation in draft.escalations:
        escalations.write_opening(batch, escalation)
    for event in draft.events:
        if isinstance(event, e.Resolved):
            opened = [case for case in draft.escalations if case.escalation_id == event.escalation_id]
            for case in opened or escalations.fetch(connection, [event.escalation_id]):
                escalations.write_closing(batch, case)
        elif isinstance(event, e.Identified):
            batch.write("ZADD", keys.plans_of(event.principal), millis(draft.state.submitted_at), draft.state.plan_id)
    outbox.write_changes(batch, draft.changes, draft.state.results)
    if draft.changes or draft.escalations:
        outbox.write_for_webhooks(batch, [*draft.changes, *draft.escalations], draft.shared(fleet.WEBHOOKS) or {})
