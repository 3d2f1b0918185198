"""Timers and leases. A timer moves and its wake-up is pushed in one commit, so a crash loses neither."""

from collections.abc import Collection, Iterable

from planward import envelopes
from planward.store.redis import keys, turns, workers
from planward.store.redis.connection import Batch, Connection, first_time, millis
from planward.store.redis.journals import Journals

_BATCH = 100
_OUT_OF_ORDER = 1.0  # a wake-up is stamped when its decision begins, so it may stand behind slightly newer ones


def wake_due(connection: Connection) -> float:
    """Send the wake-ups that are due. Returns the seconds until the next one is."""
    time, first = connection.execute_many(("TIME",), ("ZRANGE", keys.DUE, 0, 0, "WITHSCORES"))
    now = connection.seconds_of(time)
    if not first:
        return float("inf")
    if (wait := first_time(first) - now) > 0:
        return wait
    _wake(connection, keys.DUE, now, now)
    return 0


def resend_lost(connection: Connection, older_than: float, route: str | None = None) -> int:
    """Send again the wake-ups that the queue has moved past with no result. One that merely waits is left alone."""
    now = connection.now()
    horizon = now - older_than
    if oldest := connection.execute_raw("LINDEX", keys.steps_queue(route), -1):
        horizon = min(horizon, envelopes.sent_at(oldest) - _OUT_OF_ORDER)
    resent = 0
    while woken := _wake(connection, keys.sent(route), horizon, now):
        resent += woken
    return resent


def feed(connection: Journals, routes: Collection[str | None]) -> None:
    """Top the queues up. Commits do that too, but a worker may have died with the last wake-up in hand."""
    if connection.execute("EXISTS", *map(keys.turns, routes)):
        turns.write_feed(batch := Batch(urgent=True), routes, connection.gauge.memory())
        connection.execute_batch(batch)


def adopt_old_backlog(connection: Connection) -> None:
    """Give the plans that were stored for release 1's workers their wake-ups."""
    while _wake(connection, keys.OLD_BACKLOG, now := connection.now(), now):
        pass


def routes(connection: Connection) -> set[str]:
    """The named queues that wake-ups have been sent to."""
    return set(connection.execute("SMEMBERS", keys.ROUTES))


def waiting(connection: Connection, route: str | None) -> tuple[int, float]:
    """How many wake-ups wait for a queue's workers, on it or for their turn, and since when the oldest has."""
    queue, sent = keys.steps_queue(route), keys.sent(route)
    queued, in_store, oldest, oldest_in_store = connection.execute_many(
        ("LLEN", queue),
        ("ZCOUNT", sent, turns.WAITING, "+inf"),
        ("ZRANGE", sent, 0, f"({turns.WAITING}", "BYSCORE", "LIMIT", 0, 1, "WITHSCORES"),
        ("ZRANGE", sent, turns.WAITING, "+inf", "BYSCORE", "LIMIT", 0, 1, "WITHSCORES"),
    )
    # One that was sent again has its time on its timer only.
    at_head = queued and (envelopes.sent_at(connection.execute_raw("LINDEX", queue, -1) or b"") or first_time(oldest))
    since = in_store and first_time(oldest_in_store) - turns.WAITING / 1000
    return queued + in_store, min(filter(None, (at_head, since)), default=0)


def next_ready(connection: Connection) -> tuple[str, str] | None:
    """The plan and the job that a worker would be woken for next. A rehearsal asks, since it reads no queue."""
    found = connection.execute("ZRANGE", keys.SENT, 0, 0) or _until(connection, keys.DUE, connection.now())
    return keys.split_timer(found[0]) if found else None


def renew_leases(connection: Connection, tokens: Iterable[str], length: float) -> None:
    connection.execute_script("renew", [keys.LEASES, keys.NOTHING], [millis(length), *tokens])


def recall_abandoned(connection: Connection) -> None:
    """Take back the wake-ups on a named queue that no worker reads or routes to any more, to be routed afresh."""
    if known := routes(connection):
        members = workers.remembered(connection)
        in_use = {tool.spec.queue for tool in workers.catalog(connection, members).tools.values()}
        for route in known - in_use.union(*(member.queues for member in members)):
            batch = Batch(urgent=True)
            batch.write("ZUNIONSTORE", keys.DUE, 2, keys.DUE, keys.sent(route), "WEIGHTS", 1, 0, "AGGREGATE", "MIN")
            batch.write("DEL", keys.sent(route), keys.turns(route), keys.steps_queue(route))
            batch.write("SREM", keys.ROUTES, route)
            connection.execute_batch(batch)


def forget(connection: Connection, plan_id: str, job: str) -> None:
    """Drop the timer of a plan that no longer exists."""
    batch = Batch()
    batch.expect(0, "EXISTS", keys.journal(plan_id))
    for route in (None, *routes(connection)):
        batch.write("ZREM", keys.sent(route), keys.timer(plan_id, job))
    connection.execute_batch(batch)


def _until(connection: Connection, timers: keys.Key, latest: float) -> list[str]:
    return list(
        connection.execute("ZRANGE", timers, "-inf", millis(latest), "BYSCORE", "LIMIT", 0, _BATCH, "WITHSCORES")
    )


def _wake(connection: Connection, timers: keys.Key, latest: float, now: float) -> int:
    batch, found = Batch(), _until(connection, timers, latest)
    for member, score in zip(found[::2], found[1::2], strict=True):
        plan_id, job = keys.split_timer(member)
        batch.expect(int(float(score)), "ZSCORE", timers, member)
        batch.write("ZREM", timers, member)
        if timers == keys.SENT:
            # It has had its turn, so it goes to the front. It has no time, or later ones would seem lost.
            batch.write("ZADD", keys.SENT, millis(now), member)
            batch.write("RPUSH", keys.STEPS_QUEUE, envelopes.dispatch(plan_id, job, 0))
        elif timers == keys.OLD_BACKLOG:
            turns.write_start(batch, plan_id, envelopes.dispatch(plan_id, job, now), float(score) / 1000, None)
        else:
            turns.write_wake_up(batch, plan_id, job, envelopes.dispatch(plan_id, job, now))
    return len(batch.guards) if found and connection.execute_batch(batch) else 0
