"""How much waits in each queue and for how long, read from its ends alone."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from planward.store import envelopes
from planward.store.redis import keys, outbox, workers
from planward.store.redis.connection import Connection


class Queue(NamedTuple):
    """`lag` is the seconds that its oldest message has waited, or None if that bears no time."""

    kind: Literal["plans", "backlog", "steps", "results", "escalations", "webhook"]
    name: str
    depth: int
    lag: float | None


def survey(connection: Connection) -> Iterator[Queue]:
    now, catalog = connection.now(), workers.catalog(connection)

    def lag(depth: int, *times: float) -> float | None:
        """A time of 0 is unknown."""
        return 0 if not depth else max(0, round(now - min(filter(None, times)), 3)) if any(times) else None

    depth = connection.call("LLEN", keys.PLANS_QUEUE)
    yield Queue("plans", keys.PLANS_QUEUE, depth, lag(depth))  # a producer's message has no time on it

    depth, since = sorted_set(connection, keys.BACKLOG)
    yield Queue("backlog", "backlog", depth, lag(depth, since))

    routes = {tool.spec.queue for tool in catalog.tools.values()} | connection.call("SMEMBERS", keys.ROUTES)
    for route in (None, *sorted(filter(None, routes))):
        depth, oldest = _list(connection, keys.steps_queue(route))
        # A wake-up that was sent again bears no time, but its timer does.
        since = envelopes.sent_at(oldest) or sorted_set(connection, keys.sent(route))[1]
        yield Queue("steps", keys.steps_queue(route), depth, lag(depth, since))

    for key in outbox.report_queues(connection):
        depth, oldest = _list(connection, key)
        yield Queue(
            "escalations" if key == keys.ESCALATIONS_QUEUE else "results", key, depth, lag(depth, _made(oldest))
        )

    for name in sorted(catalog.webhooks):
        depth, oldest = _list(connection, keys.webhook(name))
        retries = keys.webhook_retries(name)
        retried, last = connection.read(("ZCARD", retries), ("ZRANGE", retries, -1, -1))  # it has backed off furthest
        yield Queue("webhook", name, depth + retried, lag(depth + retried, *map(_made, (oldest, *last))))


def sorted_set(connection: Connection, key: keys.Key) -> tuple[int, float]:
    """Its size, and its earliest time or 0."""
    size, first = connection.read(("ZCARD", key), ("ZRANGE", key, 0, 0, "WITHSCORES"))
    return size, float(first[1]) / 1000 if first else 0


def _list(connection: Connection, key: keys.Key) -> tuple[int, bytes]:
    depth = connection.call("LLEN", key)
    oldest = connection.call_raw("LINDEX", key, -1) if depth else None
    return (depth, oldest) if oldest is not None else (0, b"")


def _made(raw: bytes | str) -> float:
    """The time of a StateChange or an Escalation on its way to a queue or a webhook. Anything else has 0."""
    try:
        entry = json.loads(raw)
        message = entry["data"] if "data" in entry else json.loads(entry["body"])
        return datetime.fromisoformat(message["timestamp"]).timestamp()
    except (ValueError, LookupError, TypeError, RecursionError):
        return 0
