"""A decision as writes: its journal entry, data, shared values, timers, leases and messages."""

from collections.abc import Callable

from planward.contracts.values import encode
from planward.machine import events as e
from planward.machine.state import PLAN
from planward.machine.transaction import NEVER, WHEN_SWITCHED_ON, Transaction
from planward.store.redis import envelopes, escalations, keys, outbox, workers
from planward.store.redis.connection import Batch, Connection, millis

WakeUp = Callable[[Transaction, str], str]  # gives the message for a job that a decision has made ready

CHAIN_LENGTH = 16  # a chain's message carries its whole tail
_AT_ONCE = 1000  # Lua can pass a command only so many words


def wake(tx: Transaction, job: str) -> str:
    """The dispatcher makes a chain of a run of steps. A job that leads to no other needs none."""
    state = tx.state
    if job == PLAN or len(state.graph.run_from(job, 2)) > 1:
        return envelopes.dispatch(state.plan_id, job, tx.now)
    return envelopes.step(state.plan_id, job, state.jobs[job].label, tx.now)


def chain(tx: Transaction, job: str) -> str:
    """The dispatcher's way to wake a job: as the first of a chain of the steps that follow it in a straight line."""
    state = tx.state
    if job == PLAN:
        return wake(tx, job)
    tail = envelopes.tail_of(state.plan_id, state.graph.run_from(job, CHAIN_LENGTH)[1:])
    return envelopes.step(state.plan_id, job, state.jobs[job].label, tx.now, tail)


def write_entry(batch: Batch, tx: Transaction, entry: str, status_before: str | None) -> None:
    state, plan_id = tx.state, tx.state.plan_id
    batch.write("RPUSH", keys.journal(plan_id), entry)
    if state.status != status_before:
        batch.write("HSET", keys.STATUSES, plan_id, state.status)
    if state.ending:
        batch.write("ZADD", keys.ENDED, millis(tx.now), plan_id)


def write_messages(batch: Batch, tx: Transaction, connection: Connection) -> None:
    """Last, since a script is not rolled back, and the queues are keys that others may have spoiled."""
    state, plan_id = tx.state, tx.state.plan_id
    for escalation in tx.escalations:
        escalations.write_opening(batch, escalation)
    for event in tx.events:
        if type(event) is e.Resolved:
            opened = [case for case in tx.escalations if case.escalation_id == event.escalation_id]
            for case in opened or escalations.fetch(connection, [event.escalation_id]):
                escalations.write_closing(batch, case)
        elif type(event) is e.Identified:
            batch.write("ZADD", keys.plans_of(event.principal), millis(state.submitted_at), plan_id)
        elif type(event) in (e.Returned, e.ReturnedLate):
            batch.urgent = True  # an outcome is the only knowledge of its effect
    outbox.write_changes(batch, tx.changes, state.results)
    if (tx.changes or tx.escalations) and (webhooks := tx.shared(workers.WEBHOOKS)):
        outbox.write_for_webhooks(batch, [*tx.changes, *tx.escalations], webhooks)


def write_data(batch: Batch, tx: Transaction) -> None:
    for name, value in tx.values.items():
        batch.write("HSETNX", keys.values(tx.state.plan_id), name, encode(value))
    for name, value in tx.shared_writes.items():
        if value is None:
            batch.write("DEL", keys.shared(name))
        else:
            batch.write("SET", keys.shared(name), encode(value), "KEEPTTL")
    for token, until in tx.leases.items():
        if until is None:
            batch.write("ZREM", keys.LEASES, token)
        else:
            batch.write("ZADD", keys.LEASES, millis(until), token)


def write_timers(batch: Batch, tx: Transaction, wake_up: WakeUp) -> None:
    plan_id, now = tx.state.plan_id, millis(tx.now)
    members = [keys.timer(plan_id, job) for job in tx.timers]
    routes = {facts.queue for facts in tx.state.specs.values() if facts.queue}
    for start in range(0, len(members), _AT_ONCE):
        for timers in (keys.DUE, keys.SENT, keys.STOPPED, *map(keys.sent, routes)):
            batch.write("ZREM", timers, *members[start : start + _AT_ONCE])
    if PLAN in tx.timers:
        batch.write("ZREM", keys.BACKLOG, keys.timer(plan_id, PLAN))
    for member, (job, due) in zip(members, tx.timers.items(), strict=True):
        if due == WHEN_SWITCHED_ON:
            batch.write("ZADD", keys.STOPPED, now, member)
        elif due <= tx.now and job in tx.routes:
            _write_forwarded(batch, tx, job, tx.routes[job])
        elif due <= tx.now:
            batch.write("ZADD", keys.SENT, now, member)
            batch.write("LPUSH", keys.STEPS_QUEUE, wake_up(tx, job))
        elif due != NEVER:
            batch.write("ZADD", keys.DUE, millis(due) + 1, member)
    for other, job in tx.wake_ups:
        batch.write("ZREM", keys.DUE, keys.timer(other, job))
        batch.write("ZADD", keys.SENT, now, keys.timer(other, job))
        batch.write("LPUSH", keys.STEPS_QUEUE, envelopes.dispatch(other, job, tx.now))


def _write_forwarded(batch: Batch, tx: Transaction, job: str, route: str | None) -> None:
    plan_id, queue = tx.state.plan_id, keys.steps_queue(route)
    batch.write("ZADD", keys.sent(route), millis(tx.now), keys.timer(plan_id, job))
    batch.write("LPUSH", queue, envelopes.step(plan_id, job, tx.state.jobs[job].label, tx.now, queue=queue))
    if route:
        batch.write("SADD", keys.ROUTES, route)
