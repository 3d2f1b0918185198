"""Timers and leases. A timer moves and its wake-up is pushed in one commit, so a crash loses neither."""

from collections.abc import Collection, Iterable

from planward import envelopes
from planward.store.redis import keys, turns, workers
from planward.store.redis.bands import DUE, LEASED, SENT, WAITING, Band
from planward.store.redis.connection import Batch, Connection
from planward.store.redis.journals import Journals

_BATCH = 100
_OUT_OF_ORDER = 1.0  # a wake-up is stamped when its decision begins, so it may stand behind slightly newer ones


def wake_due(connection: Connection) -> float:
    """Send the wake-ups that are due. Returns the seconds until the next one is."""
    if not (first := connection.execute("ZRANGE", keys.TIMERS, *DUE.first())):
        return float("inf")
    if (wait := DUE.first_time(first) - (connection.estimate_time() or connection.now())) > 0:
        return wait
    if (wait := DUE.first_time(first) - (now := connection.now())) > 0:  # Redis's clock has gone back
        return wait
    _wake(connection, keys.TIMERS, DUE, now, now)
    return 0


def resend_lost(connection: Connection, older_than: float, route: str | None = None) -> int:
    """Send again the wake-ups that the queue has moved past with no result. One that merely waits is left alone."""
    now = connection.now()
    horizon = now - older_than
    if oldest := connection.execute_raw("LINDEX", keys.steps_queue(route), -1):
        horizon = min(horizon, envelopes.sent_at(oldest) - _OUT_OF_ORDER)
    resent = 0
    while woken := _wake(connection, keys.timers(route), SENT, horizon, now):
        resent += woken
    return resent


def feed(connection: Journals, routes: Collection[str | None]) -> None:
    """Top the queues up. Commits do that too, but a worker may have died with the last wake-up in hand."""
    if connection.execute("EXISTS", *map(keys.turns, routes)):
        turns.write_feed(batch := Batch(urgent=True), routes, connection.gauge.memory())
        connection.execute_batch(batch)


def adopt_old(connection: Connection) -> None:
    """Take over the timers in format 1's sets. A client that has not noticed the upgrade yet may add more."""
    old = [keys.OLD_STOPPED, *map(keys.old_sent, (None, *routes(connection)))]
    if connection.execute("EXISTS", *old):  # they fall due, and a wake-up too many costs only time
        batch = Batch(urgent=True)
        batch.write("ZUNIONSTORE", keys.TIMERS, 1 + len(old), keys.TIMERS, *old, "AGGREGATE", "MIN")
        batch.write("DEL", *old)
        connection.execute_batch(batch)
    while _wake(connection, keys.OLD_BACKLOG, DUE, now := connection.now(), now):
        pass


def routes(connection: Connection) -> set[str]:
    """The named queues that wake-ups have been sent to."""
    return set(connection.execute("SMEMBERS", keys.ROUTES))


def waiting(connection: Connection, route: str | None) -> tuple[int, float]:
    """How many wake-ups wait for a queue's workers, on it or for their turn, and since when the oldest has."""
    queue, timers = keys.steps_queue(route), keys.timers(route)
    queued, in_store, oldest, oldest_in_store = connection.execute_many(
        ("LLEN", queue),
        ("ZCOUNT", timers, *WAITING.between()),
        ("ZRANGE", timers, *SENT.first()),
        ("ZRANGE", timers, *WAITING.first()),
    )
    # One that was sent again has its time on its timer only.
    head = queued and connection.execute_raw("LINDEX", queue, -1)
    at_head = queued and (envelopes.sent_at(head or b"") or SENT.first_time(oldest))
    return queued + in_store, min(filter(None, (at_head, WAITING.first_time(oldest_in_store))), default=0)


def next_ready(connection: Connection) -> tuple[str, str] | None:
    """The plan and the job that a worker would be woken for next. A rehearsal asks, since it reads no queue."""
    ranges = SENT.first(), WAITING.first(), DUE.first(latest=connection.now())
    found = next(filter(None, connection.execute_many(*(("ZRANGE", keys.TIMERS, *one) for one in ranges))), None)
    return keys.split_timer(found[0]) if found else None


def renew_leases(connection: Connection, tokens: Iterable[str], length: float) -> None:
    connection.execute_script("renew", [keys.TIMERS, keys.NOTHING], [LEASED.score(length), *tokens])


def recall_abandoned(connection: Connection) -> None:
    """Take back the wake-ups on a named queue that no worker reads or routes to any more, to be routed afresh."""
    if known := routes(connection):
        members = workers.remembered(connection)
        in_use = {tool.spec.queue for tool in workers.catalog(connection, members).tools.values()}
        for route in known - in_use.union(*(member.queues for member in members)):
            batch = Batch(urgent=True)
            sets = keys.TIMERS, keys.timers(route), keys.old_sent(route)
            batch.write("ZUNIONSTORE", keys.TIMERS, 3, *sets, "WEIGHTS", 1, 0, 0, "AGGREGATE", "MIN")
            batch.write("DEL", *sets[1:], keys.turns(route), keys.steps_queue(route))
            batch.write("SREM", keys.ROUTES, route)
            connection.execute_batch(batch)


def forget(connection: Connection, plan_id: str, job: str) -> None:
    """Drop the timer of a plan that no longer exists."""
    batch = Batch()
    batch.expect(0, "EXISTS", keys.journal(plan_id))
    for route in (None, *routes(connection)):
        batch.write("ZREM", keys.timers(route), keys.timer(plan_id, job))
    connection.execute_batch(batch)


def _wake(connection: Connection, timers: keys.Key, band: Band, latest: float, now: float) -> int:
    batch, found = Batch(urgent=True), connection.execute("ZRANGE", timers, *band.first(_BATCH, latest))
    for member, score in zip(found[::2], found[1::2], strict=True):
        plan_id, job = keys.split_timer(member)
        batch.expect(int(float(score)), "ZSCORE", timers, member)
        batch.write("SCORE", timers, member, "")
        if (timers, band) == (keys.TIMERS, SENT):
            # It has had its turn, so it goes to the front. It has no time, or later ones would seem lost.
            batch.write("SCORE", timers, member, SENT.score(now))
            batch.write("RPUSH", keys.STEPS_QUEUE, envelopes.dispatch(plan_id, job, 0))
        elif timers == keys.OLD_BACKLOG:
            turns.write_start(batch, plan_id, envelopes.dispatch(plan_id, job, now), band.time(score), None)
        else:
            turns.write_wake_up(batch, plan_id, job, envelopes.dispatch(plan_id, job, now))
    return len(batch.guards) if found and connection.execute_batch(batch) else 0
