"""Timers and leases. A timer moves and its wake-up is pushed in one commit, so a crash loses neither."""

from collections.abc import Iterable

from planward import envelopes
from planward.store.redis import keys, workers
from planward.store.redis.connection import Batch, Connection, first_time, millis
from planward.store.redis.journals import Journals

_BATCH = 100
ROOM = 32  # new plans start only while the steps queue is shorter than this, so that started plans finish first
_OUT_OF_ORDER = 1.0  # a wake-up is stamped when its decision begins, so it may stand behind slightly newer ones


def wake_due(connection: Connection) -> float:
    """Send the wake-ups that are due. Returns the seconds until the next one is."""
    time, first = connection.execute_many(("TIME",), ("ZRANGE", keys.DUE, 0, 0, "WITHSCORES"))
    now = connection.seconds_of(time)
    if not first:
        return float("inf")
    if (wait := first_time(first) - now) > 0:
        return wait
    _wake(connection, keys.DUE, _until(connection, keys.DUE, now), now)
    return 0


def resend_lost(connection: Connection, older_than: float, route: str | None = None) -> int:
    """Send again the wake-ups that the queue has moved past with no result. One that merely waits is left alone."""
    now = connection.now()
    horizon = now - older_than
    if oldest := connection.execute_raw("LINDEX", keys.steps_queue(route), -1):
        horizon = min(horizon, envelopes.sent_at(oldest) - _OUT_OF_ORDER)
    resent = 0
    while woken := _wake(connection, keys.sent(route), _until(connection, keys.sent(route), horizon), now):
        resent += woken
    return resent


def start_backlog(connection: Journals) -> bool:
    """Start as many stored plans as there is room for. Returns whether any still wait."""
    oldest = ("ZRANGE", keys.BACKLOG, 0, ROOM, "WITHSCORES")
    time, waiting, queued = connection.execute_many(("TIME",), oldest, ("LLEN", keys.STEPS_QUEUE))
    memory = connection.gauge.memory()
    room = ROOM if memory.takes_plans else 1 if memory.takes_calls else 0  # a plan grows as it runs
    started = _wake(connection, keys.BACKLOG, waiting[: 2 * max(0, room - queued)], connection.seconds_of(time))
    return started < len(waiting) // 2


def routes(connection: Connection) -> set[str]:
    """The named queues that wake-ups have been sent to."""
    return set(connection.execute("SMEMBERS", keys.ROUTES))


def oldest_wake_up(connection: Connection, route: str | None) -> float:
    """When the wake-up at the head of a steps queue was sent. One that was sent again has that on its timer only."""
    sent_at = envelopes.sent_at(connection.execute_raw("LINDEX", keys.steps_queue(route), -1) or b"")
    return sent_at or first_time(connection.execute("ZRANGE", keys.sent(route), 0, 0, "WITHSCORES"))


def next_ready(connection: Connection) -> tuple[str, str] | None:
    """The plan and the job that a worker would be woken for next. A rehearsal asks, since it reads no queue."""
    now = connection.now()
    for timers in (keys.SENT, keys.BACKLOG, keys.DUE):
        if found := _until(connection, timers, now):
            return keys.split_timer(found[0])
    return None


def renew_leases(connection: Connection, tokens: Iterable[str], length: float) -> None:
    connection.execute_script("renew", [keys.LEASES, keys.NOTHING], [millis(length), *tokens])


def recall_abandoned(connection: Connection) -> None:
    """Take back the wake-ups on a named queue that no worker reads or routes to any more, to be routed afresh."""
    if known := routes(connection):
        members = workers.remembered(connection)
        in_use = {tool.spec.queue for tool in workers.catalog(connection, members).tools.values()}
        for route in known - in_use.union(*(member.queues for member in members)):
            batch = Batch(urgent=True)
            batch.write("ZUNIONSTORE", keys.DUE, 2, keys.DUE, keys.sent(route), "AGGREGATE", "MIN")
            batch.write("DEL", keys.sent(route), keys.steps_queue(route))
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


def _wake(connection: Connection, timers: keys.Key, found: list[str], now: float) -> int:
    """`found` has members, each followed by its time."""
    batch = Batch()
    for member, score in zip(found[::2], found[1::2], strict=True):
        batch.expect(int(float(score)), "ZSCORE", timers, member)
        batch.write("ZREM", timers, member)
        batch.write("ZADD", keys.SENT, millis(now), member)
        if timers == keys.SENT:
            # It has waited once already, so it goes to the front. It has no time, or later ones would seem lost.
            batch.write("RPUSH", keys.STEPS_QUEUE, envelopes.dispatch(*keys.split_timer(member), 0))
        else:
            batch.write("LPUSH", keys.STEPS_QUEUE, envelopes.dispatch(*keys.split_timer(member), now))
    return len(batch.guards) if found and connection.execute_batch(batch) else 0
